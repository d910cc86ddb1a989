import pytest

MYSQL = ["mysql", "mariadb"]


def test_an_update_shows_its_count_and_rows_and_changes_nothing(fixes):
    before = fixes.contents()
    data = fixes.preview("UPDATE orders SET status = 'void' WHERE customer = 1 -- both")
    assert data["affected"] == 2
    assert "--expect-rows 2" in data["command"]
    assert data["undo"]["possible"] is True
    row = data["statements"][0]["sample"][0]
    assert (row["before"]["id"], row["before"]["status"]) == (1, "new")
    assert row["after"] == row["before"] | {"status": "void"}
    assert fixes.contents() == before


def test_a_preview_fires_no_trigger_and_uses_no_number(fixes):
    fixes.log_trigger("INSERT")
    entry = fixes.first("INSERT INTO orders (customer, status) VALUES (1, 'a'), (2, '50%s :x')")
    assert entry["affected"] == 2
    assert entry["triggers"] == ["watcher"]
    assert entry["sample"][1] == {"before": None, "after": {"customer": 2, "status": "50%s :x"}}
    assert entry["decided_by_write"] == ["id", "total"]
    assert fixes.contents("log") == [[]]
    fixes.database.run("INSERT INTO orders (status) VALUES ('next')")
    number = fixes.database.value("SELECT id FROM orders WHERE status = 'next'")
    assert number == (100 if fixes.engine == "postgresql" else 6)


def test_new_values_are_shown_as_the_column_will_store_them(fixes):
    sql = "UPDATE orders SET total = total * 1.333, customer = '7' WHERE id = 1"
    after = fixes.first(sql)["sample"][0]["after"]
    fixes.write(sql)
    stored = fixes.project.call("db", "query", "SELECT * FROM orders WHERE id = 1").data
    assert after == dict(zip(stored["columns"], stored["rows"][0], strict=True))


def test_counts_equal_the_writes_for_subqueries_joins_and_ctes(fixes):
    statements = [
        "UPDATE orders SET status = status WHERE id > 1",
        "UPDATE orders AS o SET total = 1 WHERE o.status IS NOT NULL AND (o.id < 3 OR o.id = 5)",
        "UPDATE orders SET total = 2 WHERE customer IN (SELECT id FROM customers WHERE tier = 2)",
        "INSERT INTO orders (customer, status) SELECT id, name FROM customers WHERE tier = 2",
        "DELETE FROM orders WHERE status = 'where; limit 1'",
    ]
    if fixes.engine in MYSQL:
        statements += [
            "UPDATE customers c JOIN orders o ON o.customer = c.id SET c.tier = 9 WHERE o.id < 4",
            "UPDATE orders o, customers c SET tier = 8 WHERE o.customer = c.id AND o.id < 3",
            "UPDATE orders SET total = 3 WHERE id > 1 ORDER BY id DESC LIMIT 2",
            "UPDATE orders SET total = 4 WHERE id > 1 /*!50000 AND id < 4 */",
            "INSERT INTO orders SET status = 'set'",
            "DELETE c FROM customers c JOIN orders o ON o.customer = c.id WHERE o.id < 3",
            "DELETE FROM c USING customers c JOIN orders o ON o.customer = c.id WHERE o.id = 3",
        ]
    else:
        statements += [
            "UPDATE customers SET tier = 9 FROM orders WHERE customer = customers.id AND tier < 3",
            "UPDATE orders SET (status, total) = ('x', 5) WHERE status IS DISTINCT FROM 'paid'",
            "INSERT INTO orders DEFAULT VALUES",
        ]
    if fixes.engine != "mariadb":
        statements.append(
            "WITH top AS (SELECT id FROM customers WHERE tier > 1) "
            "DELETE FROM orders WHERE customer IN (SELECT id FROM top)"
        )
    if fixes.engine == "postgresql":
        statements.append("DELETE FROM customers c USING orders WHERE customer = c.id")
    for sql in statements:
        data = fixes.preview(sql)
        assert data["affected"] == fixes.write(sql).data["affected"], (sql, data)


def test_a_row_with_several_matches_has_no_new_values(fixes):
    def joined(condition):
        where = f"WHERE o.customer = customers.id AND {condition}"
        if fixes.engine in MYSQL:
            return fixes.first(f"UPDATE customers, orders o SET name = o.status {where}")
        return fixes.first(f"UPDATE customers SET name = o.status FROM orders o {where}")

    assert joined("o.id = 4")["sample"][0]["after"]["name"] == "paid"
    several = joined("o.id IN (3, 4)")
    assert several["affected"] == 1
    assert several["decided_by_write"] == ["name"]
    assert "name" not in several["sample"][0]["after"]


