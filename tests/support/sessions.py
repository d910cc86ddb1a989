"""Outside sessions that hold locks and wait for them, accounts with few privileges, a pooler."""

import shutil
import socket
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.support.databases import (
    ADMIN,
    PASSWORD,
    program,
    server_folder,
    unprivileged,
    unused_port,
)
from tests.support.waiting import eventually


class OutsideSession:
    def __init__(self, database, **login):
        self.database = database
        self.connection = database.server.connect(database.name, **login)
        self.postgresql = database.engine == "postgresql"
        own_id = "SELECT pg_backend_pid()" if self.postgresql else "SELECT CONNECTION_ID()"
        self.id = self.run(own_id).fetchone()[0]
        self.error = self.thread = None

    def run(self, *statements):
        cursor = self.connection.cursor()
        for sql in statements:
            cursor.execute(sql)
        return cursor

    def start(self, sql):
        """Returns once the server has been at `sql` for a moment."""

        def work():
            try:
                self.run(sql)
            except Exception as error:
                self.error = error

        self.thread = threading.Thread(target=work, daemon=True)
        self.thread.start()
        if self.postgresql:
            busy = "pg_stat_activity WHERE wait_event_type IN ('Lock', 'Timeout') AND pid"
        else:
            busy = "information_schema.PROCESSLIST WHERE INFO IS NOT NULL AND ID"
        eventually(lambda: self.database.rows(f"SELECT 1 FROM {busy} = {self.id}"))
        return self

    def sleep(self, remark="0"):
        return self.start(f"SELECT {'pg_' if self.postgresql else ''}sleep(60), {remark}")

    def finished(self):
        self.thread.join(30)
        return not self.thread.is_alive()

    def end(self):
        kill = f"SELECT pg_terminate_backend({self.id})" if self.postgresql else f"KILL {self.id}"
        with suppress(Exception):  # a test may have ended it
            self.database.run(kill)
        if self.thread:
            self.finished()
        with suppress(Exception):
            self.connection.close()


@pytest.fixture
def outsider(database):
    """Opens sessions on `database`, which end with the test."""
    opened = []

    def open_one(**login):
        opened.append(OutsideSession(database, **login))
        return opened[-1]

    yield open_one
    for session in reversed(opened):
        session.end()


@pytest.fixture
def plain_reader(database):
    """The name of an account that may select from this database, and nothing else."""
    name = f"plain_{database.name}"
    if database.engine == "postgresql":
        database.run(f"""CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}';
            GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name};
            ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name};
            ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name};
            REVOKE CREATE ON SCHEMA public FROM PUBLIC""")
    else:
        database.run(f"CREATE USER {name} IDENTIFIED BY '{PASSWORD}'")
        database.run(f"GRANT SELECT ON {database.name}.* TO {name}")
    return name


@pytest.fixture
def pool_size():
    return 1


@pytest.fixture
def pgbouncer(database, pool_size):
    """The port of a pooler in transaction mode with `pool_size` server connections."""
    folder, port = server_folder(), unused_port()
    (folder / "users").write_text(f'"{ADMIN}" "{PASSWORD}"\n')
    (folder / "ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={database.server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\n"
        f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
    )
    process = subprocess.Popen([program("pgbouncer"), "-q", "ini"], cwd=folder, **unprivileged())

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listening)
    yield port
    process.kill()
    process.wait()
    shutil.rmtree(folder)


# For `parametrize(*EVERY_ROUTE)`, with the `port` fixture.
EVERY_ROUTE = (
    ("engine", "pooled", "pool_size"),
    [("mysql", False, 0), ("mariadb", False, 0), ("postgresql", False, 0), ("postgresql", True, 4)],
)


@pytest.fixture
def port(request, database, pooled, pool_size):
    return request.getfixturevalue("pgbouncer") if pooled else database.server.port
