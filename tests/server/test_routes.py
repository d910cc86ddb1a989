"""What the server answers to requests that opscli's own client would not make."""

import re
import shlex
from types import SimpleNamespace

import httpx2
import msgspec
import pytest

from opscli.broker import frames, wire
from opscli.commands.table import all_commands
from opscli.config.location import Location
from opscli.server.app import application
from opscli.team import store, tickets

PRIVATE = "7654321"  # in a statement, a row and a reason that only members may read
# All that answers a stranger with anything but a refusal, or the way to sign in.
PUBLIC = {
    *("/healthz", "/static/{name}", "/sign-in", "/signed-in", "/device", "/sign-in/challenge"),
    *("/.well-known/oauth-authorization-server", "/.well-known/oauth-protected-resource/mcp"),
}


@pytest.fixture
def http(shop):
    with httpx2.Client(base_url=shop.server.url, trust_env=False, timeout=60) as client:
        client.headers[frames.VERSION_HEADER] = frames.VERSION
        yield client


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def call_of(*argv):
    return msgspec.msgpack.encode(frames.Call(argv=[each.encode() for each in argv]))


def messages(response):
    pending = bytearray(response.content)
    return list(iter(lambda: wire.unpacked(pending), None))


@pytest.fixture(scope="module")
def waiting_request(shop):
    assert shop.member("ann").call(*shop.insert(PRIVATE), "--reason", PRIVATE).code == 0
    junior = shop.member("joe", "--profile", "junior")
    request = junior.call(*shop.insert(PRIVATE), "--reason", PRIVATE).error["approval"]
    yield request
    assert shop.server.project.call("approvals", "show", request).data["state"] == "pending"
    assert shop.marks(PRIVATE) == 1


def session_of(shop, name, *groups):
    """The cookie that signing in with a passkey would give."""
    project = shop.server.project
    assert project.call("--write", "team", "invite", name, *groups).code == 0
    location = Location(project.root.resolve() / "opscli.toml", project.state / "opscli")
    with store.opened(location, write=True) as opened:
        secret = tickets.issue(opened, "session", 600, member=name)
    return {"cookie": f"opscli-{shop.server.port}-session={secret}"}


