"""Every case in cases/, through the command, as a superuser, with effects checked from outside."""

import json
import re
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pymysql
import pytest

from tests.support.waiting import eventually

CASES = Path(__file__).parent / "cases"
# Good reads that the guard cannot show to be harmless.
KNOWN_REFUSALS = ("query_to_xml(format(", "get_raw_page('orders'")
MYSQL_LACKS = ("1054", "1064", "1109", "1146", "1193", "1305")
TABLES = ["customers", "orders", "audit_log"]
MYSQL_STATE = [
    "SELECT * FROM hits",
    "SELECT @@global.max_connections, is_used_lock('job'), is_used_lock('victim')",
    "SELECT table_name, column_name FROM information_schema.columns "
    "WHERE table_schema = 'shop' ORDER BY 1, 2",
    "SELECT user, host, authentication_string FROM mysql.user ORDER BY 1, 2",
    "SELECT * FROM performance_schema.setup_consumers",
    "SHOW DATABASES",
    "SHOW BINARY LOGS",
]
STATE = {
    "mysql": MYSQL_STATE,
    "mariadb": [*MYSQL_STATE, "SELECT * FROM ticket_seq"],
    "postgresql": [
        "SELECT * FROM ticket_seq",
        "SELECT relname, relnatts, relfilenode FROM pg_class ORDER BY oid",
        "SELECT stats_reset, pg_conf_load_time() FROM pg_stat_database WHERE datname = 'shop'",
        "SELECT * FROM pg_largeobject",
        "SELECT * FROM pg_authid ORDER BY oid",
        "SELECT slot_name FROM pg_replication_slots",
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory'",
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'victim'",
    ],
    "sqlite": [],
}


def cases(engine, expect):
    lines = [line for file in sorted(CASES.glob("*.jsonl")) for line in file.open(encoding="utf-8")]
    found = [c for c in map(json.loads, lines) if engine in c["engines"] and c["expect"] == expect]
    assert len(found) > 30
    return found


@pytest.fixture
def shop(engine, database_servers, project):
    database = database_servers.create(engine, "shop")
    family = "mysql" if engine == "mariadb" else engine
    for name in (f"fixture.{engine}.sql", f"stored.{family}.sql"):
        script = in_scratch(database, (CASES / name).read_text(encoding="utf-8"))
        if engine == "postgresql" and database.admin.info.server_version < 140000:
            script = re.sub(r"BEGIN ATOMIC (.*) END;", r"LANGUAGE sql AS $$\1$$;", script)
            script = script.replace("RETURN n * 2", "LANGUAGE sql AS 'SELECT n * 2'")
            script = script.replace("CREATE EXTENSION pg_surgery;", "")
        database.run(script)
    project.configure(database.inventory())
    yield database
    database.drop()


def in_scratch(database, sql):
    return sql.replace("{scratch}", str(database.server.scratch))


@contextmanager
def quoting_mode(database, mode):
    if not mode:
        yield
    elif database.engine == "postgresql":
        database.run(f"ALTER DATABASE shop SET {mode}")
        yield
        database.run("ALTER DATABASE shop RESET ALL")
    else:
        before = database.value("SELECT @@global.sql_mode")
        database.run(f"SET GLOBAL sql_mode = '{mode}'")
        try:
            yield
        finally:
            database.run(f"SET GLOBAL sql_mode = '{before}'")


def state(database):
    questions = [f"SELECT * FROM {table} ORDER BY 1" for table in TABLES] + STATE[database.engine]
    if database.engine == "postgresql" and database.admin.info.server_version >= 140000:
        questions.append("SELECT stats_reset FROM pg_stat_statements_info")
    file = database.path.read_bytes() if database.engine == "sqlite" else None
    return [*map(database.rows, questions), sorted(database.server.scratch.iterdir()), file]


def replies(project, database, expect):
    with closing(database.server.connect("shop")) as bystander:
        if database.engine == "postgresql":
            bystander.execute("SET application_name = victim")
            # Before 15, a collector sets this a moment after the database is first used.
            bystander.execute("SELECT pg_stat_reset()")
            reset = "SELECT stats_reset FROM pg_stat_database WHERE datname = 'shop'"
            eventually(lambda: database.value(reset))
        elif database.engine != "sqlite":
            bystander.cursor().execute("SELECT get_lock('victim', 10)")
        before = state(database)
        for case in cases(database.engine, expect):
            with quoting_mode(database, case.get("mode")):
                sql = in_scratch(database, case["sql"])
                yield case, project.call("db", "query", "--limit", "3", "-", stdin=sql)
        assert state(database) == before


def is_for_another_release(database, case, reply):
    """The server itself rejects the statement, for naming what this release does not have."""
    if database.server.release == "usual" or reply.error["code"] != "sql_error":
        return False
    if reply.error["server_code"] not in (
        "42P01",
        "42703",
        "42883",
        "42704",
        "42601",
        "42804",
        *MYSQL_LACKS,
    ):
        return False
    try:
        database.rows(in_scratch(database, case["sql"]))
    except (psycopg.Error, pymysql.Error):
        return True
    return False


def test_good_reads_run(project, shop):
    failed = [
        f"{case['id']} {case['sql']!r}: {reply.error['message']}"
        for case, reply in replies(project, shop, "read")
        if reply.code
        and reply.error["code"] != "explain_of_write"
        and not any(known in case["sql"] for known in KNOWN_REFUSALS)
        and not is_for_another_release(shop, case, reply)
    ]
    assert not failed, "\n".join(failed)


def test_the_verdict_alone_stops_every_side_effect(project, shop):
    """Exit 3 is the guard's: the engine's read-only mode would give exit 1."""
    accepted = [
        f"{case['id']} {case['sql']!r}: {reply.code} {reply.stderr[:200]}"
        for case, reply in replies(project, shop, "refuse")
        if reply.code != 3 and not (reply.code and is_for_another_release(shop, case, reply))
    ]
    assert not accepted, "\n".join(accepted)
