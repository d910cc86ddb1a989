import shutil
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.supervisor import fetch
from tests.support.waiting import eventually

# No retries and no health checks: only the hooks keep requests away from a restarting host.
CONFIG = """global
  stats socket {socket} level admin
  noreuseport
defaults
  mode http
  retries 0
  timeout connect 10s
  timeout client 30s
  timeout server 30s
listen api
  bind fd@{listener}
"""
HOOK = """#!{python} -IS
import os, socket, sys, time

def ask(command):
    with socket.socket(socket.AF_UNIX) as admin:
        admin.connect("{socket}")
        admin.sendall(command.encode() + b"\\n")
        return admin.makefile().read()

host = os.environ["OPSCLI_HOST"]
ask(f"set server api/{{host}} state {{sys.argv[1]}}")
while sys.argv[1] == "drain":
    (row,) = [line for line in ask("show stat").splitlines() if line.startswith(f"api,{{host}},")]
    if row.split(",")[4] == "0":
        break
    time.sleep(0.02)
"""


@pytest.fixture
def balancer(cluster):
    hosts = cluster.start(3, "")
    admin, config = cluster.ssh.folder / "haproxy.sock", cluster.ssh.folder / "haproxy.cfg"
    cluster.tool("balance", HOOK.format(python=sys.executable, socket=admin))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        servers = "".join(f"  server {host.name} 127.0.0.1:{host.port}\n" for host in hosts)
        config.write_text(CONFIG.format(socket=admin, listener=listener.fileno()) + servers)
        program = shutil.which("haproxy") or "/usr/sbin/haproxy"
        haproxy = subprocess.Popen([program, "-db", "-f", config], pass_fds=[listener.fileno()])
        try:
            eventually(admin.exists)
            yield listener.getsockname()[1]
        finally:
            haproxy.kill()
            haproxy.wait()


def answers_during(change, port):
    stop = threading.Event()

    def load():
        seen = Counter()
        while not stop.wait(0.005):
            try:
                seen[fetch(port)] += 1
            except OSError:
                seen["dropped"] += 1
        return seen

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(load) for _ in range(4)]
        try:
            change()
        finally:
            stop.set()
    return sum((client.result() for client in clients), Counter())


def test_a_rolling_deploy_under_load_drops_no_request(cluster, balancer):
    cluster.deployed("v1")
    assert answers_during(lambda: cluster.deployed("v2"), balancer)["dropped"]  # with no hooks

    cluster.configure('drain = ["balance drain"]\nundrain = ["balance ready"]')
    assert answers_during(lambda: cluster.deployed("v3"), balancer).keys() == {"v2", "v3"}
    assert answers_during(lambda: cluster.deploy("v4", crash=""), balancer).keys() == {"v3"}
