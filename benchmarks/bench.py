"""What the jobs share: a project, its helper, and servers that start on first use."""

import compileall
import json
import os
import tempfile
from contextlib import ExitStack, chdir, closing
from functools import cached_property
from pathlib import Path

from benchmarks.targets import Targets
from benchmarks.timing import McpServer, process, race
from opscli.broker.address import PACKAGE
from tests.support.broker import own_helper
from tests.support.databases import Servers
from tests.support.project import OPSCLI, Project
from tests.support.ssh import Fleet

WARM, OFF = "opscli, warm", "opscli, broker off"
ORDERS = """CREATE TABLE {name} (id INT PRIMARY KEY, customer VARCHAR(40), status VARCHAR(10),
    total DECIMAL(10, 2), placed DATE);
    INSERT INTO {name} SELECT seq, concat('customer', seq, '@example.com'), 'paid',
    seq % 9973 / 7.0, '2026-01-02' FROM {numbers}"""


def data_of(output):
    return json.loads(output)["data"]


class Bench(ExitStack):
    def __init__(self, *, quick):
        super().__init__()
        compileall.compile_dir(PACKAGE, quiet=1)  # as pip did for the peers
        self.quick = quick
        self.targets = Targets()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.project = Project(self.folder)
        self.enter_context(chdir(self.project.root))
        self._helper = self.enter_context(own_helper())
        self.off = self.project.environ
        self.warm = self.off | self._helper.variables
        self._servers = Servers()
        self._databases = {}

    def database(self, engine):
        """With 10,000 orders."""
        if engine not in self._databases:
            self.callback(self._servers[engine].remove)
            self._databases[engine] = self._servers.create(engine, "shop")
            self.add_orders(self._databases[engine], "orders", 10_000)
        return self._databases[engine]

    def add_orders(self, database, name, count):
        series = {"mariadb": f"seq_1_to_{count}", "postgresql": f"generate_series(1, {count}) seq"}
        database.run(ORDERS.format(name=name, numbers=series[database.engine]))

    @cached_property
    def fleet(self):
        return self.enter_context(Fleet())

    def hosts(self, count):
        names = [f"web{number}" for number in range(1, count + 1)]
        sftp = ["Subsystem sftp internal-sftp"]  # which pyinfra uploads with
        return [self.fleet.hosts.get(name) or self.fleet.host(name, sshd=sftp) for name in names]

    def opscli(self, argv, did_the_work, code=0):
        return {
            name: process([OPSCLI, *argv], environ, did_the_work, code)
            for name, environ in ((WARM, self.warm), (OFF, self.off))
        }

    def mcp_server(self, *argv):
        return closing(McpServer(argv or [OPSCLI, "mcp", "serve"], self.warm))

    def medians(self, contenders, rounds, budget):
        helper = self._helper.start(self.warm)["pid"]
        os.sync()  # or what was set up is still being written during the race
        scale = 4 if self.quick else 1
        results = race(contenders, max(2, rounds // scale), budget / scale)
        assert self._helper.status()["pid"] == helper, "the code changed during the run"
        return results

    def race(self, title, contenders, *, rounds, budget):
        """Prints each contender's median, and returns them by name."""
        print(f"\n{title}")
        results = self.medians(contenders, rounds, budget)
        for name, (seconds, runs) in results.items():
            print(f"  {name:28}{seconds * 1000:10.1f} ms   median of {runs}")
        return {name: seconds for name, (seconds, _) in results.items()}
