import subprocess
import sys
import threading

import psycopg
import pytest

from opscli.hosts.tunnel import open_tunnel, tunnel_key
from tests.support.databases import ADMIN, PASSWORD
from tests.support.waiting import eventually


def test_only_this_process_gets_through_the_port(ssh, open_shell):
    web = ssh.host("web")
    tunnel = open_tunnel(open_shell("web").access, "web", "127.0.0.1", web.port, 10)
    dial = f"import socket; got = socket.create_connection(('127.0.0.1', {tunnel.local_port(10)}))"
    greeting = f"{dial}.recv(4)"
    assert subprocess.check_output([sys.executable, "-c", f"{greeting}; print(got)"]) == b"b''\n"
    exec(greeting, here := {})
    assert here["got"] == b"SSH-"
    tunnel.close()
    with pytest.raises(ConnectionRefusedError):
        exec(dial, {})


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_tunnel_outlives_its_call_and_carries_a_cancel(database, ssh, open_shell):
    web = ssh.host("web")
    access = open_shell("web").access
    tunnel = open_tunnel(access, "web", "127.0.0.1", database.server.port, 10)
    access.resources.closing.close()
    login = {"user": ADMIN, "password": PASSWORD, "dbname": database.name, "host": "db.invalid"}
    with psycopg.connect(hostaddr="127.0.0.1", port=tunnel.local_port(10), **login) as connection:

        def cancel():
            eventually(lambda: database.is_running("pg_sleep(61)"))
            connection.cancel_safe()

        threading.Thread(target=cancel).start()
        with pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute("SELECT pg_sleep(61)")
    tunnel.close()
    assert web.logins == 1
    eventually(lambda: not web.connection_processes())


@pytest.mark.parametrize("engine", ["mariadb", "postgresql"])
def test_a_query_goes_via_any_ssh_alias(database, ssh, project):
    gate = ssh.host("gate")
    project.configure(f'project = "t"\n{ssh.setting}\n{database.table()}via = "gate"\n')
    assert project.call("db", "query", "SELECT 7").data["rows"] == [[7]]
    assert gate.logins == 1
    gate.stop()
    assert project.call("db", "query", "SELECT 7").code == 6


def test_the_key_changes_with_known_hosts(ssh, open_shell):
    ssh.host("web")
    before = tunnel_key(open_shell("web").access, "web")
    assert tunnel_key(open_shell("web").access, "web") == before
    ssh.known_hosts.write_text("")
    assert tunnel_key(open_shell("web").access, "web") != before
