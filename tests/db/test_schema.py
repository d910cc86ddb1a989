import pytest

from tests.support.databases import PASSWORD
from tests.support.waiting import eventually

SHOP = """
    CREATE TABLE customers (id INT PRIMARY KEY, email VARCHAR(80) NOT NULL UNIQUE,
        pin VARCHAR(20) DEFAULT 'marker-default', CONSTRAINT sane CHECK (pin <> 'marker-check'));
    CREATE TABLE orders (id INT NOT NULL, line INT NOT NULL, customer_id INT,
        total DECIMAL(10,2) DEFAULT 0 CHECK (total >= 0), PRIMARY KEY (id, line),
        CONSTRAINT buyer FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE);
    CREATE INDEX by_customer ON orders (customer_id, total DESC);
    CREATE VIEW big_orders AS SELECT id, total FROM orders WHERE total > 100;
    INSERT INTO customers (id, email) VALUES (1, 'a'), (2, 'b'), (3, 'c')"""


@pytest.fixture
def shop(project, database):
    database.run(SHOP)
    project.configure(database.inventory())
    return project


def names(reply):
    return [table["name"] for table in reply.data["tables"]]


def test_tables_come_with_their_kind_rows_and_size(shop, database):
    database.run(f"ANALYZE {'TABLE ' if database.engine.startswith('m') else ''}customers")
    view, customers, _ = shop.call("db", "tables").data["tables"]
    assert view == {"name": "big_orders", "kind": "view", "rows": None, "bytes": None}
    assert (customers["name"], customers["rows"]) == ("customers", 3)
    assert customers["bytes"] > 0


def test_a_pattern_is_a_glob_or_part_of_a_name(shop):
    assert names(shop.call("db", "tables", "ORDER*")) == ["orders"]
    assert names(shop.call("db", "tables", "order")) == ["big_orders", "orders"]
    assert names(shop.call("db", "tables", "x'; DROP TABLE orders; --.y")) == []
    assert "customers" in shop.call("db", "tables", "custmers").json["warnings"][0]


def test_a_cut_list_of_tables_gives_its_total(shop):
    data = shop.call("db", "tables", "--limit", "2").data
    assert (len(data["tables"]), data["total"], data["truncated"]) == (2, 3, True)


def test_describe_shows_columns_keys_indexes_and_checks(shop):
    reply = shop.call("db", "describe", "ORDERS", "customers", "big_orders")
    orders, customers, view = reply.data["tables"]
    assert [c["name"] for c in orders["columns"]] == ["id", "line", "customer_id", "total"]
    assert [c["nullable"] for c in orders["columns"]] == [False, False, True, True]
    assert orders["columns"][3]["type"].endswith("(10,2)")
    assert "default" not in orders["columns"][2]
    assert orders["primary_key"] == ["id", "line"]
    index = {"name": "by_customer", "columns": ["customer_id", "total DESC"], "unique": False}
    assert index in orders["indexes"]
    (key,) = orders["foreign_keys"]
    assert (key["columns"], key["references"]) == (["customer_id"], "customers")
    assert (key["referenced_columns"], key["on_delete"]) == (["id"], "CASCADE")
    assert any(i["unique"] and i["columns"] == ["email"] for i in customers["indexes"])
    assert ["marker-check" in check["sql"] for check in customers["checks"]] == [True]
    assert ["total" in check["sql"] for check in orders["checks"]] == [True]
    assert [column["name"] for column in view["columns"]] == ["id", "total"]
    on_screen = shop.call("db", "describe", "orders", "--format", "table").stdout
    assert "foreign key (customer_id) references customers (id) on delete CASCADE" in on_screen


@pytest.mark.parametrize("engine", ["mysql", "postgresql", "sqlite"])
def test_an_index_on_an_expression_is_shown(shop, database):
    partial = "" if database.engine == "mysql" else " WHERE id > 1"
    database.run(f"CREATE INDEX folded ON customers ((lower(email)), id){partial}")
    (table,) = shop.call("db", "describe", "customers").data["tables"]
    (index,) = [index for index in table["indexes"] if index["name"] == "folded"]
    assert "lower(" in index["columns"][0]
    assert index["columns"][1] == "id"
    assert index.get("where") == ("id > 1" if partial else None)


