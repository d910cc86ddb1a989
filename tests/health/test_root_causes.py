import json
import os
import pty
import signal

import pytest


def failing(data):
    return [(each["name"], each["host"]) for each in data["checks"] if each["status"] != "ok"]


def service(name, status="true", needs=(), check=None):
    checks = f'checks = [{{ command = "{check}" }}]' if check else ""
    return f"""
        [services.{name}]
        role = "web"
        needs = {list(needs)}
        manager = {{ kind = "command", start = "true", stop = "true", status = "{status}" }}
        {checks}
    """


def test_one_command_names_the_cause_of_an_outage_and_a_restart_mends_it(stack):
    call = stack.project.call
    assert call("health").data["status"] == "ok"
    stack.daemons["jobs1"].stop("cache")
    (stack.folder("worker") / "sick").touch()

    reply = call("health")
    assert (reply.code, reply.data["status"]) == (1, "critical")
    assert reply.data["root_causes"] == ["cache"]
    assert reply.error["message"] == "cache is down; api and worker fail because of it."
    assert reply.data["checks"][0]["name"] == "cache"
    assert reply.data["checks"][2]["because"] == ["cache"]

    (stack.folder("worker") / "sick").unlink()
    assert call("--write", "services", "restart", "--env", "prod", "cache").code == 0
    assert call("health").code == 0


def test_a_host_that_is_down_or_silent_is_never_healthy(stack):
    stack.hosts["web2"].stop()
    reply = stack.project.call("health")
    assert (reply.code, reply.data["root_causes"]) == (1, ["web2"])
    assert set(failing(reply.data)) == {("web2", "web2"), ("api", "web2")}
    assert all(each["status"] != "ok" for each in reply.data["checks"] if each["host"] == "web2")
    assert stack.project.call("health", "check", "--host", "web1").code == 0

    stack.hosts["web2"].start()
    stack.hosts["web1"].freeze()
    reply = stack.project.call("health", "check", "api", "--timeout", "3s")
    assert (reply.code, reply.data["root_causes"]) == (1, ["web1"])


def test_a_refused_host_key_is_a_finding(project, ssh):
    hosts = ssh.host("web1").line(["web"])
    ssh.known_hosts.write_text("")
    project.configure(f'project = "t"\n{ssh.setting}\n{service("api")}\n[env.prod.hosts]\n{hosts}')
    reply = project.call("health", "check", "--env", "prod")
    assert (reply.code, reply.data["status"], reply.data["root_causes"]) == (1, "unknown", ["web1"])


def test_waiting_outlasts_a_host_that_comes_back(project, ssh, supervisors):
    web1 = ssh.host("web1")
    project.configure(
        f'project = "t"\n{ssh.setting}\n{service("api")}\n[env.prod.hosts]\n{web1.line(["web"])}'
    )
    web1.stop()
    assert project.call("health", "check", "--env", "prod", "--wait", "0.3s").code == 1
    with project.start("health", "check", "--env", "prod", "--wait", "60s", "--verbose") as waiting:
        while "ssh connect" not in waiting.stderr.readline():
            assert waiting.poll() is None
        web1.start()
        assert json.loads(waiting.communicate(timeout=90)[0])["data"]["status"] == "ok"


def test_a_database_that_is_down_explains_what_needs_it(here, supervisors):
    project = here(
        f"""
        {service("api", needs=["main"], check="false")}
        {service("worker", "false", needs=["api"])}
        {service("mail", "false")}
        [checks.backlog]
        sql = "SELECT 1"
        [env.prod.databases.main]
        url = "postgresql://app@127.0.0.1:{supervisors.free_port()}/shop"
        """
    )
    data = project.call("health").data
    assert data["root_causes"] == ["main", "mail"]
    assert "main is down; api, backlog and worker fail because of it." in data["summary"]

    data = project.call("health", "check", "worker").data
    assert data["root_causes"] == ["main"]
    assert {each["name"] for each in data["checks"]} == {"main", "api", "worker"}


def test_a_tunnelled_database_fails_because_of_its_host(project, ssh, supervisors):
    box = ssh.host("box")
    project.configure(
        f"""project = "t"\n{ssh.setting}\n{service("api", needs=["main"])}
        [env.prod.hosts]\n{box.line(["web"])}
        [env.prod.databases.main]
        url = "postgresql://app@127.0.0.1:{supervisors.free_port()}/shop"
        via = "box"
        """
    )
    box.stop()
    assert project.call("health", "check", "--env", "prod").data["root_causes"] == ["box"]


@pytest.mark.parametrize(("check", "roots"), [("true", ["cache", "worker"]), (None, ["cache"])])
def test_only_a_passing_check_stops_the_blame(here, check, roots):
    project = here(
        service("cache", "false")
        + service("api", needs=["cache"], check=check)
        + service("worker", "false", needs=["api"])
    )
    assert project.call("health").data["root_causes"] == roots
    assert project.call("health", "check", "api").code == 0


def test_a_missing_secret_is_a_finding_and_explains_no_outage(here, supervisors):
    project = here(
        f"""{service("api", "false", needs=["main"])}
        [env.prod.databases.main]
        url = "postgresql://app@127.0.0.1:{supervisors.free_port()}/shop"
        password = "env:NOT_SET"
        """
    )
    reply = project.call("health")
    assert (reply.code, reply.data["root_causes"]) == (1, ["main", "api"])


def test_nothing_to_check_is_not_healthy(here):
    project = here("")
    assert project.call("health").error["code"] == "nothing_to_check"
    assert project.call("health", "check", "--format", "nagios").code == 3


def test_the_policy_can_deny_health(here):
    policy = '[read]\nallow = ["*"]\ndeny = ["health.check:cache"]'
    tables = service("cache", "touch asked") + service("api", "false", needs=["cache"])
    project = here(tables, policy=policy)
    assert project.call("health", "check", "cache").code == 3
    assert project.call("health", "check", "api").data["root_causes"] == ["api"]
    assert not (project.root / "asked").exists()


def test_watching_needs_a_terminal_and_ends_with_the_last_report(here, supervisors):
    project = here(service("api", "echo >>looks; test -e up"))
    assert project.call("health", "check", "--watch").error["code"] == "terminal_required"
    master, slave = pty.openpty()
    with project.start("health", "check", "--watch", stderr=slave) as watching:
        try:
            screen = b""
            while b"api is down" not in screen:
                screen += os.read(master, 4096)
            assert screen.count(b"api is down") == 1
            project.write("up", "")
            while b"passes" not in screen:
                screen += os.read(master, 4096)
        finally:
            watching.send_signal(signal.SIGINT)
        assert json.loads(watching.communicate(timeout=30)[0])["data"]["status"] == "ok"
    os.close(master)
    os.close(slave)


def test_a_silent_jump_host_is_named_and_what_tunnels_through_it_is_not_judged(project, ssh):
    gate = ssh.host("gate")
    project.configure(
        f"""
        project = "t"
        {ssh.setting}
        [checks]
        backlog = {{ sql = "SELECT 1" }}
        disk = {{ role = "web", disk = "/" }}
        [env.prod]
        databases.main = {{ url = "postgresql://app@127.0.0.1:1/shop", via = "web" }}
        [env.prod.hosts]
        {ssh.host("web", jump=gate).line(["web"])}
        """
    )
    gate.freeze()
    data = project.call("health", "--timeout", "3s").data
    host, *others = data["checks"]
    assert data["root_causes"] == ["web"]
    assert "behind gate" in host["detail"]
    assert [(each["status"], each["because"]) for each in others] == [("unknown", ["web"])] * 3
