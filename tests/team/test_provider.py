"""Signing in at a real OIDC provider, and a CI job's token from one."""

import base64
import hashlib
import hmac
import json
import os
import socket
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.databases import unused_port
from tests.support.team import INVENTORY, shop_server_in, team_on, unique
from tests.support.waiting import eventually

SECRET = "a client's secret: 100% +long"
MAIN = "refs/heads/main"
TEAM = f"""
[team]
oidc = {{{{ issuer = "{{issuer}}", client_id = "opscli", client_secret = "file:oidc" }}}}
admit = ["*@example.com", "group:sre"]

[team.workloads.ci]
issuer = "{{issuer}}"
claims = {{{{ repository = "acme/shop", ref = "{MAIN}" }}}}
groups = ["backend"]
profile = "ci"
"""


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    key, port = rsa.generate_private_key(65537, 2048), unused_port()
    issuer = f"http://127.0.0.1:{port}"
    as_jwk = jwt.algorithms.RSAAlgorithm.to_jwk(key, as_dict=True) | {"kid": "one"}
    del as_jwk["key_ops"]
    with shop_server_in(tmp_path_factory.mktemp("oidc")) as server:
        settings = {"port": port, "key": as_jwk, "secret": SECRET}
        settings["modules"] = str(Path.home() / ".cache/opscli-tests/oidc")
        settings["callback"] = f"{server.url}/sign-in/callback"
        script = Path(__file__).parent.parent / "support/oidc.mjs"
        environ = os.environ | {"SETTINGS": json.dumps(settings)}
        with subprocess.Popen(["node", script], env=environ) as node:
            try:
                eventually(lambda: not socket.create_connection(("127.0.0.1", port)).close(), 120)
                server.project.write("oidc", SECRET)
                inventory = INVENTORY + TEAM.format(issuer=issuer)
                yield SimpleNamespace(server=server, issuer=issuer, key=key, inventory=inventory)
            finally:
                node.terminate()


@pytest.fixture
def team(provider, browser, tmp_path):
    provider.server.project.configure(provider.inventory)
    with team_on(provider.server, browser, tmp_path) as team:
        team.provider = provider
        yield team


def account(team, domain="example.com", **claims):
    """Someone whom the provider knows so."""
    person = team.stranger(claims.get("email") or f"{unique('ana')}@{domain}")
    claims = {"sub": unique("subject"), "email": person.name, "email_verified": True} | claims
    cookie = {"name": "account", "value": quote(json.dumps(claims)), "url": team.provider.issuer}
    person.context.add_cookies([cookie])
    return person


def gets_in(person):
    person.open(person.team.url)
    person.sign_in()
    return person.button("Sign out").count() == 1


def test_a_person_signs_in_at_the_provider_and_has_its_groups(team):
    ana = account(team, groups=["backend"])
    laptop = ana.laptop()
    assert laptop.call("whoami").data.items() >= {"name": ana.name, "groups": ["backend"]}.items()
    assert laptop.call("db", "query", "--env", "vault", "SELECT 1").code == 0
    assert SECRET not in json.dumps(team.owner.audit_records()) + team.server.stderr


@pytest.mark.parametrize(
    ("domain", "claims", "admitted"),
    [
        ("other.example", {}, False),
        ("example.com.other.example", {}, False),
        ("example.com", {"email_verified": False}, False),
        ("other.example", {"groups": ["sre-fans"]}, False),
        ("other.example", {"groups": ["sre"]}, True),
        ("EXAMPLE.com", {}, True),
    ],
)
def test_signing_in_alone_admits_no_one(team, domain, claims, admitted):
    person = account(team, domain, **claims)
    assert gets_in(person) == admitted
    assert ("not admitted" in person.text) != admitted


def test_approving_still_takes_a_passkey_from_an_invitation(team):
    write, ben = team.ask(team.robot("backend"), "vault"), account(team, groups=["sre"])
    assert gets_in(ben)
    ben.open(write.url)
    assert (ben.button("Approve").count(), "you have none" in ben.text) == (0, True)
    ben.open(team.invite(ben.name))
    ben.press("Create passkey")
    ben.open(write.url)
    ben.press("Approve")
    assert (write.again().code, write.total) == (0, 1)


