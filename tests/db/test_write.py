import signal
import socket
import threading
from contextlib import suppress

import pytest

from tests.support.databases import PASSWORD, SERVER_ENGINES, series
from tests.support.waiting import eventually

POLICY = """[ceilings]
write_rows = 50
lock_wait = "60s"
[read]
allow = ["*"]
[write]
default = "ask"
"""
servers = pytest.mark.parametrize("engine", SERVER_ENGINES)
mysql_family = pytest.mark.parametrize("engine", ["mysql", "mariadb"])
WRITE = ("--write", "db", "query", "--env", "dev")


@pytest.fixture
def write(project, database):
    database.run(
        "CREATE TABLE items (id INT PRIMARY KEY, qty INT);"
        f"INSERT INTO items SELECT n, 0 FROM ({series(database.engine, 100)}) s"
    )
    project.configure(database.inventory(), POLICY)
    return lambda *argv: project.call(*WRITE, *argv)


def total(database):
    return database.value("SELECT sum(qty) FROM items")


def test_without_write_nothing_changes(project, write, database):
    reply = project.call("db", "query", "UPDATE items SET qty = 1 WHERE id = 1")
    assert (reply.code, reply.error["code"], total(database)) == (3, "write_required", 0)


def test_a_script_counts_matched_rows_and_commits_once(write, database):
    script = """UPDATE items SET qty = 0 WHERE id < 3; INSERT INTO items VALUES (200, :qty);
        DELETE FROM items WHERE id = 9;"""
    assert write("--expect-rows", "4", "--param", "qty=7", script).data["affected"] == 4
    assert total(database) == 7


def test_a_failing_statement_takes_the_script_back(write, database):
    reply = write("UPDATE items SET qty = 5 WHERE id = 1; INSERT INTO items VALUES (2, 0)")
    assert (reply.code, reply.error["statement"], total(database)) == (1, 2, 0)


def test_each_row_guard_rolls_back(write, database):
    for code, *argv in (
        ("unexpected_rows", "--expect-rows", "1", "UPDATE items SET qty = 1 WHERE id < 3"),
        ("too_many_rows", "UPDATE items SET qty = 1 WHERE id <= 51"),
        ("too_many_rows", "--expect-rows", "100", "UPDATE items SET qty = 1"),
        ("expect_rows_required", "UPDATE items SET qty = 1"),
    ):
        reply = write(*argv)
        assert (reply.code, reply.error["code"], total(database)) == (3, code, 0)
    assert write("UPDATE items SET qty = 1 WHERE id <= 50").data["affected"] == 50


@pytest.mark.parametrize("engine", ["mysql", "postgresql", "sqlite"])
def test_a_write_that_starts_with_with_is_counted(write):
    sql = "WITH few AS (SELECT 3 AS n) DELETE FROM items WHERE id <= (SELECT n FROM few)"
    assert write(sql).data["affected"] == 3


@pytest.mark.parametrize("engine", ["postgresql"])
def test_rows_that_the_server_leaves_out_of_its_count_are_counted(write, database):
    inner = "UPDATE items SET qty = 1 WHERE id <= 3"
    for sql in (
        f"WITH changed AS ({inner} RETURNING 1) SELECT count(*) FROM changed",
        f"WITH changed AS ({inner}) DELETE FROM items WHERE id < 0",
        f"DO $$BEGIN {inner}; END$$",
    ):
        assert write("--expect-rows", "0", sql).error["code"] == "unexpected_rows"
        assert write("--dry-run", sql).data.get("affected") in (None, 3)
        assert write("--expect-rows", "3", sql).data["affected"] == 3


@pytest.mark.parametrize("rule", ["CASCADE", "SET NULL"])
def test_cascades_count_towards_the_ceiling(write, database, rule):
    database.run(
        "CREATE TABLE parts (id INT PRIMARY KEY, item INT,"
        f" FOREIGN KEY (item) REFERENCES items (id) ON DELETE {rule});"
        "INSERT INTO parts SELECT id, CASE WHEN id <= 60 THEN 1 ELSE 2 END FROM items"
    )
    assert write("DELETE FROM items WHERE id = 1").error["code"] == "too_many_rows"
    assert database.value("SELECT count(item) FROM parts") == 100
    reply = write("--expect-rows", "1", "DELETE FROM items WHERE id = 2")
    assert (reply.data["affected"], reply.data["touched"]) == (1, 41)


