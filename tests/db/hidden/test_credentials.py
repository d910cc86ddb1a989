"""With no `hide` in the policy, a credential reaches no output, and harmless uses run."""

import random
from pathlib import Path

import pytest

from opscli.db.engines.transaction import Transaction
from tests.db.hidden.test_policy_columns import MARKER, lines_for
from tests.support.databases import SERVER_ENGINES

POLICY = '[read]\nallow = ["*"]\nshow = ["orders.token"]\n[write]\nallow = ["db.*"]\n'
SCHEMA = f"""
CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(40), password VARCHAR(60), tokens INT,
  api_token VARCHAR(60) UNIQUE, shout VARCHAR(60) GENERATED ALWAYS AS (upper(password)) STORED);
CREATE TABLE orders (id INT PRIMARY KEY, person INT, token VARCHAR(60), note VARCHAR(60));
CREATE TABLE api_keys (id INT PRIMARY KEY, value VARCHAR(60));
CREATE TABLE guests (password VARCHAR(60) DEFAULT '{MARKER}', kind VARCHAR(9) DEFAULT 'day');
CREATE VIEW webhook AS SELECT 'Bearer {MARKER}' AS sent;
CREATE TABLE spare (a INT, b VARCHAR(60), c VARCHAR(60), d INT, e VARCHAR(60), f VARCHAR(60));
INSERT INTO users (id, name, password, tokens, api_token)
  VALUES (1, 'Ada', '{MARKER}1', 5, '{MARKER}2'), (2, 'Bo', '{MARKER}3', 6, NULL);
INSERT INTO orders VALUES (1, 1, 'cart', 'plain');
INSERT INTO api_keys VALUES (1, '{MARKER}4');
CREATE VIEW everyone AS SELECT * FROM users;
CREATE VIEW renamed AS SELECT name, lower(password) AS word FROM users;
CREATE VIEW layered (who, what) AS SELECT * FROM renamed;
CREATE VIEW carts AS SELECT token FROM orders;
"""
MYSQL_SCHEMA = """
CREATE FUNCTION peek() RETURNS VARCHAR(60)
  BEGIN DECLARE v VARCHAR(60); SELECT max(password) INTO v FROM users; RETURN v; END;
CREATE FUNCTION passed_on() RETURNS VARCHAR(60) RETURN peek();
CREATE FUNCTION headcount() RETURNS INT RETURN (SELECT count(*) FROM users WHERE password > '');
CREATE TABLE part (id INT, password VARCHAR(60)) ENGINE=MyISAM;
INSERT INTO part SELECT id, password FROM users;
CREATE TABLE merged (id INT, word VARCHAR(60)) ENGINE=MERGE UNION=(part);"""
MORE_SCHEMA = {
    "mysql": MYSQL_SCHEMA + "ANALYZE TABLE users UPDATE HISTOGRAM ON password, name",
    "mariadb": MYSQL_SCHEMA + "ANALYZE TABLE users PERSISTENT FOR ALL",
    "postgresql": f"""
        CREATE FUNCTION peek() RETURNS text LANGUAGE plpgsql AS 'DECLARE r record;
          BEGIN FOR r IN SELECT * FROM users LOOP RETURN r::text; END LOOP; END';
        CREATE FUNCTION passed_on() RETURNS text LANGUAGE sql AS 'SELECT peek()';
        CREATE FUNCTION headcount() RETURNS bigint LANGUAGE sql
          AS $$SELECT count(*) FROM users WHERE password > ''$$;
        CREATE FUNCTION swapped() RETURNS TABLE (password text, name text) LANGUAGE sql
          AS 'SELECT name, password FROM users';
        CREATE FUNCTION listed() RETURNS SETOF users LANGUAGE plpgsql
          AS 'BEGIN RETURN QUERY SELECT * FROM users WHERE id = 1; END';
        CREATE FUNCTION twice() RETURNS TABLE (a text, b text, c text) LANGUAGE plpgsql AS $$BEGIN
          RETURN QUERY SELECT name::text, password::text, 'x' FROM users WHERE id = 1;
          RETURN QUERY SELECT value::text, 'y', 'z' FROM api_keys; END$$;
        CREATE FUNCTION by_variable() RETURNS TABLE (a text, b text) LANGUAGE plpgsql AS $$
          DECLARE v text; BEGIN SELECT value INTO v FROM api_keys;
          RETURN QUERY SELECT v, 'x'; END$$;
        CREATE FUNCTION char_length(varchar) RETURNS text LANGUAGE sql AS 'SELECT $1';
        CREATE FUNCTION of_user(int) RETURNS text LANGUAGE sql
          AS 'SELECT password FROM users WHERE id = $1';
        CREATE OPERATOR !!! (function = of_user, rightarg = int);
        CREATE MATERIALIZED VIEW frozen AS SELECT password AS word FROM users;
        CREATE INDEX ON users (lower(password));
        CREATE VIEW remote AS SELECT 'host=db password={MARKER}' AS link;
        CREATE FOREIGN DATA WRAPPER plain;
        CREATE SERVER far FOREIGN DATA WRAPPER plain OPTIONS (password '{MARKER}', host 'db');
        DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET app.jwt_secret = {MARKER}',
          current_database()); END $$;
        ANALYZE users, orders""",
    "sqlite": """CREATE VIRTUAL TABLE search USING fts5(name, password);
        INSERT INTO search SELECT name, password FROM users;
        CREATE VIRTUAL TABLE words USING fts5vocab(search, 'row')""",
}
# Each line has its engines, a query, and its first row.
SHOWN = """
mapq SELECT * FROM users WHERE id = 1 => 1 Ada *** 5 *** ***
mapq SELECT * FROM everyone WHERE id = 1 => 1 Ada *** 5 *** ***
mapq SELECT * FROM api_keys => 1 ***
mapq SELECT * FROM orders => 1 1 cart plain
mapq SELECT * FROM carts => cart
mapq SELECT password AS p, name n, upper(api_token), id + 1 FROM users WHERE id = 1
  => *** Ada *** 2
mapq SELECT count(password), count(DISTINCT api_token), max(tokens) FROM users => 2 1 6
mapq SELECT name FROM users WHERE api_token IS NOT NULL => Ada
mapq SELECT name FROM users WHERE api_token = 'zq7marker2' => Ada
mapq SELECT name FROM users WHERE (id, api_token) = (1, 'zq7marker2') => Ada
mapq SELECT name FROM users WHERE length(password) > 3 AND password LIKE 'z%' ORDER BY id => Ada
mapq SELECT CASE WHEN api_token IS NULL THEN 'no' ELSE 'yes' END FROM users ORDER BY id => yes
mapq SELECT password, count(*) FROM users GROUP BY password ORDER BY password => *** 1
mapq SELECT count(*) FROM users u JOIN api_keys k ON k.value <> u.api_token => 1
mapq SELECT count(*) FROM orders WHERE note NOT IN (SELECT password FROM users) => 1
mapq SELECT note FROM orders WHERE EXISTS (SELECT * FROM users WHERE id = person) => plain
mapq SELECT * FROM layered ORDER BY who => Ada ***
mapq SELECT o.*, u.name, k.* FROM orders o JOIN users u ON u.id = 1, api_keys k
  => 1 1 cart plain Ada 1 ***
mapq SELECT * FROM api_keys JOIN orders USING (id) => 1 *** 1 cart plain
mapq SELECT * FROM (SELECT name, lower(password) FROM users WHERE id = 1) t => Ada ***
mapq WITH t (a, b) AS (SELECT * FROM api_keys) SELECT b, a FROM t => *** 1
mapq SELECT a, b FROM spare UNION ALL SELECT * FROM api_keys => 1 ***
mapq SELECT (SELECT max(value) FROM api_keys), (SELECT max(id) FROM api_keys) => *** 1
mapq WITH RECURSIVE r (n, a, b) AS (SELECT 1, note, value FROM orders, api_keys
  UNION ALL SELECT n + 1, b, b FROM r WHERE n < 2) SELECT n, a FROM r ORDER BY n DESC => 2 ***
mapq SELECT length(u.password), length(lower(password)) FROM users u => 10 ***
mapq SELECT CASE WHEN coalesce(api_token, '') <> '' THEN 1 END,
  CASE WHEN password NOT LIKE '$2a$%' THEN 2 END, CASE WHEN password LIKE 'z%' THEN 3 END
  FROM users WHERE id = 1 => 1 2 ***
mapq SELECT length(x), x LIKE 'md5%' FROM (SELECT substr(value, 1, 3) AS x FROM api_keys) t
  => *** ***
mapq SELECT DISTINCT * FROM api_keys => 1 ***
mapq SELECT name AS password FROM users WHERE id = 1 => Ada
map SELECT peek(), passed_on(), headcount() => *** *** 2
map SELECT c, b FROM (SELECT id AS a, name AS b, password AS c FROM users WHERE id = 1) t
  => *** Ada
ma SELECT json_object('p', password), id FROM users WHERE id = 1 => *** 1
ma SELECT password AS p, (SELECT p) FROM users => *** ***
ma SELECT * FROM merged ORDER BY id => 1 ***
ma SELECT `lower(password)` FROM (SELECT lower(password) FROM users) t => ***
p SELECT u, to_jsonb(u), u.to_json, row(u.*), u.name FROM users u WHERE id = 1
  => *** *** *** *** Ada
p SELECT json_agg(t) FROM (SELECT * FROM api_keys) t => ***
p SELECT to_jsonb(t) ->> 'name' FROM (SELECT name FROM users WHERE id = 1) t => Ada
p SELECT b, c FROM users u (a, b, c) WHERE a = 1 => Ada ***
p SELECT k.* AS x FROM api_keys k => 1 ***
p SELECT j.value FROM api_keys k, jsonb_each_text(to_jsonb(k)) j => ***
p SELECT * FROM swapped() ORDER BY 1 => Ada ***
p SELECT name, password FROM swapped() ORDER BY 2 => *** Ada
p SELECT * FROM listed() => 1 Ada *** 5 *** ***
p SELECT name, shout, l FROM listed() l => Ada *** ***
p SELECT * FROM twice() => *** *** x
p SELECT a FROM by_variable() => ***
p SELECT char_length(password) FROM users => ***
p SELECT !!! 1 => ***
p SELECT id.of_user FROM generate_series(1, 1) id => ***
p TABLE frozen => ***
p SELECT count(*) FILTER (WHERE password LIKE 'z%') FROM users => 2
p SELECT histogram_bounds FROM pg_stats WHERE tablename = 'users' AND attname = 'name' => {Ada,Bo}
p SELECT histogram_bounds, n_distinct FROM pg_stats WHERE attname = 'password' => *** -1.0
p SELECT attname, histogram_bounds::text FROM pg_stats WHERE tablename = 'users'
  ORDER BY 1 OFFSET 2 => name {Ada,Bo}
p SELECT srvoptions FROM pg_foreign_server => {password=***,host=db}
p SELECT current_setting('app.jwt_secret'), current_setting('port') > '' => *** True
p SHOW app.jwt_secret => ***
q SELECT name, highlight(search, 1, '', '') FROM search => Ada ***
"""
HIDDEN = """
mapq SELECT * FROM users NATURAL JOIN everyone
mapq EXPLAIN SELECT * FROM users WHERE id = 1
mapq SELECT * FROM (users u JOIN api_keys k ON 1 = 1)
ma EXPLAIN FORMAT=JSON SELECT 1 FROM users u JOIN orders o ON o.note = u.password WHERE u.id = 1
ma EXPLAIN FORMAT=JSON SELECT * FROM users WHERE id = 1
ma EXPLAIN FORMAT=JSON SELECT 1 FROM users JOIN part USING (password) WHERE users.id = 1
m EXPLAIN FORMAT=TREE SELECT 1 FROM users JOIN part USING (password) WHERE users.id = 1
mapq SELECT id FROM (SELECT id, api_token t FROM users) x WHERE t = 'zq7marker2'
ma SELECT extractvalue(1, concat('~', password)) FROM users
m SELECT * FROM information_schema.column_statistics
a SELECT * FROM mysql.column_stats
a SELECT table_name, max(min_value) FROM mysql.column_stats
a SELECT * FROM users PROCEDURE ANALYSE()
p SELECT word FROM frozen OFFSET (SELECT 0)
p SELECT * FROM users, LATERAL unnest(ARRAY[password]) WITH ORDINALITY x (a, n)
ma SELECT j.* FROM users, json_table(json_array(password), '$[*]' COLUMNS (p TEXT PATH '$')) j
p SELECT password::int FROM users
p SELECT id FROM users TABLESAMPLE system ((SELECT max(value)::int FROM api_keys))
p SELECT id FROM users FETCH FIRST (SELECT max(value)::int FROM api_keys) ROWS ONLY
p SELECT (SELECT 1 FROM orders OFFSET (u::text::int)) FROM users u
p SELECT (VALUES (1) LIMIT password::int) FROM users
p TABLE users ORDER BY users::text::int
p SELECT j FROM orders FULL JOIN (SELECT value AS note FROM api_keys) k USING (note) AS j
ma SHOW TABLES WHERE extractvalue(1, concat('~', (SELECT max(value) FROM api_keys)))
map SELECT column_name, column_default FROM information_schema.columns WHERE table_name = 'guests'
map SELECT view_definition FROM information_schema.views WHERE table_name = 'webhook'
ma DESCRIBE guests
q PRAGMA table_info(guests)
p SELECT password::regclass FROM users
p SELECT * FROM pg_stats WHERE schemaname = 'public'
p SELECT s FROM pg_stats s WHERE schemaname = 'public'
p SELECT a.attname, b.histogram_bounds FROM pg_stats a, pg_stats b
  WHERE b.tablename = 'users' LIMIT 99
p SELECT query_to_xml('TABLE users', true, true, '')
p SELECT definition FROM pg_views WHERE viewname = 'remote'
p SELECT pg_get_viewdef('remote')
p SELECT setconfig FROM pg_db_role_setting
p SELECT * FROM information_schema.foreign_server_options
p SELECT option_value FROM information_schema.foreign_server_options
p SELECT x.* FROM users u, LATERAL (VALUES (u.password)) x
q SELECT * FROM words
q SELECT * FROM search_content
q SELECT password FROM (SELECT (password), 1 AS password FROM users)
q WITH x AS (SELECT password AS s) SELECT (SELECT s FROM x) FROM users
q SELECT json_extract('{}', password) FROM users
"""
REFUSED = """
mapq UPDATE users SET name = password WHERE id = 1
mapq UPDATE orders SET note = (SELECT max(word) FROM renamed) WHERE id = 1
mapq INSERT INTO spare SELECT * FROM users
mapq INSERT INTO spare (a, b) VALUES (1, (SELECT value FROM api_keys))
mapq CREATE TABLE copied AS SELECT password AS word FROM users
mapq ALTER TABLE api_keys RENAME TO things
mapq ALTER TABLE users RENAME COLUMN api_token TO word
mapq SELECT note FROM orders, users WHERE substr(password, person, 1) = note
ma INSERT INTO users (id) VALUES (1) ON DUPLICATE KEY UPDATE name = password
ma UPDATE orders o JOIN users u ON u.id = o.person SET o.note = u.password WHERE o.id = 1
ma SELECT password FROM users INTO OUTFILE 'copied'
pq INSERT INTO users (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET name = users.password
pq UPDATE orders SET note = u.password FROM users u WHERE u.id = person
p MERGE INTO orders o USING users u ON u.id = o.id WHEN MATCHED THEN UPDATE SET note = password
p WITH gone AS (DELETE FROM api_keys RETURNING *) INSERT INTO spare (a, b) TABLE gone
p COPY users TO STDOUT
"""
WRITES = """
mapq UPDATE users SET password = 'zq7marker5', name = 'Al' WHERE api_token = 'zq7marker2'
mapq UPDATE users SET api_token = lower(password) WHERE id = 2
mapq INSERT INTO api_keys VALUES (2, 'zq7marker6')
mapq INSERT INTO api_keys SELECT id + 10, password FROM users
mapq INSERT INTO spare (a, b) SELECT id, name FROM users WHERE password IS NOT NULL
apq DELETE FROM api_keys WHERE id = 1 RETURNING upper(value) AS v, id
mapq DELETE FROM users WHERE id = 2
"""


