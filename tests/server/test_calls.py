"""A call through the team server is the same call, and a bad link does not make it another."""

import hashlib
import json
import os
import re
import signal
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.broker import own_helper
from tests.support.relay import Relay
from tests.support.server import ended
from tests.support.waiting import eventually

ID = re.compile("[0-9a-f]{17}")
SERIES = "SELECT n, md5(n::text) FROM generate_series(1, {}) n"


def through(shop, relay, name):
    return shop.member(name, url=f"http://localhost:{relay.port}")


def test_output_and_exit_codes_are_those_of_a_local_call(shop):
    ann = shop.member("ann")
    for argv in (
        ("db", "query", "--format", "csv", "SELECT 'é' AS a, NULL AS b"),
        ("db", "query", "--format", "table", "SELECT nothing"),
        ("db", "query", "--format", "table", "DELETE FROM marks"),
        ("db", "qurey", "--format", "table"),
        ("db", "query", "--format=csv", "--limit=9000", "--max-bytes=1MB", SERIES.format(9000)),
    ):
        there, here = ann.call(*argv), shop.server.project.call(*argv)
        assert (there.code, there.stdout) == (here.code, here.stdout)
        assert ID.sub("", there.stderr) == ID.sub("", here.stderr)


def test_a_terminal_gets_the_same_screen_at_its_own_width(shop):
    argv = ("db", "query", "SELECT repeat('word ', 40) AS text")
    there = shop.member("ann").terminal(*argv, columns=50)
    assert there == shop.server.project.terminal(*argv, columns=50)
    assert "\x1b[" in there.stdout


def test_the_log_names_the_principal_and_is_shipped_on_stdout(shop):
    laptop = shop.member("ci")
    laptop.environ["CI"] = "true"
    call = laptop.call(*shop.insert(1)).json["id"]
    records = [each for each in shop.server.project.audit_records() if each["id"] == call]
    assert [each["event"] for each in records] == ["intent", "outcome"]
    said = [records[1][key] for key in ("user", "kind", "claimed", "address")]
    assert said == ["ci", "token", "ci", "127.0.0.1"]
    eventually(lambda: shop.server.shipped() == shop.server.project.audit_records())
    assert not laptop.state.exists()


@pytest.mark.parametrize("padding", [0, 900_000])
def test_sql_comes_on_stdin(shop, padding):
    reply = shop.member("ann").call("db", "query", "-", stdin=f"SELECT 7 /*{'x' * padding}*/")
    assert reply.data["rows"] == [[7]]


@pytest.mark.parametrize(
    ("sql", "code"), [(b"\xff", "not_utf8"), (b" " * 1_000_001, "too_large")], ids=["bytes", "size"]
)
def test_bad_stdin_is_refused_as_it_is_locally(shop, sql, code):
    reply = shop.member("ann").call("db", "query", "-", stdin=sql)
    assert (reply.code, reply.error["code"]) == (2, code)


def test_an_export_lands_on_the_laptop_alone(shop):
    laptop = shop.member("ann")
    data = laptop.call("db", "export", SERIES.format(100_000)).data
    path = Path(data["path"])
    assert path.is_relative_to(laptop.state)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == data["sha256"]
    assert not list(shop.server.project.state.rglob("*.csv"))


def test_the_callers_own_project_and_variables_count_for_nothing(shop):
    laptop = shop.member("ann")
    laptop.write("opscli.toml", "not even TOML")
    laptop.environ["OPSCLI_CONFIG"] = str(laptop.root)
    assert laptop.run("db", "query", "SELECT 1").code == 0
    assert laptop.call("--write", "policy", "trust", "--yes").error["code"] == "owner_only"


def test_a_reader_that_leaves_ends_the_call_quietly(shop):
    reading, writing = os.pipe()
    os.close(reading)
    reply = shop.member("ann").run("db", "query", "SELECT 1", stdout=writing)
    os.close(writing)
    assert reply.code == 141


def test_ctrl_c_cancels_the_query(shop):
    process = shop.start_slow_read(shop.member("ann"), "interrupted")
    process.send_signal(signal.SIGINT)
    reply = ended(process)
    assert (reply.code, reply.error["code"]) == (130, "interrupted")
    shop.await_stopped("interrupted")
    assert shop.server.project.audit_records()[-1]["outcome"] == "interrupted"


def test_a_read_stops_when_its_link_is_cut(shop):
    with Relay(shop.server.port) as relay:
        process = shop.start_slow_read(through(shop, relay, "ann"), "cut_off")
        relay.cut()
        reply = ended(process)
    assert (reply.code, reply.error["code"]) == (6, "broker_lost")
    shop.await_stopped("cut_off")


def test_a_silent_link_stops_a_read_and_a_live_one_does_not(shop):
    patient = shop.start_slow_read(shop.member("bob"), "still_wanted")
    with Relay(shop.server.port) as relay:
        process = shop.start_slow_read(through(shop, relay, "ann"), "lid_shut")
        relay.silence()
        shop.await_stopped("lid_shut")
    assert ended(process).code == 6
    assert shop.database.is_running("still_wanted")
    shop.server.project.call("--write", "team", "revoke", "bob")
    revoked = ended(patient)
    assert (revoked.code, json.loads(revoked.stderr)["error"]["code"]) == (4, "revoked")
    shop.await_stopped("still_wanted")


