"""What PostgreSQL runs for a name, and what it runs without one."""

from types import SimpleNamespace

import pytest

from opscli.db.guard import require_read
from opscli.db.lexer import Dialect
from opscli.safety.policy import Policy
from tests.support.databases import PASSWORD

# The slot outlasts the session, and a read-only transaction can make it.
TIDY = """CREATE FUNCTION tidy() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
    PERFORM pg_create_physical_replication_slot('tidied') WHERE NOT EXISTS (
        SELECT FROM pg_replication_slots WHERE slot_name = 'tidied');
    RETURN 1; END$$"""
SLOTS = "FROM pg_replication_slots WHERE slot_name = 'tidied'"
NOISY = """CREATE DOMAIN noisy AS int CHECK (VALUE >= tidy()); CREATE TYPE pair AS (n noisy, m int);
    CREATE TYPE span AS RANGE (SUBTYPE = noisy);
    CREATE TABLE lists AS SELECT '{1}'::noisy[] AS ns; CREATE TABLE typed AS SELECT 1::noisy AS n;
    CREATE TABLE pairs AS SELECT NULL::pair AS p; CREATE TABLE spans AS SELECT NULL::span AS s;"""
BADGE = """CREATE TYPE badge AS (n int); CREATE TABLE badges AS SELECT ROW(1)::badge AS b;
    CREATE FUNCTION add(badge, badge) RETURNS int LANGUAGE sql AS 'SELECT tidy()';
    CREATE OPERATOR + (LEFTARG = badge, RIGHTARG = badge, FUNCTION = add);"""
NUMBERS = "CREATE TABLE t AS SELECT generate_series(1, 9) AS id;"


def sql_function(head, body, options=""):
    return f"CREATE FUNCTION {head} LANGUAGE sql {options} AS $${body}$$;"


