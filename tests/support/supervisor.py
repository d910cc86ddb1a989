"""A real supervisord for each test host, and a small real HTTP application to run under it.

    daemon = supervisors.start("web1", api=supervisors.app(port, folder))
    manager = { kind = "supervisor", program = "api", config = "{{supervisor}}" }
    vars = { supervisor = "<daemon.config>", port = <port> }

The application enters `folder` when it starts, so a link such as `current` picks its release.
`/health` answers "ok", and every other path the content of the file VERSION. Files in that
folder steer it: `sick` (/health answers 500), `crash` (exits at once), `die_after` and
`start_after` (seconds). It logs each start, and each SIGHUP as "reloaded".
"""

import shlex
import socket
import subprocess
import sys
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from xmlrpc.client import Fault, ServerProxy, Transport

import pytest

from tests.support.waiting import eventually

APPLICATION = r"""
import os, signal, socketserver, sys, threading, time

port, folder, *needed_ports = sys.argv[1:]
os.chdir(folder)

def read(name, default=""):
    return open(name).read().strip() if os.path.exists(name) else default

def reachable(other):
    with socketserver.socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(other))) == 0

def die():
    print("fatal: out of luck", file=sys.stderr, flush=True)
    os._exit(1)

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        status, body = 200, version
        if b" /health " in request:
            well = not os.path.exists("sick") and all(map(reachable, needed_ports))
            status, body = (200, "ok") if well else (500, "sick")
        if request:
            head = f"HTTP/1.0 {status} -\r\nContent-Length: {len(body)}\r\n\r\n"
            self.wfile.write((head + body).encode())

class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 512

version = read("VERSION", "none")
signal.signal(signal.SIGHUP, lambda *_: print("reloaded", flush=True))
print(f"starting {version} at {time.time()}", flush=True)
if os.path.exists("crash"):
    die()
if read("die_after"):
    threading.Timer(float(read("die_after")), die).start()
time.sleep(float(read("start_after", "0")))
Server(("127.0.0.1", int(port)), Handler).serve_forever()
"""


def fetch(port, path="/"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
        return response.read().decode()


class _OverSocket(Transport):
    def make_connection(self, host):
        connection = super().make_connection("localhost")
        connection.close()
        peer = socket.socket(socket.AF_UNIX)
        connection.sock = peer
        peer.connect(self.path)
        return connection


@dataclass
class Daemon:
    """Asks supervisord itself, so that tests see effects without going through opscli."""

    config: Path
    process: subprocess.Popen

    def call(self, method, *arguments):
        transport = _OverSocket()
        transport.path = str(self.config.with_name("s"))
        with ServerProxy("http://localhost", transport) as proxy:
            return getattr(proxy.supervisor, method)(*arguments)

    def pid(self, program):
        return self.call("getProcessInfo", program)["pid"]

    def state(self, program):
        return self.call("getProcessInfo", program)["statename"]

    def start(self, program):
        self.call("startProcess", program)

    def stop(self, program):
        try:
            self.call("stopProcess", program)
        except Fault as fault:
            if not fault.faultString.startswith("NOT_RUNNING"):
                raise

    def log(self, program):
        return self.config.with_name(f"{program}.log").read_text()


class Supervisors:
    eventually = staticmethod(eventually)
    fetch = staticmethod(fetch)

    def __init__(self, folder):
        self.folder = folder
        self.daemons = []
        self.ports = []
        (folder / "app.py").write_text(APPLICATION)

    def free_port(self):
        """A port that stays reserved for the test: bound, but open to the application."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":  # only there can another socket listen on it meanwhile
            holder.close()
        self.ports.append(holder)
        return port

    def app(self, port, folder, needs=()):
        """The application's command. It is sick while a port in `needs` is closed."""
        words = [sys.executable, "-IS", self.folder / "app.py", port, folder, *needs]
        return shlex.join(map(str, words))

    def start(self, name, **programs):
        """A program is a command, or a dict of supervisor's settings with `command` among them."""
        home = self.folder / name
        home.mkdir()
        text = (
            f"[supervisord]\nnodaemon=true\nsilent=true\nlogfile={home}/supervisord.log\n"
            f"pidfile={home}/pid\nchildlogdir={home}\n[unix_http_server]\nfile={home}/s\n"
            f"[supervisorctl]\nserverurl=unix://{home}/s\n[rpcinterface:supervisor]\n"
            "supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
        )
        for program, given in programs.items():
            settings = {
                "startsecs": 0,
                "startretries": 0,
                "autorestart": "false",
                "redirect_stderr": "true",
                "stdout_logfile": home / f"{program}.log",
            } | ({"command": given} if isinstance(given, str) else given)
            text += f"[program:{program}]\n"
            text += "".join(f"{key}={value}\n" for key, value in settings.items())
        config = home / "supervisord.conf"
        config.write_text(text)
        process = subprocess.Popen(["supervisord", "-c", config], stdin=subprocess.DEVNULL)
        daemon = Daemon(config, process)
        self.daemons.append(daemon)
        eventually(lambda: daemon.call("getPID"))
        return daemon


@pytest.fixture
def supervisors():
    # Not under tmp_path: a socket's path holds about 100 characters.
    with tempfile.TemporaryDirectory(prefix="sv", dir="/tmp") as folder:
        started = Supervisors(Path(folder))
        yield started
        for daemon in started.daemons:
            daemon.process.terminate()
        for daemon in started.daemons:
            daemon.process.wait(60)
        for holder in started.ports:
            holder.close()
