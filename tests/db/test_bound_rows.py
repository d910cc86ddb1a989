import shlex
import threading

import pytest

from tests.support.databases import SERVER_ENGINES

MYSQL = ["mysql", "mariadb"]
SWAP = "UPDATE orders SET status = CASE id WHEN 1 THEN 'paid' ELSE 'new' END WHERE id IN (1, 4)"
NEW = "WHERE status = 'new'"


def apply(fixes, plan):
    return fixes.project.call(*shlex.split(plan["command"])[1:])


def copy_without_key(fixes, name="loose", where=""):
    fixes.database.run(f"CREATE TABLE {name} AS SELECT * FROM orders {where}")


def writes(fixes):
    """Each matches as many rows after SWAP as before, but others."""
    mysql = fixes.engine in MYSQL
    return [
        f"UPDATE orders SET total = 0 {NEW}",
        f"UPDATE orders SET total = 1 {NEW} AND CURRENT_DATE > '2001-01-01'",
        f"UPDATE customers SET tier = 0 WHERE id IN (SELECT id FROM orders {NEW} AND id <> 3)",
        f"UPDATE customers c JOIN orders o ON o.id = c.id SET tier = 5 {NEW}"
        if mysql
        else f"UPDATE customers SET tier = 5 FROM orders o {NEW} AND o.id = customers.id",
        f"INSERT INTO loose SELECT * FROM orders {NEW}",
        f"INSERT INTO loose (id, status) SELECT id, CURRENT_DATE FROM orders {NEW}",
        f"INSERT INTO customers (id, name) SELECT id + 10, status FROM orders {NEW}",
        f"INSERT INTO orders (customer) SELECT id FROM orders {NEW}",
        f"UPDATE customers SET tier = 7 WHERE id = 1; UPDATE orders SET total = 2 {NEW}",
        f"UPDATE orders SET total = 3 {NEW} {'LIMIT 3' if mysql else ''}",
        f"DELETE FROM orders {NEW} ORDER BY id LIMIT 2" if mysql else f"DELETE FROM orders {NEW}",
    ]


@pytest.mark.parametrize("options", [(), ("--no-undo",)])
def test_the_printed_command_changes_the_rows_shown_and_no_others(fixes, options):
    copy_without_key(fixes)
    fixes.database.run("INSERT INTO customers VALUES (4, 'di', 1)")
    for sql in writes(fixes):
        plan = fixes.preview(sql, *options)
        assert plan["binds"] == "rows" or "just before" in plan["not_bound"], (sql, plan)
        fixes.database.run(SWAP)
        before = fixes.contents("orders", "customers", "loose")
        assert apply(fixes, plan).error["code"] == "stale_plan", sql
        assert fixes.contents("orders", "customers", "loose") == before
        fixes.database.run("UPDATE orders SET status = 'new' WHERE id = 1")
        fixes.database.run("UPDATE orders SET status = 'paid' WHERE id = 4")
        assert apply(fixes, plan).data["affected"] == plan["affected"], sql


def test_a_change_to_another_column_leaves_the_plan_good(fixes):
    plan = fixes.preview(f"DELETE FROM orders {NEW}")
    fixes.database.run("UPDATE orders SET total = total + 1")
    assert apply(fixes, plan).data["affected"] == 3


def test_rows_without_a_key_are_bound_by_their_values(fixes):
    copy_without_key(fixes, "loose")
    plan = fixes.preview(f"DELETE FROM loose {NEW}")
    assert plan["binds"] == "rows"
    fixes.database.run(SWAP.replace("orders", "loose"))
    assert apply(fixes, plan).error["code"] == "stale_plan"
    assert apply(fixes, fixes.preview(f"DELETE FROM loose {NEW}")).data["affected"] == 3


def test_the_rows_that_a_cascade_reaches_are_bound(fixes):
    fixes.child("items", "orders", "ON DELETE CASCADE", "(1, 1), (2, 2)")
    plan = fixes.preview("DELETE FROM orders WHERE id = 1")
    fixes.database.run("UPDATE items SET parent = 3 - parent")
    assert apply(fixes, plan).error["code"] == "stale_plan"
    assert apply(fixes, fixes.preview("DELETE FROM orders WHERE id = 1")).data["touched"] == 2