@pytest.fixture
def call(project, database):
    """Checks that neither a reply nor the audit log holds the marker."""
    database.run(SCHEMA + MORE_SCHEMA[database.engine])
    project.configure(database.inventory(), POLICY)

    def run(*words):
        reply = project.call(*words)
        said = (reply.stdout + reply.stderr).lower()
        assert MARKER not in said, words
        assert MARKER.encode().hex() not in said, words
        return reply

    yield run
    assert MARKER not in str(project.audit_records()).lower()


def test_what_comes_from_a_credential_is_masked_and_the_rest_shows(call, engine):
    expected = dict(line.split(" => ") for line in lines_for(engine, SHOWN))
    replies = {sql: call("db", "query", sql) for sql in expected}
    assert {
        sql: reply.stderr if reply.code else " ".join(map(str, reply.data["rows"][0]))
        for sql, reply in replies.items()
    } == expected


def test_plans_errors_and_catalogs_show_no_credential(call, engine):
    replies = {sql: call("db", "query", sql) for sql in lines_for(engine, HIDDEN)}
    assert {sql: reply.stderr for sql, reply in replies.items() if reply.code > 1} == {}


@pytest.mark.parametrize("engine", ["mysql", "postgresql"])
def test_a_plan_keeps_its_conditions_on_other_columns(call, engine):
    explain = "EXPLAIN FORMAT=TREE" if engine == "mysql" else "EXPLAIN"
    assert (
        "'Ada'" in call("db", "query", f"{explain} SELECT * FROM users WHERE name = 'Ada'").stdout
    )


