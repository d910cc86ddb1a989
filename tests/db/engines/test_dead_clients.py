"""The server itself frees what a silent, paused or killed opscli holds."""

import json
import signal
import time
from contextlib import suppress

import psycopg
import pymysql
import pytest

from opscli.db.write import _Attempt
from tests.support.databases import SERVER_ENGINES, series
from tests.support.relay import Relay
from tests.support.sessions import EVERY_ROUTE
from tests.support.waiting import eventually

POLICY = '[ceilings]\nlock_wait = "60s"\n[read]\nallow = ["*"]\n[write]\ndefault = "ask"\n'
WRITE = ("--write", "db", "query", "--env", "dev", "--no-undo")
every_route = pytest.mark.parametrize(*EVERY_ROUTE)


@pytest.fixture
def items(project, database):
    project.environ["OPSCLI_BROKER"] = "off"  # so that a signal reaches the connection's owner
    database.run(
        "CREATE TABLE items (id INT PRIMARY KEY, qty INT);"
        f"INSERT INTO items SELECT n, 0 FROM ({series(database.engine, 1000)}) s;"
        "CREATE TABLE nums AS SELECT id AS n FROM items"
    )
    return lambda port: project.configure(database.inventory(url=database.url(port=port)), POLICY)


@pytest.fixture
def start(project):
    started = []
    yield lambda *argv: started.append(project.start(*argv)) or started[-1]
    for process in started:
        process.kill()
        process.communicate()


def succeeds(database, sql):
    with suppress(psycopg.Error, pymysql.Error):
        database.run(sql)
        return True
    return False


def row_is_free(database):
    return succeeds(database, "SELECT 1 FROM items WHERE id = 1 FOR UPDATE NOWAIT")


def table_is_free(database):
    if database.engine == "postgresql":
        return succeeds(database, "DO $$BEGIN LOCK items NOWAIT; END$$")
    return succeeds(database, "SET lock_wait_timeout = 1; LOCK TABLES items WRITE; UNLOCK TABLES")


def assert_freed(is_free, database, timeout):
    assert not is_free(database)
    eventually(lambda: is_free(database), timeout + 5)


def parked_write(start, database, outsider, timeout):
    """It has changed row 1, and waits for row 2 until the returned session lets go."""
    holder = outsider()
    holder.run("BEGIN", "UPDATE items SET qty = 0 WHERE id = 2")
    script = "UPDATE items SET qty = 1 WHERE id = 1; UPDATE items SET qty = 4711 WHERE id = 2"
    process = start(*WRITE, "--timeout", timeout, script)
    eventually(lambda: database.is_running("qty = 4711"))
    return process, holder


@every_route
def test_a_write_whose_link_goes_silent_is_ended_and_no_rollback_is_claimed(
    items, database, port, start, outsider
):
    with Relay(port) as relay:
        items(relay.port)
        process, holder = parked_write(start, database, outsider, "3s")
        relay.silence()
        holder.run("ROLLBACK")
        assert_freed(row_is_free, database, 3)
        message = json.loads(process.communicate(timeout=60)[1])["error"]["message"]
    assert "has not confirmed a rollback" in message
    assert "was rolled back" not in message
    assert "was stopped" not in message
    assert database.value("SELECT sum(qty) FROM items") == 0


@every_route
def test_a_paused_write_is_ended_long_before_its_timeout_and_never_commits(
    items, database, port, start, outsider
):
    items(port)
    process, holder = parked_write(start, database, outsider, "100s")
    process.send_signal(signal.SIGSTOP)
    holder.run("ROLLBACK")
    assert_freed(row_is_free, database, 10)
    process.send_signal(signal.SIGCONT)
    assert (process.wait(30), database.value("SELECT sum(qty) FROM items")) == (6, 0)


@every_route
@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_clients_endless_write_is_ended(items, database, port, start, death):
    items(port)
    endless = "SELECT count(*) FROM nums a, nums b, nums c, nums d WHERE a.n + b.n > c.n - d.n"
    script = (
        f"UPDATE items SET qty = 1 WHERE id = 1; UPDATE items SET qty = ({endless}) WHERE id = 2"
    )
    process = start(*WRITE, "--timeout", "2s", script)
    eventually(lambda: database.is_running("qty = (SELECT"))
    assert not row_is_free(database)
    process.send_signal(death)
    eventually(lambda: row_is_free(database), 2 + 5)


@every_route
def test_a_paused_export_lets_go_of_its_table(items, database, port, start):
    items(port)
    process = start("db", "export", "SELECT repeat('z', 2000) FROM items a, items b, items c")
    eventually(lambda: database.is_running("repeat('z'"))
    process.send_signal(signal.SIGSTOP)
    assert_freed(table_is_free, database, 15)


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_a_write_that_is_only_slow_keeps_its_session(project, items, database, monkeypatch):
    items(database.server.port)
    check = _Attempt._check
    monkeypatch.setattr(_Attempt, "_check", lambda *given: (time.sleep(4.5), check(*given))[1])
    reply = project.call(*WRITE, "--timeout", "2s", "UPDATE items SET qty = 1 WHERE id = 1")
    assert (reply.code, database.value("SELECT sum(qty) FROM items")) == (0, 1)
