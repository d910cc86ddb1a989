"""Real SSH hosts: one sshd each, on loopback, logging in as the account that runs the tests.

    def test_something(project, ssh):
        web1, web2 = ssh.host("web1"), ssh.host("web2", jump=ssh.host("gate"))
        project.configure(
            f'project = "t"\\n{ssh.setting}\\n[env.prod.hosts]\\n'
            + web1.line(roles=["web"], port=8001) + web2.line(roles=["web"], port=8002)
        )
        web1.drop()

Make the hosts before `project.configure`. They share this machine's files, so give each its own
paths: `host.home` is its $HOME and its `{{home}}`, and $TEST_HOST is its name. For a fixture of
wider scope, use `with Fleet() as ssh`.
"""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest


def keygen(path, kind="ed25519", *options):
    """Makes a key pair, and returns the public key as `TYPE BASE64`."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", path, *options], check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


class SshHost:
    def __init__(self, fleet, name, options):
        self.name = name
        self.folder = fleet.folder / name
        self.home = self.folder / "home"
        self.home.mkdir(parents=True)
        self.log = self.folder / "log"
        self.key_file = self.folder / "key"
        self.key = keygen(self.key_file)
        self.port = None
        self._process = None
        self._frozen = []
        self._options = [
            *options,
            f"HostKey {self.key_file}",
            f"AuthorizedKeysFile {fleet.authorized_keys}",
            f"SetEnv HOME={self.home} TEST_HOST={name}",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        ]

    def line(self, roles=(), **variables):
        """This host's line under `[env.NAME.hosts]`."""
        variables = {"home": str(self.home)} | variables
        pairs = ", ".join(f"{name} = {json.dumps(value)}" for name, value in variables.items())
        fields = f'ssh = "{self.name}", roles = {json.dumps(list(roles))}, vars = {{ {pairs} }}'
        return f"{self.name} = {{ {fields} }}\n"

    def start(self, *options):
        """Also brings a stopped host back on the same port, with these sshd options first."""
        config = self.folder / "sshd_config"
        for _ in range(5):  # another test may take the port first
            port = self.port or _free_port()
            config.write_text(
                "\n".join([f"ListenAddress 127.0.0.1:{port}", *options, *self._options])
            )
            listening = self._logged("Server listening")
            self._process = subprocess.Popen(
                ["/usr/sbin/sshd", "-D", "-f", config, "-E", self.log],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
            while self._process.poll() is None:
                if self._logged("Server listening") > listening:
                    self.port = port
                    return
                time.sleep(0.005)
        raise AssertionError(f"sshd did not start: {self.log.read_text()}")

    def stop(self):
        """The host is down: open connections drop, and new ones are refused."""
        if self._process:
            self._process.send_signal(signal.SIGSTOP)  # or a quick client logs in again first
            self.drop()
            self._process.kill()
            self._process.wait()
            self._process = None

    def drop(self):
        """Cuts the open connections. The commands that they started are not signalled."""
        _signal(self.connection_processes(), signal.SIGKILL)

    def freeze(self, *, listener=True):
        """The host goes silent, without closing anything."""
        self._frozen = self.connection_processes() + ([self._process.pid] if listener else [])
        _signal(self._frozen, signal.SIGSTOP)

    def thaw(self):
        _signal(self._frozen, signal.SIGCONT)

    @property
    def logins(self):
        """How many connections have authenticated so far."""
        return self._logged("Accepted publickey")

    def connection_processes(self):
        """The sshd processes that descend from this host's listener."""
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,comm="], text=True)
        rows = [line.split(None, 2) for line in table.splitlines()]
        found = [self._process.pid]
        for parent in found:
            found += [int(row[0]) for row in rows if int(row[1]) == parent and "sshd" in row[-1]]
        return found[1:]

    def _logged(self, text):
        return self.log.read_text().count(text) if self.log.exists() else 0


class Fleet:
    def __init__(self):
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        # Short enough for the sockets of agents and control masters.
        self.folder = Path(tempfile.mkdtemp(prefix="opscli-ssh-", dir="/tmp"))
        self.user = getpass.getuser()
        self.hosts = {}
        self.key_file = self.folder / "id"
        self.authorized_keys = self.folder / "authorized_keys"
        self.authorized_keys.write_text(keygen(self.key_file) + "\n")
        self.known_hosts = self.folder / "known_hosts"
        self.known_hosts.touch()
        self.config = self.folder / "config"
        self._blocks = []
        self.configure("")

    @property
    def setting(self):
        """The inventory's top-level line that selects this fleet's SSH configuration."""
        return f'ssh_config = "{self.config}"'

    def host(self, name, *, jump=None, sshd=()):
        """Starts a host. `jump` is another host to go through; `sshd` has more sshd options."""
        host = self.hosts[name] = SshHost(self, name, sshd)
        host.start()
        with self.known_hosts.open("a") as known:
            known.write(f"[127.0.0.1]:{host.port} {host.key}\n")
        through = f"  ProxyJump {jump.name}\n" if jump else ""
        self._blocks.append(f"Host {name}\n  HostName 127.0.0.1\n  Port {host.port}\n{through}")
        self.configure(self._first, identity=self._identity)
        return host

    def many(self, count, prefix="web"):
        return [self.host(f"{prefix}{number}") for number in range(1, count + 1)]

    def configure(self, first, *, identity=True):
        """Rewrites the SSH configuration with `first` on top, where it wins."""
        self._first, self._identity = first, identity
        own_key = f"  IdentityFile {self.key_file}\n  IdentityAgent none\n" if identity else ""
        self.config.write_text(
            f"{first}\n{''.join(self._blocks)}Host *\n{own_key}"
            f"  UserKnownHostsFile {self.known_hosts}\n  GlobalKnownHostsFile /dev/null\n"
            "  StrictHostKeyChecking yes\n  UpdateHostKeys no\n  BatchMode yes\n"
        )

    def openssh(self, name, command="true", environ=None):
        """The same host through `ssh` itself."""
        return subprocess.run(
            ["ssh", "-n", "-F", self.config, name, command],
            capture_output=True,
            text=True,
            env=environ,
            timeout=60,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts.values():
            host.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@pytest.fixture
def ssh():
    with Fleet() as fleet:
        yield fleet