@pytest.mark.parametrize("engine", ["mysql"])
def test_an_audit_of_accounts_sees_all_but_their_hashes(call):
    assert call("db", "query", "SHOW VARIABLES LIKE 'password_history'").data["rows"][0][1] == "0"
    assert "WITH 'caching_sha2_password'" in call("db", "query", "SHOW CREATE USER boss").stdout
    length = "SELECT length(authentication_string) FROM mysql.user WHERE user = 'boss'"
    assert call("db", "query", length).data["rows"] == [[70]]


def test_the_caller_learns_why_a_cell_is_masked(call):
    said = call("db", "query", "SELECT word FROM renamed")
    assert "users.password" in said.stdout + said.stderr
    assert "read.show" in said.stdout + said.stderr
    said = call("db", "query", "SELECT name FROM users")
    assert "read.show" not in said.stdout + said.stderr


def test_a_credential_cannot_be_copied_or_spelled_out(call, engine):
    replies = {sql: call("db", "query", "--dry-run", sql) for sql in lines_for(engine, REFUSED)}
    assert [sql for sql, reply in replies.items() if "hidden_column" not in reply.stderr] == []


def test_writes_their_previews_and_their_undo_show_no_credential(call, database, engine):
    for sql in lines_for(engine, WRITES):
        preview = call("db", "query", "--dry-run", sql)
        assert preview.data["affected"], sql
        done = call("--write", "db", "query", "--env", "dev", sql)
        assert done.data["affected"] == preview.data["affected"]
    assert database.value("SELECT password FROM users") == f"{MARKER}5"
    assert "Bo" in call("db", "undo", "--dry-run", done.json["id"]).stdout
    twice = f"INSERT INTO users (id, api_token) VALUES (3, '{MARKER}2')"
    assert "api_token" in call("--write", "db", "query", "--env", "dev", twice).error["message"]


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_a_read_of_tables_asks_the_catalog_once(call, project, monkeypatch):
    project.environ["OPSCLI_BROKER"] = "off"  # the questions are counted in this process
    asked = []
    fetch = Transaction.fetch
    monkeypatch.setattr(Transaction, "fetch", lambda *a, **k: asked.append(a[1]) or fetch(*a, **k))
    reply = call("db", "query", "SELECT * FROM users u JOIN api_keys k ON k.id = u.id")
    assert (reply.code, len(asked)) == (0, 1)


