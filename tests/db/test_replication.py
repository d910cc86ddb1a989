import shutil
import subprocess
import time
from contextlib import closing

import pytest

from tests.support.databases import ADMIN, PASSWORD, SERVER_ENGINES, Server
from tests.support.waiting import eventually


def mysql_replica(database, replica):
    file, position, *_ = database.rows("SHOW BINARY LOGS")[-1]
    change = f"""CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {database.server.port},
        MASTER_USER = '{ADMIN}', MASTER_PASSWORD = '{PASSWORD}', MASTER_DELAY = 3600,
        MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {position}"""
    if database.engine == "mysql":
        change = change.replace("MASTER", "REPLICATION SOURCE", 1).replace("MASTER", "SOURCE")
        change += ", GET_SOURCE_PUBLIC_KEY = 1"
    run(replica, f"CREATE DATABASE {database.name}", change, "START REPLICA")


def postgresql_standby(database, replica):
    replica.stop()
    shutil.rmtree(replica.data)
    source = f"host=127.0.0.1 port={database.server.port} user={ADMIN} password={PASSWORD}"
    copy = [
        replica.program("pg_basebackup"),
        "-d",
        source,
        "-D",
        replica.data,
        "-RN",
        "--checkpoint=fast",
    ]
    subprocess.run(copy, check=True, cwd=replica.folder, **replica.account)
    replica.start()
    # Lag is the age of the last commit that was replayed, so there must be one.
    database.run("CREATE TABLE early (n INT)")
    with closing(replica.connect()) as connection:
        replayed = "SELECT pg_last_xact_replay_timestamp()"
        eventually(lambda: connection.execute(replayed).fetchone()[0])
    run(replica, "ALTER SYSTEM SET recovery_min_apply_delay = '1h'", "SELECT pg_reload_conf()")


def run(server, *statements):
    with closing(server.connect()) as connection:
        for sql in statements:
            connection.cursor().execute(sql)


@pytest.fixture
def replica(database):
    """It applies each change an hour late."""
    postgresql = database.engine == "postgresql"
    server = Server(database.engine, [] if postgresql else ["--server-id=2"])
    try:
        (postgresql_standby if postgresql else mysql_replica)(database, server)
        yield server
    finally:
        server.remove()


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_a_replica_reports_its_lag_and_never_zero_once_cut_off(project, database, replica):
    standby = database.table(name="standby", url=database.url(port=replica.port))
    project.configure(database.inventory() + standby)

    def link(name, holds):
        def look():
            links = project.call("db", "activity", "--db", name).data["replication"]
            return links and holds(links[0]) and links[0]

        return eventually(look)

    link("standby", lambda source: (source["state"], source["lag_seconds"]) == ("streaming", 0))
    assert link("main", bool)["role"] == "replica"
    began = time.monotonic()
    database.run("CREATE TABLE late (n INT)")
    source = link("standby", lambda source: (source["lag_seconds"] or 0) >= 1)
    assert source["name"] == f"127.0.0.1:{database.server.port}"
    if database.engine == "postgresql":
        assert source["lag_bytes"] > 0
        assert link("main", bool)["lag_bytes"] > 0
        database.run("SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
    else:
        assert source["lag_seconds"] <= time.monotonic() - began + 2
        run(replica, "STOP REPLICA")
    assert link("standby", lambda source: source["state"] != "streaming")["lag_seconds"] != 0
