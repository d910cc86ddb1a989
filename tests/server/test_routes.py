"""What the server answers to requests that opscli's own client would not make."""

import httpx2
import msgspec
import pytest

from opscli.broker import frames, wire

SECRET_ROW = "a row that only members may read"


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


def test_healthz_says_only_that_it_is_up(http):
    response = http.get("/healthz")
    assert (response.status_code, response.text) == (200, "ok\n")
    assert "server" not in response.headers


def test_a_write_that_a_proxy_sends_again_runs_once(shop, http):
    token, write = bearer(shop.token("ann")), call_of(*shop.insert(1))
    assert http.post("/calls", headers=token, content=write).status_code == 400
    ticket = http.post("/tickets", headers=token, content=call_of()).headers[frames.KEY_HEADER]
    headers = token | {frames.KEY_HEADER: ticket}
    statuses = [http.post("/calls", headers=headers, content=write).status_code for _ in range(2)]
    assert (statuses, shop.marks(1)) == ([200, 409], 1)


def test_a_ticket_is_its_owners_alone(shop, http):
    ticket = http.post("/tickets", headers=bearer(shop.token("ann")), content=call_of())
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


@pytest.mark.parametrize("path", ["/calls", "/tickets", "/mcp"])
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