def test_an_awkward_name_stays_a_name(shop, database):
    name, mark = "Odd %s :x 'a' {b}", "`" if database.engine.startswith("m") else '"'
    database.run(f"CREATE TABLE {mark}{name}{mark} (n INT PRIMARY KEY)")
    assert names(shop.call("db", "tables", "odd")) == [name]
    assert shop.call("db", "describe", name).data["tables"][0]["primary_key"] == ["n"]


def test_describe_marks_a_hidden_column_and_shows_none_of_its_values(shop, database):
    shop.configure(database.inventory(), '[read]\nallow = ["*"]\nhide = ["customers.pin"]')
    reply = shop.call("db", "describe", "customers")
    assert reply.data["tables"][0]["columns"][2]["hidden"] is True
    assert "marker" not in reply.stdout


def test_an_unknown_name_gets_the_nearest_real_ones(shop):
    described = shop.call("db", "describe", "custmers")
    assert described.code == 2
    assert "customers" in described.error["hint"]
    for sql, nearest in {
        "SELECT * FROM custmers": "customers",
        "SELECT emial FROM customers": "email (in customers)",
        "SELECT o.totl FROM orders o JOIN customers c ON c.id = o.id": "total (in orders)",
    }.items():
        reply = shop.call("db", "query", sql)
        assert reply.code == 1
        assert f"Did you mean {nearest}" in reply.error["hint"]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_hints_do_not_reveal_a_schema_that_the_policy_keeps_back(shop, database):
    shop.configure(database.inventory(), '[read]\nallow = ["db.query"]')
    assert "customers" not in shop.call("db", "query", "SELECT * FROM custmers").error["hint"]


@pytest.mark.parametrize("engine", ["postgresql"])
def test_other_schemas_and_partitions_are_listed_as_they_must_be_typed(shop, database):
    database.run("""
        CREATE SCHEMA logs; CREATE TABLE logs."Events" (n INT) PARTITION BY LIST (n);
        CREATE TABLE logs.part PARTITION OF logs."Events" DEFAULT;
        INSERT INTO logs."Events" VALUES (1), (2); ANALYZE""")
    parent, part = shop.call("db", "tables", "logs.*").data["tables"]
    assert (parent["name"], part["kind"]) == ("logs.Events", "partition")
    assert parent["rows"] == part["rows"] > 0
    assert names(shop.call("db", "describe", "events")) == ["logs.Events"]
    assert 'logs."Events"' in shop.call("db", "query", "SELECT * FROM events").error["hint"]


@pytest.mark.parametrize("engine", ["mysql", "mariadb", "postgresql"])
def test_tables_does_not_queue_behind_an_exclusive_lock(shop, database, outsider):
    lock = "LOCK orders" if database.engine == "postgresql" else "LOCK TABLES orders WRITE"
    outsider().run("BEGIN", lock)
    assert "orders" in names(shop.call("db", "tables"))


@pytest.mark.parametrize("engine", ["mysql", "mariadb"])
def test_an_account_with_only_column_privileges_is_told_what_is_left_out(shop, database):
    user = f"narrow_{database.name}"
    database.run(f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'")
    database.run(f"GRANT SELECT (id, email) ON customers TO {user}")
    shop.configure(database.inventory(user=user))
    reply = shop.call("db", "describe", "customers")
    assert [column["name"] for column in reply.data["tables"][0]["columns"]] == ["id", "email"]
    assert "SHOW VIEW" in reply.json["warnings"][0]


@pytest.mark.parametrize("engine", ["postgresql"])
def test_counters_that_started_again_do_not_pass_for_the_tables_size(project, database):
    def as_a_session_that_ends(sql, inserted):
        with database.server.connect(database.name) as connection:
            connection.execute(sql)
        counted = "SELECT sum(n_tup_ins) FROM pg_stat_user_tables"
        eventually(lambda: database.value(counted) == inserted)

    rows = "AS SELECT generate_series(1, 50000) n"
    as_a_session_that_ends(f"CREATE TABLE a {rows}; CREATE TABLE b {rows}; ANALYZE a", 100_000)
    database.run("SELECT pg_stat_reset()")  # as a promotion does
    rows = "VALUES (1), (2), (3)"
    as_a_session_that_ends(
        f"INSERT INTO a {rows}; INSERT INTO b {rows}; CREATE TABLE c AS {rows}", 9
    )
    project.configure(database.inventory())
    tables = project.call("db", "tables").data["tables"]
    assert [table["rows"] for table in tables] == [50_003, None, 3]