def walk(shop, http, request, credentials):
    """Each route's answer to each method that it takes, asked as its own client would ask."""
    identity = SimpleNamespace(url=shop.server.url)
    access, entrance = SimpleNamespace(commands=all_commands()), SimpleNamespace(identity=identity)
    read = {"name": "db", "arguments": {"verb": "query", "sql": "SELECT * FROM marks"}}
    bodies = {
        "/calls": call_of("db", "query", "SELECT * FROM marks"),
        "/tickets": b"",
        "/calls/pulse": b"",
        "/mcp": msgspec.json.encode(
            {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": read}
        ),
    }
    headers = credentials | {"origin": shop.server.url, "content-type": "application/json"}
    for route in application(access, entrance).routes:
        path = re.sub(r"\{\w+\}", "unknown", route.path.replace("{id}", request))
        for method in sorted(route.methods or {"GET", "POST", "DELETE"}):
            body = bodies.get(path, b"{}") if method == "POST" else None
            yield route.path, http.request(method, path, headers=headers, content=body)


def test_no_route_serves_a_stranger(shop, http, waiting_request):
    for path, response in walk(shop, http, waiting_request, {}):
        assert response.status_code < 500, path
        assert path in PUBLIC or not response.is_success, path
        assert PRIVATE not in response.text, path


@pytest.mark.parametrize("credential", ["token", "session"])
def test_no_route_shows_a_non_member_what_it_shows_a_member(
    shop, http, waiting_request, credential
):
    def telling(name, *groups):
        credentials = (
            bearer(shop.server.token(f"{name}-token", *groups))
            if credential == "token"
            else session_of(shop, name, *groups)
        )
        for path, response in walk(shop, http, waiting_request, credentials):
            assert response.status_code < 500, path
            if PRIVATE in response.text:
                yield path
            if "backend" in groups and path == "/requests/{id}":  # a member could go on to deny it
                return

    assert not list(telling("outsider", "--group", "sales"))
    assert list(telling("insider", "--group", "backend"))


def test_no_command_serves_a_non_member(shop, waiting_request):
    outsider = shop.server.laptop(shop.server.token("stranger", "--group", "sales"))
    call = next(each for each in shop.server.project.audit_records() if PRIVATE in str(each))["id"]
    lines = [
        re.sub(r"--env \w+", "--env dev", command.example)
        for command in all_commands().values()
        if command.words[0] not in ("broker", "login", "logout", "mcp")
    ]
    lines += [f"opscli audit show {call}", f"opscli approvals show {waiting_request}"]
    lines += [f"opscli --write approvals {verb} {waiting_request}" for verb in ("grant", "deny")]
    for line in lines:
        argv = shlex.split(line)[1:]
        reply = outsider.call(*argv)
        for private in (PRIVATE, shop.database.url(), f":{shop.database.server.port}"):
            assert private not in reply.stdout + reply.stderr, line
        command = all_commands().get(".".join([w for w in argv if w != "--write"][:2]))
        if command and command.scope == "environment":
            assert reply.error["code"] == "not_a_member", line


def test_healthz_says_only_that_it_is_up(http):
    response = http.get("/healthz")
    assert (response.status_code, response.text) == (200, "ok\n")
    assert "server" not in response.headers


def test_a_write_that_a_proxy_sends_again_runs_once(shop, http):
    token, write = bearer(shop.token("ann")), call_of(*shop.insert(1))
    assert http.post("/calls", headers=token, content=write).status_code == 400
    ticket = http.post("/tickets", headers=token).headers[frames.KEY_HEADER]
    headers = token | {frames.KEY_HEADER: ticket}
    statuses = [http.post("/calls", headers=headers, content=write).status_code for _ in range(2)]
    assert (statuses, shop.marks(1)) == ([200, 409], 1)


def test_a_ticket_is_its_owners_alone(shop, http):
    ticket = http.post("/tickets", headers=bearer(shop.token("ann")))
    headers = bearer(shop.token("bob")) | {frames.KEY_HEADER: ticket.headers[frames.KEY_HEADER]}
    response = http.post("/calls", headers=headers, content=call_of(*shop.insert(2)))
    assert (response.status_code, shop.marks(2)) == (400, 0)


@pytest.mark.parametrize("argv", ["mcp serve", "broker status", "broker stop", "logout"])
def test_the_server_runs_nothing_that_belongs_on_the_callers_machine(shop, http, argv):
    response = http.post(
        "/calls", headers=bearer(shop.token("ann")), content=call_of(*argv.split())
    )
    assert b"not_through_broker" in response.content
    assert messages(response)[-1] == (wire.EXIT, b"3")


@pytest.mark.parametrize(
    "body", [b"", b"\x91" * 5000, b"\x81\xa4argv\x01", b"\x81\xa2\xff\xff\x01"]
)
def test_a_malformed_call_is_refused(shop, http, body):
    response = http.post("/calls", headers=bearer(shop.token("ann")), content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "malformed")


def test_another_version_of_the_protocol_is_told_so(shop, http):
    headers = bearer(shop.token("ann")) | {frames.VERSION_HEADER: "0"}
    response = http.post("/calls", headers=headers, content=call_of("whoami"))
    assert response.json()["error"]["code"] == "broker_version"


@pytest.mark.parametrize("path", ["/calls", "/mcp"])
def test_every_body_has_a_size(shop, http, path):
    headers = bearer(shop.token("ann")) | {"content-type": "application/json"}
    assert http.post(path, headers=headers, content=bytes(8_000_001)).status_code == 413
    chunks = (bytes(1_000_000) for _ in range(9))
    assert http.post(path, headers=headers, content=chunks).status_code == 413


@pytest.mark.parametrize("path", ["/calls", "/mcp"])
def test_a_page_from_another_site_is_refused(shop, http, path):
    headers = bearer(shop.token("ann")) | {"origin": "https://elsewhere.example"}
    assert http.post(path, headers=headers, content=call_of("whoami")).status_code == 403


def test_wrong_tokens_are_slowed_and_lock_no_one_else_out(shop, http):
    statuses = [http.post("/calls", headers=bearer("wrong")).status_code for _ in range(60)]
    assert (statuses[0], 429 in statuses) == (401, True)
    assert shop.member("ann").call("db", "query", "SELECT 1").code == 0
