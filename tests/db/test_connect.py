import os
import socket
import subprocess
import threading

import psycopg
import pytest

from opscli import pool
from opscli.db import kept
from tests.support.databases import (
    ADMIN,
    PASSWORD,
    SERVER_ENGINES,
    ScratchDatabase,
    Server,
    series,
)
from tests.support.relay import Relay
from tests.support.waiting import eventually

servers = pytest.mark.parametrize("engine", SERVER_ENGINES)
postgresql = pytest.mark.parametrize("engine", ["postgresql"])


def select(project, inventory, sql="SELECT 1", *options):
    project.configure(inventory)
    return project.call("db", "query", *options, sql)


@servers
def test_a_wrong_password_exits_4_and_is_not_shown(project, database):
    database.password_file.write_text("wröng-pässword")
    reply = select(project, database.inventory())
    assert (reply.code, reply.error["code"]) == (4, "login_refused")
    assert "ssword'" not in reply.stderr
    assert "wröng" not in reply.stderr


@servers
def test_a_dead_server_and_a_silent_one_exit_6(project, database):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        inventory = database.inventory(url=database.url(port=port.getsockname()[1]))
        assert select(project, inventory).code == 6
        port.listen()
        assert select(project, inventory, "SELECT 1", "--timeout", "1s").code == 6


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_missing_or_foreign_sqlite_file_exits_6_and_none_is_made(project, database):
    inventory = database.inventory(url="sqlite:///shop.db")
    assert select(project, inventory).code == 6
    assert not (project.root / "shop.db").exists()
    project.write("shop.db", "not a database\n" * 100)
    assert select(project, inventory).code == 6


@servers
def test_a_unix_socket_serves(project, database, engine):
    server = database.server
    url = f"{engine}://{ADMIN}@/{database.name}?unix_socket={server.socket}&port={server.port}"
    assert select(project, database.inventory(url=url)).data["rows"] == [[1]]


@postgresql
def test_ambient_variables_and_password_files_are_ignored(project, database):
    project.write("pgpass", f"*:*:*:*:{PASSWORD}\n")
    (project.root / "pgpass").chmod(0o600)
    project.environ |= {
        "OPSCLI_BROKER": "off",
        "PGHOSTADDR": "not an address",
        "PGSERVICE": "missing",
        "PGSSLMODE": "verify-full",
        "PGOPTIONS": "-c search_path=elsewhere",
        "PGPASSFILE": str(project.root / "pgpass"),
        "PGPASSWORD": PASSWORD,
    }
    bare = database.inventory().partition("password =")[0]
    project.configure(bare)
    assert project.run("db", "query", "SELECT 1").code == 4
    project.configure(bare + 'password = "env:PGPASSWORD"')
    assert project.run("db", "query", "SELECT current_schema()").data["rows"] == [["public"]]


def certificate(folder, name):
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"),
            *("-addext", "subjectAltName=DNS:localhost"),
            *("-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"),
        ],
        check=True,
        capture_output=True,
    )
    return (folder / f"{name}.pem").read_text()


@pytest.fixture
def secured(engine, project):
    """A database on a server of its own, whose certificate names localhost."""
    server = Server(engine)
    for name in ("ours", "other"):
        project.write(f"{name}.pem", certificate(server.folder, name))
    key, pem = server.folder / "ours.key", server.folder / "ours.pem"
    server.stop()
    if engine == "postgresql":
        os.chown(key, server.data.stat().st_uid, -1)
        server.options = ["--ssl=on", f"--ssl_cert_file={pem}", f"--ssl_key_file={key}"]
    else:
        server.options = [f"--ssl-cert={pem}", f"--ssl-key={key}"]
    server.start()
    yield ScratchDatabase(server, "shop")
    server.remove()


@pytest.mark.parametrize("engine", ["mariadb", "postgresql"])
def test_each_tls_mode_checks_what_it_says(project, secured, engine):
    def attempt(host, tls, sql="SELECT 1", *options):
        inventory = secured.inventory(url=secured.url().replace("127.0.0.1", host))
        return select(project, f"{inventory}tls = {{ {tls} }}", sql, *options)

    assert attempt("localhost", 'ca = "ours.pem"').code == 0
    assert attempt("127.0.0.1", 'mode = "verify-ca", ca = "ours.pem"').code == 0
    for host, tls in (
        ("127.0.0.1", 'ca = "ours.pem"'),
        ("localhost", 'mode = "verify-ca", ca = "other.pem"'),
        ("localhost", 'mode = "verify-full"'),
    ):
        assert attempt(host, tls).error["code"] == "tls_failed"
    cipher = "SHOW STATUS LIKE 'Ssl_cipher'"
    if engine == "postgresql":
        cipher = "SELECT cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    assert attempt("localhost", 'mode = "require"', cipher).data["rows"][0][-1]
    assert not attempt("localhost", 'mode = "off"', cipher).data["rows"][0][-1]
    large = attempt("localhost", "", "SELECT repeat('x', 900000)", "--max-bytes", "1MB")
    assert large.data["rows"] == [["x" * 900000]]
    assert attempt("localhost", "", "SELECT repeat('x', 30000000)").error["code"] == "row_too_large"


@pytest.mark.parametrize("engine", ["mariadb", "postgresql"])
def test_required_tls_never_falls_back_to_plain_text(project, database):
    reply = select(project, database.inventory() + 'tls = { mode = "require" }')
    assert (reply.code, reply.error["code"]) == (4, "tls_failed")