def test_an_export_is_masked(call):
    reply = call("db", "export", "SELECT * FROM api_keys")
    assert Path(reply.data["path"]).read_text().split() == ["id,value", "1,***"]


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_another_sessions_statement_shows_without_its_credentials(call, database, engine):
    other = database.connect()
    other.cursor().execute("BEGIN")
    other.cursor().execute(f"UPDATE users SET password = '{MARKER}' WHERE name = 'Ada'")
    listing = "SELECT sql_text FROM performance_schema.events_statements_current"
    if engine == "postgresql":
        listing = "SELECT lower(query) FROM pg_stat_activity"
    if engine != "mariadb":  # it keeps no idle session's statement
        assert "'***' where name = 'ada'" in call("db", "query", listing).stdout.lower()
    assert call("db", "activity").code == 0


def test_no_composed_query_shows_a_credential(call):
    pick = random.Random(11).choice
    wrappers = [
        "{}",
        "t.{}",
        "lower({})",
        "coalesce(t.{}, 'x')",
        "(SELECT t.{})",
        "CASE WHEN 1 = 1 THEN {} END",
    ]

    other = "SELECT note, value FROM orders, api_keys"

    def select(depth):
        """A query with the columns a and b, and whether each comes from a credential."""
        if not depth:
            return "SELECT name AS a, password AS b FROM users", (False, True)
        inner, secret = select(depth - 1)
        first, second = pick([0, 0, 1]), pick([0, 1, 1])
        a, b = (pick(wrappers).format("ab"[n]) for n in (first, second))
        listed, made = f"{a} AS a, {b} {pick(['AS b', 'b'])}", (secret[first], secret[second])
        return pick([
            (f"SELECT {listed} FROM ({inner}) t", made),
            (f"WITH w{depth} AS ({inner}) SELECT {listed} FROM w{depth} t, orders", made),
            (f"SELECT t.* FROM orders JOIN ({inner}) t ON t.b IS NOT NULL", secret),
            (f"SELECT * FROM ({inner}) t UNION {other}", (secret[0], True)),
        ])  # fmt: skip

    for _ in range(60):
        sql, secret = select(pick([1, 2, 3, 4]))
        row = call("db", "query", sql).data["rows"][0]
        assert tuple(cell == "***" for cell in row) == secret, sql
