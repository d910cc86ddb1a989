"""Per-user helpers with a runtime folder of their own, so that tests never meet a person's."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from opscli.broker import address, launch, wire
from tests.support.project import OPSCLI, TO_SERVER, Project
from tests.support.through_server import shared_server
from tests.support.waiting import eventually


def ask(path, question=wire.STATUS):
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.settimeout(30)
        supervisor.connect(str(path))
        wire.send(supervisor, question, wire.VERSION, b"")
        return json.loads(wire.receive(supervisor)[1][0])


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and b"Z" not in state


def copy_package(folder):
    """A second installation, for PYTHONPATH. Returns the package's folder."""
    for name in ("opscli", "policies", "skills"):
        shutil.copytree(Path(address.PACKAGE).with_name(name), folder / name)
    return folder / "opscli"


class Helper:
    def __init__(self, runtime):
        self.folder = runtime / f"opscli-{os.getuid()}"
        self.variables = {"OPSCLI_BROKER": "auto", "XDG_RUNTIME_DIR": str(runtime)}

    def start(self, environ=os.environ):
        def running():
            if not any(launch.is_locked(str(each)) for each in self.folder.glob("*.lock")):
                variables = {**environ, **self.variables}
                subprocess.run([OPSCLI, "--version"], env=variables, capture_output=True)
            return self.sockets() and self.status()

        return eventually(running, 90)

    def sockets(self):
        return sorted(self.folder.glob("*.sock"))

    def status(self):
        (path,) = self.sockets()
        return ask(path)

    def workers(self, *, busy=None):
        return [each["pid"] for each in self.status()["workers"] if busy in (None, each["busy"])]

    def stop(self):
        def stopped():
            for path in self.sockets():
                with suppress(OSError):
                    ask(path, wire.STOP)
            return not any(launch.is_locked(str(each)) for each in self.folder.glob("*.lock"))

        eventually(stopped, 90)


@contextmanager
def own_helper():
    # Not under tmp_path: a socket's path holds about 100 characters.
    runtime = Path(tempfile.mkdtemp(prefix="opscli-run-", dir="/tmp"))
    helper = Helper(runtime)
    try:
        yield helper
    finally:
        helper.stop()
        shutil.rmtree(runtime)


@pytest.fixture(scope="session")
def shared_helper():
    with own_helper() as helper:
        yield helper


@pytest.fixture(scope="session")
def broker_variables(request, tmp_path_factory):
    """With OPSCLI_TEST_BROKER=auto or server, the command tests run through one that is shared."""
    if (way := os.environ.get("OPSCLI_TEST_BROKER")) not in ("auto", "server"):
        yield {"OPSCLI_BROKER": "off"}
        return
    helper = request.getfixturevalue("shared_helper")
    helper.start()
    if way == "auto":
        yield helper.variables
        return
    with shared_server(tmp_path_factory.mktemp("shared-server")) as reroute:
        Project.reroute = staticmethod(reroute)
        yield helper.variables | {"OPSCLI_BROKER": TO_SERVER}


@pytest.fixture
def helper(project, shared_helper):
    """`project` calls through a running helper that other tests share."""
    project.environ.update(shared_helper.variables)
    shared_helper.start(project.environ)
    return shared_helper


@pytest.fixture
def new_helper(project):
    """`project` calls through a helper that has yet to start, and that the test may break."""
    with own_helper() as own:
        project.environ.update(own.variables)
        yield own
