"""Real Docker with Compose, and rootless Podman with podman-compose: `make test-containers`."""

import json
import secrets
import time

import pytest

from tests.support.containers import SERVE, UNPULLABLE, in_prod, tarball

pytestmark = pytest.mark.containers

LITERAL, INTERPOLATED, IN_FILE = "literal-value-1", "interpolated-value-2", "env-file-value-3"
_SET_UP = {
    "docker": """mkdir -p /usr/libexec/docker/cli-plugins
        ln -sf /mnt/docker-compose /usr/libexec/docker/cli-plugins/
        usermod -aG docker admin; systemctl start docker""",
    "podman": "systemctl start user@$(id -u plain)",
}


class Stack:
    """A folder on the guest, and the service `api` that is declared for it."""

    def __init__(self, project, vm, engine):
        self.project, self.vm, self.engine = project, vm, engine
        self.name = f"shop-{secrets.token_hex(3)}"
        self.account = "admin" if engine == "docker" else "plain"
        self.compose = "docker compose" if engine == "docker" else "podman-compose"

    def sh(self, script):
        return self.vm.ssh(script, self.account).stdout.strip()

    def write(self, name, text):
        self.sh(f"mkdir -p {self.name}; cat >{self.name}/{name} <<'END'\n{text}\nEND")

    def declare(self, more="", settle="1s", **manager):
        own = {} if self.engine == "docker" else {"engine": "podman"}
        manager = {"file": f"~/{self.name}/compose.yaml", "service": "web"} | own | manager
        keys = ", ".join(f"{key} = {json.dumps(value)}" for key, value in manager.items())
        self.project.configure(
            f"""
            project = "shop"
            ssh_config = "{self.vm.config_file}"
            [env.prod.hosts]
            vm = {{ ssh = "{self.account}@vm", roles = ["web"] }}
            [services.api]
            role = "web"
            manager = {{ kind = "compose", {keys} }}
            start_timeout = "300s"
            settle = "{settle}"
            {more}
            """
        )

    def call(self, *argv):
        reply = in_prod(self.project, *argv)
        everything = reply.stdout + reply.stderr + json.dumps(self.project.audit_records())
        assert not [each for each in (LITERAL, INTERPOLATED, IN_FILE) if each in everything]
        return reply

    def change(self, verb):
        reply = self.call("--write", "services", verb, "api")
        assert reply.code == 0, reply

    def state(self):
        return self.call("services", "status").data["services"][0]["state"]

    def logs(self, *options):
        lines = self.call("services", "logs", "api", *options).data["lines"]
        return [line["text"].partition(" ")[2] for line in lines]

    def by_hand(self, words):
        self.sh(f"cd {self.name} && {self.compose} {words}")

    def containers(self, template):
        """As the engine sees them."""
        ids = f"$({self.engine} ps -aq)"
        return self.sh(f"{self.engine} inspect --format '{template}' {ids}").splitlines()

    def health_says(self, words):
        deadline = time.monotonic() + 200
        while words not in (reply := self.call("health", "check")).stdout:
            assert time.monotonic() < deadline, reply.stdout
            assert reply.data["status"] != "unknown", reply.stdout
        return reply


def compose_file(script=SERVE, top=(), **keys):
    web = {"image": "localhost/shop:1", "command": ["sh", "-c", script], "stop_grace_period": "1s"}
    return json.dumps({"services": {"web": web | keys}, **dict(top)}, indent=1)


@pytest.fixture(scope="module", params=_SET_UP)
def engine(request, guest):
    guest.vm.ssh(_SET_UP[request.param])
    account = "root" if request.param == "docker" else "plain"
    guest.vm.ssh(f"{request.param} load -i /mnt/images.tar", account)
    return request.param


@pytest.fixture
def stack(project, guest, engine):
    made = Stack(project, guest.vm, engine)
    made.declare()
    yield made
    made.sh(f"{made.engine} ps -aq | xargs -r {made.engine} rm -f")


def test_it_is_made_restarted_stopped_and_started_in_one_container(stack):
    seen = "{{.Id}} {{.State.Status}} {{.State.Pid}}"
    assert stack.state() == "missing"
    check = {"test": ["CMD", "wget", "-qO-", "127.0.0.1:8080"], "interval": "10s", "timeout": "60s"}
    stack.write("compose.yaml", compose_file(healthcheck=check))
    assert stack.state() == "stopped"
    stack.change("start")
    assert stack.containers("{{.State.Health.Status}}") == ["healthy"]
    [first] = map(str.split, stack.containers(seen))
    stack.change("restart")
    [second] = map(str.split, stack.containers(seen))
    assert (second[:2], second[2] != first[2]) == ([first[0], "running"], True)
    stack.change("stop")
    assert stack.containers(seen) == [f"{first[0]} exited 0"]
    assert stack.state() == "stopped"
    assert stack.logs("--lines", "2") == ["started", "started"]
    assert stack.logs("--since", "0.1s") == []
    stack.declare(service="wbe")
    assert stack.state() == "missing"


