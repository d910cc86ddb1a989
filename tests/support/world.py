"""A small production in which every command in the table has something to do.

A command is called as its own example has it, so a new one is tested as soon as it exists. One
whose example needs an id or a state has an entry in `World.arguments`.
"""

import io
import shlex
import sqlite3
import tarfile
from contextlib import closing
from itertools import count

import pytest

from tests.support.cluster import Namespace
from tests.support.databases import PASSWORD
from tests.support.project import Project
from tests.support.relay import Relay
from tests.support.ssh import Fleet
from tests.support.waiting import eventually

APPLICATION_SECRET = "sk-0f-the-applicati0n"
OPEN = '[read]\nallow = ["*"]\n[write]\ndefault = "ask"\n'
FIX = "UPDATE orders SET total = total + 1 WHERE status = 'stuck'"

SCHEMA = f"""
CREATE EXTENSION pg_stat_statements;
CREATE TABLE customers (id INT PRIMARY KEY, name TEXT, api_token TEXT);
CREATE TABLE orders (id INT PRIMARY KEY, status TEXT, total INT, api_token TEXT);
INSERT INTO orders SELECT n, CASE n WHEN 1 THEN 'stuck' ELSE '{PASSWORD}' END, 0,
    '{APPLICATION_SECRET}' FROM generate_series(1, 50) n
"""
SERVICE = """
[services.{name}]
role = "web"
settle = "0s"
logs = ["~/app.log"]
checks = [{{ command = "cat ~/app/shared/.env; test -f ~/{name}.up" }}]
[services.{name}.manager]
kind = "command"
start = "date +%N >~/{name}.up"
stop = "rm -f ~/{name}.up"
reload = "date +%N >~/{name}.reloaded"
status = "test -f ~/{name}.up"
"""
REST = """
[services.api.deploy]
path = "~/app"
shared = [".env"]
prepare = ["cat .env"]
migrate = ["test ! -f crash || kill -9 0"]

[actions.find-order]
description = "Look up an order"
effect = "read"
db = "main"
sql = "SELECT * FROM orders WHERE id = :id"
params = { id = { type = "int" } }

[actions.clear-cache]
description = "Clear the cache"
effect = "write"
role = "web"
command = ["sh", "-c", "cat ~/app/shared/.env; date +%N >~/cleared"]
"""


