"""The OAuth endpoints, with the MCP SDK's client and by hand."""

import json
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.auth import PKCEParameters
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from opscli.team.protocol import DEVICE_GRANT

BACK = "http://127.0.0.1:1/"
PROOF = PKCEParameters.generate()


def authorize(team, **changes):
    asked = {"client_id": "opscli", "response_type": "code", "redirect_uri": BACK, "state": "s"}
    asked |= {"code_challenge": PROOF.code_challenge, "code_challenge_method": "S256"}
    given = {key: value for key, value in (asked | changes).items() if value}
    return team.http.get("/authorize", params=given)


def answer_to(person, asked):
    """What the browser would take back to the client, once the person has signed in."""
    errand = {"consent": asked.headers["location"].rpartition("/")[2]}
    signed = person.sign(person.post("/sign-in/challenge", errand).json())
    return dict(parse_qsl(urlsplit(person.post("/sign-in", errand | signed).json()["go"]).query))


def exchange(team, **form):
    return team.http.post("/token", data={"client_id": "opscli"} | form)


def renew(team, tokens):
    return exchange(team, grant_type="refresh_token", refresh_token=tokens["refresh_token"])


def test_an_mcp_client_registers_asks_consent_and_calls_as_the_person(team):
    ana, links = team.person("backend"), SimpleQueue()

    async def open_url(link):
        links.put(link)

    async def connect():
        auth = BrowserAuth("<b>Editor</b>", open_url=open_url)
        async with httpx2.AsyncClient(auth=auth, trust_env=False, timeout=120) as http:
            transport = streamable_http_client(f"{team.url}/mcp", http_client=http)
            async with Client(transport) as client:
                query = {"verb": "query", "env": "vault", "sql": "SELECT 7"}
                return json.loads((await client.call_tool("db", query)).content[0].text)

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(anyio.run, connect)
        ana.open(links.get(timeout=60))
        assert "<b>Editor</b>" in ana.text
        assert "a program on this computer" in ana.text
        assert not reply.done()  # being signed in is no consent
        ana.press("Sign in")
        assert reply.result(120)["data"]["rows"] == [[7]]
    assert team.records(user=ana.name, command="db.query")[0]["interface"] == "mcp"
    assert team.records(user=ana.name, command="login")[0]["result"] == {"client": "<b>Editor</b>"}


def test_a_code_works_once_and_only_with_its_verifier(team):
    ana = team.person()
    answer = answer_to(ana, authorize(team))
    assert (answer["state"], answer["iss"]) == ("s", team.url)
    form = {"grant_type": "authorization_code", "code": answer["code"], "redirect_uri": BACK}
    assert exchange(team, **form, code_verifier="x" * 43).json()["error"] == "invalid_grant"
    assert team.whoami(answer["code"]).code == 4
    first, second = (exchange(team, **form, code_verifier=PROOF.code_verifier) for _ in range(2))
    assert team.whoami(first.json()["access_token"]).data["name"] == ana.name
    assert team.whoami(first.json()["refresh_token"]).code == 4
    assert second.json()["error"] == "invalid_grant"


@pytest.mark.parametrize(
    "changes",
    [
        {"code_challenge": None},
        {"code_challenge_method": "plain"},
        {"resource": "https://other.example/mcp"},
        {"state": "s" * 2000},
        {"client_id": "unknown"},
        {"redirect_uri": "https://other.example/"},
        {"redirect_uri": "http://127.0.0.1:1@other.example/"},
        {"redirect_uri": "http://127.0.0.1.other.example:1/"},
    ],
)
def test_a_faulty_request_never_reaches_a_person(team, changes):
    place = authorize(team, **changes).headers.get("location")
    assert place is None or (place.startswith(BACK) and "error=" in place)


@pytest.mark.parametrize(
    ("uri", "status"),
    [
        *((uri, 201) for uri in ("https://app.example/cb", "http://localhost:5/", "editor://cb")),
        *((uri, 400) for uri in ("http://app.example/", "javascript:alert(1)", "data:text/html,x")),
    ],
)
def test_a_client_registers_only_a_place_that_may_receive_a_code(team, uri, status):
    response = team.http.post("/register", json={"redirect_uris": [uri]})
    assert (response.status_code, response.json().get("client_secret")) == (status, None)


def test_a_renewed_token_stops_and_its_replay_ends_the_login(team):
    ana = team.person()
    old, other_login = ana.tokens(), ana.tokens()
    new = renew(team, old).json()
    assert [team.whoami(each["access_token"]).code for each in (old, new)] == [4, 0]
    assert renew(team, old).json()["error"] == "invalid_grant"
    assert renew(team, new).json()["error"] == "invalid_grant"
    assert [team.whoami(each["access_token"]).code for each in (new, other_login)] == [4, 0]
    assert "replayed" in team.records(user=ana.name, command="logout")[0]["result"]["why"]


def test_racing_renewals_give_one_token(team):
    old = team.person().tokens()
    with ThreadPoolExecutor(6) as pool:
        statuses = sorted(pool.map(lambda _: renew(team, old).status_code, range(6)))
    assert statuses == [200, *[400] * 5]


def test_a_device_waits_for_its_own_code_and_gets_one_login(team):
    ana = team.person()
    codes = team.http.post("/device/code", data={"client_id": "opscli"}).json()
    poll = {"grant_type": DEVICE_GRANT, "device_code": codes["device_code"]}
    ana.open(codes["verification_uri"])
    ana.page.get_by_role("textbox").fill("BBBB-BBBB")
    assert "wrong" in ana.press_in_vain("Sign in")
    assert {exchange(team, **poll).json()["error"] for _ in range(15)} == {"authorization_pending"}
    ana.page.get_by_role("textbox").fill(codes["user_code"].lower().replace("-", " "))
    ana.press("Sign in")
    assert [exchange(team, **poll).status_code for _ in range(2)] == [200, 400]


def test_the_server_stores_no_secret_that_it_gave_out(team):
    ana = team.person()
    tokens, link = ana.tokens(), team.invite(ana.name)
    secrets = [tokens["access_token"], tokens["refresh_token"], link.rpartition("/")[2]]
    secrets += [ana.context.cookies()[0]["value"], team.server.token(f"{ana.name}-bot")]
    files = [*team.owner.state.rglob("*"), *team.server.folder.glob("std*")]
    stored = b"".join(file.read_bytes() for file in files if file.is_file())
    assert ana.name.encode() in stored
    assert [secret for secret in secrets if secret.encode() in stored] == []


def test_failed_logins_are_slowed_and_a_good_one_still_passes(team):
    tokens = team.person().tokens()
    failures = [renew(team, {"refresh_token": "wrong"}) for _ in range(30)]
    assert failures[0].status_code == 400
    slowed = [each for each in failures if each.status_code == 429]
    assert len(slowed) > 10
    assert int(slowed[0].headers["retry-after"]) > 0
    assert renew(team, tokens).status_code == 200


@pytest.mark.parametrize("path", ["/token", "/register", "/revoke", "/device/code", "/sign-in"])
def test_every_body_has_a_size_and_garbage_is_refused(team, path):
    def post(content, kind="application/json"):
        headers = {"origin": team.url, "content-type": kind}
        return team.http.post(path, content=content, headers=headers).status_code

    assert post(b"x" * 40_000) == post(iter([b"x" * 20_000] * 2)) == 413
    for kind in ("application/json", "application/x-www-form-urlencoded", "multipart/form-data"):
        for garbage in (b"[" * 20_000, b"\xff=\xff", b'{"nonce": "\\ud800", "credential": {}}'):
            assert 400 <= post(garbage, kind) < 500
