"""An undo that is offered restores everything, whatever the account can see."""

import json
import threading

import pytest

from tests.support.databases import PASSWORD, series
from tests.support.fixes import Fixes
from tests.support.relay import Relay

mysql_family = pytest.mark.parametrize("engine", ["mysql", "mariadb"])


@pytest.fixture
def app(fixes, plain_reader):
    """An application's account: it changes rows in one schema, and owns nothing."""
    fixes.database.run(f"GRANT INSERT, UPDATE, DELETE ON {fixes.database.name}.* TO {plain_reader}")
    fixes.configure(user=plain_reader, more="[ceilings]\nwrite_rows = 50")
    return plain_reader


@pytest.fixture
def elsewhere(fixes, database_servers):
    """Makes a table that refers to orders from another schema."""
    other = database_servers.create(fixes.engine)

    def make(rule, rows):
        other.run(
            "CREATE TABLE notes (parent INT, "
            f"FOREIGN KEY (parent) REFERENCES {fixes.database.name}.orders (id) {rule});"
            f"INSERT INTO notes SELECT 1 FROM ({series(fixes.engine, rows)}) s"
        )
        return other

    yield make
    other.drop()


@mysql_family
def test_an_applications_account_is_promised_undo_where_nothing_is_hidden(fixes, app):
    fixes.child("items", "orders", "", "(1, 5)")
    for sql in (
        "UPDATE orders SET total = 1 WHERE id < 3",
        "UPDATE orders SET id = 70 WHERE id = 1",
        "DELETE FROM orders WHERE id < 3",
        "DELETE FROM items WHERE id = 1",
        "INSERT INTO orders (status) VALUES ('a')",
    ):
        assert fixes.round_trip(sql, "orders", "items")["undo"]["possible"] is True, sql


@mysql_family
@pytest.mark.parametrize("rule", ["ON DELETE CASCADE", "ON DELETE SET NULL"])
def test_a_hidden_cascade_is_not_promised_and_cannot_pass_the_ceiling(fixes, app, elsewhere, rule):
    other, sql = elsewhere(rule, 60), "DELETE FROM orders WHERE id = 1"
    undo = fixes.preview(sql)["undo"]
    assert undo["possible"] is None
    assert fixes.attempt(sql).error["code"] in ("too_many_rows", "cannot_count_rows")
    assert other.value("SELECT count(parent) FROM notes") == 60
    other.run("DELETE FROM notes LIMIT 55")
    reply = fixes.attempt(sql)
    assert reply.code == 3 or not (
        "command" in reply.data["undo"] or reply.data["undo"]["possible"]
    )
    fixes.database.run(undo["grant"])
    assert "notes" in fixes.preview("DELETE FROM orders WHERE id = 2")["undo"]["reason"]


def test_other_sessions_writes_change_no_outcome_on_mysql_8(project, database_servers, request):
    database = database_servers.create("mysql", release="oldest")
    request.addfinalizer(database.drop)
    user = f"app_{database.name}"
    database.run(
        f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}';"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {database.name}.* TO {user};"
        f"CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE hot AS {series('mysql', 100)}"
    )
    fixes = Fixes(project, database)
    fixes.configure(user=user, more="[ceilings]\nwrite_rows = 5")
    done, application = threading.Event(), database.connect().cursor()

    def work():
        while not done.is_set():
            application.execute("UPDATE hot SET n = n + 1")

    def outcomes():
        database.run("DELETE FROM t; INSERT INTO t VALUES (1)")
        writes = ("INSERT INTO t VALUES (2)", "UPDATE t SET id = 3 WHERE id = 1")
        undos = [
            fixes.round_trip(it, "t")["undo"] for it in (*writes, "DELETE FROM t WHERE id = 1")
        ]
        return [(undo["possible"], "not_restored" in undo) for undo in undos]

    quiet, thread = outcomes(), threading.Thread(target=work)
    thread.start()
    request.addfinalizer(thread.join)
    request.addfinalizer(done.set)
    assert outcomes() == quiet == [(True, False), (True, True), (True, True)]
    database.run(f"REVOKE ALL ON {database.name}.* FROM {user}; GRANT ALL ON t TO {user}")
    assert fixes.round_trip("DELETE FROM t WHERE id = 1", "t")["undo"]["possible"] is None


