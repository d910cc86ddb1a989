import pytest


def test_dropping_a_table_shows_its_size_and_what_is_lost(fixes):
    fixes.database.run("CREATE VIEW fresh AS SELECT id FROM orders")
    data = fixes.preview("DROP TABLE IF EXISTS orders")
    [table] = data["tables"]
    assert (table["table"], table["rows"]) == ("orders", 5)
    assert table["bytes"] > 0
    assert data["lost"] == ["the table orders with all 5 rows", "the use of views on orders: fresh"]
    assert data["undo"]["possible"] is False


def test_dropping_a_column_counts_its_values_and_adding_one_loses_nothing(fixes):
    fixes.database.run("UPDATE orders SET total = NULL WHERE id = 1")
    lost = fixes.preview("ALTER TABLE orders DROP COLUMN total")["lost"]
    assert lost == ["the column orders.total with 4 values"]
    for sql in ("ALTER TABLE orders ADD COLUMN note TEXT", "CREATE INDEX i ON orders (status)"):
        data = fixes.preview(sql)
        assert (data["tables"][0]["rows"], data["lost"]) == (5, [])


@pytest.mark.parametrize("engine", ["postgresql"])
def test_truncate_cascade_names_every_table_that_it_empties(fixes):
    fixes.child("items", "orders", "", "(1, 1), (2, 1)")
    lost = fixes.preview("TRUNCATE orders CASCADE")["lost"]
    assert lost == ["all 5 rows of orders", "all 2 rows of items"]


@pytest.mark.parametrize("engine", ["mysql", "postgresql"])
def test_dropping_a_schema_names_its_tables(fixes):
    schema = "public CASCADE" if fixes.engine == "postgresql" else fixes.database.name
    assert "the table orders with all 5 rows" in fixes.preview(f"DROP SCHEMA {schema}")["lost"]
