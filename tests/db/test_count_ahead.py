import pytest

from tests.support.databases import SERVER_ENGINES, series

pytestmark = pytest.mark.parametrize("engine", SERVER_ENGINES)


@pytest.mark.parametrize("options", [(), ("--no-undo",)])
def test_a_write_over_the_ceiling_is_refused_before_it_asks_for_a_lock(fixes, outsider, options):
    numbers = f"({series(fixes.engine, 100)}) s"
    fixes.database.run(f"INSERT INTO orders (id, status) SELECT n + 10, 'old' FROM {numbers}")
    fixes.database.run("CREATE VIEW every_order AS SELECT * FROM orders")
    fixes.configure(more="[ceilings]\nwrite_rows = 50")
    # Each statement would wait for this transaction at its first row.
    outsider().run(
        "BEGIN", "SELECT * FROM orders FOR UPDATE", "INSERT INTO customers VALUES (11, 'x', 0)"
    )
    moves = "WITH gone AS (DELETE FROM orders WHERE id > 0 RETURNING id) SELECT count(*) FROM gone"
    for sql in (
        *([moves] if fixes.engine == "postgresql" else []),
        "UPDATE orders SET total = 1 WHERE id > 0",
        "UPDATE orders SET total = 1 WHERE id = 1 OR status = 'old'",
        "UPDATE every_order SET total = 1 WHERE id > 0",
        f"DELETE FROM orders WHERE {'random' if fixes.engine == 'postgresql' else 'rand'}() < 2",
        "INSERT INTO customers (id, name) SELECT id, status FROM orders WHERE id > 10",
        "UPDATE customers SET tier = 0 WHERE id = 1; DELETE FROM orders WHERE id <= 55",
    ):
        reply = fixes.attempt(sql, "--timeout", "5s", *options)
        assert reply.error["code"] == "too_many_rows", (sql, reply)


def test_a_large_cascade_is_refused_before_any_row_is_deleted(fixes):
    fixes.child("items", "orders", "ON DELETE CASCADE")
    fixes.database.run(f"INSERT INTO items SELECT n, 1 FROM ({series(fixes.engine, 60)}) s")
    fixes.child("blockers", "orders", "", "(1, 1)")  # with which the statement itself would fail
    fixes.configure(more="[ceilings]\nwrite_rows = 50")
    assert fixes.attempt("DELETE FROM orders WHERE id = 1").error["code"] == "too_many_rows"


def test_a_count_that_fails_leaves_the_error_to_the_statement(fixes):
    reply = fixes.attempt("UPDATE orders SET total = 1 WHERE nothing > 1", "--no-undo")
    assert (reply.error["code"], "nothing" in reply.error["message"]) == ("sql_error", True)
