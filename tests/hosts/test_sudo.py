"""sudo needs real accounts and real rules, so these run in the virtual machine."""

import pytest

from opscli.errors import LimitReached
from opscli.hosts.command import HostCommand
from opscli.hosts.shell import shell_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.vm


@pytest.fixture
def shell_as(vm, project, open_access):
    def opened(user):
        hosts = f'[env.dev.hosts]\nvm = {{ ssh = "{user}@vm" }}'
        project.configure(f'project = "t"\nssh_config = "{vm.config_file}"\n{hosts}')
        access = open_access()
        shell = shell_for(access, access.env.hosts["vm"])
        shell.run(HostCommand(effect="read", argv=("true",)), 60)
        return shell

    return opened


def as_root(*argv, **more):
    return HostCommand(effect="read", sudo=True, argv=argv, **more)


def test_a_script_under_sudo_gets_all_that_it_was_given(shell_as):
    script = 'id -un; pwd; cat\nprintf "%s|" "$V" "$@"; echo oops >&2; exit 3'
    command = as_root("a'\nb", script=script, cwd="/usr", stdin=b"in\n", variables={"V": "$x"})
    output = shell_as("admin").run(command, 60)
    assert (output.status, output.stderr) == (3, "oops\n")
    assert output.stdout == "root\n/usr\nin\n$x|a'\nb|"


def test_a_narrow_rule_matches_and_anything_else_fails_without_a_prompt(vm, shell_as):
    vm.ssh("echo 'plain ALL=(root) NOPASSWD: /usr/bin/id -un' >/etc/sudoers.d/narrow")
    try:
        shell = shell_as("plain")
        assert shell.run(as_root("id", "-un"), 60).stdout == "root\n"
        assert "password is required" in shell.run(as_root("id"), 60).stderr
    finally:
        vm.ssh("rm /etc/sudoers.d/narrow")


@pytest.mark.parametrize(
    "command", [as_root("sleep", "987"), as_root(script="trap '' TERM; sleep 987 & wait")]
)
def test_a_timed_out_read_under_sudo_is_killed(command, vm, shell_as):
    with pytest.raises(LimitReached):
        shell_as("admin").run(command, 4)
    listing = "for each in /proc/[0-9]*; do tr '\\0' ' ' <$each/cmdline; done; :"
    eventually(lambda: "sleep 987" not in vm.ssh(listing).stdout)
