"""What a read shows is the server's whole answer, and the server's own."""

import pytest

from tests.support.databases import series

mysql_family = pytest.mark.parametrize("engine", ["mysql", "mariadb"])
postgresql = pytest.mark.parametrize("engine", ["postgresql"])
DEEP = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 5000)"


@pytest.fixture
def query(project, database):
    database.run(f"CREATE TABLE nums AS {series(database.engine, 1000)}")
    project.configure(database.inventory())
    return lambda *argv: project.call("db", "query", *argv)


@mysql_family
def test_group_concat_is_whole(query):
    reply = query("SELECT length(group_concat(repeat('x', 1999))) FROM nums")
    assert reply.data["rows"] == [[1_999_999]]


@mysql_family
def test_a_value_that_the_server_cut_is_an_error(project, query):
    too_long = "length(repeat('xx', 1e9))"
    for reply in (
        query("SELECT length(group_concat(repeat('x', 9000))) FROM nums"),
        query(f"SELECT {too_long}"),
        query("--limit", "1", f"SELECT n, {too_long} FROM nums"),
        project.call("db", "export", f"SELECT {too_long}"),
    ):
        assert (reply.code, reply.error["code"]) == (5, "result_cut")
    assert not list(project.state.glob("**/exports/*"))
    assert query("SELECT 1 + 'not a number'").code == 0


@pytest.mark.parametrize("engine", ["mariadb"])
def test_a_recursion_that_the_server_stopped_is_an_error(project, query, database):
    reply = query(f"{DEEP} SELECT count(*) FROM r")
    assert (reply.code, reply.error["code"]) == (5, "result_cut")
    insert = f"INSERT IGNORE INTO nums {DEEP} SELECT max(n) FROM r"
    assert project.call("--write", "db", "query", "--env", "dev", insert).code != 0
    assert database.value("SELECT count(*) FROM nums") == 1000


@mysql_family
def test_the_servers_select_limit_cuts_nothing(project, query, database):
    database.run("SET GLOBAL sql_select_limit = 2")
    try:
        assert len(query("SELECT n FROM nums WHERE n <= 9").data["rows"]) == 9
        assert len(query("SHOW STATUS LIKE 'Handler_read%'").data["rows"]) > 2
        assert project.call("db", "export", "SELECT n FROM nums").data["rows"] == 1000
    finally:
        database.run("SET GLOBAL sql_select_limit = DEFAULT")


@postgresql
def test_a_read_of_settings_alone_gives_the_servers_values(query, database):
    database.run(f"ALTER DATABASE {database.name} SET statement_timeout = '77s'")
    for sql, row in (
        ("SHOW statement_timeout", ["77s"]),
        ("SHOW transaction_read_only", ["off"]),
        ("SHOW idle_in_transaction_session_timeout;", ["0"]),
        ("SELECT current_setting('statement_timeout')", ["77s"]),
        (
            "SELECT setting, source FROM pg_catalog.pg_settings WHERE name LIKE 'statement%'",
            ["77000", "database"],
        ),
    ):
        reply = query(sql)
        assert (reply.data["rows"], reply.json.get("warnings")) == ([row], None)


@postgresql
def test_any_other_read_keeps_its_limits_and_is_told_the_servers_value(query, database):
    database.run(f"ALTER DATABASE {database.name} SET statement_timeout = '77s'")
    for rest in ("FROM nums LIMIT 1", "FROM pg_settings, nums LIMIT 1", ", md5('a')"):
        reply = query(f"SELECT current_setting('statement_timeout') {rest}")
        assert reply.data["rows"][0][0] != "77s"
        assert "statement_timeout = 77000 ms" in reply.json["warnings"][0]
    mode = query("SELECT current_setting('transaction_read_only')")
    assert "transaction_read_only = off" in mode.json["warnings"][0]
    assert "warnings" not in query("SHOW work_mem").json


@mysql_family
def test_a_read_of_variables_gives_the_servers_values(query):
    assert query("SELECT @@innodb_lock_wait_timeout, @@wait_timeout").data["rows"] == [[50, 28800]]
    assert query("SHOW VARIABLES LIKE 'innodb_lock_wait%'").data["rows"][0][1] == "50"
    beside_a_table = query("SELECT @@innodb_lock_wait_timeout FROM nums LIMIT 1")
    assert "innodb_lock_wait_timeout = 50" in beside_a_table.json["warnings"][0]
    for sql in ("SELECT @@GLOBAL.wait_timeout, @@port", "SHOW GLOBAL VARIABLES LIKE 'wait%'"):
        assert "warnings" not in query(sql).json


@mysql_family
def test_long_values_are_sorted_whole_or_doubted(query, database):
    database.run("CREATE TABLE texts (id INT, body TEXT COLLATE utf8mb4_general_ci)")
    database.run("INSERT INTO texts VALUES (2, 'b'), (1, 'a'), (3, 'c')")
    database.run("UPDATE texts SET body = concat(repeat('x', 3000), body)")
    if database.engine == "mariadb":
        assert query("SELECT id FROM texts ORDER BY body").data["rows"] == [[1], [2], [3]]
        database.run("UPDATE texts SET body = concat(repeat('x', 3000), body)")
    assert "out of order" in query("SELECT * FROM texts ORDER BY body").json["warnings"][0]
    assert "warnings" not in query("SELECT * FROM texts ORDER BY id").json


@postgresql
def test_work_that_is_put_off_until_the_commit_is_timed_by_the_server(project, query, database):
    database.run("""CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(60); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON nums INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION slow()""")
    sql = "CREATE TABLE kept AS WITH new AS (INSERT INTO nums VALUES (0) RETURNING n) TABLE new"
    reply = project.call("--write", "db", "query", "--env", "dev", "--timeout", "1s", sql)
    assert (reply.code, reply.error["code"]) == (5, "timeout")
    assert "It was rolled back" in reply.error["message"]
    assert database.value("SELECT count(*) FROM nums") == 1000


@postgresql
def test_a_stray_byte_in_a_sql_ascii_database_fails_no_read(project, database, request):
    name = f"ascii_{database.name}"
    database.run(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
    request.addfinalizer(lambda: database.run(f"DROP DATABASE {name} WITH (FORCE)"))
    with database.server.connect(name) as connection:
        connection.execute(r"""CREATE TABLE t (id INT PRIMARY KEY, word TEXT);
            INSERT INTO t VALUES (1, E'caf\xe9'), (2, E'caf\xc3\xa9');
            COMMENT ON COLUMN t.word IS E'caf\xe9'""")
    project.configure(database.inventory(url=database.url().replace(database.name, name)))
    rows = project.call("db", "query", "SELECT word, word = 'café' FROM t ORDER BY id").data["rows"]
    assert rows == [["0x636166e9", False], ["café", True]]
    assert project.call("db", "export", "SELECT * FROM t").data["rows"] == 2
    assert project.call("db", "describe", "t").data["tables"][0]["primary_key"] == ["id"]
    delete = ("db", "query", "--env", "dev", "DELETE FROM t WHERE id = 1")
    assert project.call(*delete, "--dry-run").data["affected"] == 1
