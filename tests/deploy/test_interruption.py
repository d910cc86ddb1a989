"""A fault at every step: the step fails, the client is killed, or the connection drops."""

import itertools
import json
import os
import shlex
import signal

import pytest

from tests.support.waiting import eventually

STEPS = ["lock", "upload", "prepare", "migrate", "drain", "switch", "restart", "undrain", "prune"]


def held_at(cluster, host, step, *words):
    """A deploy of v2, or another command, that is inside `step` on `host`."""
    host.trap(step, "hold")
    words = words or ("run", "--artifact", cluster.project.root / "v2.tar.gz")
    client = cluster.project.start(*cluster.argv(*words))
    return client, host.held()


def kill(client):
    client.kill()
    client.communicate()


def unlock(cluster):
    reply = cluster.write("unlock", "--wait", "30s")
    assert reply.code == 0, reply


def assert_status_is_true(cluster):
    """Also shows that each host is on a whole release, since its VERSION can be read."""
    rows = cluster.status()["hosts"]
    for host, row in zip(cluster.hosts, rows, strict=True):
        assert (host.path / "current").resolve().name == row["release"]
        assert (host.path / ".opscli/releases" / row["release"]).read_text()
        if row["state"] == "serving":
            assert cluster.supervisors.fetch(host.port) == host.version


def assert_settled_on(cluster, version):
    assert cluster.served() == [version] * len(cluster.hosts)
    status = cluster.status()
    assert {row["state"] for row in status["hosts"]} == {"serving"}
    assert status["services"][0]["lock"] is None
    assert status["services"][0]["last"]["result"] == "done"


@pytest.fixture
def live(cluster):
    """Two hosts on v1, and v2 ready to deploy."""
    cluster.start(2, cluster.hooks + "\nkeep = 1")
    cluster.deployed("v1")
    cluster.artifact("v2")
    cluster.visits()
    return cluster


@pytest.mark.usefixtures("no_broker")
@pytest.mark.parametrize("fault", ["fails", "killed", "dropped"])
def test_a_fault_at_any_step_leaves_whole_releases_and_a_rerun_converges(live, fault, subtests):
    for step in STEPS:
        with subtests.test(step=step):
            host = live.hosts[step != "migrate"]
            run = "run", "--artifact", live.artifact(step)
            before = host.version
            if fault == "fails":
                host.trap(step, "fail")
                assert live.write(*run).code == (0 if step == "prune" else 1)
                assert live.served() == [step if step == "prune" else before] * 2
            elif fault == "killed":
                kill(held_at(live, host, step, *run)[0])
                host.let_go()
                if step == "lock":  # its claim is not made yet, so there is nothing to wait for
                    eventually(lambda: list(host.path.glob(".opscli/lock/won.*")))  # noqa: B023
                unlock(live)
            else:
                client, _ = held_at(live, host, step, *run)
                host.ssh.drop()
                host.let_go()
                client.communicate(timeout=120)
                codes = {"lock": [6], "upload": [6], "prepare": [6], "migrate": [0], "prune": [0]}
                assert client.returncode in codes.get(step, [1])
                unlock(live)
            assert_status_is_true(live)

            assert live.write(*run).code == 0
            assert_settled_on(live, step)
            again = (fault, step) == ("fails", "migrate")
            assert len(live.visits("migrate")) == 1 + again


@pytest.mark.parametrize("step", ["prepare", "restart"])
def test_a_rollback_undoes_a_deploy_that_was_killed(live, step):
    web2 = live.hosts[1]
    kill(held_at(live, web2, step)[0])
    web2.let_go()
    unlock(live)
    assert "was interrupted" in live.status()["summary"]
    live.visits()

    assert live.write("rollback").code == 0
    assert_settled_on(live, "v1")
    # The host that was left out of service comes back before another is drained.
    assert live.visits("undrain") == ([] if step == "prepare" else ["web2 undrain", "web1 undrain"])


def test_a_killed_rollback_run_again_goes_no_further_back(cluster):
    _, web2 = cluster.start()
    for version in ("v0", "v1", "v2"):
        cluster.deployed(version)
    kill(held_at(cluster, web2, "undrain", "rollback")[0])
    web2.let_go()
    unlock(cluster)
    assert cluster.write("rollback").code == 0
    assert_settled_on(cluster, "v1")


