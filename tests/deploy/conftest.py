"""Hosts to deploy to: real sshd, real supervisord and the small HTTP application.

Faults come from outside opscli. Every hook, and a wrapper in front of some of the host's tools,
passes through a named point, which logs the visit and obeys a trap that a test has set there.
"""

import io
import os
import shutil
import socket
import tarfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.supervisor import fetch
from tests.support.waiting import eventually

POINT = """#!/bin/sh
echo "$TEST_HOST $1" >>"$HOME/../../visits"
[ -f "$HOME/trap-$1" ] || exit 0
read -r action <"$HOME/trap-$1"
{rm} "$HOME/trap-$1"
[ "$action" != fail ] || {{ echo "trapped at $1" >&2; exit 1; }}
echo $PPID >"$HOME/held"
while [ -f "$HOME/held" ]; do sleep 0.05; done
"""
# A tool, the arguments that mark the step, and the step.
WRAPPED = [
    ("mkdir", "*.opscli/lock*", "lock"),
    ("tar", "*", "upload"),
    ("mv", "*current*", "switch"),
    ("supervisorctl", "*start*", "restart"),
    ("rm", "'-rf releases/'????????????", "prune"),
]
HOOKS = "\n".join(
    f'{name} = ["point {name}"]' for name in ("prepare", "migrate", "drain", "undrain")
)


@dataclass
class Target:
    ssh: object
    port: int
    daemon: object

    @property
    def name(self):
        return self.ssh.name

    @property
    def path(self):
        return self.ssh.home / "app"

    @property
    def version(self):
        """Of the release that `current` names."""
        return (self.path / "current/VERSION").read_text()

    @property
    def releases(self):
        return sorted(file.read_text() for file in self.path.glob("releases/*/VERSION"))

    def trap(self, point, action):
        """The next visit to `point` fails, or holds until `let_go`."""
        (self.ssh.home / f"trap-{point}").write_text(f"{action}\n")

    def held(self):
        """Waits for a trap to hold, and gives the process that is waiting in it."""
        return int(eventually(lambda: (self.ssh.home / "held").read_text(), 60))

    def let_go(self):
        (self.ssh.home / "held").unlink(missing_ok=True)


class Cluster:
    hooks = HOOKS

    def __init__(self, project, ssh, supervisors):
        self.project, self.ssh, self.supervisors = project, ssh, supervisors
        self.hosts = []
        self.tools = ssh.folder / "tools"
        self.tools.mkdir()
        self.tool("point", POINT.format(rm=shutil.which("rm")))
        # A removal that failed is tried again after `chmod -R`.
        self.tool("chmod", f'#!/bin/sh\n[ "$1" != -R ] && exec {shutil.which("chmod")} "$@"')
        # Most of supervisorctl's time goes to importing this, which only its plugins use.
        self.tool("pkg_resources.py", "")
        for tool, pattern, point in WRAPPED:
            trap = f'case "$*" in {pattern}) point {point} || exit; esac'
            self.tool(tool, f'#!/bin/sh\n{trap}\nexec {shutil.which(tool)} "$@"\n')

    def hurry(self, until):
        """supervisord sees a process start or end only once a second, or when someone connects."""
        while not until.wait(0.04):
            for host in self.hosts:
                with socket.socket(socket.AF_UNIX) as peer, suppress(OSError):
                    peer.connect(str(host.daemon.config.with_name("s")))

    def tool(self, name, text):
        (self.tools / name).write_text(text)
        (self.tools / name).chmod(0o755)

    def start(self, count=2, deploy=HOOKS, service="", more="", policy=None, roles=None):
        for number in range(1, count + 1):
            name, port = f"web{number}", self.supervisors.free_port()
            home = self.ssh.folder / name / "home"
            search = f"{self.tools}:/usr/local/bin:/usr/bin:/bin"
            variables = f"HOME={home} TEST_HOST={name} PATH={search} PYTHONPATH={self.tools}"
            host = self.ssh.host(name, sshd=[f"SetEnv {variables}"])
            programs = {
                program: {"command": self.supervisors.app(at, home / "app/current"), "autostart": 0}
                for program, at in (("api", port), ("worker", self.supervisors.free_port()))
            }
            self.hosts.append(Target(host, port, self.supervisors.start(name, **programs)))
        self.configure(deploy, service, more, policy, roles)
        return self.hosts

    def configure(self, deploy=HOOKS, service="", more="", policy=None, roles=None):
        lines = [
            host.ssh.line(
                (roles or {}).get(host.name, ["web"]), port=host.port, conf=str(host.daemon.config)
            )
            for host in self.hosts
        ]
        self.project.configure(
            f"""project = "shop"
            default_env = "prod"
            {self.ssh.setting}
            [services.api]
            role = "web"
            manager = {{ kind = "supervisor", program = "api", config = "{{{{conf}}}}" }}
            checks = [{{ http = "http://127.0.0.1:{{{{port}}}}/health" }}]
            {"" if "settle" in service else 'settle = "0s"'}
            {service}
            [services.api.deploy]
            path = "{{{{home}}}}/app"
            {deploy}
            {more}
            [env.prod.hosts]
            {"".join(lines)}""",
            policy,
        )

    def artifact(self, version, **files):
        """A tarball. Files such as `crash` and `sick` steer the application."""
        path = self.project.root / f"{version}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for name, text in {"VERSION": version, **files}.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        return path

    def write(self, verb, *words):
        return self.project.call(*self.argv(verb, *words))

    def argv(self, verb, *words):
        return ["--write", "deploy", verb, "--env", "prod", "api", *words]

    def deploy(self, version, *options, **files):
        return self.write("run", "--artifact", self.artifact(version, **files), *options)

    def deployed(self, version, *options, **files):
        reply = self.deploy(version, *options, **files)
        assert reply.code == 0, reply
        return reply.data["release"]

    def status(self):
        return self.project.call("deploy", "status", "api").data

    def history(self):
        return self.project.call("deploy", "history", "api").data["history"]

    def served(self):
        """What each host's application answers, asked directly."""
        assert all(fetch(host.port, "/health") == "ok" for host in self.hosts)
        return [fetch(host.port) for host in self.hosts]

    def visits(self, *points):
        """`HOST POINT` in order, since the last time of asking."""
        log = Path(self.ssh.folder / "visits")
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [line for line in lines if not points or line.split()[1] in points]


@pytest.fixture
def no_broker(project):
    """For a test that kills opscli itself: a helper would outlive the signal, and tidy up."""
    project.environ["OPSCLI_BROKER"] = "off"


def pytest_collection_modifyitems(items):
    """In the run through the broker, those tests would only repeat the plain run."""
    if os.environ.get("OPSCLI_TEST_BROKER"):
        items[:] = [item for item in items if "no_broker" not in item.fixturenames]


@pytest.fixture
def cluster(project, ssh, supervisors):
    started = Cluster(project, ssh, supervisors)
    over = threading.Event()
    threading.Thread(target=started.hurry, args=(over,), daemon=True).start()
    yield started
    for host in started.hosts:
        host.let_go()
        for program in ("api", "worker"):
            host.daemon.stop(program)
        host.daemon.process.kill()  # a polite stop takes it seconds
    over.set()
