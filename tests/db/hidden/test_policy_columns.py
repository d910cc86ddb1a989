"""A marker value in a hidden column appears in no output, error or log, whatever the query."""

import random

import pymysql
import pytest

from tests.support.databases import PASSWORD, SERVER_ENGINES

MARKER = "zq7marker"
POLICY = """[read]
allow = ["*"]
hide = ["people.secret", "cards.card_*", "tokens.*", "archive.number"]
show = ["notes.secret"]
[write]
allow = ["db.query"]
"""
SCHEMA = f"""
CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(40), secret VARCHAR(40) UNIQUE, age INT,
  shout VARCHAR(40) GENERATED ALWAYS AS (upper(secret)) STORED, CHECK (age > 0));
CREATE TABLE notes (id INT PRIMARY KEY, person INT, secret VARCHAR(200));
CREATE TABLE cards (owner INT, card_number VARCHAR(40), card_cvc VARCHAR(40));
CREATE TABLE tokens (id INT, body VARCHAR(40));
CREATE TABLE spare (a INT, b VARCHAR(40), c VARCHAR(40), d INT, e VARCHAR(40));
INSERT INTO people (id, name, secret, age)
  VALUES (1, 'Ada', '{MARKER}1', 36), (2, 'Bo', '{MARKER}2', 7), (3, 'Cy', NULL, 9);
INSERT INTO notes VALUES (1, 1, 'plain');
INSERT INTO cards VALUES (1, '{MARKER}3', '{MARKER}4');
INSERT INTO tokens VALUES (1, '{MARKER}5');
CREATE VIEW everyone AS SELECT * FROM people;
CREATE VIEW renamed AS SELECT id, secret AS word FROM people;
CREATE VIEW layered AS SELECT word FROM renamed;
CREATE VIEW names AS SELECT p.id, p.name, n.secret FROM people p JOIN notes n ON n.person = p.id;
"""
MYSQL_SCHEMA = """
CREATE TABLE archive (owner INT, pin_block VARCHAR(40), number VARCHAR(40)) ENGINE=MyISAM;
INSERT INTO archive SELECT owner, '', card_number FROM cards;
CREATE TABLE all_years (owner INT, b VARCHAR(40), copied VARCHAR(40)) ENGINE=MERGE UNION=(archive);
CREATE FUNCTION peek() RETURNS VARCHAR(40) RETURN (SELECT max(secret) FROM people);
CREATE FUNCTION headcount() RETURNS INT RETURN (SELECT count(*) FROM people);"""
MORE_SCHEMA = {
    "mysql": MYSQL_SCHEMA + "ANALYZE TABLE cards UPDATE HISTOGRAM ON card_number",
    "mariadb": MYSQL_SCHEMA + "ANALYZE TABLE cards PERSISTENT FOR ALL",
    "postgresql": f"""
        CREATE FUNCTION peek() RETURNS text LANGUAGE sql AS 'SELECT max(secret) FROM people';
        CREATE FUNCTION headcount() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM people';
        CREATE FUNCTION everybody() RETURNS SETOF people LANGUAGE sql AS 'TABLE people';
        CREATE MATERIALIZED VIEW frozen AS SELECT secret AS word FROM people;
        CREATE TABLE old_cards () INHERITS (cards); INSERT INTO old_cards VALUES (2, '{MARKER}6');
        CREATE SCHEMA legacy; CREATE TABLE legacy.people (profile text);
        CREATE EXTENSION pg_stat_statements; ANALYZE""",
    "sqlite": """CREATE VIRTUAL TABLE search USING fts5(secret, content=people, content_rowid=id);
        INSERT INTO search (search) VALUES ('rebuild');
        CREATE VIRTUAL TABLE words USING fts5vocab(search, 'row'); ANALYZE""",
}
# Each line starts with its engines: m(ysql), a (MariaDB), p(ostgresql), q (SQLite).
ALLOWED = """
mapq SELECT id, name FROM people WHERE age > 1 ORDER BY 2
mapq SELECT count(*), sum(age * 2) FROM people
mapq SELECT count(*) FROM tokens
mapq SELECT * FROM people ORDER BY 1 LIMIT 3
mapq SELECT p.*, 1 AS one FROM people p JOIN cards c ON c.owner = p.id
mapq SELECT * FROM cards, tokens
mapq SELECT n.* FROM notes n JOIN people p ON p.id = n.person WHERE n.secret = 'plain'
mapq SELECT * FROM notes WHERE person IN (SELECT id FROM people)
mapq SELECT id FROM notes WHERE EXISTS (SELECT * FROM people WHERE people.id = person)
mapq WITH adults AS (SELECT id, name FROM people WHERE age > 17) SELECT * FROM adults
mapq SELECT * FROM (SELECT id, name FROM people) t
mapq SELECT id FROM people UNION SELECT id FROM notes
mapq SELECT 'secret' FROM people
mapq SELECT * FROM names
mapq EXPLAIN SELECT id FROM people
map SELECT headcount()
map SELECT column_name FROM information_schema.columns WHERE table_name = 'people'
mp TABLE people
ma SELECT SQL_NO_CACHE * FROM people
ma SHOW CREATE TABLE people
ma DESCRIBE people
p SELECT *, 1 AS select FROM people
p SELECT *, 1 select FROM people
p SELECT p.ctid, p.name FROM people p
p SELECT * FROM old_cards
p SELECT * FROM public.people FETCH FIRST 1 ROW ONLY
p SELECT calls, query FROM pg_stat_statements LIMIT 1
mapq SELECT count(*) FROM (SELECT * FROM people) t
mapq SELECT * FROM (SELECT p.* FROM people p WHERE age > 1 ORDER BY name LIMIT 2) t ORDER BY 1
mapq SELECT t.name, t.n FROM (SELECT p.*, row_number() OVER (ORDER BY id) n FROM people p) t
mapq WITH a AS (SELECT * FROM people), b AS (SELECT * FROM a) SELECT b.* FROM b, notes
mapq WITH a AS (SELECT * FROM people) SELECT n.secret FROM a JOIN notes n ON n.person = a.id
mapq SELECT id FROM notes WHERE EXISTS (SELECT p.* FROM people p WHERE p.id = person)
mapq SELECT secret FROM notes WHERE person IN (SELECT id FROM people)
mapq SELECT * FROM people ORDER BY id IN (1, 3), substr(name, 1, 3), id + 3
mapq SELECT count(*) p FROM people p
mapq EXPLAIN SELECT * FROM people WHERE id = 1
ma SELECT id, left(info, 80) AS running FROM information_schema.processlist
p SELECT count(p.*) FROM people p
p SELECT DISTINCT ON (p.age) p.* FROM people p
p COPY people (id, name) TO STDOUT
p SELECT left(a.query, 80), b.query AS other FROM pg_stat_activity a JOIN pg_stat_activity b ON true
p WITH a AS (SELECT * FROM pg_stat_activity) SELECT pid, query FROM a
p SELECT a.query AS secret, p.* FROM people p, pg_stat_activity a
q SELECT * FROM (SELECT 1 AS secret, * FROM people a, people b)
q SELECT * FROM 'people'
q PRAGMA table_info(people)
m SELECT * FROM information_schema.column_statistics
a SELECT * FROM mysql.column_stats
p SELECT * FROM pg_stats WHERE schemaname = 'public'
p SELECT attname, null_frac, avg_width FROM pg_stats JOIN pg_class ON relname = tablename LIMIT 9
p SELECT histogram_bounds FROM pg_stats WHERE tablename = 'people' AND attname IN ('name', 'age')
ma SELECT owner FROM all_years
"""
REFUSED = """
mapq SELECT secret FROM people
mapq SELECT SECRET AS name FROM people
mapq SELECT shout FROM people
mapq SELECT length(p.secret) FROM people AS p
mapq SELECT id FROM people WHERE secret LIKE 'z%'
mapq SELECT id FROM people ORDER BY secret
mapq SELECT * FROM people ORDER BY 3
mapq SELECT * FROM people ORDER BY id, (3) DESC
mapq SELECT DISTINCT * FROM cards
mapq SELECT count(*) FROM cards GROUP BY card_cvc
mapq SELECT n.id FROM notes n JOIN people p ON p.secret = n.secret
mapq SELECT 1 FROM notes JOIN people USING (secret)
mapq SELECT 1 FROM notes NATURAL JOIN people
mapq SELECT id FROM tokens
mapq SELECT * FROM spare UNION SELECT * FROM people
mapq WITH t (a, b, c, d, e) AS (SELECT * FROM people) SELECT c FROM t
mapq SELECT t.secret FROM (SELECT * FROM people) t
mapq SELECT t.secret FROM (SELECT p.* FROM notes, people p) t
mapq SELECT 1 WHERE (1, 'a') < (SELECT * FROM tokens)
mapq SELECT 1 WHERE EXISTS (SELECT * FROM tokens INTERSECT SELECT 1, 'a')
mapq SELECT (SELECT secret) FROM people
mapq SELECT * FROM everyone
mapq SELECT word FROM renamed
mapq SELECT * FROM layered
map SELECT peek()
mp SELECT * FROM (TABLE people) t (a, b, c, d, e)
ma SELECT /*! secret */ FROM people
ma SELECT `sécret` FROM people
ma SELECT _rowid FROM tokens
ma SELECT extractvalue(1, concat('~', secret)) FROM people
ma EXPLAIN FORMAT=JSON SELECT * FROM people WHERE id = 1
ma CHECKSUM TABLE notes, tokens
ma SHOW BINLOG EVENTS
m SELECT histogram FROM information_schema.column_statistics
m SELECT lock_data FROM performance_schema.data_locks
a SELECT min_value FROM mysql.column_stats
p SELECT p FROM people p
p SELECT people FROM people
p SELECT to_jsonb(p.*) FROM people p
p SELECT p.*::text FROM people p
p SELECT p.to_json FROM people p
p SELECT (p).secret FROM people p
p SELECT public.people.to_json FROM people
p SELECT c FROM people p (a, b, c)
p SELECT j.secret FROM (people JOIN cards ON true) j
p SELECT j FROM ONLY (people) j
p SELECT 1 AS from, p FROM people p
p SELECT 1 AS from, people FROM people
p SELECT 1 table, people FROM people
p SELECT set FROM people set
p SELECT x.* FROM people, LATERAL (SELECT NULL FROM notes EXCEPT VALUES (NULL), (people)) x
p SELECT x.* FROM people p, LATERAL to_json(p) x
p SELECT U&"\\0073ecret" FROM people
p SELECT secret::int FROM people
p SELECT card_number FROM old_cards
p SELECT * FROM frozen
p SELECT * FROM everybody()
p SELECT query_to_xml('SELECT * FROM people', true, true, '')
p COPY people TO STDOUT
p COPY (SELECT * FROM people) TO STDOUT
p SELECT histogram_bounds FROM pg_stats
p SELECT histogram_bounds FROM pg_stats WHERE tablename = 'people'
p SELECT histogram_bounds FROM pg_stats WHERE tablename = 'notes' OR true
p SELECT histogram_bounds FROM pg_stats WHERE tablename = 'notes' IS NOT NULL
p SELECT most_common_vals FROM pg_stats_ext
p SELECT profile FROM people profile
ma SELECT copied FROM all_years
q SELECT term FROM words
p SELECT * FROM pg_stat_get_activity(NULL)
p SELECT * FROM pg_stat_statements(true)
mapq WITH a AS (SELECT * FROM people), b AS (SELECT * FROM a) SELECT upper(secret) FROM b
mapq WITH a AS (SELECT * FROM people) SELECT * FROM spare UNION ALL SELECT * FROM a
mapq SELECT id FROM (SELECT * FROM people ORDER BY 3 LIMIT 1) t
mapq SELECT * FROM (SELECT * FROM people) t ORDER BY 3
mapq SELECT count(*) FROM (SELECT DISTINCT * FROM cards) t
mapq SELECT * FROM (SELECT * FROM spare UNION ALL SELECT * FROM people) t
mapq SELECT 1 FROM (SELECT * FROM people) t JOIN notes USING (secret)
mapq SELECT 1 FROM notes WHERE 1 IN (SELECT id FROM people WHERE secret > 'a')
map SELECT c FROM (SELECT * FROM people) t (a, b, c, d, e)
map SELECT * FROM ((SELECT * FROM spare) UNION (SELECT * FROM people)) t
map (SELECT id FROM people) ORDER BY secret
a SELECT * FROM people PROCEDURE ANALYSE()
a SELECT 1 FROM notes FOR SYSTEM_TIME FROM (SELECT * FROM tokens) TO now()
p SELECT t FROM (SELECT * FROM people) t
p SELECT t.to_json FROM (SELECT * FROM people) t
p SELECT t.concat FROM (SELECT * FROM people) t
p WITH a AS (TABLE people) SELECT json_agg(a) FROM a
p WITH a AS (TABLE people) SELECT c FROM a x (a, b, c)
p SELECT x.* FROM people p, LATERAL (SELECT p.* FROM notes) x (a, b, c)
p SELECT DISTINCT ON (3) * FROM people
p COPY people (id, secret) TO STDOUT
q WITH x AS (SELECT secret AS s) SELECT 1 WHERE 1 IN (SELECT (SELECT s FROM x) FROM people)
q SELECT "secret:1" FROM (SELECT 1 AS secret, * FROM people)
q SELECT * FROM people ORDER BY likely(3)
q WITH a AS (SELECT * FROM tokens) SELECT (1, 'a') IN a
q SELECT people.'secret' FROM people
q SELECT "secret" FROM 'people'
q SELECT [p].secret FROM people 'p'
q SELECT j.secret FROM (people) j
q SELECT left.secret FROM people AS left
q SELECT rowid FROM tokens
q SELECT (1, 'a') IN tokens
q SELECT * FROM people ORDER BY 0x3
q SELECT * FROM search
q SELECT * FROM search_data
"""
# Of others' statements, these show no literal.
STATEMENTS = """
ma SHOW ENGINE INNODB STATUS
ma SELECT hex(info) FROM information_schema.processlist
ma SELECT id FROM information_schema.PROCESSLIST WHERE info LIKE '%z%'
ma SELECT lower(sql_text) AS t FROM performance_schema.events_statements_history
p SELECT substr(query, 9) FROM pg_stat_activity
p SELECT a FROM pg_stat_activity a
ma SELECT id, info AS i FROM information_schema.processlist HAVING i LIKE '%z%'
ma SELECT right(info, 9) AS i FROM information_schema.processlist
p SELECT query AS info FROM pg_stat_activity ORDER BY info
p WITH a AS (SELECT query FROM pg_stat_activity) SELECT upper(query) FROM a
p SELECT query FROM pg_stat_activity UNION SELECT upper(query) FROM pg_stat_activity
"""
REFUSED_WRITES = """
mapq UPDATE people SET name = secret WHERE id = 1
mapq UPDATE people SET age = 1 WHERE secret > 'a'
mapq UPDATE people SET secret = lower(secret) WHERE id = 1
mapq UPDATE notes SET secret = (SELECT max(p.secret) FROM people p) WHERE id = 1
mapq UPDATE people SET age = CASE WHEN id = 1 THEN secret = 'a' END WHERE id = 1
mapq DELETE FROM people WHERE secret = 'a'
mapq INSERT INTO spare SELECT * FROM people
mapq INSERT INTO spare (b, d) SELECT name, secret = 'a' FROM people
mapq INSERT INTO spare (b) SELECT word FROM renamed
mp INSERT INTO spare TABLE people
apq DELETE FROM people WHERE id = 1 RETURNING secret
apq DELETE FROM people WHERE id = 1 RETURNING id, secret = 'a'
ma INSERT INTO people (id) VALUES (1) ON DUPLICATE KEY UPDATE name = secret
ma UPDATE people SET age = 1 WHERE id > 0 ORDER BY id, secret = 'a' LIMIT 1
pq INSERT INTO people (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET name = people.secret
p UPDATE people SET name = people::text WHERE id = 1
p UPDATE people p SET age = 1 WHERE id = 1 RETURNING p
p DELETE FROM ONLY (people) WHERE id = 1 RETURNING old
p INSERT INTO spare (a, b, c) SELECT 1 AS returning, * FROM tokens
p INSERT INTO spare (a, b) SELECT 1 AS set, secret = 'a' FROM people
"""


