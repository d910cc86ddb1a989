"""On each engine: the preview's count is the write's, and write-then-undo changes nothing."""

import os
import random
from contextlib import closing

import pytest

SEEDS = range(int(os.environ.get("OPSCLI_TEST_SEEDS", 1)))
ROUNDS = 25

TEXT = ["''", "'a''b'", "'50%s :x ?'", "'é😀 '", "'back\\\\slash'", "'NULL'", "'line\nbreak'"]
DOUBLES = ["0.1", "1e308", "5e-324", "-2.2250738585072014e-308", "0.30000000000000004", "-0e0"]
JSON = ["'null'", '\'{"b": 1,  "a": [1.5, "é"]}\'', "'12345678901234567890'", "'\"x\"'"]
DECIMALS = ["0", "-0.000000000000000001", "99999999999999999999.123456789012345678"]
MYSQL = {
    "VARCHAR(30)": TEXT,
    "VARCHAR(9) CHARACTER SET latin1": ["'é'", "_latin1 x'81'", "'a '"],
    "CHAR(4) CHARACTER SET utf16": ["'é'", "'😀'"],
    "BLOB": ["x''", "x'00ff27'", "x'5c00'"],
    "BINARY(3)": ["x'00'", "x'ff0020'"],
    "BIT(64)": ["0", "18446744073709551615"],
    "BIGINT UNSIGNED": ["18446744073709551615", "9007199254740993"],
    "INT(6) ZEROFILL": ["7", "0"],
    "DECIMAL(38,18)": DECIMALS,
    "FLOAT": ["0.1", "16777217", "1.2345678", "3.4e38", "1e-40"],
    "DOUBLE": DOUBLES,
    "JSON": JSON,
    "DATE": ["'2024-02-29'", "'9999-12-31'"],
    "DATETIME(6)": ["'2024-01-01 01:02:03.000004'"],
    "TIMESTAMP(3) NULL": ["'2024-10-27 02:30:00.125'", "'1971-01-01'"],
    "TIME(2)": ["'-838:59:58.5'", "'25:00:00'"],
    "YEAR": ["0", "2155"],
    "ENUM('2','1','')": ["'1'", "'2'", "''"],
    "SET('a','b')": ["''", "'b,a'"],
    "GEOMETRY": ["POINT(0.1, 2)"],
}
# Only the first rows hold these, most of which only a lax session stores.
MYSQL_LEGACY = {
    "DATE": ["'0000-00-00'", "'2024-00-00'", "'2023-02-31'"],
    "DATETIME(6)": ["'0000-00-00 00:00:00'"],
    "JSON": ["JSON_OBJECT('é \"', JSON_ARRAY(1.50, 0.1234567890123456789012, 1e-7))"],
    "TIMESTAMP(3) NULL": ["'0000-00-00 00:00:00'"],
}
TYPES = {
    "mysql": MYSQL,
    "mariadb": MYSQL | {"UUID": ["'123e4567-e89b-12d3-a456-426655440000'"], "INET6": ["'::1'"]},
    "postgresql": {
        "text": TEXT,
        "char(4)": ["'a'", "' b '"],
        "bytea": ["''", "'\\x00ff27'"],
        "numeric": [*DECIMALS, "'NaN'", "1.500"],
        "real": ["0.1", "'-Infinity'", "1.2345678", "'-0'"],
        "float8": [*DOUBLES, "'NaN'"],
        "json": JSON,
        "jsonb": [*JSON, "'[1.10]'"],
        "date": ["'infinity'", "'0044-03-15 BC'"],
        "timestamptz": ["'2024-10-27 02:30:00.000001+02'", "'-infinity'"],
        "interval": ["'1 month -2 days 0.5 s'", "'24 hours'"],
        "boolean": ["true", "false"],
        "int[]": ["'{}'", "'[0:1]={1,NULL}'"],
        "bit(3)": ["B'101'"],
        "inet": ["'10.0.0.1'", "'10.0.0.0/8'"],
        "money": ["1234.56"],
        "point": ["'(0.1,2)'"],
        "int4range": ["'empty'", "'[1,3]'"],
    },
    "sqlite": {
        "TEXT": [*TEXT, "CAST(x'ff00fe' AS TEXT)", "'a' || char(0) || 'b'", "x'00'"],
        "BLOB": ["x''", "x'00ff27'", "1", "1.0", "'1'"],
        "INTEGER": ["-9223372036854775808", "9007199254740993", "'abc'", "1.5"],
        "REAL": [*DOUBLES, "9e999", "1.0 / 3", "7"],
        "NUMERIC": [*DECIMALS, "'0000-00-00'"],
        "JSON": JSON,
    },
}
EXTRAS = {
    "mysql": "seen TIMESTAMP(6) DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6), "
    "serial INT AUTO_INCREMENT UNIQUE, secret INT INVISIBLE DEFAULT 4",
    "postgresql": "seen timestamptz DEFAULT clock_timestamp(), "
    "serial int GENERATED ALWAYS AS IDENTITY",
    "sqlite": "seen TEXT DEFAULT CURRENT_TIMESTAMP",
}
KEY_TEXT = ["'a'", "'é''%'", "'z z'"]