class World:
    def __init__(self, folder, database, fleet, cluster):
        self.project, self.database, self.host = Project(folder), database, fleet.host("web1")
        self.link = Relay(database.server.port)
        self.cluster, self.cluster_link = cluster, Relay(cluster.plane.port)
        cluster.run("web")
        kubeconfig = cluster.plane.kubeconfig_of("guest")
        relayed = f"https://127.0.0.1:{self.cluster_link.port}"
        (folder / "kubeconfig").write_text(
            kubeconfig.read_text().replace(cluster.plane.url, relayed)
        )
        self._versions, self._unresolved, self._victim = count(), False, None
        database.run(SCHEMA)
        home = self.host.home
        (home / "app/shared").mkdir(parents=True)
        (home / "app/shared/.env").write_text(f"PAYMENTS_SECRET={APPLICATION_SECRET}\n")
        (home / "app.log").write_text(f"ERROR could not pay with {APPLICATION_SECRET}\n" * 60)
        table = database.table(env="prod", url=database.url(port=self.link.port))
        self.inventory = (
            f'project = "shop"\ndefault_env = "prod"\n{fleet.setting}\n{table}'
            f"[env.prod.hosts]\n{self.host.line(roles=['web'])}"
            + "".join(SERVICE.format(name=name) for name in ("api", "worker"))
            + REST
            + cluster.table("kube").replace(str(kubeconfig), str(folder / "kubeconfig"))
            + cluster.service("web")
        )
        self.reset()
        self.deploy()
        self.deploy()

    def reset(self, policy=OPEN):
        self.project.configure(self.inventory, policy)
        for name in ("api", "worker"):
            (self.host.home / f"{name}.up").touch()

    def silence(self):
        self.link.silence()
        self.cluster_link.silence()
        self.host.freeze()

    def resume(self):
        self.link.resume()
        self.cluster_link.resume()
        self.host.thaw()

    def tidy(self):
        self.resume()
        eventually(lambda: not self.host.connection_processes())
        self.reset()
        if self._unresolved:
            self.write("deploy", "resolve", "api", "--migration", "not-applied")
            self._unresolved = False
        if self._victim:
            self._victim.close()
            self._victim = None

    def artifact(self, *more):
        (folder := self.project.root.with_name("dist")).mkdir(exist_ok=True)
        with tarfile.open(folder / "api.tar.gz", "w:gz") as archive:
            for name in (f"version-{next(self._versions)}", *more):
                archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        return folder / "api.tar.gz"

    def write(self, noun, verb, *words):
        return self.project.call("--write", noun, verb, "--env", "prod", *words)

    def deploy(self):
        deployed = self.write("deploy", "run", "api", "--artifact", self.artifact())
        assert deployed.code == 0, deployed

    def request(self):
        hidden = f"{FIX} AND {next(self._versions)} >= 0"
        return self.project.call("--write", "db", "query", "--env", "prod", "-", stdin=hidden)

    def arguments(self, case):
        """What follows the command's own words, once there is something for it to do."""
        command, writing, in_cluster = case
        if in_cluster:
            return ["--env", "kube", *self._in_cluster(command)]
        match command.name:
            case "db.query" if writing:
                return ["--env", "prod", FIX]
            case "actions.run" if writing:
                return ["--env", "prod", "clear-cache"]
            case "db.undo":
                return ["--env", "prod", self.write("db", "query", FIX).json["id"]]
            case "db.kill":
                self._victim = self.database.connect()
                return ["--env", "prod", "--terminate", str(self._victim.info.backend_pid)]
            case "services.start":
                (self.host.home / "worker.up").unlink()
            case "services.graph":
                return []
            case "deploy.run":
                return ["--env", "prod", "api", "--artifact", str(self.artifact())]
            case "deploy.rollback":
                self.deploy()
            case "deploy.resolve":
                self.write("deploy", "run", "api", "--artifact", self.artifact("crash"))
                self._unresolved = True
            case "broker.serve":  # no such group, so it never serves
                return ["--socket", str(self.host.folder / "socket"), "--group", "no-such-group"]
            case "approvals.show" | "approvals.grant" | "approvals.deny":
                return [self.request().error["approval"]]
            case "audit.show":
                return [self.project.audit_records()[-1]["id"]]
            case "policy.trust":
                return ["--yes"]
            case "init":
                return ["--url", self.database.url(port=self.link.port), "--env", "other"]
            case "login":
                return [f"http://localhost:{self.link.port}", "--device"]
        words = shlex.split(command.example)
        return words[words.index(command.words[-1]) + 1 :]

    def _in_cluster(self, command):
        self._scale(0 if command.name == "services.start" else 1)
        image = ["--image", f"shop:{next(self._versions)}"]
        match command.name:
            case "services.scale":
                return ["web", "2"]
            case "deploy.run":
                return ["web", *image]
            case "deploy.rollback":
                deployed = self.project.call(
                    "--write", "deploy", "run", "--env", "kube", "web", *image
                )
                assert deployed.code == 0, deployed
        return ["web"] if command.target_parameter else []

    def _scale(self, count):
        self.cluster.patch("deployments/web", {"spec": {"replicas": count}})
        eventually(lambda: self.cluster._reported("deployments/web", count))

    def call(self, case, arguments, *options, write=None, **more):
        write = case.writing if write is None else write
        place = 2 if arguments[:1] == ["--env"] else 0
        argv = [*["--write"] * write, *case.command.words, *arguments[:place], *options]
        if case.command.name == "mcp.serve" and not more:  # it needs real streams
            return self.project.run(*argv, *arguments[place:])
        return self.project.call(*argv, *arguments[place:], stdin="typed-s3cret", **more)

    def state(self):
        """All that a command could change, seen from outside."""
        folders = (self.host.home, self.project.root, *self.project.state.glob("*/*/*/trust"))
        files = {
            str(path): path.read_bytes() if path.is_file() else path.resolve()
            for folder in folders
            for path in folder.rglob("*")
        }
        decided = []
        for path in self.project.state.rglob("ledger.db"):
            with closing(sqlite3.connect(path)) as ledger:
                query = "SELECT id, state FROM approvals WHERE state != 'pending'"
                decided = ledger.execute(query).fetchall()
        rows = self.database.rows("SELECT * FROM orders ORDER BY id")
        workload = self.cluster.get("deployments/web")["spec"]
        return files, decided, rows, self._victim_lives(), workload

    def _victim_lives(self):
        query = "SELECT 1 FROM pg_stat_activity WHERE pid = {}"
        return self._victim and self.database.rows(query.format(self._victim.info.backend_pid))

    def contacts(self):
        return self.link.connections, self.host.logins, self.cluster_link.connections


@pytest.fixture(scope="session")
def shared_world(tmp_path_factory, database_servers, control_plane, stand_in_node):
    database = database_servers.create("postgresql")
    cluster = Namespace(control_plane, stand_in_node)
    with Fleet() as fleet:
        world = World(tmp_path_factory.mktemp("world"), database, fleet, cluster)
        with world.link, world.cluster_link:
            yield world
    database.drop()


@pytest.fixture
def world(shared_world):
    yield shared_world
    shared_world.tidy()
