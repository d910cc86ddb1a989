"""The manager's own scripts, against a stand-in for the engine."""

import json
from pathlib import Path

import pytest

from tests.support.containers import tarball

RUNNING = "running|7|0|false|0|0|2020-01-01T00:00:00Z|"
ENGINE = """#!/bin/sh
cd {folder}
echo "${{0##*/}} $*" >>calls
case $* in
  ps*) cut -d'|' -f1 listing; [ ! -e made ] || cat made ;;
  *working_dir*) cat listing; [ ! -e made ] || echo "new|/new|$(cat project)|web|||{running}" ;;
  *Config.Env*) cat variables ;;
  logs*) cat log ;;
  'compose version') [ ! -e standalone ] ;;
  version) cat standalone ;;
  *' up '*) cat said; [ -e idle ] || echo "new$$" >made; echo "$3" >project
    exit "$(cat status)" ;;
esac
"""


class Host:
    def __init__(self, project, folder):
        self.project, self.folder, self.stack = project, folder, folder / "Cache.1"
        self.stack.mkdir(parents=True)
        self.put("Cache.1/compose.yaml", "services:\n  web:\n    image: shop\n")
        for name in ("docker", "docker-compose"):
            self.put(name, ENGINE.format(folder=folder, running=RUNNING)).chmod(0o755)
        for name in ("calls", "listing", "variables", "log", "said"):
            self.put(name, "")
        self.put("status", "0")
        project.environ["PATH"] = f"{folder}:{project.environ['PATH']}"
        self.declare()

    def put(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def has(self, *containers):
        """Each is: id, project, service, folder."""
        rows = ("{0}|/{0}|{1}|{2}|False|{3}|{4}\n".format(*each, RUNNING) for each in containers)
        self.put("listing", "".join(rows))

    def inventory(self, more="", **manager):
        manager = {"file": f"{self.stack}/compose.yaml", "service": "web"} | manager
        keys = ", ".join(f"{key} = {json.dumps(value)}" for key, value in manager.items())
        return f"""
            project = "shop"
            [env.prod.hosts]
            here = {{ local = true, roles = ["web"], vars = {{ option = "--volumes" }} }}
            [services.api]
            role = "web"
            settle = "0s"
            manager = {{ kind = "compose", {keys} }}
            {more}
        """

    def declare(self, more="", **manager):
        self.project.configure(self.inventory(more, **manager))

    def read(self, verb, *options):
        return self.project.call("services", verb, "--env", "prod", "api", *options)

    def write(self, verb):
        return self.project.call("--write", "services", verb, "--env", "prod", "api")

    def state(self):
        row = self.read("status").data["services"][0]
        return row["state"], row["detail"]

    def changes(self):
        calls = (self.folder / "calls").read_text().splitlines()
        return [call for call in calls if {"up", "stop", "start", "restart"} & set(call.split())]


@pytest.fixture
def host(project, tmp_path):
    return Host(project, tmp_path / "host")


@pytest.mark.parametrize(
    "manager",
    [
        {"service": "--remove-orphans"},
        {"service": "web db"},
        {"service": ""},
        {"file": ""},
        {"file": "/srv/cache/"},
        {"project": "Shop"},
        {"engine": "lxc"},
    ],
)
def test_a_manager_that_names_no_one_service_is_refused(project, host, manager):
    project.write("opscli.toml", host.inventory(**manager))
    reply = project.call("--write", "policy", "trust", "--yes")
    assert (reply.code, next(iter(manager)) in reply.error["message"]) == (2, True)


def test_a_variable_cannot_become_an_option(host):
    host.declare(service="{{option}}")
    assert host.write("restart").error["code"] == "bad_variable"


def test_a_plan_shows_the_command_and_runs_none(host):
    host.declare(engine="docker", project="shop")
    shown = f"docker compose -p shop -f {host.stack}/compose.yaml stop web"
    assert shown in host.read("stop", "--dry-run").stdout
    assert host.read("reload", "--explain").error["code"] == "cannot_reload"
    assert not host.changes()


def test_what_is_not_there_is_missing_unless_a_deploy_may_bring_it(host):
    host.declare(service="wbe")
    assert host.state() == ("missing", f"{host.stack}/compose.yaml has no service wbe")
    host.declare(file="/absent/compose.yaml")
    assert host.state() == ("missing", "cannot read /absent/compose.yaml")
    host.declare(f'deploy = {{ path = "{host.folder}/app" }}', file="compose.yaml")
    assert host.state() == ("stopped", "no container in the project app")


def test_the_project_is_the_one_that_compose_would_use(host):
    def project():
        return host.state()[1].removeprefix("no container in the project ")

    host.has(("a1", "elsewhere", "web", "/srv/other"))
    assert project() == "cache1"
    host.has(("a1", "by-hand", "db", host.stack))
    assert project() == "by-hand"
    host.has(("a1", "blue", "db", host.stack), ("b2", "green", "db", host.stack))
    assert host.state()[0] == "unknown"
    host.put("Cache.1/compose.yaml", 'name: "filed"  # ours\nservices: {web: {}}')
    assert project() == "filed"
    host.put("Cache.1/.env", "COMPOSE_PROJECT_NAME=dotted\r\n")
    assert project() == "dotted"
    host.declare(project="declared")
    assert project() == "declared"


def test_a_name_with_a_variable_is_not_guessed(host):
    host.put("Cache.1/compose.yaml", "name: shop-${STAGE}\nservices: {web: {}}")
    assert "add project" in host.state()[1]


def test_a_restart_keeps_the_containers_and_touches_no_others(host):
    host.has(("a1", "cache1", "web", host.stack), ("b2", "cache1", "db", host.stack))
    assert host.write("restart").code == 0
    assert host.changes() == ["docker restart a1"]


def test_a_deploy_makes_the_container_anew_in_the_project_that_its_hooks_are_told(project, host):
    app = host.folder / "app"
    host.has(("a1", "current", "web", f"{app}/releases/old"))
    hook = f"echo $COMPOSE_PROJECT_NAME >{host.folder}/told"
    host.declare(f'deploy = {{ path = "{app}", migrate = ["{hook}"] }}', file="compose.yaml")
    artifact = project.write("app.tar", tarball({"compose.yaml": b"services: {web: {}}"}))
    reply = project.call("--write", "deploy", "run", "--env", "prod", "api", "--artifact", artifact)
    assert reply.code == 0, reply
    up = "up -d --no-deps --build --force-recreate web"
    assert host.changes() == [f"docker compose -p current -f {app}/current/compose.yaml {up}"]
    assert (host.folder / "told").read_text() == "current\n"
    host.has()
    (host.folder / "made").unlink()
    assert host.state() == ("stopped", "no container in the project current")


def test_a_compose_that_made_nothing_has_failed_whatever_it_exits(host):
    host.put("idle", "")
    assert "No container was made" in host.write("start").error["message"]


def test_a_podman_compose_that_would_replace_other_services_is_not_run(host):
    host.put("standalone", "podman-composer version  1.0.3\n")
    host.put("Cache.1/compose.yaml", "services: {web: {depends_on: [db]}, db: {}}")
    assert "Before 1.4" in host.write("start").error["message"]
    assert not host.changes()


def test_an_edited_file_in_the_project_is_not_brought_up(project, host):
    project.write("compose.yaml", "services: {web: {}}")
    host.declare(file="compose.yaml")
    project.write("compose.yaml", "services: {web: {privileged: true}}")
    host.write("start")
    files = [call.split(" -f ")[1].split()[0] for call in host.changes()]
    assert not [file for file in files if "privileged" in Path(file).read_text()]


def test_logs_are_merged_by_time_and_show_no_variable(host):
    host.has(("a1", "cache1", "web", host.stack))
    host.put("variables", json.dumps(["GREETING=from the container", "MODE=fast"]))
    host.put("Cache.1/.env", "ARGUMENT='only interpolated'\n")
    host.put(
        "log",
        "2020-01-01T01:00:02.5+01:00 only interpolated\n"
        "2020-01-01T00:00:02.000000001Z fast, from the container\n",
    )
    assert [line["text"] for line in host.read("logs").data["lines"]] == [
        "2020-01-01T00:00:02Z fast, ${GREETING}",
        "2020-01-01T00:00:02Z ${ARGUMENT}",
    ]
    assert "from the" not in host.read("logs", "--grep", "from.the").stdout


def test_logs_are_withheld_if_the_variables_cannot_all_be_read(host):
    host.has(("a1", "cache1", "web", host.stack))
    host.put("variables", json.dumps(["A=the hidden value", "B=" + "x" * 300_000]))
    host.put("log", "2020-01-01T00:00:00Z the hidden value\n")
    assert "withheld" in host.read("logs").error["message"]


@pytest.mark.parametrize(
    "said",
    [
        "invalid interpolation format for services.web.environment.A.\nhun$ter-two",
        'failed to read a.env: line 1: unexpected character "!" in variable name "hunter!two"',
        "Error: cannot use hunter-default",
    ],
)
def test_what_compose_says_of_a_failure_shows_no_value(host, said):
    text = "services:\n  web:\n    environment: [A=hun$ter-two, 'B=${B:-hunter-default}']"
    host.put("Cache.1/compose.yaml", text)
    host.put("said", said)
    host.put("status", "1")
    reply = host.write("start")
    assert said[:15] in reply.error["message"]
    assert "hun" not in reply.stdout + reply.stderr
