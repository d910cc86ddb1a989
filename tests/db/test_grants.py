import psycopg
import pymysql
import pytest

from tests.support.databases import PASSWORD, SERVER_ENGINES
from tests.support.waiting import eventually

on_servers = pytest.mark.parametrize("engine", SERVER_ENGINES)
HIDING = '[read]\nallow = ["*"]\nhide = ["customers.pin", "tokens.*"]'
SHOP = """
    CREATE TABLE customers (id INT PRIMARY KEY, pin VARCHAR(20),
        tail VARCHAR(20) GENERATED ALWAYS AS (right(pin, 6)) STORED);
    CREATE TABLE tokens (token VARCHAR(20)); CREATE TABLE orders (id INT PRIMARY KEY);
    CREATE VIEW leaky AS SELECT pin AS code FROM customers;
    CREATE VIEW harmless AS SELECT id FROM orders;
    INSERT INTO customers (id, pin) VALUES (1, 'marker'); INSERT INTO orders VALUES (1)"""
WRITES = [
    "INSERT INTO orders VALUES (2)",
    "UPDATE customers SET id = 2",
    "DELETE FROM orders",
    "DROP TABLE orders",
    "CREATE TABLE more (n INT)",
]


def provision(project, database, policy=None):
    """Runs the printed statements, and points the project at the new account."""
    name = f"least_{database.name}"
    project.configure(database.inventory(), policy)
    data = project.call("db", "grants", "--account", name).data
    for sql in data["statements"]:
        database.run(sql)
    with pytest.raises((psycopg.OperationalError, pymysql.OperationalError)):
        database.connect(user=name, password="")
    database.run(data["notes"][0].partition("password: ")[2].replace("…", PASSWORD))
    project.configure(database.inventory(user=name), policy)
    return data, database.connect(user=name).cursor()


def assert_denied(cursor, statements):
    for sql in statements:
        with pytest.raises((psycopg.Error, pymysql.Error), match=r"denied|must be owner"):
            cursor.execute(sql)


@on_servers
@pytest.mark.parametrize("policy", [None, HIDING])
def test_the_printed_account_monitors_but_cannot_write(project, database, outsider, policy):
    database.run(SHOP)
    if database.engine == "postgresql":
        database.run("CREATE EXTENSION pg_stat_statements")
        database.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC")  # the default from 15 on
    before, cursor = provision(project, database, policy)
    assert before["read_only"] is False
    assert_denied(cursor, WRITES)
    after = project.call("db", "grants").data
    assert (after["read_only"], after["hidden_but_granted"]) == (True, [])
    assert project.call("db", "query", "SELECT id FROM customers").data["rows"] == [[1]]
    assert project.call("db", "query", "SELECT id FROM harmless").data["rows"] == [[1]]
    assert project.call("db", "describe", "customers").data["tables"][0]["primary_key"] == ["id"]
    assert project.call("db", "top").data["statements"]
    root = outsider()
    root.run("BEGIN", "DELETE FROM orders")
    outsider().start("DELETE FROM orders")
    eventually(lambda: project.call("db", "activity").data["root_blockers"] == [root.id])
    assert "GRANT" not in project.call("db", "activity").stdout


@on_servers
def test_the_printed_account_cannot_reach_a_hidden_column_by_any_name(project, database):
    database.run(SHOP)
    before, cursor = provision(project, database, HIDING)
    assert {"customers.pin", "tokens.token"} <= set(before["hidden_but_granted"])
    assert "leaky" in before["notes"][-1]
    places = ["pin FROM customers", "tail FROM customers", "* FROM tokens", "* FROM leaky"]
    assert_denied(cursor, [f"SELECT {place}" for place in places])


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_partition_hides_what_its_parent_hides(project, database):
    database.run("""CREATE TABLE customers (id INT, pin TEXT) PARTITION BY LIST (id);
        CREATE TABLE rest PARTITION OF customers DEFAULT""")
    _, cursor = provision(project, database, HIDING)
    cursor.execute("SELECT id FROM rest")
    assert_denied(cursor, ["SELECT pin FROM rest"])