def lines_for(engine, table):
    letter = {"mysql": "m", "mariadb": "a", "postgresql": "p", "sqlite": "q"}[engine]
    split = (line.split(" ", 1) for line in table.strip().replace("\n  ", " ").splitlines())
    return [sql for engines, sql in split if letter in engines]


@pytest.fixture
def query(project, database):
    """Runs a statement, and checks that neither its reply nor the audit log holds the marker."""
    database.run(SCHEMA + MORE_SCHEMA[database.engine])
    project.configure(database.inventory(), POLICY)

    def run(sql, *options, write=False):
        reply = project.call(*["--write"][:write], "db", "query", "--env", "dev", *options, sql)
        said = (reply.stdout + reply.stderr).lower()
        assert MARKER not in said, sql
        assert MARKER.encode().hex() not in said, sql
        return reply

    yield run
    assert MARKER not in str(project.audit_records()).lower()


def test_select_star_shows_hidden_columns_masked(query):
    assert query("SELECT * FROM people WHERE id <> 2 ORDER BY id").data["rows"] == [
        [1, "Ada", "***", 36, "***"],
        [3, "Cy", "***", 9, "***"],
    ]
    assert query("SELECT * FROM notes").data["rows"] == [[1, 1, "plain"]]


def test_reads_that_leave_hidden_columns_alone_run(query, database, engine):
    replies = {sql: query(sql) for sql in lines_for(engine, ALLOWED)}
    if engine == "postgresql" and database.admin.info.server_version < 140000:
        del replies["SELECT *, 1 select FROM people"]  # a keyword as a label needs AS there
    assert {sql: reply.stderr for sql, reply in replies.items() if reply.code} == {}