def test_a_write_outlasts_its_link_and_the_log_has_the_truth(shop):
    with Relay(shop.server.port) as relay:
        laptop = through(shop, relay, "ann")
        process = shop.start_held_write(laptop, 20)
        relay.cut()
        reply = ended(process)
        assert (reply.code, reply.error["code"]) == (7, "broker_lost")
        look = reply.error["hint"].split()[1:]
        assert laptop.call(*look).data["outcome"] == "unknown"
        shop.release()
        eventually(lambda: laptop.call(*look).data["outcome"] == "done")
    assert shop.marks(20) == 1


def test_a_write_that_waits_for_a_grant_does_not_outlast_its_link(shop):
    with Relay(shop.server.port) as relay:
        laptop = shop.member("joe", "--profile", "junior", url=f"http://localhost:{relay.port}")
        process = laptop.start(*shop.insert(21), "--wait", "100s")
        eventually(lambda: shop.server.project.call("approvals", "list").data["approvals"], 60)
        relay.cut()
        look = ended(process).error["hint"].split()[1:]
        assert eventually(lambda: laptop.call(*look).stdout)
        assert laptop.call(*look).data["outcome"] == "interrupted"


def test_a_warm_read_takes_one_round_trip_and_a_write_two(shop):
    with Relay(shop.server.port) as relay:
        laptop = through(shop, relay, "ann")
        shop.server.helper.start(laptop.environ)

        def round_trips(*argv, stdin=""):
            # A call that lasts, on a loaded machine, also says that it is still wanted.
            def count():
                before = relay.round_trips + relay.connections
                assert laptop.run(*argv, stdin=stdin).code == 0
                return relay.round_trips + relay.connections - before

            return min(count() for _ in range(3))

        assert round_trips("db", "query", "SELECT 1") == 1
        assert round_trips("db", "query", "-", stdin="SELECT 1") == 1
        assert round_trips(*shop.insert(30)) == 2
        relay.cut()
        assert laptop.run(*shop.insert(31)).code == 0


def test_a_server_that_is_down_is_never_replaced_by_a_local_run(shop):
    with Relay(shop.server.port) as relay:
        pass
    project = shop.server.project
    down = project.environ | shop.server.helper.variables
    down |= {
        "OPSCLI_BROKER": f"http://localhost:{relay.port}",
        "OPSCLI_TOKEN": "t",
    }
    reply = project.run(*shop.insert(40), env=down)
    assert (reply.code, reply.error["code"], shop.marks(40)) == (6, "broker_unreachable", 0)
    assert project.run("db", "query", "--help", env=down).code == 0


def test_mcp_on_stdio_sends_each_tool_call_to_the_server(shop):
    client = {"protocolVersion": "2025-11-25", "capabilities": {}}
    client["clientInfo"] = {"name": "test", "version": "1"}
    asked = {"name": "db", "arguments": {"verb": "query", "sql": "SELECT 41 + 1"}}
    with shop.member("ann").start("mcp", "serve", stdin=subprocess.PIPE) as process:
        for method, params in (("initialize", client), ("tools/call", asked)):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
    assert json.loads(answer["result"]["content"][0]["text"])["data"]["rows"] == [[42]]
    record = shop.server.project.audit_records()[-1]
    assert (record["user"], record["interface"]) == ("ann", "mcp")


def test_a_clock_time_is_on_the_callers_clock(shop):
    laptop = shop.member("ann")
    with own_helper() as helper:  # a time zone has a helper of its own
        laptop.environ |= {"TZ": "JST-9", "XDG_RUNTIME_DIR": helper.variables["XDG_RUNTIME_DIR"]}
        reply = laptop.run("audit", "list", "--until", "2020-01-01 09:00")
    assert reply.data["until"] == "2020-01-01T00:00:00Z"


def test_broker_status_names_the_server(shop):
    data = shop.member("ann").call("broker", "status").data
    assert (data["mode"], data["server"]) == ("team", shop.server.url)


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_an_agent_is_set_up_on_a_laptop_with_the_servers_rules(shop, host):
    laptop = shop.member("ann")
    assert laptop.call("agent", "check").code == 1
    rules, _skill = laptop.call("--write", "agent", "install", "--host", host).data["changed"]
    printed = shop.server.project.call("agent", "rules", "--host", host).stdout
    assert (laptop.root / rules).read_text() == printed
    assert laptop.call("agent", "check").data["findings"] == []


def test_a_refusal_leaves_no_connection_waiting_for_its_body(shop):
    """Behind a proxy that shares connections, another caller's request would come in its place."""
    with closing(HTTPConnection("127.0.0.1", shop.server.port, timeout=60)) as link:
        link.request("POST", "/mcp", b"{}")
        whole = link.getresponse()
        whole.read()
        link.request("POST", "/mcp", headers={"content-length": "2"})
        bodiless = link.getresponse()
    assert (whole.status, whole.will_close) == (401, False)
    assert (bodiless.status, bodiless.will_close) == (401, True)


def test_a_running_server_is_not_listed_as_a_write_of_unknown_outcome(own_shop):
    def outcomes():
        calls = own_shop.server.project.call("audit", "list", "--writes").data["calls"]
        return [each["outcome"] for each in calls if "broker serve" in each["command"]]

    own_shop.server.start()
    assert outcomes() == ["running"]
    own_shop.server.process.kill()
    own_shop.server.process.wait()
    assert outcomes() == ["unknown"]


def test_agent_check_reads_the_laptops_settings(shop):
    laptop = shop.member("ann")
    laptop.write(".claude/settings.json", '{"permissions": {"allow": ["Bash(opscli *)"]}}')
    findings = laptop.call("agent", "check").data["findings"]
    assert any("Bash(opscli *)" in each["subject"] for each in findings)
