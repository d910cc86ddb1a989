"""A real keyring: gnome-keyring on a session bus of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest

from tests.support.waiting import eventually


class RealKeyring:
    def __init__(self, variables):
        self.variables = variables

    def get(self, project, name):
        """Looks from outside, with the keyring library's own command."""
        argv = [sys.executable, "-m", "keyring", "get", f"opscli:{project}", name]
        found = subprocess.run(argv, env=self.variables, capture_output=True, text=True)
        return found.stdout.removesuffix("\n") if found.returncode == 0 else None


@contextmanager
def running_keyring():
    with tempfile.TemporaryDirectory() as home:
        address = f"unix:path={home}/bus"
        variables = {"PATH": os.environ["PATH"], "HOME": home, "XDG_RUNTIME_DIR": home}
        variables["DBUS_SESSION_BUS_ADDRESS"] = address
        quiet = {"env": variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        bus = subprocess.Popen(["dbus-daemon", "--session", f"--address={address}"], **quiet)
        eventually(lambda: os.path.exists(f"{home}/bus"), 30)
        argv = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
        daemon = subprocess.Popen(argv, stdin=subprocess.PIPE, **quiet)
        daemon.stdin.write(b"unlock")
        daemon.stdin.close()
        # Asking the keyring before it owns its name would make the bus start a locked one.
        has_owner = [
            *("dbus-send", "--session", "--print-reply", "--dest=org.freedesktop.DBus", "/"),
            *("org.freedesktop.DBus.NameHasOwner", "string:org.freedesktop.secrets"),
        ]
        try:
            eventually(lambda: b"true" in subprocess.check_output(has_owner, env=variables), 30)
            yield RealKeyring(variables)
        finally:
            for process in (daemon, bus):
                process.terminate()
                process.wait()


@pytest.fixture(scope="session")
def real_keyring():
    with running_keyring() as keyring:
        yield keyring


@pytest.fixture
def keyring(project, real_keyring):
    """Gives `project` the keyring. Use `project.run`: the library reads the process's variables."""
    address = "DBUS_SESSION_BUS_ADDRESS"
    project.environ[address] = real_keyring.variables[address]
    return real_keyring