def test_a_resumed_deploy_that_fails_also_returns_the_hosts_switched_before(live):
    web2 = live.hosts[1]
    kill(held_at(live, web2, "drain")[0])
    web2.let_go()
    unlock(live)
    web2.trap("restart", "fail")
    assert live.write("run", "--artifact", "v2.tar.gz").error["code"] == "rolled_back"
    assert live.served() == ["v1", "v1"]


def test_a_host_lost_in_mid_switch_is_unknown_and_the_others_return(live):
    web1, web2 = live.hosts
    client, _ = held_at(live, web2, "switch")
    web2.ssh.stop()
    stdout, _ = client.communicate(timeout=120)
    assert client.returncode == 7
    assert json.loads(stdout)["data"]["hosts"][0]["state"] == "unreachable"
    assert live.supervisors.fetch(web1.port) == "v1"

    web2.let_go()
    web2.ssh.start()
    unlock(live)
    assert live.write("rollback").code == 0
    assert_settled_on(live, "v1")


def test_a_host_that_freezes_before_its_turn_is_known_to_be_untouched(live):
    web1, web2 = live.hosts
    live.ssh.configure("Host web2\nServerAliveInterval 1\nServerAliveCountMax 2")
    live.project.trust()
    run = "run", "--artifact", "v2.tar.gz", "--timeout", "3s"
    client, _ = held_at(live, web1, "undrain", *run)
    web2.ssh.freeze()
    web1.let_go()
    _, stderr = client.communicate(timeout=120)
    web2.ssh.thaw()

    assert (client.returncode, json.loads(stderr)["error"]["code"]) == (1, "rolled_back")
    assert live.served() == ["v1", "v1"]
    assert "web2 drain" not in live.visits()


@pytest.mark.parametrize(("step", "code"), [("prepare", 130), ("migrate", 7), ("restart", 7)])
def test_after_ctrl_c_the_same_command_finishes_with_no_unlock(live, step, code):
    web1 = live.hosts[0]
    client, _ = held_at(live, web1, step)
    client.send_signal(signal.SIGINT)
    client.communicate(timeout=60)
    assert client.returncode == code
    assert "still running" in live.write("run", "--artifact", "v2.tar.gz").error["message"]

    web1.let_go()
    assert live.write("run", "--artifact", "v2.tar.gz", "--wait", "20s").code == 0
    assert_settled_on(live, "v2")
    assert live.visits("migrate") == ["web1 migrate"]


@pytest.mark.usefixtures("no_broker")
def test_no_one_takes_over_from_a_running_migration_but_anyone_may_after_the_lease(live):
    live.configure(live.hooks + '\nlease = "2s"')
    web1 = live.hosts[0]
    kill(held_at(live, web1, "migrate")[0])
    web1.ssh.drop()
    eventually(lambda: live.status()["services"][0]["lock"]["state"] == "expired")

    assert live.history()[0]["migration"] == "running"
    refusal = live.write("run", "--artifact", "v2.tar.gz").error
    assert (refusal["code"], refusal["message"].count("migrate")) == ("lock_held", 1)
    assert live.write("unlock", "--wait", "0.1s").error["code"] == "lock_held"
    web1.let_go()
    assert live.write("run", "--artifact", "v2.tar.gz", "--wait", "20s").code == 0
    assert live.visits("migrate") == ["web1 migrate"]


@pytest.mark.parametrize(("verdict", "runs"), [("applied", 0), ("not-applied", 1)])
def test_a_migration_with_no_outcome_waits_for_a_person(live, verdict, runs):
    web1 = live.hosts[0]
    client, hook = held_at(live, web1, "migrate")
    os.killpg(os.getpgid(hook), signal.SIGKILL)
    client.communicate(timeout=60)
    assert client.returncode == 7
    live.visits()

    rerun = "run", "--artifact", "v2.tar.gz"
    assert live.write(*rerun).error["code"] == "migration_unknown"
    assert live.write(*rerun, "--skip-host", "web1", "--reason", "try elsewhere").code == 7
    summary = live.status()["summary"]
    assert shlex.join(live.argv("resolve", "--migration", verdict)) in summary
    assert "finishes it" not in summary
    assert live.write("resolve").code == 2
    assert live.write("resolve", "--migration", verdict).code == 0
    assert live.write("resolve", "--migration", verdict).error["code"] == "nothing_to_resolve"
    assert live.write(*rerun).code == 0
    assert len(live.visits("migrate")) == runs


