"""A worker reads a terminal only while its client is the shell's foreground job."""

import os
import subprocess
import sys

import pytest

from tests.support.broker import OPSCLI, own_helper
from tests.support.waiting import eventually, readable

pytestmark = pytest.mark.parametrize("engine", ["sqlite"])

LOGIN = "import os; os.login_tty(0); os.execlp('bash', 'bash', '--norc', '--noediting', '-bi')"
WRITE = f"{OPSCLI} --write db query --env dev 'DELETE FROM t WHERE n = 1'"


class Shell:
    def __init__(self, keyboard):
        self._keyboard = keyboard
        self._unread = ""

    def type(self, keys, *, until):
        def shown():
            if readable(self._keyboard, seconds=0.05):
                self._unread += os.read(self._keyboard, 65536).decode()
            return until in self._unread

        os.write(self._keyboard, keys.encode())
        eventually(shown)
        self._unread = self._unread.partition(until)[2]

    def assert_it_gets_the_keys(self):
        for number in range(5):
            self.type(f"echo $(({number} + 100))\n", until=f"{number + 100}\r")


@pytest.fixture(params=["auto", "separate"])
def shell(request, project, database, helper):
    database.run("CREATE TABLE t (n INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    project.configure(
        database.inventory(), policy='[read]\nallow = ["*"]\n[write]\napprove = ["*"]'
    )
    keyboard, terminal = os.openpty()
    with own_helper() as spare:
        started = []
        if request.param == "separate":
            path = spare.folder.with_name("broker.sock")
            started.append(project.start("--write", "broker", "serve", "--socket", str(path)))
            eventually(path.exists)
            project.environ["OPSCLI_BROKER"] = str(path)
        command = [sys.executable, "-c", LOGIN]
        environ = project.environ | {"HISTFILE": os.devnull}
        started.append(subprocess.Popen(command, cwd=project.root, env=environ, stdin=terminal))
        os.close(terminal)
        yield Shell(keyboard)
        os.close(keyboard)
        for each in started:
            each.terminate()
            each.communicate(timeout=60)


def test_a_background_call_stops_until_it_is_brought_back(shell):
    shell.type(f"{OPSCLI} db query - &\n", until="Stopped")
    shell.assert_it_gets_the_keys()
    shell.type("fg\n", until="db query -")
    shell.type("SELECT 6 * 70000\n\x04", until="420000")


def test_a_stopped_background_call_can_be_killed(shell):
    shell.type(f"{OPSCLI} db query - &\n", until="Stopped")
    shell.type("kill %1\n", until="Exit 130")


def test_a_suspended_question_takes_no_answer_from_the_shell(shell, project):
    if project.environ["OPSCLI_BROKER"] == "auto":
        shell.type(f"{WRITE}\n", until="to approve")
        answer = "dev\n"
    else:  # where no write is approved inline
        project.write("policies/default.toml", '[read]\nallow = ["*"]\n')
        shell.type(f"{OPSCLI} --write policy trust\n", until="[y/N]")
        answer = "y\n"
    shell.type("\x1a", until="Stopped")
    shell.assert_it_gets_the_keys()
    shell.type("bg\n", until="Stopped")
    shell.assert_it_gets_the_keys()
    shell.type("fg\n", until="--write")
    shell.type(f"{answer}echo exit=$?\n", until="exit=0")
