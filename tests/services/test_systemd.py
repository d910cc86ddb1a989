"""Real systemd, in a virtual machine: `make test-systemd`."""

import json

import pytest

pytestmark = pytest.mark.vm

UNITS = r"""
set -e
cd /etc/systemd
unit() { printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\n%s\n' "$2" >"$1.service"; }
unit system/steady 'ExecStart=/bin/sh -c "for n in 3 4 5; do echo line $$n; done; exec sleep 1d"
ExecReload=/bin/touch /run/reloaded'
unit system/bare 'ExecStart=/bin/sleep 9999'
unit system/dies 'ExecStart=/bin/sh -c "echo last words; sleep 2; exit 3"'
unit system/loops 'ExecStart=/bin/sh -c "sleep 2; exit 3"
Restart=always'
unit system/broken 'Type=exec
ExecStart=/no/such/program'
unit user/own 'ExecStart=/bin/sh -c "echo mine; exec sleep 9999"'
ln -sf /dev/null /etc/systemd/system/masked.service
useradd -m -p '*' narrow
echo 'narrow ALL=(root) NOPASSWD: /usr/bin/systemctl restart bare' >/etc/sudoers.d/narrow
systemctl daemon-reload
"""


@pytest.fixture(scope="module")
def units(vm):
    vm.ssh(UNITS)


@pytest.fixture
def service(project, vm, units):
    """Declares the service `api`, and returns a way to run `opscli services VERB` on it."""

    def declare(account="admin", more='settle = "1s"', **manager):
        keys = ", ".join(f"{key} = {json.dumps(value)}" for key, value in manager.items())
        kind = "" if "kind" in manager else 'kind = "systemd", '
        project.configure(
            f"""
            project = "shop"
            ssh_config = "{vm.config_file}"
            [env.prod.hosts]
            vm = {{ ssh = "{account}@vm", roles = ["web"] }}
            [services.api]
            role = "web"
            manager = {{ {kind}{keys} }}
            {more}
            """
        )

        def run(verb, *options):
            write = [] if verb in ("status", "logs") else ["--write"]
            argv = ["services", verb, "--env", "prod", "api", "--timeout", "60s", *options]
            return project.call(*write, *argv)

        return run

    return declare


def main_pid(vm, unit, user=None):
    scope = "--user" if user else ""
    return int(vm.ssh(f"systemctl {scope} show -P MainPID {unit}", user or "root").stdout)


def state(run):
    return run("status").data["services"][0]["state"]


def messages(reply):
    return [line["text"].rpartition(": ")[2] for line in reply.data["lines"]]


def test_a_system_unit_through_sudo(vm, service):
    run = service(
        unit="steady", sudo=True, more='settle = "1s"\nchecks = [{ tcp = "localhost:22" }]'
    )
    assert state(run) == "stopped"
    assert run("start").code == 0
    first = main_pid(vm, "steady")
    assert run("reload").code == 0
    vm.ssh("test -e /run/reloaded")
    assert main_pid(vm, "steady") == first != 0
    assert run("restart").code == 0
    assert main_pid(vm, "steady") not in (0, first)
    assert messages(run("logs", "--lines", "2", "--since", "1h")) == ["line 4", "line 5"]
    assert messages(run("logs", "--grep", "line 3")) == ["line 3", "line 3"]
    assert run("logs", "--since", "0.1s").data["lines"] == []
    assert run("stop").code == 0
    assert main_pid(vm, "steady") == 0


def test_a_user_unit(vm, service):
    run = service("plain", unit="own", user=True)
    assert run("restart").code == 0
    assert main_pid(vm, "own", "plain") != 0
    assert "mine" in messages(run("logs"))
    assert run("stop").code == 0
    assert main_pid(vm, "own", "plain") == 0


def test_a_unit_that_dies_two_seconds_after_starting_is_a_failed_restart(service):
    run = service(unit="dies", sudo=True, more='settle = "60s"')
    reply = run("restart")
    assert (reply.code, state(run)) == (1, "failed")
    assert "exit 3" in reply.error["message"]
    assert any("last words" in line for line in reply.data["log"])


def test_a_crash_loop_is_a_failed_restart_and_can_be_stopped(vm, service):
    run = service(unit="loops", sudo=True, more='settle = "60s"')
    assert "died" in run("restart").error["message"]
    assert run("stop").code == 0
    assert vm.ssh("systemctl is-active loops", check=False).stdout in ("inactive\n", "failed\n")


def test_a_unit_that_does_not_exist_is_not_a_stopped_one(service):
    run = service(unit="tpyo", sudo=True)
    assert state(run) == "missing"
    assert run("stop").error["code"] == "cannot_stop"


@pytest.mark.parametrize("unit", ["broken", "masked"])
def test_a_unit_that_cannot_start_fails(service, unit):
    assert service(unit=unit, sudo=True)("start").error["code"] == "start_failed"


def test_one_narrow_sudo_rule_is_enough_and_sudo_never_asks(vm, service):
    run = service("narrow", unit="bare", sudo=True)
    assert run("restart").code == 0
    assert run("reload").error["code"] == "cannot_reload"
    assert "password is required" in run("stop").error["message"]
    assert run("logs").error["code"] == "logs_unreadable"
    assert main_pid(vm, "bare") != 0


def test_plain_commands_under_sudo(vm, service):
    commands = {"start": "touch /root/up", "stop": "rm /root/up", "status": "test -e /root/up"}
    assert service(kind="command", sudo=True, **commands)("start").code == 0
    vm.ssh("test -e /root/up")
    assert state(service("plain", kind="command", sudo=True, **commands)) == "unknown"
