"""What the released opscli stored opens whole. The release itself, taken from git, writes it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import Project
from tests.support.shop import FIX, fixes

RELEASE = "fcc80dc"
WRITE = ("--write", "db", "query", "--env")
DEPLOYS = """project = "shop"
[env.dev.hosts]
here = { local = true, roles = ["web"] }
[services.api]
role = "web"
settle = "0s"
manager = { kind = "command", start = "true", stop = "true", restart = "true", status = "true" }
checks = [{ command = "test ! -f srv/current/broken" }]
start_timeout = "1s"
deploy = { path = "srv" }
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = ["git", "archive", RELEASE, "opscli", "policies", "skills"]
    packed = subprocess.check_output(archive, cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x"], input=packed, cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


@pytest.fixture
def old(project, release):
    """The same project, called through the release."""
    twin = Project.__new__(Project)
    vars(twin).update(vars(project))
    twin.environ = project.environ | {"PYTHONPATH": str(release), "OPSCLI_BROKER": "off"}
    twin.call = twin.run
    assert twin.call("whoami").code == 2  # which came later
    return twin


def test_trust_the_audit_log_requests_and_keys(shop, old):
    subprocess.run(["rm", "-r", shop.state], check=True)
    old.trust()
    keyed = (*WRITE, "dev", "--idempotency-key", "k1", FIX)
    done = old.call(*keyed).json["id"]
    statements = {
        state: FIX.replace("+ 1", f"+ {amount}")
        for amount, state in enumerate(("pending", "granted", "denied"), 10)
    }
    ids = {
        state: old.call(*WRITE, "prod", sql).error["approval"] for state, sql in statements.items()
    }
    assert old.terminal("--write", "approvals", "grant", ids["granted"], answers=["prod"]).code == 0
    assert old.terminal("--write", "approvals", "deny", ids["denied"], "--reason", "no").code == 0
    records = shop.audit_records()

    assert shop.call("policy", "diff").data["drifted"] is False
    assert shop.call("audit", "verify").code == 0
    listed = {call["id"] for call in shop.call("audit", "list", "--limit", "100").data["calls"]}
    assert done in listed
    for record in records:
        assert shop.call("audit", "show", record["id"]).code == 0
    assert (shop.call(*keyed).data["affected"], fixes(shop)) == (1, 1)
    for state, request in ids.items():
        shown = shop.call("approvals", "show", request)
        assert (shown.data["state"], statements[state] in shown.stdout) == (state, True)

    assert shop.call(*WRITE, "prod", statements["denied"]).error["code"] == "approval_denied"
    assert shop.call(*WRITE, "prod", statements["pending"]).error["approval"] == ids["pending"]
    assert shop.call(*WRITE, "prod", statements["granted"]).code == 0
    assert fixes(shop, "prod") == 11
    # Its approver would be shown a row that is no longer there.
    assert shop.call(*WRITE, "prod", statements["pending"]).error["approval"] != ids["pending"]
    assert shop.audit_records()[: len(records)] == records
    assert shop.call("audit", "verify").code == 0


def test_undo_data(project, old, database):
    database.run(
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20), price DECIMAL(8, 2));"
        "INSERT INTO t VALUES (1, 'é', 1.25), (2, NULL, 2.5), (3, 'c', NULL)"
    )
    before = database.rows("SELECT * FROM t ORDER BY id")
    old.configure(database.inventory())
    writes = [
        old.call(*WRITE, "dev", sql).json["id"]
        for sql in (
            "UPDATE t SET name = 'x', price = 9 WHERE id < 3",
            "DELETE FROM t WHERE id > 1",
            "INSERT INTO t VALUES (4, 'd', 4)",
        )
    ]
    for write in reversed(writes):
        undone = project.call("--write", "db", "undo", "--env", "dev", write)
        assert undone.code == 0, undone
    assert database.rows("SELECT * FROM t ORDER BY id") == before


def test_host_journals(project, old):
    old.configure(DEPLOYS)
    for name in ("first", "second", "broken"):
        project.write(f"{name}/{name}", name)
        deployed = old.call("--write", "deploy", "run", "--env", "dev", "api", "--artifact", name)
        assert deployed.code == (name == "broken"), deployed
    history = old.call("deploy", "history", "api").data

    now = project.call("deploy", "history", "api").data
    ((key, runs),) = ((key, each) for key, each in history.items() if isinstance(each, list))
    assert len(runs) == 3
    for then, kept in zip(runs, now[key], strict=True):
        assert then.items() <= kept.items()
    assert project.call("deploy", "status").data["hosts"][0]["state"] == "serving"
    assert project.call("--write", "deploy", "rollback", "--env", "dev", "api").code == 0
    assert (project.root / "srv/current/first").exists()