@pytest.mark.parametrize("engine", ["mysql", "mariadb", "postgresql"])
def test_many_rows_go_back_in_few_round_trips(fixes):
    fixes.database.run(
        f"INSERT INTO orders SELECT n + 10, n, NULL, n FROM ({series(fixes.engine, 500)}) s"
    )
    with Relay(fixes.database.server.port) as relay:
        fixes.configure(url=fixes.database.url(port=relay.port))
        fixes.round_trip("UPDATE orders SET total = total + 1, status = 'new' WHERE id > 0")
        assert relay.round_trips < 150


@mysql_family
def test_undo_does_not_cascade_to_rows_that_it_cannot_see(fixes, app, elsewhere):
    write = fixes.write("INSERT INTO orders (id) VALUES (9)")
    other = elsewhere("ON DELETE CASCADE", 1)
    other.run("INSERT INTO notes VALUES (9)")
    reply = fixes.undo(write)
    assert (reply.error["code"], other.value("SELECT count(*) FROM notes")) == ("undo_cascades", 2)
    assert reply.error["hint"].startswith("GRANT")


@mysql_family
@pytest.mark.parametrize(
    ("trigger", "sql"),
    [
        ("BEFORE INSERT", "DELETE FROM pay WHERE id = 1"),
        ("BEFORE UPDATE", "UPDATE pay SET note = 'b' WHERE id = 1"),
    ],
)
def test_a_hidden_trigger_that_stamps_rows_rules_undo_out(fixes, app, trigger, sql):
    fixes.database.run(
        "CREATE TABLE pay (id INT PRIMARY KEY, note TEXT, made DATE);"
        "INSERT INTO pay VALUES (1, 'a', CURRENT_DATE);"
        f"CREATE TRIGGER stamp {trigger} ON pay FOR EACH ROW SET NEW.made = CURRENT_DATE"
    )
    assert not fixes.preview(sql)["undo"]["possible"]
    undo = fixes.write(sql).data["undo"]
    assert undo["possible"] is False
    assert fixes.engine == "mariadb" or "GRANT TRIGGER" in undo["grant"]
    assert fixes.database.value("SELECT count(*) FROM pay WHERE note = 'a'") == 0


@mysql_family
def test_a_hidden_trigger_of_the_opposite_statement_is_found_without_firing(fixes, app):
    fixes.log_trigger("INSERT")
    fixes.database.run("ALTER TABLE log ENGINE = MyISAM")
    assert fixes.write("DELETE FROM orders WHERE id = 1").data["undo"]["possible"] is False
    assert fixes.contents("log") == [[]]
    assert fixes.round_trip("UPDATE orders SET total = 1 WHERE id = 2")["undo"]["possible"] is True


@pytest.mark.parametrize("engine", ["mysql", "mariadb", "postgresql"])
def test_an_account_that_could_not_run_the_undo_is_not_promised_it(fixes, plain_reader):
    fixes.database.run(f"GRANT UPDATE, DELETE ON orders TO {plain_reader}")
    fixes.configure(user=plain_reader)
    sql = "DELETE FROM orders WHERE id = 1"
    assert "INSERT privilege" in fixes.preview(sql)["undo"]["reason"]
    assert fixes.write(sql).data["undo"]["possible"] is False


@pytest.mark.parametrize("engine", ["mysql", "mariadb", "sqlite"])
def test_an_orphan_that_would_not_go_back_is_deleted_only_without_undo(fixes):
    fixes.child("items", "orders", "", "(1, 1)")
    off = "PRAGMA foreign_keys = OFF" if fixes.engine == "sqlite" else "SET foreign_key_checks = 0"
    fixes.database.run(f"{off}; INSERT INTO items VALUES (2, 99)")
    fixes.round_trip("DELETE FROM items WHERE id = 1", "items")
    assert fixes.attempt("DELETE FROM items WHERE id = 2").error["code"] == "undo_not_saved"
    assert fixes.write("DELETE FROM items WHERE id = 2", "--no-undo").data["affected"] == 1


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_row_that_breaks_a_not_valid_constraint_is_not_promised_back(fixes):
    fixes.database.run("ALTER TABLE orders ADD CHECK (total > 15) NOT VALID")
    assert fixes.preview("DELETE FROM orders WHERE id = 1")["undo"]["possible"] is None
    assert fixes.round_trip("DELETE FROM orders WHERE id = 2")["undo"]["possible"] is True
    assert fixes.write("DELETE FROM orders WHERE id = 1").data["undo"]["possible"] is False