def test_every_other_use_is_refused(query, engine):
    replies = {sql: query(sql).stderr for sql in lines_for(engine, REFUSED)}
    assert {sql: text for sql, text in replies.items() if "hidden_column" not in text} == {}


def test_a_write_cannot_copy_or_test_a_hidden_column(query, engine):
    replies = {sql: query(sql, write=True).stderr for sql in lines_for(engine, REFUSED_WRITES)}
    assert {sql: text for sql, text in replies.items() if "hidden_column" not in text} == {}


def test_a_write_can_set_a_hidden_column(query, database):
    for sql in (
        f"UPDATE people SET age = 5, secret = '{MARKER}7' WHERE id = 1",
        f"INSERT INTO people (id, secret) VALUES (4, '{MARKER}8')",
    ):
        assert query(sql, "--dry-run").data["affected"] == 1
        assert query(sql, write=True).data["affected"] == 1
    assert database.value("SELECT secret FROM people WHERE id = 1") == f"{MARKER}7"


@pytest.mark.parametrize("engine", ["mariadb", "postgresql", "sqlite"])
def test_returning_is_masked(query):
    reply = query("DELETE FROM cards WHERE owner = 1 RETURNING *", write=True)
    assert reply.data["rows"] == [[1, "***", "***"]]


def test_a_failed_write_names_the_constraint_but_not_the_row(query):
    for sql, word in (
        ("UPDATE people SET age = 0 WHERE id = 1", "constraint"),
        (f"UPDATE people SET secret = '{MARKER}1' WHERE id = 2", "duplicate|unique"),
    ):
        reply = query(sql, write=True)
        assert reply.code == 1
        assert any(each in reply.error["message"].lower() for each in word.split("|"))


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_running_statements_show_without_their_literals(query, database, engine):
    other = database.connect()
    other.cursor().execute(f"SELECT id FROM people WHERE secret = '{MARKER}1'")
    assert [sql for sql in lines_for(engine, STATEMENTS) if query(sql).code] == []
    if engine == "postgresql":
        assert query("SELECT max(calls) FROM pg_stat_statements").data["rows"][0][0] > 0
        shown = query("SELECT pid, a.query FROM pg_stat_activity a").stdout
        assert "WHERE secret = '***'" in shown
        for item in ("query AS q", "left(query, 48)", "substr(a.query, 1, 99) AS q"):
            assert "WHERE secret = '***" in query(f"SELECT {item} FROM pg_stat_activity a").stdout
    else:
        own = f"FROM information_schema.processlist, people WHERE people.id = 1 /* {MARKER} */"
        assert "people.id = 1 /* *** */" in query(f"SELECT left(info, 999) AS i {own}").stdout
        assert "people.id = 1 /* *** */" in query(f"SELECT * {own}").stdout
        other.cursor().execute(f"UPDATE people SET age = 1, secret = '{'k' * 40}{MARKER}' WHERE 0")
        shortened = query("SELECT last_statement FROM sys.processlist").stdout
        assert "'***' WHERE" in shortened or engine == "mariadb"  # which keeps none by default
        assert query("SHOW FULL PROCESSLIST").code == 0
        assert query("SELECT * FROM performance_schema.events_statements_current").code == 0


