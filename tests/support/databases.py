"""Real database servers, started on first use, and a fresh database for each test.

    def test_reads(project, database):            # once for each of the four engines
        database.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)")
        project.configure(database.inventory())
        assert project.call("db", "query", "SELECT n FROM t").data["rows"] == [[1]]

Set `OPSCLI_TEST_SERVERS` to `oldest` or `newest` for the ends of the supported range. A test that
needs one release asks for it: `database_servers.create("postgresql", release="newest")`.

Narrow it with `@pytest.mark.parametrize("engine", ["postgresql"])`. For a fixture of wider scope,
`database_servers.create(engine, name)` gives the same object.
"""

import hashlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pymysql
import pytest

ENGINES = ("mysql", "mariadb", "postgresql", "sqlite")
SERVER_ENGINES = ENGINES[:3]
ADMIN = "boss"  # a superuser on every server
PASSWORD = "s3cret-of-the-b0ss"
# Not in a home folder, which the account that runs PostgreSQL may be unable to enter.
INSTALLED = Path("/var/tmp/opscli-tests")
RELEASE = os.environ.get("OPSCLI_TEST_SERVERS") or "usual"
# The folders under INSTALLED. Any other server is the system's own.
FOLDERS = {
    ("mysql", "usual"): "mysql",
    ("mysql", "oldest"): "mysql-8.0",
    ("mysql", "newest"): "mysql",
    ("postgresql", "oldest"): "postgresql-13",
    ("postgresql", "newest"): "postgresql-18",  # with PostGIS and pgvector
}

MYSQL_OPTIONS = """--bind-address=127.0.0.1 --skip-name-resolve --server-id=1 --log-bin=binlog
    --sync-binlog=0 --log-bin-trust-function-creators=1 --performance-schema=ON
    --innodb-buffer-pool-size=64M --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0
    --innodb-use-native-aio=0 --max-allowed-packet=1G --character-set-server=utf8mb4"""
POSTGRESQL_OPTIONS = """listen_addresses=127.0.0.1 fsync=off shared_buffers=32MB autovacuum=off
    shared_preload_libraries=pg_stat_statements wal_level=logical max_prepared_transactions=5"""


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def series(engine, count):
    """A SELECT of the numbers from 1 to `count`, which is at most 10,000, as column n."""
    if engine == "postgresql":
        return f"SELECT generate_series(1, {count}) AS n"
    digits = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10))
    tables = ", ".join(f"({digits}) {name}" for name in "abcd")
    numbers = f"SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * d.d AS n FROM {tables}"
    return f"SELECT n FROM ({numbers}) numbers WHERE n <= {count}"


def program(name):
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    assert found, f"{name} is not installed: run make test"
    return found


def unprivileged():
    """Popen's arguments for a server that refuses to run as root."""
    if os.getuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def server_folder():
    # Not under pytest's own folder, which other accounts cannot enter and is too long for sockets.
    folder = Path(tempfile.mkdtemp(prefix="opscli-db-", dir="/tmp"))
    folder.chmod(0o777)
    return folder


class Server:
    """`scratch` is a folder that the server may read and write, holding note.txt."""

    def __init__(self, engine, options=(), release=RELEASE):
        self.engine, self.options, self.release = engine, list(options), release
        self.folder = server_folder()
        self.data = self.folder / "data"
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir()
        self.scratch.chmod(0o777)
        (self.scratch / "note.txt").write_text("a private note\n")
        self.port = unused_port()
        self.socket = self.folder if engine == "postgresql" else self.folder / "socket"
        self.account = unprivileged() if engine == "postgresql" else {}
        self.process = None
        if engine != "sqlite":
            self.command = self._postgresql() if engine == "postgresql" else self._mysql()
            self.start()

    def program(self, name):
        """One of this server's own programs."""
        if (self.engine, self.release) not in FOLDERS:
            return program(name)
        path = INSTALLED / FOLDERS[self.engine, self.release] / "bin" / name
        assert path.exists(), f"{path} is not installed: run make test"
        return str(path)

    def _prepare(self, *command):
        """Makes the data folder. That takes seconds, so a copy is kept for the next server."""
        recipe = str([*command, os.stat(command[0]).st_mtime, os.getuid(), PASSWORD])
        name = hashlib.sha256(recipe.replace(str(self.folder), "").encode()).hexdigest()[:16]
        kept = INSTALLED / "empty-data" / name
        if kept.exists():
            subprocess.run(["cp", "-a", kept, self.data], check=True)
            return
        done = subprocess.run(command, capture_output=True, cwd=self.folder, **self.account)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        (self.data / "auto.cnf").unlink(missing_ok=True)  # MySQL's UUID, which must differ
        kept.parent.mkdir(parents=True, exist_ok=True)
        copy = kept.with_suffix(f".{self.port}")
        subprocess.run(["cp", "-a", self.data, copy], check=True)
        try:
            copy.rename(kept)
        except OSError:  # another process was quicker
            shutil.rmtree(copy)

    def _postgresql(self):
        (self.folder / "password").write_text(PASSWORD)
        self._prepare(
            *(self.program("initdb"), "-D", self.data, "-U", ADMIN, "--pwfile=password"),
            *("--auth=scram-sha-256", "--no-sync", "--encoding=UTF8", "--locale=C"),
        )
        settings = [f"--{setting}" for setting in POSTGRESQL_OPTIONS.split()]
        place = ["-D", self.data, "-p", str(self.port), "-k", self.folder]
        return [self.program("postgres"), *place, *settings]

    def _mysql(self):
        base = ["--no-defaults", f"--datadir={self.data}", f"--tmpdir={self.folder}"]
        base += ["--user=root"] if os.getuid() == 0 else []
        if self.engine == "mysql":
            server = self.program("mysqld")
            base += ["--innodb-redo-log-capacity=16M"]
            self._prepare(server, *base, "--initialize-insecure", "--innodb-doublewrite=0")
            base += ["--mysqlx=OFF"]
        else:
            server = program("mariadbd")
            base += ["--innodb-log-file-size=16M"]
            self._prepare(program("mariadb-install-db"), *base, "--skip-test-db")
        (self.folder / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS '{ADMIN}'@'%' IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO '{ADMIN}'@'%' WITH GRANT OPTION;\n"
        )
        return [
            *(server, *base, f"--port={self.port}", f"--socket={self.socket}"),
            *(f"--init-file={self.folder}/init.sql", f"--secure-file-priv={self.scratch}"),
            *MYSQL_OPTIONS.split(),
        ]

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [*self.command, *self.options],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                **self.account,
            )
        deadline = time.monotonic() + 180
        while True:
            with suppress(psycopg.OperationalError, pymysql.OperationalError):
                return self.connect().close()
            assert self.process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    def stop(self):
        if self.process:
            self.process.send_signal(
                signal.SIGQUIT if self.engine == "postgresql" else signal.SIGKILL
            )
            self.process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def connect(self, name=None, user=ADMIN, password=PASSWORD):
        """A driver's connection in autocommit mode, which accepts several statements at once."""
        if self.engine == "sqlite":
            path = self.folder / f"{name}.db"
            return sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        login = {"host": "127.0.0.1", "port": self.port, "user": user, "password": password}
        if self.engine == "postgresql":
            return psycopg.connect(
                **login, dbname=name or "postgres", autocommit=True, prepare_threshold=None
            )
        return pymysql.connect(
            **login,
            database=name,
            autocommit=True,
            ssl_disabled=True,
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
        )


