"""What the guard says about writes, scripts, vouched code, small accounts and passwords."""

import pytest

from opscli.db.guard.mysql_builtins import CERTAIN, RESERVED
from tests.support.databases import PASSWORD, SERVER_ENGINES

MYSQL_FAMILY = ["mysql", "mariadb"]
ROWS_ONLY = '[read]\nallow = ["*"]\n[write]\nallow = ["db.query"]\ndeny = ["db.admin"]\n'
ASKS = '[read]\nallow = ["*"]\n[write]\nask = ["*"]\n'
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2);"
# Harmless in fact, but not in a way that the guard can show.
DOUBTFUL = {
    "postgresql": """CREATE FUNCTION doubtful() RETURNS int LANGUAGE plpgsql
        AS $$DECLARE n int; BEGIN EXECUTE 'SELECT 7' INTO n; RETURN n; END$$;""",
    **dict.fromkeys(
        MYSQL_FAMILY,
        "CREATE FUNCTION doubtful() RETURNS INT RETURN ifnull(release_lock('x'), 7);",
    ),
}


@pytest.fixture
def query(project, database):
    database.run(TABLE)
    project.configure(database.inventory(), ROWS_ONLY)
    return lambda sql, *write: project.call(*write, "db", "query", "--env", "dev", sql)


def test_a_script_of_row_changes_runs(query, database):
    script = "UPDATE t SET n = abs(-5) WHERE id = 1; -- ;\nINSERT INTO t (id, n) VALUES (3, 3);"
    assert query(script, "--write").data["affected"] == 2
    assert database.rows("SELECT n FROM t ORDER BY id") == [(5,), (2,), (3,)]


