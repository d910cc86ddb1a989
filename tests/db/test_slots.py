"""The ceiling on connections, as the server sees it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from opscli import pool
from opscli.db.slots import Lane, Slots
from tests.support.databases import SERVER_ENGINES
from tests.support.waiting import eventually

servers = pytest.mark.parametrize("engine", SERVER_ENGINES)
postgresql = pytest.mark.parametrize("engine", ["postgresql"])


def allow(project, database, connections, user="boss"):
    policy = f'[ceilings]\nconnections = {connections}\n[read]\nallow = ["*"]\n'
    policy += 'functions = ["*sleep"]\n[write]\ndefault = "ask"\n'
    project.configure(database.inventory(user=user), policy)


def nap(database, seconds):
    return f"SELECT {'pg_' if database.engine == 'postgresql' else ''}sleep({seconds})"


@servers
def test_fifty_parallel_reads_all_succeed_within_the_ceiling(project, database, plain_reader):
    allow(project, database, 3, plain_reader)
    sessions = "information_schema.PROCESSLIST WHERE USER"
    if database.engine == "postgresql":
        sessions = "pg_stat_activity WHERE usename"
    read = ("db", "query", "--timeout", "120s", nap(database, 0.05))
    with ThreadPoolExecutor(50) as threads:
        calls, most = [threads.submit(project.call, *read) for _ in range(50)], 0
        while not all(each.done() for each in calls):
            most = max(most, database.value(f"SELECT count(*) FROM {sessions} = '{plain_reader}'"))
            threading.Event().wait(0.002)
    assert [each.result().code for each in calls] == [0] * 50
    assert 2 <= most <= 3


@servers
def test_calls_queue_but_diagnosis_does_not_and_a_dead_process_frees_its_slot(
    project, database, outsider
):
    allow(project, database, 1)
    project.environ["OPSCLI_BROKER"] = "off"
    hog = project.start("db", "query", "--timeout", "100s", nap(database, 20.47))
    try:
        eventually(lambda: database.is_running("sleep(20.47)"))
        reply = project.call("db", "query", "--timeout", "200ms", "SELECT 1")
        assert (reply.code, reply.error["code"]) == (5, "connections_busy")
        assert "`opscli db activity --env dev`" in reply.error["hint"]
        victim = outsider().sleep().id
        for argv in ("db activity", "health", f"--write db kill --env dev {victim}"):
            assert project.call(*argv.split()).code == 0
        findings = project.call("doctor").data["findings"]
        assert [each["status"] for each in findings if each["kind"] == "database"] == ["ok"]
    finally:
        hog.kill()
        hog.communicate()
    assert project.call("db", "query", "SELECT 1").code == 0


@servers
@pytest.mark.parametrize("connections", [1, 2])
def test_parallel_writes_and_exports_do_not_wait_for_themselves(project, database, connections):
    database.run("CREATE TABLE t (n INT PRIMARY KEY)")
    allow(project, database, connections)
    write = ("--write", "db", "query", "--env", "dev", "--timeout", "60s")
    calls = [(*write, f"INSERT INTO t VALUES ({n})") for n in range(4)]
    calls += [("db", "export", "--timeout", "60s", "SELECT 1")] * 4
    with ThreadPoolExecutor(8) as threads:
        assert [each.code for each in threads.map(lambda c: project.call(*c), calls)] == [0] * 8
    assert database.value("SELECT count(*) FROM t") == 4


@postgresql
def test_a_kept_connection_counts_and_gives_way_to_another_process(project, database, monkeypatch):
    project.environ["OPSCLI_BROKER"] = "off"
    monkeypatch.setattr(pool, "is_keeping", lambda: True)
    allow(project, database, 1)
    ours = f"pg_stat_activity WHERE application_name = 'opscli' AND datname = '{database.name}'"
    assert project.call("db", "query", "SELECT 1").code == 0
    assert database.value(f"SELECT count(*) FROM {ours}") == 1
    assert project.run("db", "query", f"SELECT count(*) FROM {ours}").data["rows"] == [[1]]


def test_a_caller_at_its_share_leaves_the_rest_to_others(tmp_path):
    slots, everyone = Slots(tmp_path / "state/connections/main"), Lane("calls", 4)
    busy = slots.take([Lane("agent", 3), everyone], 3, 0)
    assert not slots.take([Lane("agent", 3), everyone], 1, 0)
    assert not slots.take([Lane("person", 3), everyone], 2, 0)
    [last] = slots.take([Lane("person", 3), everyone], 1, 0)
    for slot in [*busy, last]:
        slot.close()
