import sqlite3
import time
from contextlib import closing

import pytest

from opscli.agents.rules import Rule, derive_rules
from opscli.commands.table import all_commands
from opscli.safety.project import Snapshot
from tests.support.shop import INVENTORY
from tests.support.team import unique

TOKEN = ("--write", "team", "token")
WORKLOAD = '[team.workloads.ci]\nissuer = "https://ci.example.com"\nclaims = { ref = "main" }\n'
OIDC = '[team]\noidc = { issuer = "https://login.example.com", client_id = "opscli" }\n'


def state_of(server, name):
    listed = server.project.call("team", "list", "--limit", "1000", "--max-bytes", "1MB").data
    return next(each["state"] for each in listed["members"] if each["name"] == name)


def test_a_token_has_its_groups_and_stops_when_it_is_replaced_or_revoked(shop_server):
    name = unique("ci")
    first = shop_server.laptop(shop_server.token(name, "--group", "sre", "--profile", "ci"))
    known = {"name": name, "kind": "token", "groups": ["sre"], "profile": "ci"}
    assert first.call("whoami").data == known | {"server": shop_server.url}
    second = shop_server.laptop(shop_server.token(name))
    assert (first.call("whoami").code, second.call("whoami").data["groups"]) == (4, [])
    assert state_of(shop_server, name) == "active"
    shop_server.project.call("--write", "team", "revoke", name.upper())
    assert (second.call("whoami").code, state_of(shop_server, name)) == (4, "revoked")


def test_a_token_expires(shop_server):
    name = unique("ci")
    laptop = shop_server.laptop(shop_server.token(name, "--expires", "50ms"))
    time.sleep(0.05)
    assert (laptop.call("whoami").code, state_of(shop_server, name)) == (4, "expired")


@pytest.mark.parametrize("verb", ["invite", "token", "revoke"])
def test_only_the_servers_own_account_changes_the_team(shop_server, verb):
    name = unique("ci")
    laptop = shop_server.laptop(shop_server.token(name))
    assert laptop.call("--write", "team", verb, name).error["code"] == "owner_only"
    assert laptop.call("team", "list").code == 0


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["\u0430na"], "bad_name"),
        (["a b"], "bad_name"),
        (["bot", "--group", "x\n"], "bad_name"),
        (["bot", "--expires", "400d"], "bad_expiry"),
        (["bot", "--profile", "none"], "unknown_name"),
        (["bot", "--idempotency-key", "k"], "usage"),
        (["ci"], "name_taken"),
    ],
)
def test_a_faulty_token_is_not_made(shop, words, code):
    shop.configure(INVENTORY + WORKLOAD)
    assert shop.call(*TOKEN, *words).error["code"] == code
    assert [each["kind"] for each in shop.call("team", "list").data["members"]] == ["workload"]


def test_a_token_takes_write_and_an_invitation_takes_a_server(shop):
    assert shop.call("team", "token", "bot").error["code"] == "write_required"
    assert shop.call(*TOKEN, "bot", "--dry-run").data["steps"]
    refused = shop.call("--write", "team", "invite", "ana", "--timeout", "100ms")
    assert refused.error["code"] == "no_server"
    assert shop.call("team", "list").data["members"] == []


def test_a_newer_record_of_the_team_is_left_alone(shop):
    shop.call(*TOKEN, "bot")
    with closing(sqlite3.connect(next(shop.state.rglob("team.db")))) as store:
        store.execute("PRAGMA user_version = 2")
    assert shop.call("team", "list").error["code"] == "newer_format"


@pytest.mark.parametrize(
    "table",
    [
        WORKLOAD.replace("https", "http"),
        WORKLOAD.replace('ref = "main"', ""),
        OIDC.replace(" }", ', client_secret = "typed here" }'),
        '[team]\nadmit = ["*@example.com"]',
        *(f'{OIDC}admit = ["{entry}"]' for entry in ("*", "*@*", "*@*example.com", "*@example.*")),
    ],
)
def test_a_team_table_that_would_admit_strangers_or_hold_a_secret_is_refused(shop, table):
    shop.write("opscli.toml", INVENTORY + table)
    refused = shop.call("--write", "policy", "trust", "--yes")
    assert (refused.code, refused.error["key"].startswith("team")) == (2, True)


def test_an_agents_host_denies_it_logins_and_changes_to_the_team():
    snapshot = Snapshot("opscli.toml", {"opscli.toml": INVENTORY.encode()})
    rules = derive_rules(all_commands(), snapshot)
    for words in ("login", "logout", "team invite", "team token", "team revoke"):
        assert Rule(("--write", *words.split()), "deny") in rules
    assert Rule(("whoami",), "allow") in rules