def test_what_cannot_be_known_is_unavailable_and_pins_no_count(fixes):
    chance = "rand()" if fixes.engine in MYSQL else "random()"
    upsert = "DUPLICATE KEY UPDATE" if fixes.engine in MYSQL else "CONFLICT (id) DO UPDATE SET"
    fixes.database.run("CREATE VIEW fresh AS SELECT * FROM orders WHERE status = 'new'")
    fixes.database.run(f"CREATE VIEW lucky AS SELECT id FROM customers WHERE {chance} < 0.5")
    for sql, reason in {
        f"DELETE FROM orders WHERE {chance} < 0.5": chance,
        "DELETE FROM orders WHERE id IN (SELECT id FROM lucky)": chance,
        f"INSERT INTO orders (id, total) VALUES (1, 1) ON {upsert} total = 2": "conflict",
        "UPDATE fresh SET total = 1 WHERE id = 1": "view",
        "DELETE FROM orders WHERE customer = (SELECT id FROM customers LIMIT 1)": "LIMIT",
        "UPDATE orders SET total = 1 WHERE nothing = 1": "nothing",
    }.items():
        data = fixes.preview(sql)
        assert data["affected"] is None, sql
        assert reason in data["statements"][0]["unavailable"]["affected"]
        assert "--expect-rows" not in data["command"]


def test_values_from_the_clock_are_left_to_the_write(fixes):
    entry = fixes.first("UPDATE orders SET status = CURRENT_DATE, customer = 9 WHERE id = 1")
    assert entry["decided_by_write"] == ["status"]
    assert entry["sample"][0]["after"].keys() == {"id", "customer", "total"}


@pytest.mark.parametrize("engine", MYSQL)
def test_mysql_assigns_from_left_to_right_and_picks_rows_under_a_bare_limit(fixes):
    entry = fixes.first("UPDATE orders SET customer = 9, total = customer WHERE id = 1")
    assert entry["decided_by_write"] == ["total"]
    entry = fixes.first("DELETE FROM orders WHERE id > 0 LIMIT 2")
    assert entry["affected"] == 2
    assert "ORDER BY" in entry["unavailable"]["sample"]
    entry = fixes.first("DELETE FROM orders WHERE id > 0 ORDER BY id DESC LIMIT 2")
    assert [row["before"]["id"] for row in entry["sample"]] == [5, 4]


@pytest.mark.parametrize("engine", ["postgresql", "sqlite"])
def test_a_trigger_that_may_skip_rows_makes_the_count_unavailable(fixes):
    body = "BEGIN SELECT RAISE(IGNORE); END"
    if fixes.engine == "postgresql":
        fixes.database.run(
            "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
        )
        body = "EXECUTE FUNCTION no()"
    fixes.database.run(f"CREATE TRIGGER keeper BEFORE DELETE ON orders FOR EACH ROW {body}")
    assert "keeper" in fixes.first("DELETE FROM orders WHERE id = 1")["unavailable"]["affected"]


def test_a_script_is_exact_until_a_statement_depends_on_an_earlier_one(fixes):
    def counts(script):
        return [each["affected"] for each in fixes.preview(script)["statements"]]

    apart = (
        "UPDATE orders SET status = 'a' WHERE id = 1; DELETE FROM orders WHERE id = 2;"
        "UPDATE orders SET status = 'b' WHERE id > 3; DELETE FROM customers WHERE tier = 2"
    )
    assert counts(apart) == [1, 1, 2, 2]
    assert fixes.preview(apart)["affected"] == 6
    assert counts("DELETE FROM orders WHERE id = 1; DELETE FROM orders WHERE id > 3") == [1, 2]
    for script in (
        "UPDATE orders SET status = 'a' WHERE id = 1; DELETE FROM orders WHERE status = 'a'",
        "DELETE FROM orders WHERE id = 1; UPDATE orders SET total = 1 WHERE id < 3",
        "INSERT INTO orders (id) VALUES (9); DELETE FROM orders WHERE id = 9",
        "DELETE FROM customers WHERE id = 1;"
        "DELETE FROM orders WHERE customer NOT IN (SELECT id FROM customers)",
    ):
        assert counts(script) == [1, None], script
        assert fixes.preview(script)["affected"] is None
    moved = "UPDATE orders SET status = 'a' WHERE id = 1; DELETE FROM orders WHERE status = 'a';"
    assert counts(f"{moved} DELETE FROM orders WHERE id = 1") == [1, None, None]
    twice = fixes.preview("UPDATE orders SET total = total + 1 WHERE id = 1;" * 2)
    assert twice["affected"] == 2
    assert "earlier" in twice["statements"][1]["unavailable"]["sample"]


def test_cascades_are_counted_through_chains_and_cycles(fixes):
    fixes.child("items", "orders", "ON DELETE CASCADE", "(1, 1), (2, 1), (3, 2)")
    fixes.child("notes", "items", "ON DELETE SET NULL", "(1, 1), (2, 3)")
    data = fixes.preview("DELETE FROM orders WHERE id = 1")
    assert data["statements"][0]["cascades"] == [
        {"table": "items", "action": "CASCADE", "rows": 2},
        {"table": "notes", "action": "SET NULL", "rows": 1},
    ]
    assert data["undo"] == {"possible": False, "reason": "it cascades to items"}
    assert fixes.preview("UPDATE orders SET total = 1 WHERE id = 1")["undo"]["possible"]
    fixes.child("tree", "tree", "ON DELETE CASCADE", "(1, NULL), (2, 1), (3, 2), (4, 3), (5, NULL)")
    assert fixes.first("DELETE FROM tree WHERE id < 3")["cascades"][0]["rows"] == 2


