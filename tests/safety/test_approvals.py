import json
import time

import pytest

from tests.support.shop import FIX, INVENTORY, READ_ALL, execute, fixes
from tests.support.waiting import eventually

WRITE = ("--write", "db", "query", "--env", "prod")
APPROVE = READ_ALL + '[write]\ndefault = "approve"\n[approvals]\n'


def with_policy(shop, text):
    shop.write("policies/production.toml", text)
    shop.configure(INVENTORY, text)


def request(shop, *words):
    reply = shop.call(*WRITE, *words)
    assert (reply.code, reply.error["code"]) == (3, "approval_required")
    return reply.error["approval"]


def grant(shop, approval, answer="prod"):
    shop.environ["NO_COLOR"] = "1"
    return shop.terminal("--write", "approvals", "grant", approval, answers=[answer])


def test_a_grant_lets_the_same_command_run_once(shop):
    approval = request(shop, "--reason", "ticket 7", FIX)
    assert request(shop, FIX) == approval
    assert [each["id"] for each in shop.call("approvals", "list").data["approvals"]] == [approval]
    seen = grant(shop, approval)
    assert seen.code == 0
    for part in (FIX, "ticket 7", "affected: 1", "orders"):
        assert part in seen.stdout
    assert fixes(shop, "prod") == 0
    done = shop.call(*WRITE, FIX)
    assert shop.call("audit", "show", done.json["id"]).data["approval"] == approval
    assert request(shop, FIX) != approval
    assert grant(shop, approval).code == 3
    assert fixes(shop, "prod") == 1


def test_granting_takes_a_terminal_and_the_environments_name(shop):
    approval = request(shop, FIX)
    assert shop.run("--write", "approvals", "grant", approval, stdin="prod\n").code == 3
    assert grant(shop, approval, "y").code == 3
    assert shop.terminal("approvals", "grant", approval).code == 3
    assert request(shop, FIX) == approval


def test_racing_processes_share_one_use(shop):
    grant(shop, request(shop, FIX))
    racing = [shop.start(*WRITE, FIX) for _ in range(6)]
    codes = sorted((each.communicate(), each.returncode)[1] for each in racing)
    assert (codes, fixes(shop, "prod")) == ([0, 3, 3, 3, 3, 3], 1)


def test_a_grant_does_not_move(shop):
    with_policy(shop, APPROVE)
    sql = "UPDATE orders SET total = :n WHERE note IS NOT NULL"
    grant(shop, request(shop, "--param", "n=1", sql))
    request(shop, "--param", "n=2", sql)
    request(shop, "--param", "n=1", sql + " OR 1")
    assert shop.call("--write", "db", "query", "--env", "dev", "--param", "n=1", sql).code == 3
    execute(shop, "prod", "UPDATE orders SET note = 'c'")  # now more rows than were shown
    request(shop, "--param", "n=1", sql)
    assert (fixes(shop, "prod"), fixes(shop)) == (0, 0)


def test_a_grant_does_not_move_to_another_artifact(project):
    project.call("--write", "init", "--demo")
    project.write("policies/default.toml", APPROVE)
    project.trust()
    deploy = ("--write", "deploy", "run", "--env", "dev", "api", "--artifact", "demo/v1")
    approval = project.call(*deploy).error["approval"]
    assert grant(project, approval, "dev").code == 0
    project.write("demo/v1/extra", "unseen")
    assert project.call(*deploy).error["approval"] != approval
    assert not (project.root / "demo/srv").exists()


def test_a_grant_expires(shop):
    with_policy(shop, APPROVE + 'expire = "4s"')
    approval = request(shop, FIX)
    assert grant(shop, approval).code == 0
    time.sleep(4.1)
    assert request(shop, FIX) != approval
    assert shop.call("approvals", "show", approval).data["state"] == "expired"


@pytest.mark.parametrize(("verb", "code", "times"), [("grant", 0, 1), ("deny", 3, 0)])
def test_a_waiting_write_follows_the_decision(shop, verb, code, times):
    with shop.start(*WRITE, "--wait", FIX) as waiting:
        listed = eventually(lambda: shop.call("approvals", "list").data["approvals"], 60)
        decide = ("--write", "approvals", verb, listed[0]["id"], "--reason", "not today")
        assert shop.terminal(*decide, answers=["prod"]).code == 0
        _, errors = waiting.communicate(timeout=60)
    assert (waiting.returncode, fixes(shop, "prod")) == (code, times)
    assert ("not today" in errors) == (verb == "deny")


def test_a_person_at_a_terminal_is_asked_there_and_then(shop):
    assert shop.terminal(*WRITE, FIX, answers=["dev"]).code == 3
    assert shop.terminal(*WRITE, FIX, answers=["prod"]).code == 0
    request(shop, FIX)
    assert fixes(shop, "prod") == 1


def test_a_group_cannot_be_met_under_one_account(shop):
    with_policy(shop, APPROVE + 'group = "root"')
    assert shop.terminal(*WRITE, FIX, answers=["prod"]).code == 3
    assert grant(shop, request(shop, FIX)).code == 3
    assert fixes(shop, "prod") == 0


def test_the_approver_sees_all_of_it_with_nothing_disguised(shop):
    sql = f"UPDATE orders SET note = '\x1b[2K\r\u202e{'x' * 30000}' WHERE id = 1 /* the end */"
    seen = grant(shop, request(shop, "--reason", "safe\x1b[8m", sql)).stdout
    for part in ("\\x1b[2K\\r\\u202e", "safe\\x1b[8m", "/* the end */"):
        assert part in seen
    assert "\u202e" not in seen


def test_notify_announces_a_request_once_and_gets_it_as_data(shop):
    with_policy(shop, APPROVE + "notify = 'cat >> notified; echo $OPSCLI_APPROVAL_ID > id'")
    approval = request(shop, "--reason", "$(touch injected)", FIX)
    request(shop, FIX)
    assert json.loads((shop.root / "notified").read_text())["arguments"]["sql"] == FIX
    assert (shop.root / "id").read_text().strip() == approval
    assert not (shop.root / "injected").exists()


def test_no_one_is_asked_about_a_write_that_would_be_refused(shop):
    assert shop.call(*WRITE, "--expect-rows", "2", FIX).error["code"] == "unexpected_rows"
    assert shop.call("approvals", "list").data["approvals"] == []


def test_a_grant_does_not_move_to_another_file_of_the_same_name(shop):
    grant(shop, request(shop, FIX))
    (shop.root / "prod.db").rename(shop.root / "other.db")
    (shop.root / "prod.db").symlink_to("other.db")
    request(shop, FIX)


def test_only_the_approver_sees_a_value_that_may_be_hidden(shop):
    with_policy(shop, APPROVE.replace("[write]", 'hide = ["orders.note"]\n[write]'))
    approval = request(shop, "UPDATE orders SET note = 'marker' WHERE id = 1")
    shown = shop.call("approvals", "show", approval)
    assert shown.data["affected"] == 1
    assert "marker" not in shown.stdout + str(shop.audit_records())
    assert "marker" in grant(shop, approval).stdout
