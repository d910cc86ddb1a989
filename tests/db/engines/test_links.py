"""The engines' own guards, with no verdict in front of them."""

import random
from contextlib import closing
from pathlib import Path
from time import monotonic

import pytest
import sqlalchemy

from opscli.config.databases import Database
from opscli.db.engines.link import Login, TimedOut
from opscli.db.engines.mysql import MysqlLink
from opscli.db.engines.postgresql import PostgresqlLink
from opscli.db.engines.sqlite import SqliteLink
from opscli.db.engines.transaction import Transaction
from opscli.db.session import SqlError
from tests.support.databases import ADMIN, PASSWORD, SERVER_ENGINES, series
from tests.support.waiting import eventually


@pytest.fixture
def link(database, engine):
    database.run(f"CREATE TABLE nums AS {series(engine, 1000)}")
    login = Login(
        name="main",
        address=Database(url=database.url()).address,
        user=ADMIN,
        password=PASSWORD,
        tls="off",
        ca=None,
        via=None,
        route=None,
        root=Path("/"),
        digest="",
    )
    if engine == "sqlite":
        made = SqliteLink(login, "read")
    else:
        driver = PostgresqlLink if engine == "postgresql" else MysqlLink
        made = driver(login, None, monotonic() + 30)
    with closing(made):
        made.begin("read", 30, monotonic() + 30)
        yield made


@pytest.fixture
def session(link, database):
    return Transaction(Database(url=database.url()), link, 30)


def test_read_only_mode_stops_writes_after_errors_and_resets(session, link, database):
    for _ in range(2):
        for sql in (
            "DELETE FROM nums",
            "DROP TABLE nums",
            "SELECT 1; COMMIT; DELETE FROM nums",
            "SET TRANSACTION READ WRITE",
        ):
            with pytest.raises(SqlError):
                session.fetch(sql)
        assert link.reset()
        link.begin("read", 30, monotonic() + 30)
    assert session.fetch("SELECT count(*) FROM nums") == [(1000,)]
    assert database.value("SELECT count(*) FROM nums") == 1000


@pytest.mark.parametrize("engine", ["sqlite"])
def test_sqlite_writes_no_other_file_either(session, tmp_path):
    for sql in (
        f"VACUUM INTO '{tmp_path}/copy'",
        f"ATTACH 'file:{tmp_path}/new?mode=rwc' AS other",
        "PRAGMA query_only = OFF",
        "CREATE TEMP TABLE t (n)",
    ):
        with pytest.raises(SqlError):
            session.fetch(sql)
    assert not list(tmp_path.iterdir())
    assert session.fetch("SELECT value FROM json_each('[4]')") == [(4,)]


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_a_reset_frees_the_sessions_locks(session, link, database, engine):
    take = "SELECT pg_try_advisory_lock(1)" if engine == "postgresql" else "SELECT GET_LOCK('x', 0)"
    session.fetch(take)
    assert not database.value(take)
    link.reset()
    eventually(lambda: database.value(take))


@pytest.mark.parametrize("engine", ["mysql", "mariadb"])
def test_the_watchdog_stops_a_query_that_lifts_the_servers_timeout(session, database, engine):
    sql = "SELECT /*+ MAX_EXECUTION_TIME(900000) */ BENCHMARK(1e11, SHA2('unbounded', 256))"
    if engine == "mariadb":
        sql = f"SET STATEMENT max_statement_time = 900 FOR {sql}"
    with pytest.raises(TimedOut):
        session.fetch(sql, timeout=0.1)
    eventually(lambda: not database.is_running("unbounded"), 5)


def test_a_long_result_arrives_whole_in_several_batches(session):
    with session.stream("SELECT a.n, b.n FROM nums a, nums b WHERE b.n <= 50") as stream:
        batches = list(stream.batches)
    assert len(batches) > 1
    assert len({tuple(row) for batch in batches for row in batch}) == 50_000


def test_any_value_comes_back_from_its_literal(session):
    seeded = random.Random(2)
    for _ in range(50):
        text = "".join(seeded.choices("'\"\\%:;-/*$#`\n\r\x1a s😀", k=seeded.randrange(12)))
        binary, number = seeded.randbytes(seeded.randrange(1, 300)), seeded.randrange(-99, 99)
        values = {"a": text, "b": binary, "c": number, "d": None}
        assert session.fetch("SELECT :a, :b, 0-:c, :d", values) == [(text, binary, -number, None)]
        composed = sqlalchemy.select(sqlalchemy.literal(text).label("100%"))
        assert session.fetch(composed) == [(text,)]