def test_what_a_trigger_changes_counts_towards_the_ceiling(write, database, engine):
    body = "UPDATE items SET qty = 1 WHERE id <= NEW.n;"
    database.run("CREATE TABLE events (n INT)")
    action = f"BEGIN {body} END"
    if engine == "postgresql":
        database.run(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$BEGIN {body} RETURN NULL; END$$"
        )
        action = "EXECUTE FUNCTION f()"
    database.run(f"CREATE TRIGGER t AFTER INSERT ON events FOR EACH ROW {action}")
    assert write("INSERT INTO events VALUES (60)").error["code"] == "too_many_rows"
    assert total(database) == 0
    assert write("INSERT INTO events VALUES (10)").data["touched"] == 11


@pytest.mark.parametrize("engine", ["mariadb", "postgresql", "sqlite"])
def test_a_committed_write_exits_0_though_its_rows_are_cut(write, database):
    reply = write("--limit", "2", "DELETE FROM items WHERE id <= 5 RETURNING qty")
    assert reply.code == 0
    assert (reply.data["affected"], reply.data["rows"]) == (5, [[0], [0]])
    assert reply.data["truncated"]
    assert database.value("SELECT count(*) FROM items") == 95


def test_ddl_is_the_verb_db_admin(project, write, database):
    assert write("CREATE TABLE fresh (n INT)").code == 0
    project.configure(database.inventory(), POLICY + 'deny = ["db.admin"]\n')
    assert write("DROP TABLE fresh").error["code"] == "policy_denied"
    assert database.rows("SELECT * FROM fresh") == []


def test_the_plan_says_what_cannot_be_rolled_back_and_it_runs(write, engine):
    sql = {
        "postgresql": "CREATE INDEX CONCURRENTLY by_qty ON items (qty)",
        "sqlite": "VACUUM",
    }.get(engine, "ALTER TABLE items ADD note TEXT")
    assert "cannot be rolled back" in write("--dry-run", sql).data["steps"][0]["summary"]
    assert write("--expect-rows", "0", sql).error["code"] == "cannot_roll_back"
    assert write(sql).code == 0


@mysql_family
def test_on_myisam_the_guards_act_beforehand_and_a_partial_write_is_reported(write, database):
    database.run("ALTER TABLE items ENGINE = MyISAM")
    assert write("--expect-rows", "1", "UPDATE items SET qty = 1 WHERE id < 3").code == 3
    assert write("UPDATE items SET qty = 1 WHERE id <= 51").code == 3
    assert total(database) == 0
    reply = write("INSERT INTO items VALUES (200, 5), (1, 0)")
    assert (reply.code, reply.error["code"], total(database)) == (1, "partly_applied", 5)


def test_a_write_that_waits_for_a_lock_times_out_and_changes_nothing(write, database):
    holder = database.connect().cursor()
    holder.execute("BEGIN")
    holder.execute("UPDATE items SET qty = 0 WHERE id = 2")
    reply = write("--timeout", "300ms", "UPDATE items SET qty = 1 WHERE id < 3")
    holder.execute("ROLLBACK")
    assert (reply.code, reply.error["code"], total(database)) == (5, "timeout", 0)


@servers
def test_ctrl_c_before_the_commit_is_known_to_have_changed_nothing(project, write, database):
    holder = database.connect().cursor()
    holder.execute("BEGIN")
    holder.execute("INSERT INTO items VALUES (200, 0)")
    script = "UPDATE items SET qty = 1 WHERE id = 1; INSERT INTO items VALUES (200, 4711)"
    process = project.start(*WRITE, "--timeout", "60s", script)
    eventually(lambda: database.is_running("4711"))
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    eventually(lambda: not database.is_running("4711"), 5)
    holder.execute("ROLLBACK")
    assert total(database) == 0


@pytest.fixture
def port_that_drops_commits(database):
    """A relay to the server that delivers a COMMIT, but not its answer."""

    def pass_on(source, target, committed):
        with suppress(OSError), source:
            while (data := source.recv(65536)) and not committed.is_set():
                if b"COMMIT" in data[:16]:
                    committed.set()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", database.server.port))
                committed = threading.Event()
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=pass_on, args=(*ends, committed), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


@servers
def test_a_connection_lost_at_commit_exits_7(project, write, database, port_that_drops_commits):
    inventory = database.inventory(url=database.url(port=port_that_drops_commits))
    project.configure(inventory + 'tls = { mode = "off" }\n', POLICY)
    reply = write("UPDATE items SET qty = qty + 1 WHERE id = 1")
    assert (reply.code, reply.error["code"], total(database)) == (7, "commit_unknown", 1)


