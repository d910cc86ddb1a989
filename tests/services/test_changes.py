import json
import os
import signal
import sys

import pytest


def change(project, verb, *arguments):
    return project.call("--write", "services", verb, "--env", "prod", *arguments)


def results(reply):
    return [(step["service"], step["host"], step["result"]) for step in reply.data["steps"]]


def last_start(daemon, program):
    return float(daemon.log(program).rpartition(" at ")[2].split()[0])


def plain(name, needs=(), more="", **commands):
    commands = {
        "start": f"echo start {name} >>journal; touch {name}.up",
        "stop": f"echo stop {name} >>journal; rm {name}.up",
        "status": f"test -e {name}.up",
    } | commands
    keys = ", ".join(f"{key} = {json.dumps(text)}" for key, text in commands.items())
    return f"""
        [services.{name}]
        role = "web"
        needs = {list(needs)}
        manager = {{ kind = "command", {keys} }}
        {"" if "settle" in more else "settle = 0"}
        {more}
    """


def supervised(daemon, program, settle="0.1s"):
    return f"""
        [services.api]
        role = "web"
        manager = {{ kind = "supervisor", program = "{program}", config = "{daemon.config}" }}
        settle = "{settle}"
    """


def journal(project):
    path = project.root / "journal"
    return path.read_text().splitlines() if path.exists() else []


def test_a_restart_goes_host_by_host_in_dependency_order(stack):
    stack.configure(settle="0.5s")
    worker = stack.pids()["worker"]
    reply = change(stack.project, "restart", "api", "cache")
    assert reply.code == 0, reply
    assert [step["action"] for step in reply.data["steps"]] == ["restart"] * 3 + ["check"]
    cache = last_start(stack.daemons["jobs1"], "cache")
    web1, web2 = (last_start(stack.daemons[name], "api") for name in ("web1", "web2"))
    assert cache + 0.5 < web1
    assert web1 + 0.5 < web2
    assert stack.pids()["worker"] == worker


def test_a_service_that_dies_two_seconds_after_starting_is_a_failed_restart(stack):
    stack.configure(settle="20s")
    (stack.folder("web1") / "die_after").write_text("2")
    web2 = stack.pids()["web2"]
    reply = change(stack.project, "restart", "api")
    assert (reply.code, reply.error["code"]) == (1, "restart_failed")
    assert results(reply)[:2] == [("api", "web1", "failed"), ("api", "web2", "skipped")]
    assert "fatal: out of luck" in reply.data["log"]
    assert stack.pids()["web2"] == web2


def test_a_crash_that_the_manager_hides_is_a_failure(here, supervisors):
    daemon = supervisors.start("here", api={"command": "sleep 1.5", "autorestart": "true"})
    reply = change(here(supervised(daemon, "api", settle="20s")), "restart", "api")
    assert reply.code == 1
    assert "died" in reply.error["message"]


def test_a_failed_start_names_the_need_that_is_down(stack):
    stack.configure(start_timeout="1s")
    stack.daemons["jobs1"].stop("cache")
    reply = change(stack.project, "restart", "api", "--host", "web2")
    assert "not healthy within 1s" in reply.error["message"]
    assert (reply.code, reply.data["root_causes"]) == (1, ["cache"])


def test_nothing_changes_unless_every_host_answers(stack):
    before = stack.pids()
    stack.hosts["web2"].stop()
    assert change(stack.project, "restart", "api").code == 6
    assert stack.pids() == before
    status = stack.project.call("services", "status", "api")
    assert status.code == 6
    assert [row["state"] for row in status.data["services"]] == ["unknown", "running"]
    assert change(stack.project, "restart", "api", "--host", "web1").code == 0


