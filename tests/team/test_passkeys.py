"""Only a passkey grants, and only an invitation adds one."""

import re
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from opscli.team.sign_in_routes import routes
from tests.support.team import unique


def challenge(person, write):
    return person.post(f"{write.path}/challenge").json()


def approve(person, write, signed):
    return person.post(f"{write.path}/approve", signed).status_code


def test_no_token_grants_and_the_command_prints_the_link(team):
    write, ben = team.ask(team.robot()), team.person("sre")
    grant, token = ("--write", "approvals", "grant", write.id), ben.tokens()["access_token"]
    for laptop in (team.server.laptop(token), write.laptop, team.owner):
        refused = laptop.call(*grant)
        assert (refused.code, refused.error["approval_url"]) == (3, write.url)
    for laptop in (team.server.laptop(token), team.owner):
        at_terminal = laptop.terminal(*grant, answers=["prod"])
        assert (at_terminal.code, write.url in at_terminal.stdout) == (3, True)
    assert write.laptop.terminal(*write.argv, answers=["prod"]).code == 3
    headers = {"authorization": f"Bearer {token}", "origin": team.url}
    assert team.http.post(f"{write.path}/approve", json={}, headers=headers).status_code == 401
    assert (write.state, write.total) == ("pending", 0)


def test_a_session_without_the_passkey_grants_nothing_and_mints_no_token(team):
    write, ben, thief = team.ask(team.robot()), team.person(), team.person()
    thief.context.add_cookies(ben.context.cookies())
    asked = challenge(thief, write)
    assert (
        approve(thief, write, {"nonce": asked["nonce"], "credential": {"id": ben.passkey}}) == 401
    )
    asked = challenge(thief, write)
    asked["get"]["allowCredentials"] = []  # so that the thief's own passkey answers
    assert approve(thief, write, thief.sign(asked)) == 401
    assert approve(thief, write, {}) == 400
    code = team.http.post("/device/code", data={"client_id": "opscli"}).json()["user_code"]
    assert ben.post("/sign-in", {"code": code}).status_code == 400
    assert write.state == "pending"


def test_a_passkey_that_did_not_verify_its_user_grants_nothing(team):
    write, ben = team.ask(team.robot()), team.person()
    ben.open(write.url)
    ben.authenticator("setUserVerified", isUserVerified=False)
    assert "nothing changed" in ben.press_in_vain("Approve")
    asked = challenge(ben, write)
    asked["get"]["userVerification"] = "discouraged"
    assert (approve(ben, write, ben.sign(asked)), write.state) == (401, "pending")


def test_an_answer_counts_only_for_its_own_request_and_only_once(team):
    robot, ben = team.robot(), team.person()
    shown, other = team.ask(robot), team.ask(robot)
    assert approve(ben, other, ben.sign(challenge(ben, shown))) == 401
    for_another_nonce = ben.sign(challenge(ben, shown)) | {"nonce": challenge(ben, other)["nonce"]}
    assert approve(ben, other, for_another_nonce) == 401
    assert approve(ben, other, ben.sign(ben.post("/sign-in/challenge").json())) == 401
    signed = ben.sign(challenge(ben, shown))
    assert [approve(ben, shown, signed), approve(ben, shown, signed)] == [200, 401]
    assert (shown.state, other.state) == ("granted", "pending")


def test_an_answer_made_for_another_plan_grants_nothing(team):
    write, ben = team.ask(team.robot()), team.person()
    signed = ben.sign(challenge(ben, write))
    with closing(sqlite3.connect(next(team.owner.state.rglob("ledger.db")))) as ledger, ledger:
        ledger.execute("UPDATE approvals SET plan = 'another' WHERE id = ?", [write.id])
    assert (approve(ben, write, signed), write.state) == (401, "pending")


def test_a_group_takes_another_person_in_that_group(team):
    ana, colleague, ben = team.person("sre"), team.person("backend"), team.person("sre")
    write = team.ask(ana.laptop(), "vault")
    for person, why in ((ana, "their own request"), (colleague, "not in the group sre")):
        person.open(write.url)
        assert (why in person.text, person.button("Approve").count()) == (True, 0)
        assert person.post(f"{write.path}/challenge").status_code == 403
    assert colleague.post(f"{write.path}/deny").status_code == 403
    assert team.robot("sre").call("--write", "approvals", "deny", write.id).code == 3
    ben.open(write.url)
    ben.press("Approve")
    assert (write.again().code, write.total) == (0, 1)