@on_servers
def test_a_privilege_on_one_column_or_through_a_role_is_reported(project, database, plain_reader):
    database.run(SHOP)
    project.configure(database.inventory(user=plain_reader))
    assert project.call("db", "grants").data["beyond_reading"] == []
    role = f"role_{database.name}"
    database.run(f"""GRANT UPDATE (pin) ON customers TO {plain_reader}; CREATE ROLE {role};
        GRANT DELETE ON orders TO {role}; GRANT {role} TO {plain_reader}""")
    beyond = project.call("db", "grants").data["beyond_reading"]
    assert len(beyond) == 2
    assert any("UPDATE" in each and "customers" in each for each in beyond)
    assert any(role in each or "DELETE on orders" in each for each in beyond)


@pytest.mark.parametrize("engine", ["mariadb"])
def test_the_accounts_password_hash_is_not_shown(project, database):
    project.configure(database.inventory())
    hashed = database.value(f"SELECT PASSWORD('{PASSWORD}')")
    reply = project.call("db", "grants")
    assert "ALL PRIVILEGES, GRANT OPTION on *.*" in reply.data["beyond_reading"]
    assert hashed not in reply.stdout


@pytest.mark.parametrize("engine", ["sqlite"])
def test_sqlite_has_only_its_files_permissions(project, database):
    project.configure(database.inventory())
    data = project.call("db", "grants").data
    assert (data["read_only"], data["statements"]) == (False, [])
    assert project.call("db", "grants", "--account", "x'; DROP USER y").code == 2


BEYOND_ROWS = [
    (17, "MAINTAIN ON orders", "MAINTAIN on orders"),
    (15, "ALTER SYSTEM ON PARAMETER work_mem", "ALTER SYSTEM on the parameter work_mem"),
    (15, "SET ON PARAMETER session_replication_role", "SET on the parameter session_replication"),
    (13, "EXECUTE ON FUNCTION pg_reload_conf", "EXECUTE on pg_reload_conf"),
    (13, "EXECUTE ON FUNCTION pg_stat_statements_reset", "EXECUTE on pg_stat_statements_reset"),
    (13, "UPDATE ON LARGE OBJECT 4711", "UPDATE on the large object 4711"),
    (13, "USAGE ON FOREIGN DATA WRAPPER far", "USAGE on the foreign-data wrapper far"),
    (13, "CREATE ON TABLESPACE pg_default", "CREATE on tablespace pg_default"),
]


@pytest.mark.parametrize("engine", ["postgresql"])
def test_rights_that_change_no_row_are_beyond_reading_too(project, database, plain_reader):
    database.run(f"""{SHOP}; CREATE EXTENSION pg_stat_statements; SELECT lo_create(4711);
        CREATE FOREIGN DATA WRAPPER far; GRANT pg_monitor TO {plain_reader}""")
    project.configure(database.inventory(user=plain_reader))

    def beyond():
        return " ".join(project.call("db", "grants").data["beyond_reading"])

    release = int(database.value("SHOW server_version_num")) // 10000
    for since, grant, said in BEYOND_ROWS:
        if release >= since:
            assert beyond() == ""
            database.run(f"GRANT {grant} TO {plain_reader}")
            assert said in beyond()
            database.run(f"REVOKE {grant} FROM {plain_reader}")
    database.run(f"""GRANT pg_read_all_stats TO {plain_reader} WITH ADMIN OPTION;
        GRANT SELECT ON orders TO {plain_reader} WITH GRANT OPTION;
        CREATE TYPE mood AS ENUM (); ALTER TYPE mood OWNER TO {plain_reader};
        ALTER DEFAULT PRIVILEGES GRANT DELETE ON TABLES TO {plain_reader}""")
    found = beyond()
    for said in ("ADMIN OPTION", "GRANT OPTION on orders", "type mood", "DELETE on future"):
        assert said in found
