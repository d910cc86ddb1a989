import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from opscli.services import lock_scripts
from tests.support.waiting import eventually

INVENTORY = """project = "shop"
[services.api]
role = "web"
settle = "0s"
[services.api.manager]
kind = "command"
start = "true"
stop = "true"
restart = "cd {root}; echo in >>log; while [ -e hold ]; do sleep 0.05; done; echo out >>log"
status = "true"
[env.prod.hosts]
one = {{ local = true, roles = ["web"] }}
two = {{ local = true, roles = ["web"] }}
"""
RESTART = "--write", "services", "restart", "--env", "prod", "api"
UNLOCK = "--write", "deploy", "unlock", "--env", "prod", "api"
SHORT_LEASE = '[services.api.deploy]\npath = "apps/{{host}}"\nlease = "2s"'


@pytest.fixture
def holding(project):
    """Starts a restart that stays inside its first step until the file `hold` is removed."""
    clients = []

    def start(more=""):
        project.configure(INVENTORY.format(root=project.root) + more)
        project.write("hold", "")
        clients.append(project.start(*RESTART, "--reason", "testing"))
        eventually((project.root / "log").exists)
        return clients[-1]

    yield start
    (project.root / "hold").unlink(missing_ok=True)
    for client in clients:
        client.send_signal(signal.SIGCONT)
        client.communicate(timeout=60)


def test_a_service_with_no_deploy_section_is_locked_and_can_be_waited_for(project, holding):
    holding()
    refusal = project.call(*RESTART).error
    assert (refusal["code"], refusal["lock"]["reason"]) == ("lock_held", "testing")

    waiter = project.start(*RESTART, "--wait", "60s")
    (project.root / "hold").unlink()
    waiter.communicate(timeout=60)
    assert waiter.returncode == 0
    assert (project.root / "log").read_text().split() == ["in", "out"] * 4


def test_a_live_holder_keeps_an_idle_host_past_the_lease(project, holding):
    holding(SHORT_LEASE)
    time.sleep(3.5)
    assert project.call(*RESTART, "--host", "two").error["lock"]["state"] == "held"


def test_a_holder_whose_lock_was_taken_changes_nothing_more(project, holding):
    project.environ["OPSCLI_BROKER"] = "off"  # a helper would outlive the signal, and tidy up
    client = holding()
    client.send_signal(signal.SIGSTOP)
    (project.root / "hold").unlink()
    assert len(project.call(*UNLOCK, "--wait", "30s").data["unlocked"]) == 2

    client.send_signal(signal.SIGCONT)
    assert client.wait(60) == 1
    assert (project.root / "log").read_text().split() == ["in", "out"]


@pytest.mark.parametrize("proc", ["/proc/self/stat", "/absent/as/on/bsd"])
def test_rivals_for_an_expired_lock_never_overlap(tmp_path, proc):
    folder, log_file = str(tmp_path / "a 'lock'"), tmp_path / "log"
    log_file.touch()

    def run(script, *arguments):
        words = ["sh", "-c", script.replace("/proc/self/stat", proc), "sh", folder, *arguments]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    def contend(number):
        for attempt in range(500):
            if attempt >= 25 and len(log_file.read_text().split()) > 4:
                break  # on a busy machine, most claims meet another and withdraw
            token = f"{number}x{attempt}-0"
            # The winner's lease ends at once, so only the guard keeps the steps apart.
            if "won" in run(lock_scripts.ACQUIRE, token[:-2], token, "1 0 {}", "").stdout.split():
                subprocess.run(["touch", "-ct", "200001010000", f"{folder}/claim.{token}"])
                step = "echo in >>log; sleep 0.02; echo out >>log"
                run(lock_scripts.guard(folder, token, "1 0 {}") + step)
            time.sleep(0.01 * number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    log = log_file.read_text().split()
    assert len(log) > 4
    assert log == ["in", "out"] * (len(log) // 2)


def test_a_full_disk_does_not_keep_a_service_from_being_locked(tmp_path):
    def run(script, *arguments):
        no_room = "trap '' XFSZ; ulimit -f 0\n"
        words = ["sh", "-c", no_room + script, "sh", tmp_path, *arguments]
        return subprocess.run(words, capture_output=True, text=True).stdout

    assert run(lock_scripts.ACQUIRE, "a", "a-0", "1 30 {}", "") == "won\n"
    assert run(lock_scripts.guard(str(tmp_path), "a-0", "1 30 {}") + "echo ran") == "ran\n"
    assert run(lock_scripts.ACQUIRE, "b", "b-0", "1 30 {}", "").startswith("held claim.a-0")
