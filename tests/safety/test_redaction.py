import pytest

from opscli.safety.hiding import Hiding
from opscli.safety.policy import ReadRules
from opscli.safety.redaction import redact_sql, secret_placeholders


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE USER 'a'@'%' IDENTIFIED BY 'hunter2'",
        'ALTER USER a IDENTIFIED WITH caching_sha2_password BY "hunter2" REPLACE "hunter2"',
        "CREATE USER a IDENTIFIED BY 'it\\'s hunter2'",
        "CREATE USER a IDENTIFIED VIA ed25519 USING PASSWORD('hunter2')",
        "SET PASSWORD FOR 'a'@'h' = 'hunter2'",
        "CHANGE MASTER TO MASTER_PASSWORD='hunter2', MASTER_USER='r'",
        "alter role a with encrypted password /* x */ E'it\\'s hunter2'",
        "ALTER ROLE a PASSWORD $pw$it's hunter2$pw$",
        "ALTER ROLE a PASSWORD 'C:\\'; ALTER ROLE b PASSWORD 'hunter2'",
        "ALTER ROLE a PASSWORD -- new\n 'hunter2'",
        "/* don't */ ALTER ROLE a PASSWORD 'hunter2",
        "CREATE USER MAPPING FOR a SERVER s OPTIONS (user 'u', password 'hunter2')",
        "CREATE SUBSCRIPTION s CONNECTION 'host=h password=hunter2' PUBLICATION p",
        "SELECT dblink('postgresql://u:hunter2@h/d', 'SELECT 1')",
        "UPDATE users SET password_hash = md5('hunter2') WHERE id = 1",
        "UPDATE users SET \"password\" = 'hunter2' WHERE id = 1",
        "INSERT INTO users (name, password) VALUES ('a', 'hunter2')",
        "SELECT set_config('app.jwt_secret', 'hunter2', false)",
        "UPDATE t SET c = json_set(c, '$.password', 'hunter2')",
        """UPDATE t SET c = '{"api_key": "hunter2"}'""",
        "SELECT id FROM api_keys WHERE value = 'hunter2'",
        "SELECT http_get('https://example.com', 'Bearer hunter2')",
        "CALL set_password(1, 'hunter2')",
        "SELECT 1 /* the password is hunter2 */",
        "UPDATE users SET password = 'x' -- it was hunter2",
        "DO $$ BEGIN ALTER ROLE a PASSWORD 'hunter2'; END $$",
        "DO 'BEGIN ALTER ROLE a PASSWORD ''hunter2''; END'",
    ],
)
def test_passwords_are_taken_out(sql):
    assert "hunter2" not in redact_sql(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM users WHERE password_changed_at > '2024-01-01'",
        "UPDATE orders SET note = 'call back' WHERE id = 4",
        "UPDATE users SET password = NULL WHERE name = 'a'",
        "SELECT 1 FROM information_schema.columns WHERE column_name IN ('password', 'name')",
        "CREATE TABLE t (password varchar(255), n int DEFAULT 555) -- for the password reset",
        "INSERT INTO orders VALUES (100, 'new')",
        "SELECT 1 FROM assets WHERE kind = 'Bearer shares'",
        "UPDATE tickets SET state = 'identified' WHERE kind = 'bug'",
    ],
)
def test_other_statements_are_left_whole(sql):
    assert redact_sql(sql) == sql


def test_a_redacted_statement_keeps_what_an_approver_needs():
    sql = "ALTER USER a IDENTIFIED BY 'x'; UPDATE u SET password = 'y' WHERE name = 'b'"
    assert redact_sql(sql) == sql.replace("'x'", "'***'").replace("'y'", "'***'")


def test_a_password_is_no_cover_for_the_rest_of_a_statement():
    insert = "INSERT INTO u (role, password, n) VALUES ('admin', md5('x'), 'y'), ('b', 'x', 'z')"
    assert redact_sql(insert) == insert.replace("'x'", "'***'")
    assert "DROP TABLE u" in redact_sql("DO $$ BEGIN password = 1; DROP TABLE u; END $$")
    assert "may hide" in redact_sql("UPDATE u SET password = 'a\\', admin = 1 WHERE b = 'c'")
    assert secret_placeholders("UPDATE u SET password = :p WHERE id = :id") == {"p"}


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE people SET name = 'a', ssn = 'X' WHERE id = 4 AND 'X' = ssn",
        "SELECT 1 FROM people WHERE (age = 3 OR ssn IN ('X', 'X')) AND id BETWEEN 1 AND 2 LIMIT 5",
        "SELECT 1 FROM people WHERE ssn BETWEEN 'X' AND 'X' OR ssn IS DISTINCT FROM 'X'",
        "UPDATE people SET ssn = CASE name WHEN 'X' THEN 'X' ELSE lower('X') END, age = 5",
        "UPDATE people SET ssn = v.s FROM (VALUES ('X')) v(s) WHERE name = 'a'",
        "WITH v AS (SELECT 'X' AS s) UPDATE people SET ssn = (SELECT s FROM v LIMIT 1)",
        "INSERT INTO people (id, ssn, name) SELECT 1, 'X', 'a' UNION SELECT 2, 'X', 'b'",
        "INSERT INTO people (id, ssn) VALUES (1, 'X') ON DUPLICATE KEY UPDATE age = 1, ssn = 'X'",
        "INSERT INTO people VALUES ('X', 'X')",
        "MERGE INTO people USING t ON a = 1 WHEN NOT MATCHED THEN INSERT (id, ssn) VALUES (1, 'X')",
        "SELECT 1 FROM vault WHERE anything = 'X' LIMIT 3",
        "SELECT 1 FROM orders WHERE token = 'a' AND id = 100",
    ],
)
def test_only_a_literal_that_may_be_a_hidden_columns_is_masked(sql):
    hiding = Hiding(ReadRules(hide=("people.ssn", "vault.*"), show=("orders.token",)))
    assert redact_sql(sql, hiding=hiding) == sql.replace("'X'", "'***'")


@pytest.mark.parametrize("cell", ["'a), (b'", "-1.5", "NULL", "now()", "'it''s $1'", "lower('A')"])
def test_each_row_of_a_long_insert_is_masked_by_position(cell):
    rows = [f"({cell}, 'X', {n}00, 'host=a password=X')" for n in range(1, 5)]
    sql = f"INSERT INTO u (a, password, n, link) VALUES {', '.join(rows)}"
    assert redact_sql(sql) == sql.replace("X", "***")


def test_a_literal_that_one_way_of_quoting_calls_secret_is_masked_whole():
    for n in range(20):
        sql = f"WITH v AS (VALUES ('p://u{n}:b@h', 'a\\')) INSERT INTO u (password) SELECT * FROM v"
        assert "p://" not in redact_sql(sql)


def test_every_literal_can_be_masked():
    sql = 'SELECT "t".a1 FROM t WHERE b = \'x\' AND c IN (42, 0xFF, "y") AND d = $$z$$'
    masked = "SELECT \"t\".a1 FROM t WHERE b = '***' AND c IN (?, ?, '***') AND d = '***'"
    assert redact_sql(sql, literals=True) == masked
