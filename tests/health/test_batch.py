import subprocess

import pytest

from opscli.health.batch import run_together
from opscli.hosts.command import HostCommand
from tests.support.waiting import eventually


def read(script, *argv):
    return HostCommand(effect="read", script=script, argv=argv)


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        (read("true"), 0, ""),
        (read('echo "$1"; echo; printf late >&2; exit 3', "it's"), 3, "it's\n\nlate\n"),
        (read(None, "printf", "%s|", "a b", "$HOME"), 0, "a b|$HOME|\n"),
        (read("printf %0600d 0"), 0, "0" * 480 + "\n"),
        (read("! pgrep -f named-only-in-this-chec[k] # named-only-in-this-check"), 0, ""),
        (read("yes"), 141, "y\n" * 1000),
    ],
    ids=["quiet", "script", "program", "long line", "finds not itself", "flood"],
)
def test_a_command_answers_alike_alone_and_among_others(command, status, text, open_shell):
    shell = open_shell("local")
    (alone,) = run_together(shell, [command], 30)
    assert (alone.status, alone.stdout, alone.truncated) == (status, text, status == 141)
    assert run_together(shell, [command, read("echo other")], 30)[0] == alone


def test_a_command_that_hangs_alone_has_no_answer_and_is_killed(ssh, open_shell):
    host = ssh.host("web1")
    shell = open_shell("web1")
    shell.run(read("true"))
    assert run_together(shell, [read("echo $$ > ~/pid; exec sleep 300")], 2) == [None]
    state = ["ps", "-o", "stat=", "-p", (host.home / "pid").read_text().strip()]
    eventually(lambda: subprocess.run(state, capture_output=True).stdout[:1] in (b"", b"Z"))
