"""Status and deploys over SSH. The service is a file, so that the tools are timed and not it."""

import io
import itertools
import json
import os
import random
import tarfile

from benchmarks import peers
from benchmarks.bench import OFF, WARM
from benchmarks.timing import Contender, peak_megabytes, process, timed
from tests.support.project import OPSCLI

OPENSSH = "OpenSSH with ControlMaster"
STATUS = "test -s ~/running"
RESTART = "cat ~/app/current/VERSION > ~/running"
SERVICE = f"""
[services.api]
role = "web"
manager = {{ kind = "command", start = "{RESTART}", restart = "{RESTART}", stop = "rm ~/running", status = "{STATUS}" }}
logs = ["{{{{home}}}}/api.log"]
settle = "0s"
deploy = {{ path = "{{{{home}}}}/app", canary = 0, batch = "100%" }}
"""  # noqa: E501 - an inline table is one line
PYINFRA_DEPLOY = f"""
import os
from pyinfra import host
from pyinfra.operations import files, server

app, release = host.data.home + "/app", os.environ["RELEASE"]
folder = f"{{app}}/releases/{{release}}"
files.put(src=os.environ["ARTIFACT"], dest=folder + ".tgz")
server.shell([f"mkdir {{folder}} && tar -xzf {{folder}}.tgz -C {{folder}} && rm {{folder}}.tgz"])
files.link(path=app + "/current", target=folder)
server.shell(["{RESTART}"])
server.shell(["{STATUS}"])
"""
ANSIBLE_DEPLOY = [
    {"file": {"path": "{{home}}/app/releases/{{release}}", "state": "directory"}},
    {"unarchive": {"src": "{{artifact}}", "dest": "{{home}}/app/releases/{{release}}"}},
    {"file": {"path": "{{home}}/app/current", "src": "releases/{{release}}", "state": "link"}},
    {"shell": RESTART},
    {"shell": STATUS},
]
_serial = itertools.count(1)


def inventory(bench, hosts):
    for host in hosts:
        (host.home / "running").write_text("0")
    lines = "".join(host.line(roles=["web"]) for host in hosts)
    top = f'project = "shop"\ndefault_env = "dev"\n{bench.fleet.setting}\n'
    return f"{top}{SERVICE}[env.dev.hosts]\n{lines}"


def _pyinfra(bench, hosts):
    login = {"ssh_config_file": str(bench.fleet.config), "ssh_allow_agent": False}
    login["ssh_known_hosts_file"] = str(bench.fleet.known_hosts)
    entries = [(host.name, login | {"home": str(host.home)}) for host in hosts]
    listed = bench.project.write("inventory.py", f"web = {entries!r}")
    return [peers.python_tool("pyinfra"), "-y", f"--parallel={len(hosts)}", listed]


def _ansible(bench, hosts, tasks, **variables):
    """Tuned: a fork for each host, pipelining, no facts, and one connection a host in each run."""
    listed = "".join(f"{host.name} home={host.home}\n" for host in hosts)
    play = [{"hosts": "all", "gather_facts": False, "vars": variables, "tasks": tasks}]
    control = f"ControlPath={bench.folder}/{next(_serial)}-%n"
    settings = {
        "ANSIBLE_FORKS": str(len(hosts)),
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_REMOTE_TMP": str(bench.folder / "ansible"),
        "ANSIBLE_TIMEOUT": "60",
        "ANSIBLE_SSH_ARGS": f"-F {bench.fleet.config} -o ControlMaster=auto -o {control} "
        "-o ControlPersist=10s",
        "LC_ALL": "C.UTF-8",
    }
    program = peers.python_tool("ansible-core", "ansible-playbook")
    files = (
        bench.project.write("hosts.ini", listed),
        bench.project.write("play.yml", json.dumps(play)),
    )
    return timed([program, "-i", *files], bench.off | settings)