def test_a_project_that_was_named_by_hand_is_found_and_no_variable_is_shown(stack):
    script = f"echo $$A; sleep 1; echo ${{TYPED}} >&2; sleep 1; echo $$C; {SERVE}"
    stack.write("compose.yaml", compose_file(script, environment={"A": LITERAL}, env_file="c.env"))
    stack.write(".env", f"TYPED={INTERPOLATED}")
    stack.write("c.env", f"C={IN_FILE}")
    stack.by_hand("-p other up -d")
    stack.declare(sudo=stack.engine == "docker")
    stack.change("start")
    assert len(stack.containers("{{.Id}}")) == 1
    assert stack.logs()[:3] == ["${A}", "${TYPED}", "${C}"]


def test_a_container_that_cannot_be_made_shows_no_variable(stack):
    variables = [f"A={LITERAL}", "B=${TYPED}"]
    stack.write("compose.yaml", compose_file(image=UNPULLABLE, environment=variables))
    stack.write(".env", f"TYPED={INTERPOLATED}")
    reply = stack.call("--write", "services", "start", "api")
    assert reply.code == 1
    assert "connection refused" in reply.error["message"]


@pytest.mark.parametrize("restart", ["no", "always"])
def test_health_names_an_oom_kill_and_the_limit(stack, restart):
    hungry = "sleep 3; exec dd if=/dev/zero of=/dev/null bs=200M count=1"
    stack.write("compose.yaml", compose_file(hungry, mem_limit="32m", restart=restart))
    stack.by_hand("up -d")
    reply = stack.health_says("api is down (")
    assert "OOMKilled at its memory limit of 32MiB" in reply.data["summary"]


def test_a_crash_loop_fails_a_start_and_can_be_stopped(stack):
    stack.write("compose.yaml", compose_file("echo last words; sleep 2; exit 3", restart="always"))
    stack.declare(settle="100s")
    reply = stack.call("--write", "services", "start", "api")
    assert reply.code == 1
    assert any("last words" in line for line in reply.data["log"])
    assert "exited with code 3" in stack.health_says("api is down (").data["summary"]
    stack.change("stop")
    assert stack.containers("{{.State.Status}}") == ["exited"]


def test_a_failing_health_check_is_the_cause(stack):
    check = {"test": ["CMD", "test", "-e", "/absent"], "interval": "3s", "retries": 1}
    stack.write("compose.yaml", compose_file(healthcheck=check))
    assert stack.call("--write", "services", "start", "api").code == 1
    assert "fails its health check" in stack.call("health", "check").data["summary"]


def test_a_deploy_rolls_forward_and_back_in_one_project(stack):
    def deploy(version, script=SERVE, **keys):
        mounts = ["./www:/www", "data:/data"]
        text = compose_file(script, {"volumes": {"data": {}}}, volumes=mounts, **keys)
        files = {"compose.yaml": text.encode(), "www/index.html": version.encode()}
        artifact = stack.project.write(f"{version}.tar", tarball(files))
        return stack.call("--write", "deploy", "run", "api", "--artifact", artifact)

    def inside(script):
        [container] = stack.containers("{{.Id}}")
        return stack.sh(f"{stack.engine} exec {container} sh -c '{script}'")

    named = " -p $COMPOSE_PROJECT_NAME" if stack.engine == "podman" else ""
    migrate = f"{stack.compose}{named} run --rm -T --no-deps web touch /data/migrated"
    section = f'[services.api.deploy]\npath = "~/{stack.name}"\n'
    stack.declare(f'{section}migrate = ["{migrate}"]', file="compose.yaml")
    assert deploy("one").code == 0
    stack.declare(section, file=f"~/{stack.name}/current/compose.yaml", settle="5s")
    assert deploy("two").code == 0  # only what is mounted has changed
    assert inside("cat /www/index.html; echo /data/*") == "two/data/migrated"
    for bad in (deploy("crashes", "echo last words; exit 3"), deploy("absent", image=UNPULLABLE)):
        assert bad.error["code"] == "rolled_back", bad
        assert inside("cat /www/index.html") == "two"
    assert stack.call("--write", "deploy", "rollback", "api").code == 0
    assert inside("cat /www/index.html; echo /data/*") == "one/data/migrated"
    assert stack.containers('{{index .Config.Labels "com.docker.compose.project"}}') == [stack.name]
