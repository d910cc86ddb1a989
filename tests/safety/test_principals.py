"""Who calls: what belongs to a principal, what a policy gives it, and what the log says of it."""

import json
import os
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from opscli.principal import Principal
from tests.support.project import Project

INVENTORY = """
project = "shop"
default_env = "prod"
[env.prod]
policy = "default"
databases.main = { url = "sqlite:///shop.db" }
"""
POLICY = """
members = ["backend"]
[read]
default = "allow"
[write]
default = "{verdict}"
[profiles.ci.write]
allow = ["db.query"]
"""
ANN = Principal("ann", "person", ("backend",))
BOB = Principal("bob", "person", ("backend",))
OUTSIDER = Principal("eve", "person", ("sales",))
BUMP = ("--write", "db", "query", "--env", "prod", "UPDATE counter SET n = n + 1 WHERE id = 1")

# The ledger as format 1 made it.
FORMAT_1 = """
CREATE TABLE plans (id TEXT, uid INTEGER, command TEXT NOT NULL, env TEXT NOT NULL,
    arguments TEXT NOT NULL, expires REAL NOT NULL, PRIMARY KEY (id, uid));
CREATE TABLE approvals (id TEXT PRIMARY KEY, plan TEXT NOT NULL, env TEXT NOT NULL,
    uid INTEGER NOT NULL, requester TEXT NOT NULL, requested REAL NOT NULL, expires REAL NOT NULL,
    state TEXT NOT NULL, decided_by TEXT, note TEXT, shown TEXT NOT NULL);
CREATE INDEX approvals_by_plan ON approvals (plan);
CREATE TABLE idempotency_keys (key TEXT PRIMARY KEY, request TEXT NOT NULL, call TEXT NOT NULL,
    claimed REAL NOT NULL, outcome TEXT);
PRAGMA user_version = 1;
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    with closing(sqlite3.connect(project.root / "shop.db")) as db:
        db.executescript(
            "CREATE TABLE counter (id INTEGER PRIMARY KEY, n); INSERT INTO counter VALUES (1, 0)"
        )
    project.configure(INVENTORY, POLICY.format(verdict="ask"))
    return project


def count(project):
    with closing(sqlite3.connect(project.root / "shop.db")) as db:
        return db.execute("SELECT n FROM counter").fetchone()[0]


def test_one_principals_idempotency_key_is_not_anothers(project):
    for who in (ANN, BOB, ANN, Principal("ann", "token", ("backend",))):
        assert project.call(*BUMP, "--idempotency-key", "k", principal=who).code == 0
    assert count(project) == 3


def test_a_request_belongs_to_its_requester(project):
    project.configure(INVENTORY, POLICY.format(verdict="approve"))
    ids = [project.call(*BUMP, principal=who).error["approval"] for who in (ANN, BOB, ANN)]
    assert ids[0] == ids[2] != ids[1]


def test_a_non_member_neither_reads_nor_writes_nor_sees_the_records(project):
    assert project.call(*BUMP, principal=ANN).code == 0
    for argv in (BUMP, ("db", "query", "SELECT 1")):
        assert project.call(*argv, principal=OUTSIDER).error["code"] == "not_a_member"
    assert count(project) == 1

    def writers(who):
        calls = project.call("audit", "list", "--writes", principal=who).data["calls"]
        return {each["user"] for each in calls if each["env"] == "prod"}

    assert "ann" in writers(BOB)
    assert not writers(OUTSIDER)


def test_a_principals_profile_replaces_the_write_rules(project):
    project.configure(INVENTORY, POLICY.format(verdict="deny"))
    ci, stray = (Principal("ci", "token", ("backend",), name) for name in ("ci", "renamed"))
    assert project.call(*BUMP, principal=ANN).error["code"] == "policy_denied"
    assert project.call(*BUMP, principal=stray).error["code"] == "unknown_profile"
    assert project.call(*BUMP, principal=ci).code == 0
    assert count(project) == 1
    record = project.audit_records()[-1]
    assert (record["user"], record["kind"], record["profile"]) == ("ci", "token", "ci")


def test_no_one_in_a_team_is_the_owner(project):
    namesake = Principal(Principal.of_account(os.getuid(), {}).name, "person")
    for argv in (("--write", "policy", "trust", "--yes"), ("policy", "trust", "--dry-run")):
        assert project.call(*argv, principal=namesake).error["code"] == "owner_only"


@pytest.mark.parametrize(
    ("variables", "claimed"),
    [
        ({}, None),
        ({"CI": "false"}, None),
        ({"GITHUB_ACTIONS": "true"}, "ci"),
        ({"CLAUDECODE": "1", "CI": "true"}, "agent"),
    ],
)
def test_a_record_says_what_the_environment_claims(project, variables, claimed):
    project.environ |= variables
    project.call("db", "query", "SELECT 1")
    record = project.audit_records()[-1]
    assert (record["kind"], record.get("claimed")) == ("account", claimed)


def test_a_ledger_of_format_1_keeps_its_plans_grants_and_keys(project):
    assert project.call(*BUMP, "--idempotency-key", "old").code == 0
    project.configure(INVENTORY, POLICY.format(verdict="approve"))
    plan = project.call(*BUMP, "--dry-run").data["plan"]
    request = project.call(*BUMP).error["approval"]
    (path,) = project.state.rglob("ledger.db")
    path.rename(present := path.with_name("present.db"))
    with closing(sqlite3.connect(path)) as old:
        old.executescript(f"""{FORMAT_1}
            ATTACH {json.dumps(str(present))} AS present;
            INSERT INTO plans
                SELECT id, {os.getuid()}, command, env, arguments, expires FROM present.plans;
            INSERT INTO approvals SELECT id, plan, env, {os.getuid()}, requester, requested,
                expires, 'granted', 'bob', note, shown FROM present.approvals;
            INSERT INTO idempotency_keys
                SELECT key, request, call, claimed, outcome FROM present.idempotency_keys;
        """)

    assert project.call(*BUMP, "--idempotency-key", "old").code == 0
    assert count(project) == 1
    assert project.call(*BUMP[:-1], "--plan", plan).code == 0
    assert count(project) == 2
    assert project.call("approvals", "show", request).data["state"] == "used"


def listed(project, *options):
    calls = project.call("audit", "list", "--env", "prod", *options).data["calls"]
    return [(each["user"], each["outcome"], each.get("approved_by")) for each in calls]


def test_an_approved_write_is_one_row(project):
    project.configure(INVENTORY, POLICY.format(verdict="approve"))
    me = Principal.of_account(os.getuid(), {}).name
    for _ in range(2):
        request = project.call(*BUMP).error["approval"]
    assert listed(project) == [(me, "pending", None)]
    assert project.terminal("--write", "approvals", "grant", request, answers=["prod"]).code == 0
    assert listed(project) == [(me, "done", None), (me, "granted", None)]
    assert project.call(*BUMP).code == 0
    assert listed(project) == listed(project, "--writes") == [(me, "done", me)]


def test_the_log_is_filtered_by_principal_and_by_time(project):
    agent, namesake = replace(ANN, claimed="agent"), replace(BOB, kind="token")
    for who in (ANN, agent, BOB, namesake):
        project.call("db", "query", "SELECT 1", principal=who)
    counts = {"ann": 2, "bob": 2, "token:bob": 1, "person:*": 3, "agent:*": 1, "eve": 0}
    assert {user: len(listed(project, "--user", user)) for user in counts} == counts
    assert len(listed(project, "--since", "yesterday", "--until", "2999-01-01")) == 4
    assert not listed(project, "--until", "1h")
    assert not listed(project, "--since", "2999-01-01T00:00Z")