def test_stopping_what_is_needed_takes_with_dependents(stack):
    before = stack.pids()
    reply = change(stack.project, "stop", "api")
    assert (reply.code, reply.error["dependents"]) == (3, ["worker"])
    preview = change(stack.project, "stop", "api", "--dry-run")
    assert "worker" in preview.data["refused"]
    assert stack.pids() == before

    assert change(stack.project, "stop", "api", "--host", "web2").code == 0
    assert change(stack.project, "stop", "api", "--host", "web1").code == 3

    reply = change(stack.project, "stop", "cache", "--with-dependents")
    assert results(reply) == [
        ("worker", "jobs1", "done"),
        ("api", "web1", "done"),
        ("api", "web2", "unchanged"),
        ("cache", "jobs1", "done"),
    ]
    assert set(stack.pids().values()) == {0}
    assert stack.project.call("services", "status").data["counts"] == {"stopped": 4}


def test_a_dependent_of_unknown_state_blocks_a_stop(here):
    project = here(plain("cache") + plain("api", ["cache"], status="no-such-program"))
    project.write("cache.up", "")
    assert change(project, "stop", "cache").error["code"] == "has_dependents"
    assert journal(project) == []


def test_the_policy_judges_dependents_too(here):
    policy = '[read]\nallow = ["*"]\n[write]\nallow = ["services.stop:cache"]'
    project = here(plain("cache") + plain("api", ["cache"]), policy=policy)
    assert change(project, "stop", "cache", "--with-dependents").error["code"] == "policy_denied"


def test_plain_commands_start_restart_and_stop(here):
    project = here(plain("api", ["cache"]) + plain("cache"))
    assert project.call("services", "start", "--env", "prod", "api").code == 3
    assert change(project, "start", "api", "cache").code == 0
    assert results(change(project, "start", "api")) == [("api", "here", "unchanged")]
    assert change(project, "restart", "api").code == 0
    assert change(project, "reload", "api").error["code"] == "cannot_reload"
    assert change(project, "stop", "cache", "api").code == 0
    expected = ["start cache", "start api", "stop api", "start api", "stop api", "stop cache"]
    assert journal(project) == expected


@pytest.mark.parametrize(
    ("verb", "commands", "more", "said"),
    [
        ("restart", {"start": "echo no space >&2; exit 9"}, "", "start exited 9: no space"),
        ("restart", {"start": "true"}, "", "not healthy within 0.3s"),
        ("restart", {"stop": "true"}, "", "not stopped within 0.3s"),
        ("stop", {"stop": "true"}, "", "not stopped within 0.3s"),
        ("restart", {}, 'checks = [{ command = "test -e ready" }]', "not healthy"),
    ],
)
def test_a_command_that_exits_0_proves_nothing(here, verb, commands, more, said):
    project = here(plain("api", more=f'start_timeout = "0.3s"\n{more}', **commands))
    project.write("api.up", "")
    reply = change(project, verb, "api")
    assert reply.code == 1
    assert said in reply.error["message"]


def test_checks_must_keep_passing_and_a_warning_passes(here):
    twice = "echo >>looks; test $(wc -l <looks) -lt 3"
    project = here(
        plain("api", more=f'settle = "20s"\nchecks = [{{ command = "{twice}" }}]')
        + plain("slow", more='checks = [{ command = "echo WARNING; exit 1" }]')
    )
    assert "healthy for only" in change(project, "start", "api").error["message"]
    assert change(project, "start", "slow").code == 0


def test_a_dependent_that_the_change_breaks_is_reported(here):
    check = 'start_timeout = "0.3s"\nchecks = [{ command = "test ! -e journal" }]'
    project = here(plain("cache") + plain("api", ["cache"], check))
    project.write("api.up", "")
    reply = change(project, "start", "cache")
    assert (reply.code, reply.error["code"]) == (1, "dependent_failed")
    assert results(reply) == [("cache", "here", "done"), ("api", "here", "failed")]
    again = change(project, "restart", "cache")
    assert (again.code, len(again.json["warnings"])) == (0, 1)


