"""Reads through a team server over TLS: from a shell and over MCP, near and far."""

import http.client
import json
import ssl
import subprocess
import sys
import time
from contextlib import closing

from benchmarks.bench import WARM
from benchmarks.databases import PYTHON, SMALL
from benchmarks.timing import Contender, process
from tests.support.keyring import running_keyring
from tests.support.project import OPSCLI
from tests.support.relay import Relay
from tests.support.server import team_server_in

DELAY_MS = 50
NEAR, FAR = "team server, loopback", f"team server, {DELAY_MS} ms away"
LOGGED_IN = "the same, with a login in the keyring"
LARGE = "SELECT * FROM orders ORDER BY id LIMIT 5000"
_LIMITS = "[team.limits]\ncalls_a_minute = 1_000_000\n"
_PROTOCOL = "2026-07-28"
_KEEP_AS_LOGIN = """import os, sys
from opscli.team.renewal import Tokens, store
assert store(sys.argv[1], os.environ, Tokens(input(), "unused", 3600, "bench", []))"""


def reads(bench):
    database, folder = bench.database("postgresql"), bench.folder / "team"
    bench.project.configure(database.inventory())
    with team_server_in(folder) as server:
        cert, key = folder / "cert.pem", folder / "key.pem"
        making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=bench"
        making += f" -addext subjectAltName=DNS:localhost -out {cert} -keyout {key}"
        subprocess.run(making.split(), check=True, capture_output=True)
        server.project.configure(database.inventory() + _LIMITS)
        server.start("--tls-cert", cert, "--tls-key", key)
        token = server.token("bench")
        with Relay(server.port, DELAY_MS / 1000) as relay:
            ports = {NEAR: server.port, FAR: relay.port}
            for size, sql, rows in (("small", SMALL, 1), ("large", LARGE, 5000)):

                def complete(output, rows=rows):
                    return output.count("@example.com") == rows

                _from_a_shell(bench, f"A {size} read", sql, complete, ports, token, cert)
                _over_mcp(bench, f"A {size} read over MCP", sql, complete, ports, token, cert)


def _from_a_shell(bench, work, sql, complete, ports, token, cert):
    argv = [OPSCLI, "db", "query", "--limit", "5000", "--max-bytes", "1MB", sql]
    contenders = {
        PYTHON: process([sys.executable, "-c", "pass"], bench.off, lambda text: not text),
        WARM: process(argv, bench.warm, complete),
    }
    for name, port in ports.items():
        reach = {"OPSCLI_BROKER": f"https://localhost:{port}", "OPSCLI_TOKEN": token}
        contenders[name] = process(
            argv, bench.warm | reach | {"SSL_CERT_FILE": str(cert)}, complete
        )
    with running_keyring() as keyring:
        url = f"https://localhost:{ports[NEAR]}"
        bus = {key: value for key, value in keyring.variables.items() if key.startswith("DBUS")}
        person = bench.warm | bus | {"OPSCLI_BROKER": url, "SSL_CERT_FILE": str(cert)}
        subprocess.run(
            [sys.executable, "-c", _KEEP_AS_LOGIN, url],
            input=token.encode(),
            env=person,
            check=True,
        )
        contenders[LOGGED_IN] = process(argv, person, complete)
        times = bench.race(work, contenders, rounds=60, budget=5)
    if sql == SMALL:
        bench.targets.within(work, times, NEAR, PYTHON, 3)
        bench.targets.within(work, times, LOGGED_IN, PYTHON, 3)
    _one_round_trip(bench, work, times)


def _over_mcp(bench, work, sql, complete, ports, token, cert):
    arguments = {"verb": "query", "sql": sql, "limit": 5000, "max_bytes": "1MB"}
    with (
        bench.mcp_server() as local,
        closing(_HttpClient(ports[NEAR], token, cert)) as near,
        closing(_HttpClient(ports[FAR], token, cert)) as far,
    ):
        contenders = {
            name: Contender(lambda client=client: client.call("db", arguments), complete)
            for name, client in (("opscli, on stdio", local), (NEAR, near), (FAR, far))
        }
        _one_round_trip(bench, work, bench.race(work, contenders, rounds=100, budget=3))


def _one_round_trip(bench, work, times):
    added = (times[FAR] - times[NEAR]) * 1000
    bench.targets.at_most(f"{work}: what a {DELAY_MS} ms link adds", added, 1.5 * DELAY_MS, "ms")


class _HttpClient:
    """Speaks the protocol directly, as `McpServer` does on stdio."""

    def __init__(self, port, token, cert):
        context = ssl.create_default_context(cafile=cert)
        self._connection = http.client.HTTPSConnection("localhost", port, context=context)
        self._token = token

    def call(self, tool, arguments):
        about = {"protocolVersion": _PROTOCOL, "clientCapabilities": {}}
        meta = {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
        params = {"name": tool, "arguments": arguments, "_meta": meta}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        headers = {
            "authorization": f"Bearer {self._token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": _PROTOCOL,
            "mcp-method": "tools/call",
            "mcp-name": tool,
        }
        started = time.perf_counter()
        self._connection.request("POST", "/mcp", body.encode(), headers)
        answer = self._connection.getresponse().read()
        seconds = time.perf_counter() - started
        return seconds, "".join(part["text"] for part in json.loads(answer)["result"]["content"])

    def close(self):
        self._connection.close()
