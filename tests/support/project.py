"""A project in a temporary folder, with its own state, and ways to run opscli in it."""

import io
import json
import os
import pty
import subprocess
import sys
import termios
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from opscli.caller import Caller
from opscli.principal import Principal
from tests.support.waiting import readable

OPSCLI = str(Path(sys.executable).parent / "opscli")
TO_SERVER = ""  # as OPSCLI_BROKER: to opscli it means auto, and here the shared team server
SELECTORS = ("PYTHON", "LANG", "LC_", "TZ")


@dataclass
class Reply:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self
        return json.loads(self.stdout)

    @property
    def data(self):
        return self.json["data"]

    @property
    def error(self):
        assert self.stderr, self
        return json.loads(self.stderr.splitlines()[-1])["error"]


class Project:
    def __init__(self, folder, variables=()):
        self.root = folder / "project"
        self.state = folder / "state"
        self.root.mkdir(parents=True)
        (folder / "home").mkdir(exist_ok=True)
        self.environ = {
            "PATH": f"{Path(OPSCLI).parent}:{os.environ['PATH']}",
            "HOME": str(folder / "home"),
            "XDG_STATE_HOME": str(self.state),
            "XDG_RUNTIME_DIR": str(folder),
            "OPSCLI_BROKER": "off",
            "TERM": "xterm",
            # These choose the helper, so they stay as they were when it was started.
            **{key: value for key, value in os.environ.items() if key.startswith(SELECTORS)},
            **dict(variables),
        }

    def write(self, relative_path, text):
        path = self.root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def configure(self, inventory, policy=None):
        self.write("opscli.toml", inventory)
        if policy is not None:
            self.write("policies/default.toml", policy)
        self.trust()

    def trust(self, *options):
        reply = self.call("--write", "policy", "trust", "--yes", *options)
        assert reply.code == 0, reply
        return reply

    def call(self, *argv, stdin="", principal=None):
        """In this process, which is quick. Under OPSCLI_TEST_BROKER=auto, through the broker."""
        if self.environ.get("OPSCLI_BROKER") not in ("off", TO_SERVER):
            return self.run(*argv, stdin=stdin)
        return self.call_here(*argv, stdin=stdin, principal=principal)

    def call_here(self, *argv, stdin="", principal=None):
        from opscli.cli.program import run

        stdout, stderr = io.BytesIO(), io.BytesIO()
        caller = Caller(
            cwd=self.root,
            environ=self._routed(self.environ, self.root),
            principal=principal or Principal.of_account(os.getuid(), self.environ),
            stdin=io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin),
            stdout=stdout,
            stderr=stderr,
        )
        code = run(list(map(str, argv)), caller)
        return Reply(code, stdout.getvalue().decode(), stderr.getvalue().decode())

    def start(self, *argv, **options):
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        defaults |= {"cwd": self.root, "env": self.environ, "text": True}
        options = defaults | options
        options["env"] = self._routed(options["env"], options["cwd"])
        return subprocess.Popen([OPSCLI, *map(str, argv)], **options)

    def _routed(self, environ, cwd):
        to_server = environ.get("OPSCLI_BROKER") == TO_SERVER
        return self.reroute(environ, cwd) if to_server else dict(environ)

    def run(self, *argv, stdin="", **options):
        """The installed command, in a process of its own."""
        with self.start(*argv, **{"stdin": subprocess.PIPE, "text": False} | options) as process:
            try:
                given = stdin.encode() if isinstance(stdin, str) else stdin
                stdout, stderr = process.communicate(given, timeout=300)
            finally:
                process.kill()
        return Reply(process.returncode, (stdout or b"").decode(), (stderr or b"").decode())

    def terminal(self, *argv, answers=(), columns=80):
        """On a pseudo-terminal. Each answer is typed once a prompt is waiting."""
        master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, columns))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        process = self.start(*argv, **streams, start_new_session=True)
        os.close(slave)
        waiting, screen, deadline = list(answers), b"", time.monotonic() + 120
        try:
            while time.monotonic() < deadline:
                if readable(master, seconds=0.1):
                    try:
                        chunk = os.read(master, 65536)
                    except OSError:
                        break
                    if not chunk:
                        break
                    screen += chunk
                    if waiting and screen.endswith((b": ", b"] ")):
                        os.write(master, waiting.pop(0).encode() + b"\n")
                elif process.poll() is not None:
                    break
            code = process.wait(10)
        finally:
            process.kill()
            os.close(master)
        return Reply(code, screen.decode().replace("\r\n", "\n"), "")

    def audit_records(self):
        files = sorted(self.state.rglob("audit*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]


@pytest.fixture
def project(tmp_path, broker_variables):
    return Project(tmp_path, broker_variables)