def test_constraints_that_are_not_enforced_are_not_relied_on(project, database_servers):
    database = database_servers.create("postgresql", release="newest")
    fixes = Fixes(project, database)
    database.run(
        "CREATE TABLE a (id INT PRIMARY KEY); INSERT INTO a VALUES (1);"
        "CREATE TABLE b (a INT REFERENCES a ON DELETE CASCADE NOT ENFORCED, n INT UNIQUE);"
        "INSERT INTO b VALUES (1, NULL), (1, NULL); ALTER TABLE b ADD NOT NULL n NOT VALID"
    )
    assert "cascades" not in fixes.first("DELETE FROM a WHERE id = 1")
    assert fixes.round_trip("DELETE FROM a WHERE id = 1", "a", "b")["undo"]["possible"] is True
    assert "no primary key" in fixes.preview("DELETE FROM b WHERE a = 1")["undo"]["reason"]
    database.run("ALTER TABLE b ADD CHECK (a > 1) NOT ENFORCED")
    described = project.call("db", "describe", "b").stdout
    assert (described.count('"enforced":false'), described.count('"validated":false')) == (2, 1)
    assert "a > 1" in described
    assert '"nullable":false' not in described
    database.drop()


@mysql_family
def test_a_row_over_half_of_max_allowed_packet_goes_back(fixes, request):
    run = fixes.database.run
    run("CREATE TABLE big (id INT PRIMARY KEY, a LONGBLOB, b LONGTEXT, c JSON)")
    run(
        "INSERT INTO big VALUES (1, REPEAT(x'00ff', 400000), NULL, NULL),"
        "(2, 'a', REPEAT('é', 400000), NULL), (3, 'a', 'b', JSON_ARRAY(1.50, REPEAT('\"', 400000)))"
    )
    usual = fixes.database.value("SELECT @@max_allowed_packet")
    request.addfinalizer(lambda: run(f"SET GLOBAL max_allowed_packet = {usual}"))
    run("SET GLOBAL max_allowed_packet = 1048576")
    fixes.round_trip("DELETE FROM big WHERE id > 0", "big")
    fixes.round_trip("UPDATE big SET a = '', b = '', c = '1' WHERE id > 0", "big")
    run("UPDATE big SET a = REPEAT('x', 2000000) WHERE id = 1")
    before, reply = fixes.contents("big"), fixes.attempt("DELETE FROM big WHERE id = 1")
    assert reply.code == 3 or fixes.undo(reply).code == 0, reply
    assert fixes.contents("big") == before


@pytest.mark.parametrize("engine", ["mysql"])
def test_values_inside_json_keep_their_types(fixes):
    fixes.database.run(
        "CREATE TABLE docs (id INT PRIMARY KEY, body JSON);"
        "INSERT INTO docs VALUES (1, JSON_OBJECT("
        "'a', JSON_ARRAY(1.5, 1.5e0, JSON_OBJECT('x', 5, 'y', JSON_ARRAY(CAST(5 AS DECIMAL)))),"
        "'b', JSON_OBJECT('c', JSON_ARRAY(JSON_ARRAY(0.0000000000000000001), -2.0), 'd', x'00ff'),"
        "'e', 123456789012345678901234567890, 'f', DATE '2020-01-02', 'g', '2020-01-02'))"
    )
    fixes.database.run("INSERT INTO docs VALUES (2, '[1]'), (3, NULL), (4, 'null'), (5, '\"a\"')")
    paths = ("a[0]", "a[1]", "a[2].x", "a[2].y[0]", "b.c[0][0]", "b.c[1]", "b.d", "e", "f", "g")
    types = ", ".join(f"JSON_TYPE(body->'$.{path}')" for path in paths)
    before = fixes.database.rows(f"SELECT {types} FROM docs")
    for sql in ("DELETE FROM docs WHERE id = 1", "UPDATE docs SET body = '1' WHERE id > 0"):
        fixes.round_trip(sql, "docs")
        assert fixes.database.rows(f"SELECT {types} FROM docs") == before


@pytest.mark.parametrize("engine", ["mysql"])
def test_json_that_was_saved_without_its_types_still_goes_back(fixes):
    fixes.database.run("CREATE TABLE docs (id INT PRIMARY KEY, body JSON)")
    fixes.database.run("INSERT INTO docs VALUES (1, JSON_ARRAY(1.50, 2.5))")
    write = fixes.write("DELETE FROM docs WHERE id = 1")
    [path] = fixes.records()
    record = json.loads(path.read_text())
    del record["caveat"], record["changes"][0]["typed_json"]
    record["changes"][0]["before"] = [["1", "[1.50, 2.5]"]]
    path.write_text(json.dumps(record))
    assert fixes.undo(write).code == 0
    assert fixes.contents("docs") == [[(1, "[1.50, 2.5]")]]