def test_the_gate_judges_the_approver_again_after_the_passkey(team):
    write, ben = team.ask(team.robot("backend"), "vault"), team.person("sre")
    signed = ben.sign(challenge(ben, write))
    team.invite(ben.name, "backend")
    assert (approve(ben, write, signed), write.state) == (403, "pending")
    assert team.records(user=ben.name, error="not_an_approver")


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://localhost:1"}, {"origin": "null"}, {"content-type": "text/plain"}],
)
def test_another_site_cannot_press_a_button(team, headers):
    write, ben = team.ask(team.robot()), team.person()
    signed = ben.sign(challenge(ben, write))
    for path in (f"{write.path}/deny", f"{write.path}/approve", "/sign-out"):
        assert ben.post(path, signed, headers).status_code == 403
    assert (write.state, approve(ben, write, signed)) == ("pending", 200)


def test_an_invitation_works_once(team):
    ana, late = team.stranger(), team.stranger()
    link = team.invite(ana.name)
    path = link.removeprefix(team.url)
    late.open(link)
    prepared = late.sign(late.post(f"{path}/challenge").json())
    ana.open(link)
    ana.press("Create passkey")
    assert late.post(path, prepared).status_code == 410
    assert (late.open(link).status, late.button("Create passkey").count()) == (410, 0)
    late.open(team.url)
    assert "not known here" in late.press_in_vain("Sign in")
    assert team.records(command="passkey.create", user=ana.name)[0]["passkey"] == ana.passkey


def test_an_invitation_expires_and_gives_way_to_a_newer_one(team):
    name = unique("ana")
    replaced, brief = team.invite(name), team.invite(name, options=["--expires", "50ms"])
    time.sleep(0.05)
    assert [team.http.get(link).status_code for link in (replaced, brief)] == [410, 410]


def test_neither_a_token_nor_a_session_adds_a_passkey(team):
    ben = team.person()
    tokens, (cookie,) = ben.tokens(), ben.context.cookies()
    for secret in (tokens["access_token"], tokens["refresh_token"], cookie["value"]):
        assert ben.post(f"/invite/{secret}/challenge").status_code == 410
    invited = team.server.laptop(tokens["access_token"]).call("--write", "team", "invite", ben.name)
    assert invited.error["code"] == "owner_only"


def test_revoking_ends_a_persons_sessions_tokens_passkeys_and_grants(team):
    write, ben = team.ask(team.robot()), team.person()
    tokens = ben.tokens()
    own = team.ask(team.server.laptop(tokens["access_token"]))
    ben.open(write.url)
    ben.press("Approve")
    assert team.owner.call("--write", "team", "revoke", ben.name).code == 0
    assert team.whoami(tokens["access_token"]).code == 4
    form = {"grant_type": "refresh_token", "client_id": "opscli", **tokens}
    assert team.http.post("/token", data=form).json()["error"] == "invalid_grant"
    assert (write.state, own.state, write.again().code) == ("expired", "expired", 3)
    team.invite(ben.name)  # which brings back nothing of the old
    ben.open(team.url)
    assert "not known here" in ben.press_in_vain("Sign in")


def test_no_route_tells_a_stranger_anything_or_decides(team):
    write = team.ask(team.robot(), "prod", "UPDATE orders SET status = 'marker' WHERE id = {}")
    answered = set()
    for route in routes(SimpleNamespace(url=team.url)):
        (method,) = route.methods - {"HEAD"}
        path = re.sub(r"{\w+}", write.id, route.path)
        response = team.http.request(method, path, json={}, headers={"origin": team.url})
        assert response.status_code < 500
        assert not re.search("marker|orders|shop", response.text)
        assert "set-cookie" not in response.headers
        answered |= {route.path} if response.is_success else set()
    documents = {
        f"/.well-known/oauth-{it}" for it in ("authorization-server", "protected-resource/mcp")
    }
    assert answered == {"/sign-in", "/sign-in/challenge", "/signed-in", "/device", *documents}
    assert write.state == "pending"