class ScratchDatabase:
    """An empty database, and `admin`: a superuser's connection to it from outside opscli."""

    def __init__(self, server, name):
        self.server, self.engine, self.name = server, server.engine, name
        self.path = server.folder / f"{name}.db"  # SQLite's file
        self.password_file = server.folder / f"{name}.password"
        self.password_file.touch(0o600)
        self.password_file.write_text(PASSWORD)
        self._connections = []
        if self.engine != "sqlite":
            self._on_server(f"CREATE DATABASE {name}")
        self.admin = self.connect()
        if self.engine == "sqlite":
            self.run("VACUUM")  # writes the file's header

    def _on_server(self, sql):
        with closing(self.server.connect()) as connection:
            connection.cursor().execute(sql)

    def connect(self, **login):
        """Another outside connection, closed with the test."""
        self._connections.append(self.server.connect(self.name, **login))
        return self._connections[-1]

    def run(self, script):
        if self.engine == "sqlite":
            self.admin.executescript(script)
            return
        with self.admin.cursor() as cursor:
            cursor.execute(script)
            while cursor.nextset():
                pass

    def rows(self, sql):
        with closing(self.admin.cursor()) as cursor:
            cursor.execute(sql)
            return [tuple(row) for row in cursor.fetchall()]

    def value(self, sql):
        return self.rows(sql)[0][0]

    def url(self, user=ADMIN, port=None):
        if self.engine == "sqlite":
            return f"sqlite:///{self.path}"
        return f"{self.engine}://{user}@127.0.0.1:{port or self.server.port}/{self.name}"

    def table(self, env="dev", name="main", *, user=ADMIN, url=None):
        """Its table in opscli.toml. Give the accounts that a test creates `PASSWORD`."""
        secret = "" if self.engine == "sqlite" else f'password = "file:{self.password_file}"\n'
        return f'[env.{env}.databases.{name}]\nurl = "{url or self.url(user)}"\n{secret}'

    def inventory(self, **table):
        """A whole opscli.toml: this database is `main` in `dev`, the default environment."""
        return f'project = "shop"\ndefault_env = "dev"\n{self.table(**table)}'

    def is_running(self, marker):
        """Whether another session is running a statement that holds `marker`."""
        if self.engine == "postgresql":
            texts = self.rows("SELECT query FROM pg_stat_activity WHERE state = 'active'")
        else:
            texts = self.rows("SELECT info FROM information_schema.processlist")
        return any(marker in (text or "") for (text,) in texts)

    def drop(self):
        for connection in self._connections:
            with suppress(pymysql.Error):
                connection.close()
        if self.engine == "sqlite":
            self.path.unlink(missing_ok=True)
        else:
            force = " WITH (FORCE)" if self.engine == "postgresql" else ""
            self._on_server(f"DROP DATABASE IF EXISTS {self.name}{force}")


class Servers(dict):
    """By engine, or by engine and release."""

    _numbers = itertools.count(1)

    def __missing__(self, key):
        engine, release = (key, RELEASE) if isinstance(key, str) else key
        self[key] = Server(engine, release=release)
        return self[key]

    def create(self, engine, name=None, release=RELEASE):
        usual = FOLDERS.get((engine, release)) == FOLDERS.get((engine, RELEASE))
        server = self[engine if usual else (engine, release)]
        return ScratchDatabase(server, name or f"test{next(self._numbers)}")


@pytest.fixture(scope="session")
def database_servers():
    servers = Servers()
    yield servers
    for server in servers.values():
        server.remove()


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def database(engine, database_servers):
    created = database_servers.create(engine)
    yield created
    created.drop()