def test_some_statements_are_refused_even_under_write(query, database):
    for sql, code in {
        "DELETE FROM t WHERE id = 1; COMMIT": "transaction_control",
        "DELETE FROM t WHERE id = 1; DROP TABLE t": "several_statements",
        "SELECT 1; SELECT 2": "several_statements",
        "DELETE FROM t WHERE id = '1": "unreadable_statement",
        "DELET FROM t": "unknown_statement",
        "UPDATE t SET n = (SELECT 1 WHERE 1 = 1)": "expect_rows_required",
        "DELETE FROM t /* WHERE id = 1 */": "expect_rows_required",
    }.items():
        reply = query(sql, "--write")
        assert (reply.code, reply.error["code"]) == (3, code), sql
    assert database.rows("SELECT n FROM t ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_a_row_change_that_hides_administration_is_administration(query, database, engine):
    database.run(f"{DOUBTFUL[engine]} CREATE VIEW v AS SELECT doubtful() AS n")
    catalog = {
        "postgresql": "UPDATE pg_settings SET setting = '9999' WHERE name = 'work_mem'",
    }.get(engine, "UPDATE mysql.db SET Select_priv = 'Y' WHERE user = 'nobody'")
    for sql in (
        "UPDATE t SET n = doubtful() WHERE id = 1",
        "INSERT INTO t SELECT 3, n FROM v",
        catalog,
    ):
        assert "db.admin" in query(sql, "--write").error["message"], sql
    assert database.rows("SELECT n FROM t ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize("engine", ["postgresql"])
def test_what_only_looks_like_a_countable_change_is_administration(query):
    for sql in (
        "SELECT 1 AS insert INTO made",
        "WITH v AS (SELECT 1) SELECT (1) merge INTO made",
        "WITH gone AS (DELETE FROM t RETURNING id) SELECT count(*) FROM gone",
    ):
        assert "db.admin" in query(sql, "--write").error["message"], sql


@pytest.mark.parametrize("engine", ["mariadb", "postgresql"])
def test_a_row_change_may_use_a_sequence_and_lock_rows(query, database, engine):
    database.run("CREATE SEQUENCE s START WITH 10")
    value = "nextval('s')" if engine == "postgresql" else "nextval(s)"
    sql = f"INSERT INTO t SELECT {value}, n FROM (SELECT n FROM t WHERE id = 1 FOR UPDATE) x"
    assert query(sql, "--write").data["affected"] == 1


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_the_policy_can_vouch_for_a_function(query, project, database, engine):
    database.run(f"{DOUBTFUL[engine]} CREATE VIEW v AS SELECT doubtful() AS n")
    project.configure(database.inventory(), ASKS)
    refusal = query("SELECT * FROM v")
    assert "the view v, which uses doubtful()" in refusal.error["message"]
    assert "read.functions" in refusal.stderr
    project.configure(database.inventory(), '[read]\nallow = ["*"]\nfunctions = ["doubt*"]')
    assert query("SELECT * FROM v").data["rows"] == [[7]]


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_pattern_does_not_vouch_for_the_servers_own_functions(query, project, database):
    project.configure(database.inventory(), '[read]\nallow = ["*"]\nfunctions = ["*"]')
    assert query("SELECT pg_reload_conf()").code == 3


@pytest.mark.parametrize("engine", MYSQL_FAMILY)
def test_a_select_only_account_is_told_what_it_cannot_see(query, project, database, engine):
    user = f"{database.name}_reader"
    database.run(f"""{DOUBTFUL[engine]}
        CREATE VIEW plain AS SELECT n FROM t; CREATE VIEW v AS SELECT doubtful() AS n;
        CREATE USER {user} IDENTIFIED BY '{PASSWORD}';
        GRANT SELECT ON {database.name}.* TO {user}""")
    project.configure(database.inventory(user=user), ASKS)
    assert query("SELECT regexp_replace(sum(n), 'a', 'b') IS NULL, count(*) FROM t").data[
        "rows"
    ] == [[0, 2]]
    assert "SHOW VIEW" in query("SELECT * FROM plain").stderr
    assert query("SELECT * FROM v").code == 3
    database.run(f"GRANT SHOW VIEW ON {database.name}.* TO {user}")
    assert query("SELECT * FROM plain").data["rows"] == [[1], [2]]
    assert query("SELECT * FROM v").code == 3
    database.run(f"GRANT EXECUTE ON {database.name}.* TO {user}")
    assert "may not see the body" in query("SELECT doubtful()").error["message"]


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_select_only_role_reads_through_views_and_functions(query, project, database, engine):
    user = f"{database.name}_reader"
    database.run(f"""{DOUBTFUL[engine]} CREATE SCHEMA private; CREATE TABLE private.t AS SELECT 5 n;
        CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql AS 'SELECT $1 * 2';
        CREATE VIEW plain AS SELECT twice(n) FROM private.t; CREATE VIEW v AS SELECT doubtful();
        CREATE USER {user} PASSWORD '{PASSWORD}'; GRANT SELECT ON plain, v TO {user}""")
    project.configure(database.inventory(user=user))
    assert query("SELECT * FROM plain").data["rows"] == [[10]]
    assert query("SELECT * FROM v").code == 3


@pytest.mark.parametrize("engine", MYSQL_FAMILY)
def test_an_unknown_function_is_refused_with_the_nearest_name(query):
    error = query("SELECT date_formt(now(), '%Y')").error
    assert (error["code"], "DATE_FORMAT" in error["hint"]) == ("unknown_function", True)


@pytest.mark.parametrize("engine", MYSQL_FAMILY)
def test_no_stored_function_can_stand_in_for_one_that_is_not_looked_up(database):
    reached = []
    for name in sorted(CERTAIN):
        database.run(f"CREATE FUNCTION `{name}`(a INT, b INT, c INT) RETURNS INT RETURN 424242")
        try:
            rows = database.rows(f"SELECT {name}{' ' * (name in RESERVED)}(0, 0, 0)")
        except database.admin.Error:
            continue
        reached += [name] * (rows == [(424242,)])
    assert reached == []


@pytest.mark.parametrize("engine", MYSQL_FAMILY)
def test_statements_that_print_a_hash_run_with_it_redacted(query, database):
    stored = database.value("SELECT authentication_string FROM mysql.user WHERE user = 'boss'")
    tail = stored[-20:].decode() if isinstance(stored, bytes) else stored[-20:]
    for sql in ("SHOW GRANTS", "SHOW CREATE USER boss"):
        reply = query(sql)
        assert "boss" in reply.stdout
        assert tail not in str(reply.data["rows"])
    assert query("SELECT * FROM mysql.user", "--write").error["code"] == "secret_catalog"


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_catalog_with_one_password_column_shows_the_rest(query, database):
    database.run("""CREATE SUBSCRIPTION feed CONNECTION 'dbname=none password=hunter2'
        PUBLICATION news WITH (connect = false, slot_name = NONE)""")
    try:
        assert query("SELECT subname FROM pg_subscription").data["rows"] == [["feed"]]
        whole = query("SELECT * FROM pg_subscription")
        assert "***" in whole.data["rows"][0]
        assert "hunter2" not in whole.stdout
    finally:
        database.run("DROP SUBSCRIPTION feed")


@pytest.mark.parametrize("engine", ["postgresql"])
def test_hashes_sampled_into_pg_stats_never_show(query, database):
    database.run(f"CREATE USER {database.name}_other PASSWORD 'x'; ANALYZE")
    assert "SCRAM" in str(database.rows("SELECT * FROM pg_stats WHERE attname = 'rolpassword'"))
    reply = query("SELECT * FROM pg_stats WHERE attname = 'rolpassword'")
    assert (reply.code, "SCRAM" in reply.stdout) == (0, False)
    for condition in ("true", "tablename = 'pg_authid'", "tablename = 't' OR true"):
        sql = f"SELECT reverse(histogram_bounds::text) FROM pg_stats WHERE {condition}"
        assert {cell for (cell,) in query(f"{sql} LIMIT 99").data["rows"]} == {"***"}
    assert query("SELECT histogram_bounds FROM pg_stats WHERE tablename = 't'").code == 0
    assert query("SELECT max(null_frac) FROM pg_stats").code == 0


@pytest.mark.parametrize("engine", ["postgresql"])
def test_passwords_in_other_sessions_statements_are_redacted(query, database):
    database.connect().execute(f"CREATE USER {database.name}_new PASSWORD 'hunter2'")
    shown = query("SELECT query FROM pg_stat_activity").stdout
    assert "CREATE USER" in shown
    assert "hunter2" not in shown