def test_a_daemon_outlives_the_session_whose_output_it_holds(project, ssh, supervisors):
    web1 = ssh.host("web1")
    chatty = "while echo tick && test -e up; do echo >>ticks; sleep 0.05; done"
    start = f"cd; touch up; ({chatty}) &"
    tables = plain("api", start=start, stop="rm ~/up", status="test -e ~/up")
    project.configure(
        f'project = "t"\n{ssh.setting}\n{tables}\n[env.prod.hosts]\n{web1.line(["web"])}'
    )
    assert project.run("--write", "services", "start", "--env", "prod", "api").code == 0
    ticks = web1.home / "ticks"
    seen = len(ticks.read_text())
    supervisors.eventually(lambda: len(ticks.read_text()) > seen + 10)
    assert change(project, "stop", "api").code == 0


def test_commands_that_find_a_process_by_name_do_not_find_themselves(here, supervisors):
    nap = f"sleep 60.{supervisors.free_port()}"
    commands = {
        "start": f"{nap} & echo $! >pid",
        "stop": f"pgrep -f '{nap}' >found && cmp found pid && kill $(cat pid)",
        "status": f"pgrep -f '{nap}'",
    }
    project = here(plain("api", **commands))
    for verb in ("start", "restart", "stop"):
        assert results(change(project, verb, "api")) == [("api", "here", "done")]


def test_no_variable_becomes_shell_syntax(here):
    hostile = "a b; touch ran $(touch ran) `touch ran` ' \" *"
    project = here(
        plain("api", start="printf %s {{text}} >api.up", more='logs = ["{{text}}"]'),
        variables=f"text = {json.dumps(hostile)}",
    )
    assert change(project, "start", "api").code == 0
    project.call("services", "logs", "api", "--grep", "$(touch ran)")
    assert (project.root / "api.up").read_text() == hostile
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    "tables",
    [
        plain("api", ["cache"], 'checks = [{ tcp = "127.0.0.1:{{port}}" }]'),
        '[services.api]\nrole = "web"\nmanager = { kind = "supervisor", program = "{{name}}" }',
    ],
)
def test_a_bad_variable_is_found_before_anything_changes(here, tables):
    project = here(plain("cache") + tables, variables='name = "all"')
    assert change(project, "start", "cache", "api").code == 2
    assert journal(project) == []


def test_two_changes_to_one_service_never_interleave(here, supervisors):
    start = "echo begin >>journal; until test -e go; do sleep 0.05; done; echo end >>journal"
    project = here(plain("api", restart=start, status="true"))
    argv = ("--write", "services", "restart", "--env", "prod", "api")
    with project.start(*argv) as first:
        try:
            supervisors.eventually(lambda: journal(project))
            assert project.call(*argv).error["code"] == "lock_held"
            second = project.start(*argv, "--wait", "60s")
        finally:
            project.write("go", "")
        second.communicate(timeout=90)
        assert (first.wait(60), second.returncode) == (0, 0)
    assert journal(project) == ["begin", "end", "begin", "end"]


def test_an_interrupted_change_is_unknown_and_frees_the_lock(here, supervisors):
    project = here(plain("cache") + plain("api", ["cache"], 'settle = "60s"'))
    with project.start("--write", "services", "start", "--env", "prod", "api", "cache") as running:
        supervisors.eventually(lambda: "start api" in journal(project))
        running.send_signal(signal.SIGTERM)
        steps = json.loads(running.communicate(timeout=60)[0])["data"]["steps"]
    assert (running.returncode, [step["result"] for step in steps]) == (7, ["done", "unknown"])
    assert change(project, "stop", "api", "--wait", "20s").code == 0


def test_a_command_that_never_ends_has_an_unknown_outcome(here):
    project = here(plain("api", start="sleep 600", more='start_timeout = "0.1s"'))
    assert change(project, "start", "api", "--timeout", "2s").code == 7


def test_a_reload_keeps_the_process(stack):
    before = stack.pids()
    assert change(stack.project, "reload", "api", "--host", "web1").code == 0
    assert stack.pids() == before
    assert "reloaded" in stack.daemons["web1"].log("api")
    assert "reloaded" not in stack.daemons["web2"].log("api")