@postgresql
def test_a_read_leaves_nothing_for_the_poolers_next_client(project, database, pgbouncer):
    url = database.url(port=pgbouncer)
    state = """SELECT pg_backend_pid(), current_setting('statement_timeout'),
        current_setting('transaction_read_only'), current_setting('work_mem')"""
    with psycopg.connect(url, password=PASSWORD, autocommit=True) as neighbour:
        neighbour.execute("SET work_mem = '5MB'")
        before = neighbour.execute(state).fetchone()
        reply = select(project, database.inventory(url=url), state)
        assert reply.data["rows"] == [[before[0], "10s", "on", "5MB"]]
        assert project.call("db", "query", "SELECT 1 / 0").code == 1
        assert neighbour.execute(state).fetchone() == before
        neighbour.execute("CREATE TABLE t AS SELECT 1 AS n")
    assert (
        project.call("--write", "db", "query", "--env", "dev", "INSERT INTO t VALUES (2)").code == 0
    )
    assert database.value("SELECT sum(n) FROM t") == 3


@pytest.mark.parametrize("engine", ["mariadb", "postgresql"])
def test_a_tunnel_carries_the_query_and_its_cancellation(project, database, ssh):
    gate = ssh.host("gate")
    database.run(f"CREATE TABLE nums AS {series(database.engine, 1000)}")
    inventory = f'{ssh.setting}\n{database.inventory()}via = "gate"'
    assert select(project, inventory).data["rows"] == [[1]]
    assert gate.logins == 1
    reply = project.call(
        "db", "query", "SELECT 'tunnelled' FROM nums a, nums b, nums c LIMIT 1000000000"
    )
    assert reply.error["code"] == "row_cap"
    eventually(lambda: not database.is_running("tunnelled"), 5)
    gate.stop()
    assert project.call("db", "query", "SELECT 1").code == 6


@pytest.fixture
def session_id(project, database, monkeypatch):
    """Asks for the server's number of opscli's connection, with this process keeping them."""
    project.environ["OPSCLI_BROKER"] = "off"
    keeping = threading.Event()
    keeping.set()
    monkeypatch.setattr(pool, "_keeping", keeping)
    project.configure(database.inventory())
    function = "pg_backend_pid" if database.engine == "postgresql" else "connection_id"
    yield lambda: project.call("db", "query", f"SELECT {function}()").data["rows"][0][0]
    pool.close_idle()


@servers
def test_a_kept_connection_serves_until_it_dies_or_its_secret_changes(
    project, database, session_id
):
    first = session_id()
    assert project.call("db", "query", "SELECT nothing_like_it").code == 1
    assert session_id() == first
    postgres = database.engine == "postgresql"
    database.run(f"SELECT pg_terminate_backend({first})" if postgres else f"KILL {first}")
    if postgres:
        eventually(lambda: not database.rows(f"SELECT 1 FROM pg_stat_activity WHERE pid = {first}"))
    assert session_id() != first
    database.password_file.write_text("rotated")
    assert project.call("db", "query", "SELECT 1").code == 4


@pytest.mark.parametrize("engine", ["mysql", "mariadb"])
def test_a_kept_connection_follows_the_servers_quoting_mode(project, database, session_id):
    first = session_id()
    database.run("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES'")
    try:
        reply = project.call("db", "query", "--param", "v=\\", "SELECT :v, connection_id()")
    finally:
        database.run("SET GLOBAL sql_mode = DEFAULT")
    assert reply.data["rows"] == [["\\", first]]


@pytest.mark.parametrize("engine", ["mariadb", "postgresql"])
def test_after_a_failover_no_read_comes_from_before_a_write_or_from_the_old_server_for_long(
    project, database, session_id, request, monkeypatch
):
    successor = Server(database.engine)
    request.addfinalizer(successor.remove)
    promoted = ScratchDatabase(successor, database.name)
    for each, number in ((database, 1), (promoted, 2)):
        each.run(f"CREATE TABLE t (n INT); INSERT INTO t VALUES ({number})")

    def total():
        return int(project.call("db", "query", "SELECT sum(n) FROM t").data["rows"][0][0])

    with Relay(database.server.port) as relay:
        project.configure(database.inventory(url=database.url(port=relay.port)))
        write = ("--write", "db", "query", "--env", "dev")
        first = session_id()
        assert project.run(*write, "INSERT INTO t VALUES (0)").code == 0
        assert session_id() == first
        relay._target = successor.port
        assert total() == 1
        assert project.run(*write, "INSERT INTO t VALUES (10)").code == 0  # in another process
        assert total() == 12
        relay._target = database.server.port
        monkeypatch.setattr(kept, "MOST_AGE_SECONDS", 0.3)
        eventually(lambda: total() == 1)


@servers
def test_a_read_only_server_refuses_even_an_administrators_write(project, database):
    database.run("CREATE TABLE t (n INT PRIMARY KEY)")
    project.configure(database.inventory())
    write = ("--write", "db", "query", "--env", "dev")
    on, off = "SET GLOBAL read_only = 1", "SET GLOBAL read_only = 0"
    if database.engine == "postgresql":
        on = f"ALTER DATABASE {database.name} SET default_transaction_read_only = on"
        off = "SELECT pg_reload_conf()"
    database.run(on)
    try:
        for sql in ("INSERT INTO t VALUES (1)", "DELETE FROM t WHERE n = 1", "DROP TABLE t"):
            reply = project.call(*write, sql)
            assert (reply.code, reply.error["code"]) == (3, "read_only_server")
        assert project.call(*write, off).code == 0  # running the server is no write to its data
    finally:
        database.run(off)
    assert database.rows("SELECT * FROM t") == []