@pytest.mark.parametrize("engine", SERVER_ENGINES)
@pytest.mark.parametrize("options", [(), ("--no-undo",)])
def test_rows_that_move_after_the_last_preview_roll_the_write_back(fixes, outsider, options):
    fixes.configure(more='[ceilings]\nlock_wait = "60s"')
    fixes.database.run("CREATE TABLE chosen (n INT PRIMARY KEY); INSERT INTO chosen VALUES (1)")
    fixes.child("items", "customers", "ON DELETE CASCADE", "(1, 1), (2, 2)")
    other, chosen = outsider(), "WHERE id IN (SELECT n FROM chosen)"
    lock = "SELECT * FROM orders WHERE id IN (SELECT n FROM chosen) FOR UPDATE"
    for sql, first, then in (
        (f"DELETE FROM orders {NEW}", SWAP, "SELECT 1"),
        (f"UPDATE orders SET total = 0 {chosen}", lock, "UPDATE chosen SET n = 2"),
        (f"DELETE FROM orders {chosen}", lock, "UPDATE chosen SET n = 3"),
        ("DELETE FROM customers WHERE id = 1", "UPDATE items SET parent = 3 - parent", "SELECT 1"),
    ):
        plan, replies = fixes.preview(sql, *options), []
        other.run("BEGIN", first)
        thread = threading.Thread(target=lambda: replies.append(apply(fixes, plan)))  # noqa: B023
        thread.start()
        fixes.wait_until_blocked()
        other.run(then, "COMMIT")
        thread.join()
        assert replies[0].error["code"] == "stale_plan", sql
        assert fixes.database.value("SELECT count(*) FROM orders WHERE total > 0") == 5
        assert fixes.database.value("SELECT count(*) FROM items") == 2


@pytest.mark.parametrize("engine", MYSQL)
def test_where_the_server_picks_the_rows_only_their_count_is_bound(fixes):
    plan = fixes.preview(f"DELETE FROM orders {NEW} LIMIT 2")
    assert (plan["binds"], "LIMIT" in plan["not_bound"]) == ("count", True)
    fixes.database.run("UPDATE orders SET status = 'paid' WHERE id > 1")
    assert apply(fixes, plan).code == 3
    assert fixes.preview("DELETE FROM orders WHERE rand() < 0.5")["binds"] == "nothing"


@pytest.mark.parametrize("engine", ["sqlite"])
def test_an_approver_is_told_beside_the_question_that_no_rows_are_bound(fixes):
    fixes.configure(more='approve = ["db.query"]')
    write = ("--write", "db", "query", "--env", "dev", "DELETE FROM orders WHERE random() > 0")
    screen = fixes.project.terminal(*write, answers=["no"]).stdout
    assert "does not fix the rows" in screen.partition("\nType the")[0].splitlines()[-1]


@pytest.mark.parametrize("engine", ["sqlite"])
class TestOnAnyEngine:
    def test_a_grant_covers_only_the_rows_that_the_approver_saw(self, fixes):
        fixes.configure(more='approve = ["db.query"]')
        sql = f"DELETE FROM orders {NEW}"
        approval = fixes.attempt(sql, "--no-undo").error["approval"]
        fixes.project.environ["NO_COLOR"] = "1"
        seen = fixes.project.terminal("--write", "approvals", "grant", approval, answers=["dev"])
        assert seen.code == 0
        assert "It cannot be undone" in seen.stdout
        assert "can put them back" not in seen.stdout
        fixes.database.run(SWAP)
        assert fixes.attempt(sql, "--no-undo").error["code"] == "approval_required"
        assert fixes.database.value("SELECT count(*) FROM orders") == 5

    @pytest.mark.parametrize("since", [SWAP, "UPDATE orders SET status = 'new'"])
    def test_an_action_is_bound_as_a_query_is(self, fixes, since):
        action = 'description = "Purge"\neffect = "write"\ndb = "main"\n'
        sql = f'sql = "DELETE FROM orders {NEW}"'
        fixes.project.configure(f"{fixes.database.inventory()}[actions.purge]\n{action}{sql}")
        plan = fixes.project.call("actions", "run", "--env", "dev", "purge", "--dry-run").data
        fixes.database.run(since)
        assert apply(fixes, plan).error["code"] == "stale_plan"
        assert fixes.database.value("SELECT count(*) FROM orders") == 5

    def test_a_plan_does_not_depend_on_a_hidden_value(self, fixes):
        fixes.database.run("CREATE TABLE keys (code TEXT PRIMARY KEY, owner INT)")
        fixes.database.run("INSERT INTO keys VALUES ('one', 1)")
        fixes.configure(read='hide = ["keys.code"]')
        script = ("DELETE FROM keys WHERE owner = 1", "INSERT INTO keys SELECT * FROM keys")
        plans = [fixes.attempt(sql, "--dry-run") for sql in script]
        fixes.database.run("UPDATE keys SET code = 'two'")
        for sql, plan in zip(script, plans, strict=True):
            assert plan.code == 3 or fixes.preview(sql)["plan"] == plan.data["plan"]
        assert "hidden" in plans[0].data["not_bound"]

    def test_a_promise_of_undo_is_part_of_the_plan(self, fixes):
        plan = fixes.preview("DELETE FROM orders WHERE id = 1")
        fixes.log_trigger("INSERT")
        assert apply(fixes, plan).error["code"] == "stale_plan"

    def test_an_undo_restores_only_the_rows_that_were_shown(self, fixes):
        plan = fixes.undo(fixes.write("DELETE FROM orders WHERE id = 1"), "--dry-run").data
        [record] = fixes.records()
        record.write_text(record.read_text().replace("tnew", "tvoid"))
        assert apply(fixes, plan).error["code"] == "stale_plan"