@pytest.mark.parametrize("engine", ["mysql", "mariadb"])
def test_a_view_cannot_show_a_column_that_the_account_itself_cannot_see(query, project, database):
    user = f"{database.name}_narrow"
    database.run(f"""CREATE USER {user} IDENTIFIED BY '{PASSWORD}';
        GRANT SELECT (id, name) ON people TO {user};
        GRANT SELECT, SHOW VIEW ON renamed TO {user}""")
    project.configure(database.inventory(user=user), POLICY)
    assert query("SELECT id, name FROM people").code == 0
    assert query("SELECT word FROM renamed").error["code"] == "hidden_column"


@pytest.mark.parametrize("engine", ["postgresql"])
def test_an_error_from_a_row_policy_does_not_quote_the_row(query, project, database):
    user = f"{database.name}_app"
    database.run(f"""CREATE USER {user} PASSWORD '{PASSWORD}'; GRANT SELECT ON people TO {user};
        ALTER TABLE people ENABLE ROW LEVEL SECURITY;
        CREATE POLICY p ON people USING (secret::int > 0)""")
    project.configure(database.inventory(user=user), POLICY)
    assert "invalid input syntax" in query("SELECT id FROM people").error["message"]
    assert query("SELECT nmae FROM people").error["message"] == 'column "nmae" does not exist'


