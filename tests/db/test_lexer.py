import random
import sqlite3

import psycopg
import pymysql
import pytest

from opscli.db.lexer import Dialect, name_of, placeholders, split, tokenize

DIALECTS = [
    Dialect.of("mysql", 90600),
    Dialect.of("mariadb", 101106, "NO_BACKSLASH_ESCAPES,ANSI_QUOTES,MSSQL"),
    Dialect.of("postgresql", 150000, "on"),
    Dialect.of("postgresql", 150000, "off"),
    Dialect.of("sqlite"),
]
FRAGMENTS = [
    *"'\"`\\;; \n\r#[]$é",
    *("''", "--", "-- ", "/*", "*/", "$$", "$a$", "\\'", "; SELECT 2", "x"),
]
WRAPPERS = [
    *(",'{}'", ",E'{}'", ",'a'\n'{}'", ",E'a'\n'{}'", ',1 AS "a{}"', ",1 AS `a{}`", ",1 AS [a{}]"),
    *(",$${}$$", ",$a${}$a$", "/*{}*/", "/*/*{}*/*/", " --{}\n", " -- {}\n", " #{}\n"),
    *("/*!,'{}'*/", "/*!999999 {}*/", "/*!80000 ,'{}'*/", "/*M! ,'{}'*/", "/*+ {}*/"),
    *("; SELECT 3", "; SELECT 4", ";SELECT 5 "),
]


def test_any_text_is_cut_into_tokens_that_match_it():
    chance = random.Random(1)
    pieces = FRAGMENTS + WRAPPERS + list("\0.1e@:(){}+=\ud800") + ['U&"\\d800', "CREATE TRIGGER "]
    for _ in range(3000):
        sql = "".join(chance.choices(pieces, k=chance.randrange(12)))
        for dialect in DIALECTS:
            end = 0
            for token in tokenize(sql, dialect):
                assert token.start >= end
                assert token.text == sql[token.start : (end := token.end)]
                if token.kind in ("word", "name"):
                    name_of(token, dialect)
            assert all(each.sql == sql[each.start : each.end] for each in split(sql, dialect))
            placeholders(sql, dialect)


@pytest.mark.parametrize("unit", ["/*", "/*!", "'a'  ", "$a", "+-", "1", "a.", "'\\", "(;"])
def test_a_long_run_of_repeats_is_read_to_its_end(unit):
    """In quadratic time this would take many minutes."""
    sql = f"{unit * (125_000 // len(unit))}x"
    for dialect in DIALECTS[::2]:
        assert all(piece.end <= len(sql) for piece in split(sql, dialect))


def statements_run(database, sql):
    """How many statements the server finds in it."""
    if database.engine == "sqlite":
        seen = []
        database.admin.set_trace_callback(seen.append)
        database.admin.executescript(sql)
        return len(seen)
    with database.admin.cursor() as cursor:
        cursor.execute(sql)
        count = bool(cursor.description)
        while cursor.nextset():
            count += bool(cursor.description)
        return count


@pytest.mark.parametrize(
    ("engine", "mode"),
    [
        *((e, m) for e in ("mysql", "mariadb") for m in ("", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES")),
        ("mariadb", "ANSI_QUOTES,MSSQL"),
        ("postgresql", "on"),
        ("postgresql", "off"),
        ("sqlite", ""),
    ],
)
def test_statements_end_where_the_server_ends_them(database, engine, mode):
    if engine != "sqlite":
        setting = "standard_conforming_strings" if engine == "postgresql" else "sql_mode"
        database.run(f"SET {setting} = '{mode}'")
    dialect = Dialect.of(engine, {"mysql": 80400, "mariadb": 100600}.get(engine, 0), mode)
    chance = random.Random(2)
    agreed = 0
    for _ in range(4000):
        sql = "SELECT 1 " + "".join(
            wrapper.format("".join(chance.choices(FRAGMENTS, k=chance.randrange(4))))
            for wrapper in chance.choices(WRAPPERS, k=chance.randrange(1, 4))
        )
        try:
            expected = statements_run(database, sql)
        except (sqlite3.Error, psycopg.ProgrammingError, psycopg.DataError, pymysql.DatabaseError):
            continue
        if all(token.kind != "broken" for token in tokenize(sql, dialect)):
            assert len(split(sql, dialect)) == expected, repr(sql)
            agreed += 1
    assert agreed > 400


def test_a_stored_programs_body_is_one_statement():
    for engine, sql in {
        "sqlite": "CREATE TRIGGER t AFTER INSERT ON a BEGIN DELETE FROM b; DELETE FROM c; END",
        "mariadb": "CREATE DEFINER = a@b PROCEDURE p() BEGIN SELECT 1; SELECT 2; END",
        "postgresql": "CREATE RULE r AS ON INSERT TO a DO (DELETE FROM b; DELETE FROM c)",
    }.items():
        assert [piece.sql for piece in split(f"{sql};\n", Dialect.of(engine))] == [sql]


def test_placeholders_are_found_outside_quotes_casts_and_slices():
    sql = "SELECT :a::int, ':b', x[1:c], (:d) /* :e */ LIMIT :limit"
    assert [each.name for each in placeholders(sql, Dialect.of("postgresql"))] == [
        "a",
        "d",
        "limit",
    ]