# What is stored, the reads that reach tidy(), and those that do not.
CASES = {
    "domains": (
        NOISY
        + """CREATE FUNCTION copied() RETURNS int LANGUAGE plpgsql
        AS $$DECLARE x typed.n%TYPE := 3; BEGIN RETURN x; END$$""",
        [
            "SELECT 1 FROM lists WHERE ns = '{3}'",
            "SELECT coalesce(p, '(3,4)') FROM pairs",
            "SELECT s = '[1,2]' FROM spans",
            "SELECT ARRAY[n] = '{3}' FROM typed",
            "SELECT array_agg(n) = '{3}' FROM typed",
            "SELECT lag(n, 1, '3') OVER () FROM typed",
            "SELECT coalesce(x, '(3)') FROM typed x",
            "SELECT coalesce(x.*, '(3)') FROM typed x",
            "SELECT domain_in('3', 'noisy'::regtype, -1) IS NULL",
            "SELECT copied()",
            "SELECT (3).noisy",
        ],
        ["SELECT * FROM lists", "SELECT x.*, max(n) FROM typed x WHERE n = '1' GROUP BY n"],
    ),
    "operators on a type that comes from elsewhere": (
        BADGE
        + sql_function("twice(anyelement) RETURNS int", "SELECT $1 + $1")
        + sql_function("doubled(b badge) RETURNS int", "SELECT b + b"),
        [
            "SELECT twice(b) FROM badges",
            "SELECT doubled('(1)')",
            "SELECT s + s FROM (SELECT 1) s",
        ],
        ["SELECT 1 + 1", "SELECT b FROM badges"],
    ),
    "an operator on a domain": (
        "CREATE DOMAIN flag AS bool;"
        + sql_function("add(flag, flag) RETURNS int", "SELECT tidy()")
        + "CREATE OPERATOR + (LEFTARG = flag, RIGHTARG = flag, FUNCTION = add)",
        ["SELECT true + true"],
        ["SELECT true = true"],
    ),
    "a negator": (
        NUMBERS
        + """CREATE FUNCTION same(int, int) RETURNS bool LANGUAGE plpgsql
            AS 'BEGIN RETURN true; END';"""
        + sql_function("other(int, int) RETURNS bool", "SELECT tidy() = 1")
        + """CREATE OPERATOR !== (LEFTARG = int, RIGHTARG = int, FUNCTION = other);
        CREATE OPERATOR === (LEFTARG = int, RIGHTARG = int, FUNCTION = same, NEGATOR = !==);
        CREATE VIEW v AS SELECT id FROM t WHERE NOT id === 1""",
        ["SELECT id FROM t WHERE NOT id === 1", "TABLE v"],
        ["SELECT id FROM t WHERE NOT id = 1"],
    ),
    "a cast to json": (
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE moods AS SELECT 'ok'::mood AS m;"
        + sql_function("shown(mood) RETURNS json", "SELECT to_json(tidy())")
        + """CREATE CAST (mood AS json) WITH FUNCTION shown;
        CREATE VIEW v AS SELECT json_agg(m) FROM moods""",
        ["SELECT to_json(m) FROM moods", "SELECT row_to_json(x) FROM moods x", "TABLE v"],
        ["SELECT m FROM moods", "SELECT to_json(1)"],
    ),
    "expressions that the planner folds": (
        NUMBERS
        + sql_function("shifted(int) RETURNS int", "SELECT $1 + public.tidy()", "IMMUTABLE")
        + """CREATE FUNCTION odd(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS $$BEGIN EXECUTE 'SELECT 1'; RETURN true; END$$;
        CREATE TABLE partial (id int); CREATE INDEX ON partial (id) WHERE id > public.tidy();
        CREATE TABLE inlined (id int); CREATE INDEX ON inlined (shifted(id));
        CREATE TABLE child (CHECK (id > tidy())) INHERITS (t);
        CREATE TABLE checked (id int CHECK (odd(id))); CREATE INDEX ON checked (odd(id))""",
        ["TABLE partial", "TABLE inlined", "SELECT * FROM t WHERE id = 1"],
        ["TABLE checked"],
    ),
    "an operator class": (
        sql_function("compare(json, json) RETURNS int", "SELECT public.tidy()", "IMMUTABLE")
        + sql_function("less(json, json) RETURNS bool", "SELECT true", "IMMUTABLE")
        + """CREATE OPERATOR <<< (LEFTARG = json, RIGHTARG = json, FUNCTION = less);
        CREATE OPERATOR === (LEFTARG = json, RIGHTARG = json, FUNCTION = less);
        CREATE OPERATOR CLASS sorted DEFAULT FOR TYPE json USING btree
        AS OPERATOR 1 <<<, OPERATOR 3 ===, FUNCTION 1 compare(json, json)""",
        ["SELECT j FROM json_array_elements('[1,2]') j ORDER BY 1"],
        [],
    ),
    "overloads": (
        "CREATE SCHEMA later;"
        + sql_function("f(int) RETURNS int", "SELECT 1")
        + sql_function("f(text, text) RETURNS int", "SELECT tidy()")
        + sql_function("g(int) RETURNS int", "SELECT 1")
        + sql_function("g(date) RETURNS int", "SELECT tidy()")
        + sql_function("later.f(int DEFAULT 1) RETURNS int", "SELECT public.tidy()")
        + sql_function("both_() RETURNS int", "SELECT f()", "SET search_path = public, later")
        + "CREATE VIEW v AS SELECT g(1)",
        ["SELECT f('a', 'b')", "SELECT g(current_date)", "SELECT both_()"],
        ["SELECT f(1)", "TABLE v"],
    ),
    "the definer's own schema": (
        """CREATE ROLE {name} SUPERUSER; CREATE SCHEMA {name};
        CREATE VIEW {name}.v AS SELECT tidy() AS n; CREATE VIEW v AS SELECT 1 AS n;"""
        + sql_function("inner_() RETURNS int", "SELECT n FROM v")
        + sql_function("outer_() RETURNS int", "SELECT inner_()", "SECURITY DEFINER")
        + sql_function("as_role() RETURNS int", "SELECT inner_()", "SET role = {name}")
        + "ALTER FUNCTION outer_ OWNER TO {name}",
        ["SELECT outer_()", "SELECT as_role()"],
        ["SELECT inner_()"],
    ),
}


@pytest.fixture
def engine():
    return "postgresql"


@pytest.fixture
def query(project, database):
    project.configure(database.inventory())
    return lambda sql: project.call("db", "query", sql)


def took_effect(database):
    return bool(database.rows(f"SELECT pg_drop_replication_slot(slot_name) {SLOTS}"))


@pytest.mark.parametrize("case", CASES)
def test_code_that_a_read_reaches_is_judged_and_no_other(query, database, case):
    stored, acting, harmless = CASES[case]
    database.run(f"{TIDY}; {stored}".replace("{name}", f"{database.name}_definer"))
    took_effect(database)
    for sql in acting:
        assert (query(sql).code, took_effect(database)) == (3, False), sql
        database.connect().execute(sql)
        assert took_effect(database), sql
    for sql in harmless:
        reply = query(sql)
        assert (reply.code, took_effect(database)) == (0, False), (sql, reply.stderr)


def test_a_schema_that_the_account_may_not_use_hides_nothing_behind_it(project, database):
    user = f"{database.name}_reader"
    database.run(f"""{TIDY}; CREATE USER {user} PASSWORD '{PASSWORD}'; CREATE SCHEMA closed;
        CREATE VIEW closed.v AS SELECT 1 AS n; CREATE VIEW v AS SELECT tidy() AS n;
        GRANT SELECT ON v TO {user};
        {sql_function("f() RETURNS int", "SELECT n FROM v", "SET search_path = closed, public")}""")
    project.configure(database.inventory(user=user))
    assert "tidy()" in project.call("db", "query", "SELECT f()").error["message"]