class Writes:
    def __init__(self, engine, seed):
        self.random = random.Random(f"{engine} {seed}")
        self.columns = {f"c{n}": kind for n, kind in enumerate(TYPES[engine])}
        self.values = TYPES[engine]
        self.numbers = iter(range(1, 10**6))

    def value(self, name, more=()):
        kind = self.columns[name]
        return self.random.choice([*self.values[kind], *dict(more).get(kind, ()), "NULL"])

    def insert(self, count, more=()):
        rows = (
            [str(next(self.numbers)), self.random.choice(KEY_TEXT), str(self.random.randrange(4))]
            + [self.value(name, more) for name in self.columns]
            for _ in range(count)
        )
        listed = ", ".join(f"({', '.join(row)})" for row in rows)
        return f"INSERT INTO t (a, b, n, {', '.join(self.columns)}) VALUES {listed}"

    def condition(self):
        pick = self.random
        tests = [
            f"n = {pick.randrange(4)}",
            f"a % {pick.randrange(2, 5)} = 0",
            f"b = {pick.choice(KEY_TEXT)}",
            f"{pick.choice(list(self.columns))} IS NULL",
            f"twice < {pick.randrange(8)}",
            f"n IN (SELECT tier FROM customers WHERE id <= {pick.randrange(4)})",
        ]
        return pick.choice([" AND ", " OR "]).join(pick.sample(tests, pick.randint(1, 2)))

    def statement(self):
        pick = self.random
        kind = pick.choice(["update", "update", "delete", "insert", "key"])
        if kind == "insert":
            return self.insert(pick.randint(1, 3))
        if kind == "delete":
            return f"DELETE FROM t WHERE {self.condition()}"
        changes = [f"{name} = {self.value(name)}" for name in pick.sample(list(self.columns), 3)]
        changes += [f"a = a + {next(self.numbers) * 10_000}"] if kind == "key" else []
        changes += ["n = n + 1"] if pick.random() < 0.3 else []
        return f"UPDATE t SET {', '.join(changes)} WHERE {self.condition()}"

    def script(self):
        return "; ".join(self.statement() for _ in range(self.random.choice([1, 1, 1, 3])))


def contents(database, writes):
    """As the server holds them, by other means than opscli's."""
    if database.engine == "sqlite":
        with closing(database.connect()) as connection:
            connection.text_factory = lambda text: ("text", text)
            return repr(connection.execute("SELECT rowid, * FROM t ORDER BY a, b").fetchall())
    if database.engine == "postgresql":
        return database.rows("SELECT record_send(t) FROM t ORDER BY a, b")
    cells = [
        f"CAST({name} AS DOUBLE)" if kind == "FLOAT" else f"HEX(CONCAT({name}))"
        for name, kind in writes.columns.items()
    ]
    return repr(
        database.rows(
            f"SELECT a, b, n, twice, seen, serial, secret, {', '.join(cells)} FROM t ORDER BY a, b"
        )
    )


def require_true_sample(fixes, sample):
    for after in filter(None, (row["after"] for row in sample)):
        data = fixes.project.call("db", "query", f"SELECT * FROM t WHERE a = {after['a']}").data
        stored = dict(zip(data["columns"], data["rows"][0], strict=True))
        for name in after.keys() & stored.keys():
            assert comparable(after[name]) == comparable(stored[name]), (name, after, stored)


def comparable(value):
    """A sample cuts long values."""
    return value[:79] if isinstance(value, str) else value


@pytest.mark.parametrize("seed", SEEDS)
def test_previews_count_exactly_and_undo_restores_exactly(fixes, seed):
    database, writes = fixes.database, Writes(fixes.engine, seed)
    mysql = fixes.engine in ("mysql", "mariadb")
    columns = ", ".join(f"{name} {kind}" for name, kind in writes.columns.items())
    database.run(
        f"CREATE TABLE t (a INT, b VARCHAR(9), n INT, {columns}, "
        "twice INT GENERATED ALWAYS AS (n * 2) STORED, "
        f"{EXTRAS['mysql' if mysql else fixes.engine]}, PRIMARY KEY (a, b))"
    )
    if mysql:
        database.run("SET sql_mode = 'ALLOW_INVALID_DATES'")
    database.run(writes.insert(16, MYSQL_LEGACY if mysql else ()))
    counted = changed = 0
    for _ in range(ROUNDS):
        sql, before = writes.script(), contents(database, writes)
        preview = fixes.preview(sql)
        assert contents(database, writes) == before, sql
        assert preview["undo"]["possible"] is True, (sql, preview)
        write = fixes.write(sql)
        if preview["affected"] is not None or len(preview["statements"]) == 1:
            assert preview["affected"] == write.data["affected"], (sql, preview)
            counted += 1
        if len(preview["statements"]) == 1:
            assert "unavailable" not in preview["statements"][0], (sql, preview)
            require_true_sample(fixes, preview["statements"][0].get("sample", ()))
        changed += contents(database, writes) != before
        undo = fixes.undo(write)
        assert undo.code == 0, (sql, undo)
        assert contents(database, writes) == before, sql
    assert min(counted, changed) > ROUNDS / 2
