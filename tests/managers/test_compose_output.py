"""What the scripts printed under Docker 20.10, and Podman 4.3 with podman-compose 1.0.3."""

import json
from pathlib import Path

import pytest

from opscli.hosts.command import Output
from opscli.managers.compose_state import state_of
from opscli.managers.compose_text import without_echoes

CAPTURED = json.loads((Path(__file__).parent / "compose_output.json").read_text())
PROBABLY = "was killed, probably OOMKilled at its memory limit of 32MiB"


def state(lines, status=0):
    return state_of(Output(status, "\n".join(lines), ""), "compose.yaml", "web", deployed=False)


@pytest.mark.parametrize(
    ("case", "phase", "alive", "words"),
    [
        ("docker healthy", "running", True, "-web-1, healthy"),
        ("docker starting", "starting", True, "has not passed yet"),
        ("docker stopped", "stopped", False, "exited with code 143"),
        ("docker killed, restarting", "failed", True, f"{PROBABLY}, after 1 restart"),
        ("docker crashed", "failed", False, "exited with code 3"),
        ("podman killed", "failed", False, PROBABLY),
        ("podman restarted twice", "running", True, "code 3, and runs again after 2 restarts"),
    ],
)
def test_the_state_is_read(case, phase, alive, words):
    found = state(CAPTURED[case])
    assert (found.state, found.alive) == (phase, alive)
    assert words in found.detail


def test_an_oom_kill_that_the_engine_recorded_is_certain():
    lines = [line.replace("|137|false|", "|137|true|") for line in CAPTURED["podman killed"]]
    assert state(lines).cause == "oom was OOMKilled at its memory limit of 32MiB"


def test_a_kill_by_stop_is_no_failure():
    *lines, died = CAPTURED["podman killed"]
    assert state([*lines, died, died.replace("died|137", "stop|0")]).state == "stopped"


@pytest.mark.parametrize(
    ("seconds", "phase", "has_cause"),
    [(10, "failed", True), (100, "running", True), (1000, "running", False)],
)
def test_restarts_are_a_loop_then_a_warning_then_forgotten(seconds, phase, has_cause):
    started = 1799084969
    found = state([f"project|p|{started + seconds}", *CAPTURED["podman restarted twice"][1:]])
    assert (found.state, bool(found.cause)) == (phase, has_cause)


def test_it_runs_only_if_every_replica_does():
    found = state([*CAPTURED["docker healthy"], CAPTURED["docker stopped"][1]])
    assert (found.state, found.alive) == ("failed", True)
    assert found.detail.startswith("1 of 2 containers run")


def test_an_answer_that_is_not_whole_is_unknown():
    project, container = CAPTURED["docker healthy"]
    assert state([project, container[:40]]).state == "unknown"
    assert state([project], status=1).state == "unknown"


@pytest.mark.parametrize("status", [0, 125])
def test_podman_compose_has_failed_if_its_run_did_and_its_commands_are_not_shown(status):
    *lines, _ = CAPTURED["podman-compose up"]
    output = without_echoes(Output(0, "\n".join([*lines, f"exit code: {status}\n"]), ""))
    assert output.status == status
    assert "--label" not in output.stdout