def test_a_passkey_is_no_way_around_the_provider(team):
    team.owner.configure(INVENTORY)
    ana = team.person("sre")
    laptop, signed = ana.laptop(), ana.sign(ana.post("/sign-in/challenge").json())
    team.owner.configure(team.provider.inventory)
    assert ana.post("/sign-in", signed).json()["error"] == "provider_only"
    assert laptop.call("whoami").code == 4


def test_an_address_stays_with_the_account_that_first_had_it(team):
    ana = account(team, sub="first")
    assert gets_in(ana)
    assert not gets_in(account(team, email=ana.name))
    assert account(team, sub="first").laptop().call("whoami").data["name"] == ana.name


def test_a_revoked_person_cannot_sign_in_again_and_admit_holds_at_once(team):
    ana, ben = account(team), account(team)
    assert gets_in(ana)
    team.owner.call("--write", "team", "revoke", ana.name)
    assert not gets_in(ana)
    laptop = ben.laptop()
    team.owner.configure(team.provider.inventory.replace('"*@example.com", ', ""))
    assert laptop.call("whoami").code == 4


def test_a_sign_in_that_another_browser_began_is_refused(team):
    lure, victim = account(team), account(team)
    victim.open(lure.post("/sign-in/challenge").json()["go"])
    assert "expired, or is over" in victim.text


def job_token(team, ref=MAIN, audience=None):
    form = {"grant_type": "client_credentials", "resource": audience or team.url, "ref": ref}
    login = ("ci", quote(SECRET))
    answer = httpx2.post(f"{team.provider.issuer}/token", data=form, auth=login, trust_env=False)
    return answer.json()["access_token"]


def test_a_ci_job_gets_in_with_its_own_token_and_has_its_profile(team):
    job = team.server.laptop(job_token(team))
    sql = "INSERT INTO orders (id) VALUES (-1)"
    done = job.call("--write", "db", "query", "--env", "vault", sql)
    (record,) = team.records(id=done.json["id"])
    assert (record["user"], record["kind"], record["outcome"]) == ("ci", "workload", "done")
    team.owner.configure(team.provider.inventory.partition("[team.workloads")[0])
    assert job.call("whoami").code == 4


def test_a_ci_token_is_checked_for_claims_issuer_audience_expiry_and_algorithm(team):
    key, good = team.provider.key, jwt.decode(job_token(team), options={"verify_signature": False})

    def signed(claims, by=key, algorithm="RS256"):
        return jwt.encode(claims, by, algorithm, {"kid": "one"})

    def with_the_public_key_as_a_shared_one():
        form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        body = signed(good, "x" * 32, "HS256").rpartition(".")[0]
        proof = hmac.digest(key.public_key().public_bytes(*form), body.encode(), hashlib.sha256)
        return f"{body}.{base64.urlsafe_b64encode(proof).decode().rstrip('=')}"

    assert team.whoami(signed(good)).code == 0
    faulty = {
        "another branch": job_token(team, ref="refs/heads/other"),
        "another audience": job_token(team, audience="https://other.example"),
        "another issuer": signed(good | {"iss": f"{team.provider.issuer}/other"}),
        "expired": signed(good | {"exp": int(time.time()) - 10}),
        "not yet valid": signed(good | {"nbf": int(time.time()) + 600}),
        "no expiry": signed({name: it for name, it in good.items() if name != "exp"}),
        "another key": signed(good, rsa.generate_private_key(65537, 2048)),
        "another kind of key": signed(good, ec.generate_private_key(ec.SECP256R1()), "ES256"),
        "unsigned": signed(good, None, "none"),
        "shared key": with_the_public_key_as_a_shared_one(),
        "garbage": "a.b.c",
    }
    assert {why: team.whoami(it).code for why, it in faulty.items()} == dict.fromkeys(faulty, 4)