def test_a_slow_migration_is_left_to_end(cluster):
    (web1,) = cluster.start(1, cluster.hooks + '\nhook_timeout = "2s"')
    web1.trap("migrate", "hold")
    assert cluster.deploy("v1").code == 7
    web1.let_go()
    assert cluster.write("run", "--artifact", "v1.tar.gz", "--wait", "20s").code == 0
    assert cluster.visits("migrate") == ["web1 migrate"]


def test_of_two_simultaneous_deploys_exactly_one_runs(live):
    live.hosts[0].trap("migrate", "hold")
    artifacts = [live.artifact(version) for version in ("a", "b")]
    clients = [live.project.start(*live.argv("run", "--artifact", each)) for each in artifacts]
    live.hosts[0].held()
    (loser,) = eventually(lambda: [client for client in clients if client.poll() is not None])
    restart = live.project.call("--write", "services", "restart", "--env", "prod", "api")
    live.hosts[0].let_go()
    for client in clients:
        client.communicate(timeout=120)

    assert sorted(client.returncode for client in clients) == [0, 3]
    assert restart.error["code"] == "lock_held"
    assert_settled_on(live, "ba"[clients.index(loser)])


def test_unlock_can_stop_a_step_that_hangs_but_never_a_migration(live):
    web1 = live.hosts[0]
    kill(held_at(live, web1, "prepare")[0])
    assert "--stop-steps" in live.write("unlock", "--wait", "0.1s").error["hint"]
    assert live.write("unlock", "--stop-steps").code == 0

    web1.let_go()
    kill(held_at(live, web1, "migrate")[0])
    assert live.write("unlock", "--stop-steps", "--wait", "0.1s").error["code"] == "lock_held"
    assert live.history()[0]["migration"] == "running"


def test_an_old_interruption_does_not_block_a_hotfix_that_skips_the_migrating_host(live):
    web1 = live.hosts[0]
    kill(held_at(live, web1, "migrate")[0])
    web1.let_go()
    unlock(live)
    live.hosts[1].trap("drain", "fail")
    assert live.write("run", "--artifact", "v2.tar.gz").code == 1

    assert (
        live.write("run", "--artifact", "v2.tar.gz", "--skip-host", "web1", "--reason", "r").code
        == 0
    )
    assert live.visits("migrate") == ["web1 migrate"]


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["killed", "dropped"])
@pytest.mark.parametrize("release", ["good", "bad"])
def test_a_fault_at_every_command_even_while_turning_back_ends_on_one_release(live, fault, release):
    # Every command reaches a host through `sh`, which now counts down to the trap.
    live.tool(
        "sh",
        '#!/bin/sh\nif [ -f "$HOME/countdown" ]; then read -r left <"$HOME/countdown"\n'
        '[ "$left" != 0 ] || { rm "$HOME/countdown"; point command; }\n'
        '[ "$left" = 0 ] || echo $((left - 1)) >"$HOME/countdown"; fi\nexec /bin/sh "$@"\n',
    )
    host, files = live.hosts[0], {"crash": ""} if release == "bad" else {}
    countdown, held, good = host.ssh.home / "countdown", host.ssh.home / "held", "v1"
    for count in itertools.count():
        run = "run", "--artifact", live.artifact(f"n{count}", **files)
        host.trap("command", "hold")
        countdown.write_text(f"{count}\n")
        client = live.project.start(*live.argv(*run))
        eventually(lambda: held.exists() or client.poll() is not None, 120)  # noqa: B023
        reached = held.exists()
        client.kill() if fault == "killed" else host.ssh.drop()
        countdown.unlink(missing_ok=True)
        host.let_go()
        client.communicate(timeout=120)
        if not reached:
            break
        unlock(live)
        assert_status_is_true(live)

        again = live.write(*run, "--wait", "60s")
        assert again.code == (1 if files else 0), again
        good = good if files else f"n{count}"
        assert live.served() == [good] * 2
        assert {row["state"] for row in live.status()["hosts"]} == {"serving"}
        assert len(live.visits("migrate")) == 1
    assert count > 20
