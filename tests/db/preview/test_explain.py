def explained(fixes, sql):
    reply = fixes.project.call("db", "query", "--env", "dev", "--explain", sql)
    assert reply.code == 0, reply
    return " ".join(reply.data["explanation"]), reply.data["affects"]


def test_a_write_names_its_tables_their_dependents_and_the_plan(fixes):
    fixes.child("items", "orders", "ON DELETE CASCADE", "(1, 1)")
    fixes.database.run("CREATE VIEW fresh AS SELECT id FROM orders")
    fixes.log_trigger("DELETE")
    before = fixes.contents()
    text, affects = explained(
        fixes, "DELETE FROM orders WHERE customer IN (SELECT id FROM customers WHERE tier = 2)"
    )
    assert affects == ["orders", "items"]
    for expected in ("reads customers", "fires watcher", "view fresh", "cannot be undone"):
        assert expected in text
    assert "orders" in text.partition("plan for finding the rows:")[2]
    assert fixes.contents() == before


def test_a_read_names_its_tables_and_the_plan(fixes):
    text, affects = explained(fixes, "SELECT * FROM orders, customers WHERE customer = tier")
    assert affects == ["orders", "customers"]
    assert "changes nothing" in text
    assert "customers" in text.partition("The engine's plan:")[2]