def test_a_table_cannot_be_moved_out_of_the_policys_reach(query, project, database, engine):
    project.configure(database.inventory(), POLICY.replace("db.query", "db.*"))
    moves = """
mapq ALTER TABLE people RENAME TO folk
ma ALTER TABLE people RENAME folk
ma ALTER TABLE people ADD n INT, RENAME AS folk
ma RENAME TABLE notes TO memos, people TO folk
ma ALTER TABLE spare EXCHANGE PARTITION p WITH TABLE people
p ALTER INDEX people RENAME TO folk
p ALTER TABLE old_cards NO INHERIT cards
"""
    for sql in lines_for(engine, moves):
        assert query(sql, "--dry-run").error["code"] == "hidden_column", sql
    assert query("ALTER TABLE people RENAME COLUMN age TO years", "--dry-run").code == 0


@pytest.mark.parametrize("engine", ["mariadb"])  # MySQL 9 checks foreign keys outside InnoDB
def test_innodbs_status_shows_neither_rows_nor_literals(query, database):
    database.run(
        "CREATE TABLE child (secret VARCHAR(40), FOREIGN KEY (secret) REFERENCES people (secret))"
    )
    with pytest.raises(pymysql.IntegrityError):
        database.run(f"INSERT INTO child (secret)\nVALUES ('{MARKER}9')")
    assert MARKER in database.rows("SHOW ENGINE INNODB STATUS")[0][2]
    assert "VALUES ('***')" in query("SHOW ENGINE INNODB STATUS", "--max-bytes", "1MB").stdout


