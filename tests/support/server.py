"""A team server on loopback, and laptops that hold nothing but a token."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest

from tests.support.broker import own_helper
from tests.support.project import Project, Reply
from tests.support.waiting import eventually


class TeamServer:
    """`project` is the server's own: its commands run as the owner, on the server's machine."""

    def __init__(self, folder, helper):
        self.folder, self.helper = folder, helper
        self.project = Project(folder / "server")
        self.port = 0
        self.process = None
        self._laptops = count()

    def start(self, *options):
        """At its earlier port, if it has run before."""
        argv = ("--write", "broker", "serve", "--listen", f"127.0.0.1:{self.port}", *options)
        with open(self.folder / "stdout", "ab") as out, open(self.folder / "stderr", "wb") as err:
            self.process = self.project.start(*argv, stdout=out, stderr=err)

        def serving():
            assert self.process.poll() is None, self.stderr
            return re.search(r"Serving (\S+) to the team, on port (\d+)", self.stderr)

        found = eventually(serving, 120)
        self.url, self.port = found[1], int(found[2])
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            try:
                self.process.wait(60)
            except subprocess.TimeoutExpired:
                self.process.kill()
                raise

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def shipped(self):
        lines = (self.folder / "stdout").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def token(self, name, *options):
        reply = self.project.call("--write", "team", "token", name, *options)
        assert reply.code == 0, reply
        return reply.data["token"]

    def laptop(self, token, url=None):
        """Its commands share one helper with every other laptop of this server."""
        variables = self.helper.variables | {
            "OPSCLI_BROKER": url or self.url,
            "OPSCLI_TOKEN": token,
        }
        return Laptop(self.folder / f"laptop{next(self._laptops)}", variables)


class Laptop(Project):
    def call(self, *argv, stdin=""):
        """The client runs in this process, which is quick. `run` starts the real command."""
        return self.call_here(*argv, stdin=stdin)


def ended(process):
    stdout, stderr = process.communicate(timeout=90)
    return Reply(process.returncode, stdout, stderr)


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
    return [each for child in map(int, children) for each in (child, *descendants(child))]


@contextmanager
def team_server_in(folder):
    with own_helper() as helper:
        server = TeamServer(folder, helper)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture
def team_server(tmp_path):
    """Not yet started: configure its `project`, then call `start`."""
    with team_server_in(tmp_path) as server:
        yield server