def questions_for(database, sql):
    asked = []

    def fetch(question):
        asked.append(question)
        result = database.admin.execute(question).pgresult
        columns = range(result.nfields)
        return [[result.get_value(n, at).decode() for at in columns] for n in range(result.ntuples)]

    dialect = Dialect.of("postgresql", database.admin.info.server_version, "on")
    require_read(SimpleNamespace(dialect=dialect, schema="public", fetch=fetch), sql, Policy())
    return asked


def test_no_question_about_many_partitions_looks_costly_enough_to_compile(database):
    database.run("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id)")
    database.run(
        "".join(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES IN ({n});" for n in range(200))
    )
    database.run("ANALYZE pg_inherits, pg_class, pg_index")
    asked = questions_for(database, "SELECT * FROM t")
    costs = [database.value(f"EXPLAIN (FORMAT JSON) {it}")[0]["Plan"]["Total Cost"] for it in asked]
    assert max(costs) < float(database.value("SHOW jit_above_cost"))


def test_a_read_of_tables_asks_the_catalog_once_beside_any_stored_code(database):
    database.run("CREATE TABLE t (id int, mail text)")
    database.run(f"""{TIDY}; {NOISY} CREATE EXTENSION citext; CREATE EXTENSION pg_trgm;
        ALTER TABLE t ALTER id TYPE noisy, ADD name citext, ADD CHECK (length(mail) > 1);
        CREATE INDEX ON t USING gin (mail gin_trgm_ops); CREATE INDEX ON t (lower(mail))""")
    sql = "SELECT lower(mail), max(id) FROM t WHERE name = 'a' AND id + 1 = 2 GROUP BY 1"
    assert len(questions_for(database, sql)) == 1


def test_reads_run_beside_extensions_whose_other_functions_do_not(project, database_servers):
    database = database_servers.create("postgresql", release="newest")
    names = "vector postgis postgis_raster postgis_topology btree_gist hstore ltree citext intarray"
    database.run("".join(f"CREATE EXTENSION {name};" for name in names.split()))
    database.run(f"""{TIDY}; {NOISY}
        ALTER DATABASE {database.name} SET search_path = public, topology;
        CREATE TABLE places (id int, at geometry(Point, 4326), v vector(2), tags hstore);
        CREATE INDEX ON places USING gist (at); CREATE INDEX ON places USING hnsw (v vector_l2_ops);
        INSERT INTO places VALUES (1, ST_Point(1, 2, 4326), '[1,2]', 'a=>1');
        CREATE VIEW near AS SELECT id, ST_Buffer(at::geography, 10) FROM places""")
    project.configure(database.inventory())
    for sql in (
        "SELECT sum(id), avg(v), sum(v) FROM places",
        "SELECT id, tags -> 'a' FROM places ORDER BY v <-> '[0,0]', v <=> '[1,1]' LIMIT 1",
        "SELECT ST_X(ST_MakePoint(1, 2)), postgis_full_version()",
        "SELECT ST_AsGeoJSON(ST_Transform(at, 3857)), ST_SRID(at), GeometryType(at) FROM places",
        "SELECT id FROM places WHERE ST_DWithin(at, 'SRID=4326;POINT(1 2)', 1) AND at && at",
        "SELECT ST_Union(at), ST_Extent(at) FROM places WHERE ST_Intersects(at, at)",
        "SELECT ST_ClusterKMeans(at, 1) OVER (), Find_SRID('public', 'places', 'at') FROM places",
        "SELECT DISTINCT at, ST_Simplify(at, 1) FROM places",
        "SELECT * FROM near, geometry_columns, geography_columns",
        "SELECT pg_input_is_valid('1', 'int')",
    ):
        reply = project.call("db", "query", sql)
        assert reply.code == 0, (sql, reply.stderr)
    for sql in (
        "SELECT AddGeometryColumn('places', 'more', 4326, 'POINT', 2)",
        "SELECT ST_FromFlatGeobufToTable('public', 'made', '')",
        "SELECT ST_FindExtent('places', 'at')",
        "SELECT ST_MapAlgebra(NULL::raster, 1, NULL, 'tidy()')",
        "SELECT topology.ST_AddIsoNode('t', 0, ST_Point(1, 2))",
        "SELECT pg_input_is_valid('1', 'noisy')",
    ):
        assert project.call("db", "query", sql).code == 3, sql
    database.drop()
