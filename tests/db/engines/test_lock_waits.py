"""The application does not queue for long behind opscli."""

import threading
import time
from contextlib import contextmanager

import psycopg
import pytest

from tests.support.databases import PASSWORD, SERVER_ENGINES, series
from tests.support.sessions import EVERY_ROUTE
from tests.support.waiting import eventually

POLICY = '[read]\nallow = ["*"]\n[write]\ndefault = "ask"\n'
WRITE = ("--write", "db", "query", "--env", "dev", "--timeout", "60s")
ALTER = "ALTER TABLE items ADD note INT"
# Far below the timeout, and still true on a loaded machine.
LONGEST_WAIT = 10
every_route = pytest.mark.parametrize(*EVERY_ROUTE)
behind_pooler = pytest.mark.parametrize(EVERY_ROUTE[0], EVERY_ROUTE[1][2:])


@pytest.fixture
def items(project, database, port):
    database.run(
        "CREATE TABLE items (id INT PRIMARY KEY, qty INT);"
        f"INSERT INTO items SELECT n, 0 FROM ({series(database.engine, 1000)}) s"
    )
    project.configure(database.inventory(url=database.url(port=port)), POLICY)


@contextmanager
def application(database):
    """It reads the table over and over, and must never wait for long."""
    cursor, done, waits = database.connect().cursor(), threading.Event(), []

    def read():
        while not done.wait(0.02):
            began = time.monotonic()
            cursor.execute("SELECT qty FROM items WHERE id = 5")
            waits.append(time.monotonic() - began)

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    yield
    done.set()
    thread.join(LONGEST_WAIT)
    assert not thread.is_alive()
    assert max(waits) < LONGEST_WAIT


def assert_gave_up_for(reply, holder):
    assert (reply.code, reply.error["code"]) == (3, "lock_wait")
    assert holder.id in reply.error["blockers"]
    assert f"ession {holder.id} (boss, idle in transaction" in reply.error["message"]
    assert "`opscli db activity --env dev`" in reply.error["hint"]
    assert "timeout" not in reply.error["hint"]


@every_route
def test_an_alter_behind_an_open_transaction_gives_up_and_names_it(
    project, database, items, outsider
):
    holder = outsider()
    holder.run("BEGIN", "SELECT * FROM items")
    with application(database):
        reply = project.call(*WRITE, ALTER)
    assert_gave_up_for(reply, holder)
    holder.run("ROLLBACK")
    assert project.call(*WRITE, ALTER).code == 0


@every_route
def test_a_write_behind_a_row_lock_gives_up_and_names_its_holder(
    project, database, items, outsider
):
    holder = outsider()
    holder.run("BEGIN", "UPDATE items SET qty = 0 WHERE id = 2")
    assert_gave_up_for(project.call(*WRITE, "UPDATE items SET qty = 1 WHERE id < 3"), holder)
    assert database.value("SELECT sum(qty) FROM items") == 0


@behind_pooler
def test_a_statement_outside_a_transaction_gives_up_too_and_leaves_no_setting_behind(
    project, database, items, outsider, port
):
    holder = outsider()
    holder.run("BEGIN", "SELECT * FROM items")
    with application(database):
        assert_gave_up_for(project.call(*WRITE, "VACUUM FULL items"), holder)
    holder.run("ROLLBACK")
    for sql in ("VACUUM FULL items", "REINDEX TABLE items"):
        file = database.value("SELECT pg_relation_filenode('items_pkey')")
        assert project.call(*WRITE, sql).code == 0
        assert database.value("SELECT pg_relation_filenode('items_pkey')") != file
    neighbours = [psycopg.connect(database.url(port=port), password=PASSWORD) for _ in range(4)]
    limits = "SELECT current_setting('lock_timeout'), current_setting('statement_timeout')"
    assert {each.execute(limits).fetchone() for each in neighbours} == {("0", "0")}
    for each in neighbours:
        each.close()


@behind_pooler
def test_a_concurrent_index_build_waits_since_no_one_queues_behind_it(
    project, database, items, outsider, port
):
    inventory = database.inventory(url=database.url(port=port))
    project.configure(inventory, POLICY + '[ceilings]\nlock_wait = "10ms"')
    holder = outsider()
    holder.run("BEGIN", "UPDATE items SET qty = 0 WHERE id = 2")
    process = project.start(*WRITE, "CREATE INDEX CONCURRENTLY by_qty ON items (qty)")
    waiting = "wait_event = 'virtualxid' AND clock_timestamp() - query_start > '0.3s'"
    eventually(lambda: database.rows(f"SELECT 1 FROM pg_stat_activity WHERE {waiting}"))
    holder.run("ROLLBACK")
    assert process.wait(30) == 0
    assert database.value("SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_qty'::regclass")


@every_route
def test_an_export_gives_way_to_a_migration(project, database, items, engine):
    slow = "SELECT count(*) FROM items a, items b, items c, items d WHERE a.id + b.id > c.id - d.id"
    process = project.start("db", "export", slow)
    eventually(lambda: database.is_running("SELECT count(*) FROM items a"))
    with application(database):
        database.run(
            f"SET {'lock_timeout = 30000' if engine == 'postgresql' else 'lock_wait_timeout = 30'}"
        )
        database.run(ALTER)
    stderr = process.communicate(timeout=30)[1]
    assert process.returncode == 5
    assert '"gave_way"' in stderr
    assert not list(project.state.glob("**/exports/*"))


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_an_export_that_is_itself_in_the_queue_waits_its_turn(project, database, outsider, engine):
    database.run("CREATE TABLE items (id INT)")
    project.configure(database.inventory(), POLICY + '[ceilings]\nlock_wait = "200ms"')
    holder = outsider()
    holder.run("BEGIN", "LOCK items" if engine == "postgresql" else "LOCK TABLES items WRITE")
    process = project.start("db", "export", "SELECT 4711 FROM items")
    eventually(lambda: database.is_running("SELECT 4711"))
    time.sleep(0.7)  # several looks
    holder.end()
    assert process.wait(30) == 0