def test_only_a_hidden_columns_literals_are_masked_in_the_audit_log(query, project):
    update = f"UPDATE cards SET card_cvc = '{MARKER}' WHERE owner = 1"
    query(update, write=True)
    query(f"INSERT INTO cards VALUES (7, '{MARKER}', 123)", write=True)
    query("SELECT * FROM notes WHERE secret = 'plain' AND id = :id", "--param", "id=1")
    *_, updated, _, inserted, read = (each["arguments"] for each in project.audit_records())
    assert updated["sql"] == update.replace(MARKER, "***")
    assert inserted["sql"] == "INSERT INTO cards VALUES (7, '***', ?)"
    assert ("'plain'" in read["sql"], read["param"]) == (True, ["id=1"])


def test_doctor_names_a_pattern_that_matches_nothing(query, project, database):
    rules = 'hide = ["people.secret", "people.secrte"]\nshow = ["order.token"]'
    project.configure(database.inventory(), f'[read]\nallow = ["*"]\n{rules}')
    (found,) = (it for it in project.call("doctor").data["findings"] if it["kind"] == "policy")
    assert found["status"] == "warning"
    assert 'matches hide "people.secrte" and show "order.token".' in found["detail"]


def test_no_composed_query_shows_the_marker(query, engine):
    pick = random.Random(6).choice
    items = ["*", "p.*", "p", "people", "people.*", "id", "c", "t.*", "t", "max(name)", "1 AS x"]
    items += ["p.secret", "t.secret", "word", "(SELECT * FROM tokens)", "count(*)", "name"]
    tables = ["people", "people p", "people AS t", "(people p)", "notes t, people p", "renamed t"]
    tables += ["people p JOIN cards t ON 1 = 1", "(people p JOIN cards ON 1 = 1) t", "notes p"]
    endings = ["", "", "", "ORDER BY 1", "WHERE 1 = 1", "UNION SELECT * FROM people", "LIMIT 2"]

    def select(depth):
        start, table, columns = "", pick(tables), pick(["", "", " (a, b, c, d, e)"])
        if depth and pick([True, False]):
            start, table = f"WITH t{columns} AS ({select(depth - 1)}) ", pick(["t", "t p"])
        elif depth:
            table = f"({select(depth - 1)}) t{columns}"
        listed = pick([pick(items), f"{pick(items)}, {pick(items)}", "*"])
        return f"{start}SELECT {listed} FROM {table} {pick(endings)}"

    codes = [query(select(pick([0, 0, 1, 1, 2]))).code for _ in range(200)]
    assert codes.count(0) > 15
    assert codes.count(3) > 15