@servers
def test_the_write_accounts_secret_is_fetched_only_to_write(project, write, database):
    user = f"reader_{database.name}"
    identified = "PASSWORD" if database.engine == "postgresql" else "IDENTIFIED BY"
    database.run(f"CREATE USER {user} {identified} '{PASSWORD}'; GRANT SELECT ON items TO {user}")
    account = 'write = { user = "boss", password = "env:WRITER" }\n'
    project.configure(database.inventory(user=user) + account, POLICY)
    sql = "UPDATE items SET qty = 1 WHERE id = 1"
    assert write("--dry-run", sql).data["affected"] == 1
    assert write(sql).code == 4
    project.environ["WRITER"] = PASSWORD
    assert (write(sql).code, total(database)) == (0, 1)


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_write_account_that_reads_quotes_differently_is_refused(project, write, database):
    user = f"odd_{database.name}"
    database.run(
        f"CREATE USER {user} SUPERUSER PASSWORD '{PASSWORD}';"
        f"ALTER ROLE {user} SET standard_conforming_strings = off"
    )
    account = f'write = {{ user = "{user}", password = "file:{database.password_file}" }}\n'
    project.configure(database.inventory() + account, POLICY)
    reply = write("UPDATE items SET qty = length('\\') WHERE id = 1 --')")
    assert (reply.error["code"], total(database)) == ("quoting_differs", 0)


@pytest.fixture
def plain_writer(project, write, database):
    """An account that may change rows, and so cannot see MySQL's triggers."""
    user = f"plain_{database.name}"
    database.run(
        f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}';"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {database.name}.* TO {user};"
        "CREATE TABLE events (n INT)"
    )
    project.configure(database.inventory(user=user), POLICY)


PARTS = """CREATE TABLE parts (id INT PRIMARY KEY, item INT,
        FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE);
    INSERT INTO parts SELECT id, CASE WHEN id <= 60 THEN 1 ELSE 2 END FROM items;"""
ON_EVENT = "CREATE TRIGGER t AFTER INSERT ON events FOR EACH ROW"


@mysql_family
def test_a_trigger_that_the_account_cannot_see_counts_too(write, database, plain_writer):
    database.run(f"{ON_EVENT} UPDATE items SET qty = 1 WHERE id <= NEW.n")
    assert write("INSERT INTO events VALUES (60)").error["code"] == "too_many_rows"
    script = "INSERT INTO events VALUES (30); DELETE FROM items WHERE id > 70"
    assert write(script).error["code"] == "too_many_rows"
    assert total(database) == 0
    assert write("INSERT INTO events VALUES (10)").data["touched"] == 11


@mysql_family
def test_cascades_that_a_trigger_sets_off_count_too(write, database, plain_writer):
    database.run(f"{PARTS} {ON_EVENT} DELETE FROM items WHERE id = NEW.n")
    assert write("INSERT INTO events VALUES (0)").code == 0
    reply = write("INSERT INTO events VALUES (1)")
    if database.engine == "mariadb" or database.value("SELECT @@version").startswith("8."):
        assert reply.error["code"] == "cannot_count_rows"
        database.run(reply.error["hint"])
        reply = write("INSERT INTO events VALUES (1)")
    assert reply.error["code"] == "too_many_rows"
    assert database.value("SELECT count(*) FROM parts") == 100
    assert write("INSERT INTO events VALUES (2)").data["touched"] == 42


@mysql_family
def test_a_cascade_beside_a_trigger_is_counted_once(write, database):
    database.run(
        f"{PARTS} CREATE TABLE events (n INT);"
        "CREATE TRIGGER t AFTER DELETE ON items FOR EACH ROW INSERT INTO events VALUES (1)"
    )
    assert write("DELETE FROM items WHERE id = 2").data["touched"] == 42


@mysql_family
def test_a_value_that_the_server_cut_to_fit_is_reported(write):
    reply = write("UPDATE IGNORE items SET qty = 99999999999 WHERE id = 1")
    assert "Out of range value for column 'qty'" in reply.json["warnings"][0]
    assert "warnings" not in write("UPDATE items SET qty = 1 WHERE id = 1").json


@mysql_family
def test_a_missing_privilege_is_not_blamed_on_the_statement(write, plain_writer):
    assert "privilege" in write("DROP TABLE events").error["hint"]


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_timeout_points_to_the_activity_of_its_own_environment(project, write, database):
    database.connect().execute("BEGIN; LOCK items")
    for reply in (
        write("--timeout", "200ms", "DELETE FROM items WHERE id = 1"),
        project.call("db", "query", "--timeout", "200ms", "SELECT * FROM items"),
    ):
        assert "`opscli db activity --env dev`" in reply.error["hint"]