def status(bench):
    for count in (10,) if bench.quick else (10, 50):
        hosts = bench.hosts(count)
        bench.project.configure(inventory(bench, hosts))

        def each_host(word, count=count):
            return lambda output: output.count(word) == count

        # The masters end with their sshd, when the fleet is stopped.
        ssh = f"ssh -F {bench.fleet.config} -S {bench.folder}/%n -o ControlMaster=auto"
        check = f"{STATUS} && echo is$((6 * 7))"
        fan_out = "".join(f"{ssh} -o ControlPersist=60 {each.name} '{check}' & " for each in hosts)
        contenders = bench.opscli(["services", "status"], each_host('"state":"running"'))
        contenders |= {
            "health, warm": bench.opscli(["health"], lambda text: '"status":"ok"' in text)[WARM],
            OPENSSH: process(["sh", "-c", f"{fan_out} wait"], bench.off, each_host("is42")),
            "pyinfra": process(
                [*_pyinfra(bench, hosts), "exec", "--", check], bench.off, each_host("is42")
            ),
        }
        contenders["Ansible"] = Contender(
            lambda hosts=hosts: _ansible(bench, hosts, [{"shell": STATUS}]), each_host("ok=1 ")
        )
        work = f"Status of {count} hosts"
        times = bench.race(work, contenders, rounds=8, budget=10)
        for ours in (WARM, "health, warm"):
            bench.targets.faster(work, times, ours, "pyinfra", 5)
            bench.targets.faster(work, times, ours, OPENSSH, 1)
        bench.targets.faster(work, times, OFF, "pyinfra", 1)
        bench.targets.faster(work, times, OFF, "Ansible", 3)


def _artifact(bench, version, files, size, mode="w:gz"):
    """Bytes that do not compress, so that `files` times `size` is what travels."""
    path = bench.folder / "artifact.tar"
    chance = random.Random(version)
    parts = ((f"lib/{number}.bin", chance.randbytes(size)) for number in range(files))
    with tarfile.open(path, mode) as archive:
        for name, content in itertools.chain([("VERSION", version.encode())], parts):
            member = tarfile.TarInfo(name)
            member.size, member.uid, member.gid = len(content), os.getuid(), os.getgid()
            archive.addfile(member, io.BytesIO(content))
    return path


def _deploy_command(artifact):
    return [OPSCLI, "--write", "deploy", "run", "--env", "dev", "api", "--artifact", artifact]


def _runs(host, version, files):
    shipped = list((host.home / "app/current/lib").iterdir())
    return (host.home / "running").read_text() == version and len(shipped) == files


def deploy(bench):
    hosts = bench.hosts(10)
    bench.project.configure(inventory(bench, hosts))
    script = bench.project.write("deploy.py", PYINFRA_DEPLOY)

    def deploying(name, ship):
        """Each tool keeps its own releases, in a folder that becomes ~/app for its turn."""

        def run():
            _use_folder(hosts, name)
            version = f"v{next(_serial)}"
            return ship(version, _artifact(bench, version, 100, 50_000))[0], version

        return Contender(run, lambda version: all(_runs(host, version, 100) for host in hosts))

    def with_pyinfra(version, artifact):
        told = {"RELEASE": version, "ARTIFACT": str(artifact)}
        return timed([*_pyinfra(bench, hosts), script], bench.off | told)

    def with_ansible(version, artifact):
        return _ansible(bench, hosts, ANSIBLE_DEPLOY, release=version, artifact=str(artifact))

    contenders = {
        WARM: deploying("opscli", lambda _, path: timed(_deploy_command(path), bench.warm)),
        OFF: deploying("opscli", lambda _, path: timed(_deploy_command(path), bench.off)),
        "pyinfra": deploying("pyinfra", with_pyinfra),
        "Ansible": deploying("ansible", with_ansible),
    }
    work = "Deploy of 5 MB to 10 hosts"
    times = bench.race(work, contenders, rounds=4, budget=10)
    bench.targets.faster(work, times, WARM, "pyinfra", 2)
    bench.targets.faster(work, times, OFF, "pyinfra", 1)
    bench.targets.faster(work, times, OFF, "Ansible", 4)

    megabytes = 50 if bench.quick else 500
    _use_folder(hosts, "opscli")
    bench.project.configure(inventory(bench, hosts[:1]))
    large = _artifact(bench, "large", megabytes // 10, 10**7, "w")
    peak, _ = peak_megabytes(_deploy_command(large), bench.off)
    assert _runs(hosts[0], "large", megabytes // 10)
    bench.targets.at_most(f"Deploy of {megabytes} MB: memory", peak, 200, "MB")


def _use_folder(hosts, name):
    for host in hosts:
        (host.home / name).mkdir(exist_ok=True)
        (host.home / "app").unlink(missing_ok=True)
        (host.home / "app").symlink_to(name)