def test_a_reload_that_would_end_the_process_fails(here, supervisors):
    daemon = supervisors.start("here", api="sleep 600")
    pid = supervisors.eventually(lambda: daemon.state("api") == "RUNNING" and daemon.pid("api"))
    assert change(here(supervised(daemon, "api")), "reload", "api").code == 1
    assert daemon.pid("api") == pid or sys.platform != "linux"


def test_a_group_runs_only_if_all_its_processes_do(here, supervisors):
    command = "sh -c 'echo I am %(process_num)s; exec sleep 600'"
    settings = {"numprocs": 2, "process_name": "p%(process_num)s", "stdout_logfile": "AUTO"}
    daemon = supervisors.start("here", pool={"command": command} | settings)
    project = here(supervised(daemon, "pool:*"))
    supervisors.eventually(lambda: project.call("health").code == 0)
    os.kill(daemon.pid("pool:p1"), signal.SIGKILL)
    supervisors.eventually(lambda: daemon.state("pool:p1") == "EXITED")
    assert "1 of 2" in project.call("health").data["checks"][0]["detail"]
    assert change(project, "start", "api").code == 0
    logged = {line["text"] for line in project.call("services", "logs", "api").data["lines"]}
    assert logged >= {"I am 0", "I am 1"}

    here(supervised(daemon, "pool"))
    assert project.call("services", "status").data["services"][0]["state"] == "missing"
    assert "pool:*" in change(project, "restart", "api").error["message"]


def test_a_manager_that_is_down_is_not_a_stopped_service(here, supervisors):
    daemon = supervisors.start("here", api="sleep 600")
    project = here(supervised(daemon, "api"))
    daemon.process.terminate()
    daemon.process.wait()
    reply = project.call("services", "status")
    assert (reply.code, reply.data["counts"]) == (1, {"unknown": 1})
    assert change(project, "stop", "api").code == 1


def test_supervisorctl_never_picks_up_an_untrusted_file_of_the_project(here):
    project = here('[services.api]\nrole = "web"\nmanager = { kind = "supervisor", program = "a" }')
    project.write("supervisord.conf", "[supervisorctl]")
    assert project.call("services", "status").error["code"] == "unnamed_config"


def test_a_host_that_is_lost_while_it_settles_leaves_the_outcome_unknown(stack):
    stack.configure(settle="60s", start_timeout="4s")
    before = stack.pids()
    with stack.project.start("--write", "services", "restart", "--env", "prod", "api") as running:
        stack.supervisors.eventually(lambda: stack.pids()["web1"] not in (0, before["web1"]))
        stack.hosts["web1"].stop()
        steps = json.loads(running.communicate(timeout=90)[0])["data"]["steps"]
    assert running.returncode == 7
    assert [step["result"] for step in steps] == ["unknown", "skipped", "skipped"]
    assert stack.pids()["web2"] == before["web2"]


@pytest.mark.parametrize(("hosts", "untouched"), [("ab", []), ("abc", ["skipped"])])
def test_a_host_that_dies_after_its_turn_halts_the_restart(project, hosts, untouched):
    project.configure(
        """project = "shop"
        [services.api]
        role = "web"
        settle = "0s"
        [services.api.manager]
        kind = "command"
        start = "touch up-{{host}}; test {{host}} != b || rm up-a"
        stop = "rm -f up-{{host}}"
        status = "test -e up-{{host}}"
        [env.prod.hosts]
        """
        + "".join(f'{name} = {{ local = true, roles = ["web"] }}\n' for name in hosts)
    )
    reply = project.call("--write", "services", "restart", "--env", "prod", "api")
    assert reply.code == 1
    assert [step["result"] for step in reply.data["steps"]] == ["failed", "done", *untouched]
    assert [file.name for file in project.root.glob("up-*")] == ["up-b"]