@pytest.mark.parametrize("engine", MYSQL)
def test_a_select_only_account_sees_cascades_and_admits_it_cannot_see_triggers(fixes, plain_reader):
    fixes.child("items", "orders", "ON DELETE CASCADE", "(1, 1)")
    fixes.log_trigger("UPDATE")
    fixes.configure(user=plain_reader)
    assert fixes.first("DELETE FROM orders WHERE id = 1")["cascades"][0]["rows"] == 1
    data = fixes.preview("UPDATE orders SET total = 1 WHERE id = 1")
    assert "TRIGGER" in data["statements"][0]["unavailable"]["triggers"]
    assert data["undo"]["possible"] is None


@pytest.mark.parametrize("engine", MYSQL)
def test_a_non_transactional_table_is_named(fixes):
    fixes.database.run("ALTER TABLE orders ENGINE = MyISAM")
    data = fixes.preview("DELETE FROM orders WHERE id = 1")
    assert data["statements"][0]["non_transactional"] == ["orders"]
    assert data["undo"]["possible"] is False
    assert len(fixes.contents("orders")[0]) == 5


def test_hidden_values_are_masked_before_and_after(fixes):
    fixes.database.run("UPDATE customers SET name = 'MARKER'")
    fixes.configure(read='hide = ["customers.name"]')
    for sql in (
        "UPDATE customers SET tier = 5 WHERE id = 1",
        "UPDATE customers SET name = 'x' WHERE id = 1",
        "DELETE FROM customers WHERE id = 1",
    ):
        data = fixes.preview(sql)
        assert data["statements"][0]["sample"][0]["before"]["id"] == 1
        assert "MARKER" not in str(data)


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_count_that_times_out_is_unavailable(fixes, outsider):
    outsider().run("BEGIN", "LOCK orders")
    data = fixes.preview("DELETE FROM orders WHERE id = 1", "--timeout", "500ms")
    assert data["affected"] is None


def test_large_values_and_long_scripts_stay_within_the_output(fixes):
    kind = "LONGTEXT" if fixes.engine in MYSQL else "TEXT"
    fixes.database.run(f"CREATE TABLE docs (id INT PRIMARY KEY, body {kind})")
    fixes.database.run(f"INSERT INTO docs VALUES (1, '{'x' * 300_000}')")
    assert len(fixes.first("DELETE FROM docs WHERE id = 1")["sample"][0]["before"]["body"]) == 80
    data = fixes.preview(";".join(f"INSERT INTO docs VALUES ({n}, 'a')" for n in range(2, 52)))
    assert (data["affected"], data["statements_not_shown"]) == (50, 30)


def test_a_misspelt_name_gets_the_nearest_real_one(fixes):
    for sql, name in (
        ("UPDATE ordrs SET total = 1 WHERE id = 1", "orders"),
        ("UPDATE orders SET stauts = 'x' WHERE id = 1", "status"),
        ("DELETE FROM orders WHERE custmer = 1", "customer"),
    ):
        assert f"Did you mean {name}" in fixes.attempt(sql, "--dry-run").json["warnings"][0]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_no_one_is_asked_to_approve_a_cascade_past_the_ceiling(fixes):
    fixes.child("items", "orders", "ON DELETE CASCADE", "(1, 1), (2, 1)")
    fixes.configure(more='approve = ["db.query"]\n[ceilings]\nwrite_rows = 2')
    assert fixes.attempt("DELETE FROM orders WHERE id = 1").error["code"] == "too_many_rows"
    assert fixes.attempt("DELETE FROM orders WHERE id = 2").error["code"] == "approval_required"


def test_a_change_far_into_a_long_value_shows(fixes):
    fixes.database.run("CREATE TABLE docs (id INT PRIMARY KEY, body TEXT, kept TEXT)")
    fixes.database.run(f"INSERT INTO docs VALUES (1, '{'x' * 5000}old{'y' * 99}', '{'z' * 99}')")
    sql = "UPDATE docs SET body = replace(body, 'old', 'new'), kept = kept WHERE id = 1"
    [row] = fixes.first(sql)["sample"]
    assert row["before"]["body"] == f"…{'x' * 30}old{'y' * 45}…"
    assert row["after"] == {"id": 1, "body": f"…{'x' * 30}new{'y' * 45}…", "kept": f"{'z' * 79}…"}
    [back] = fixes.undo(fixes.write(sql), "--dry-run").data["statements"][0]["sample"]
    assert (back["before"], back["after"]) == (row["after"], row["before"])
