import json
import os
import stat
import threading

import pytest

from tests.support.databases import PASSWORD, SERVER_ENGINES

MYSQL = ["mysql", "mariadb"]


def test_each_kind_of_write_is_put_back(fixes):
    statements = [
        "UPDATE orders SET status = '100% :x', total = total * 2 WHERE customer < 3 -- why",
        "DELETE FROM orders WHERE customer IN (SELECT id FROM customers WHERE tier = 2)",
        "INSERT INTO orders (customer, status) VALUES (1, 'a'), (2, 'b') /* two */",
        "INSERT INTO orders VALUES (20, 1, 'a', 1), (10 + 1, 2, 'b', 2)",
        "INSERT INTO orders (customer, status) SELECT id, name FROM customers",
        "INSERT INTO orders (id, status) SELECT id + 50, name FROM customers",
        "UPDATE orders SET id = id + 1000 WHERE id > 3",
        "UPDATE orders SET status = CURRENT_DATE WHERE id = 1",
        "UPDATE orders SET total = 1 WHERE id = 1; DELETE FROM orders WHERE total = 1;"
        "INSERT INTO orders (id) VALUES (1); UPDATE customers SET tier = 0 WHERE id > 1",
    ]
    if fixes.engine in MYSQL:
        statements += [
            "UPDATE orders SET id = id + 1 WHERE id > 0 ORDER BY id DESC",
            "DELETE FROM orders WHERE status = 'new' LIMIT 2",
            "INSERT INTO orders (id, status) VALUES (NULL, 'a'), (900, 'b'), (0, 'c')",
            "UPDATE orders o JOIN customers c ON c.id = customer SET status = name WHERE tier = 2",
        ]
    else:
        statements += [
            "INSERT INTO orders (id) VALUES (1), (77) ON CONFLICT DO NOTHING",
            "UPDATE orders AS o SET status = name FROM customers c WHERE c.id = o.customer",
        ]
    for sql in statements:
        assert fixes.preview(sql)["undo"]["possible"] is True, sql
        fixes.round_trip(sql)


@pytest.mark.parametrize("engine", ["mariadb", "postgresql", "sqlite"])
def test_a_write_returns_only_what_it_asked_for(fixes):
    data = fixes.round_trip("INSERT INTO orders (status) VALUES ('a') RETURNING status")
    assert (data["affected"], data["columns"], data["rows"]) == (1, ["status"], [["a"]])
    assert "rows" not in fixes.round_trip("INSERT INTO orders (status) VALUES ('a')")


@pytest.mark.parametrize(
    ("sql", "since"),
    [
        ("UPDATE orders SET status = 'x' WHERE id < 3", "UPDATE orders SET total = 1 WHERE id = 2"),
        ("UPDATE orders SET status = 'x' WHERE id < 3", "UPDATE orders SET status='X' WHERE id=2"),
        ("UPDATE orders SET status = 'x' WHERE id < 3", "DELETE FROM orders WHERE id = 2"),
        ("DELETE FROM orders WHERE id < 3", "INSERT INTO orders (id) VALUES (2)"),
        ("INSERT INTO orders (id) VALUES (8), (9)", "UPDATE orders SET total = 1 WHERE id = 9"),
        ("DELETE FROM orders WHERE id = 1", "ALTER TABLE orders ADD COLUMN note TEXT"),
    ],
    ids=["other column", "letter case", "deleted", "key taken", "inserted row", "new column"],
)
def test_undo_refuses_when_anything_changed_since(fixes, sql, since):
    write = fixes.write(f"{sql}; UPDATE customers SET tier = 7 WHERE id = 1")
    fixes.database.run(since)
    before = fixes.contents()
    for options in ((), ("--dry-run",)):
        reply = fixes.undo(write, *options)
        assert (reply.code, reply.error["code"]) == (3, "undo_conflict")
    assert fixes.contents() == before


def test_undo_leaves_other_rows_alone_runs_once_and_can_itself_be_undone(fixes):
    write = fixes.write("UPDATE orders SET status = 'x' WHERE id = 1")
    fixes.database.run("UPDATE orders SET status = 'later' WHERE id = 2")
    written = fixes.contents()
    assert fixes.project.call("db", "undo", "--env", "dev", write.json["id"]).code == 3
    [row] = fixes.undo(write, "--dry-run").data["statements"][0]["sample"]
    assert (row["before"]["status"], row["after"]["status"]) == ("x", "new")
    assert fixes.contents() == written
    undo = fixes.undo(write)
    assert fixes.database.rows("SELECT status FROM orders WHERE id < 3 ORDER BY id") == [
        ("new",),
        ("later",),
    ]
    assert fixes.undo(write).error["code"] == "already_undone"
    assert fixes.undo(undo).code == 0
    assert fixes.contents() == written


@pytest.mark.parametrize("rule", ["ON DELETE CASCADE", ""])
def test_undo_refuses_to_delete_a_row_that_others_now_refer_to(fixes, rule):
    fixes.child("items", "orders", rule)
    fixes.round_trip("INSERT INTO orders (id) VALUES (9); INSERT INTO items VALUES (1, 9)")
    write = fixes.write("INSERT INTO orders (id) VALUES (9)")
    fixes.database.run("INSERT INTO items VALUES (1, 9)")
    before = fixes.contents("orders", "items")
    reply = fixes.undo(write)
    assert (reply.code, reply.error["code"]) == (3, "undo_cascades" if rule else "undo_conflict")
    assert fixes.contents("orders", "items") == before
    assert len(fixes.records()) == 3


def test_rows_of_one_insert_may_refer_to_each_other(fixes):
    fixes.child("tree", "tree", "ON DELETE CASCADE")
    fixes.round_trip("INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2)", "tree")


@pytest.mark.parametrize("engine", MYSQL)
def test_a_key_may_be_of_any_type(fixes):
    fixes.database.run(
        "CREATE TABLE odd (t TIMESTAMP, f FLOAT, b BINARY(2), e ENUM('a', 'b'), flags BIT(3), "
        "PRIMARY KEY (t, f, b, e, flags))"
    )
    fixes.round_trip("INSERT INTO odd VALUES ('2024-01-01 10:00:00', 0.1, x'00', 'A', 5)", "odd")


@pytest.mark.parametrize("engine", ["mysql"])
def test_decimals_inside_json_keep_their_digits(fixes):
    fixes.database.run("CREATE TABLE docs (id INT PRIMARY KEY, body JSON)")
    fixes.database.run(
        "INSERT INTO docs VALUES (1, JSON_OBJECT('é.', JSON_ARRAY(1.50, 0.12345678901234567891))),"
        "(2, CAST(2.500 AS JSON)), (3, '[1.5e-300, 0.00001, 1.0, 123456789012345680.0]')"
    )
    fixes.round_trip("DELETE FROM docs WHERE id > 0", "docs")


@pytest.mark.parametrize("engine", ["mariadb"])
def test_a_versioned_table_gets_its_current_rows_back(fixes):
    fixes.database.run("ALTER TABLE orders ADD SYSTEM VERSIONING")
    fixes.round_trip("UPDATE orders SET status = 'paid' WHERE id > 2")


def test_names_that_need_quoting_stay_names(fixes):
    mark = "`" if fixes.engine in MYSQL else '"'
    table, key, other = (f"{mark}{name}{mark}" for name in ("we ird%s:x", "a'b%", "{}:y?"))
    fixes.database.run(f"CREATE TABLE {table} ({key} INT PRIMARY KEY, {other} INT)")
    fixes.database.run(f"INSERT INTO {table} VALUES (1, 2)")
    fixes.round_trip(f"UPDATE {table} SET {other} = 3 WHERE {key} = 1", table)
    fixes.round_trip(f"DELETE FROM {table} WHERE {key} = 1", table)


def test_what_rules_undo_out_is_said_before_and_after_the_write(fixes):
    fixes.log_trigger("INSERT")
    fixes.child("notes", "customers", "ON DELETE SET NULL", "(1, 1)")
    for sql, reason in {
        "DELETE FROM orders WHERE id = 1": "watcher",  # which undoing would fire
        "DELETE FROM customers WHERE id = 1": "notes",
        "UPDATE customers SET tier = 0 WHERE id = 2; INSERT INTO log VALUES (1)": "primary key",
    }.items():
        assert reason in fixes.preview(sql)["undo"]["reason"]
        write = fixes.write(sql)
        assert reason in write.data["undo"]["reason"]
        assert fixes.undo(write).error["code"] == "no_saved_rows"


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_policy_that_keeps_nothing_turns_undo_off(fixes):
    fixes.configure(more='[undo]\nexpire = "0s"')
    assert fixes.write("DELETE FROM orders WHERE id = 1").data["undo"]["possible"] is False
    assert fixes.records() == []


def test_a_trigger_added_since_rules_undo_out(fixes):
    write = fixes.write("DELETE FROM orders WHERE id = 1")
    fixes.log_trigger("INSERT")
    assert fixes.undo(write).error["code"] == "undo_unavailable"


@pytest.mark.parametrize("engine", MYSQL)
def test_a_trigger_that_the_account_cannot_see_is_noticed(fixes, plain_reader):
    fixes.database.run(f"GRANT INSERT, UPDATE, DELETE ON {fixes.database.name}.* TO {plain_reader}")
    fixes.configure(user=plain_reader)
    fixes.round_trip("UPDATE orders SET total = 1 WHERE id = 1")
    deleted = fixes.write("DELETE FROM orders WHERE id = 1")
    fixes.log_trigger("INSERT")
    assert fixes.undo(deleted).error["code"] == "undo_unavailable"
    assert fixes.contents("log") == [[]]
    assert fixes.write("INSERT INTO orders (id) VALUES (9)").data["undo"]["possible"] is False


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_an_account_that_cannot_read_still_writes(fixes, plain_reader):
    name = f"blind_{fixes.database.name}"
    login = "LOGIN PASSWORD" if fixes.engine == "postgresql" else "IDENTIFIED BY"
    fixes.database.run(f"CREATE USER {name} {login} '{PASSWORD}'; GRANT INSERT ON orders TO {name}")
    fixes.configure(user=name)
    assert "cannot read" in fixes.write("INSERT INTO orders (id) VALUES (9)").data["undo"]["reason"]


def test_a_write_whose_rows_cannot_be_saved_does_not_commit(fixes):
    fixes.write("UPDATE orders SET total = 1 WHERE id = 5")
    [record] = fixes.records()
    record.unlink()
    record.parent.rmdir()
    record.parent.touch()
    before, sql = fixes.contents(), "DELETE FROM orders WHERE id = 1"
    reply = fixes.attempt(sql)
    assert (reply.code, reply.error["code"]) == (3, "undo_not_saved")
    assert fixes.contents() == before
    assert fixes.write(sql, "--no-undo").data["affected"] == 1


@pytest.mark.parametrize("engine", ["mariadb"])
def test_rows_too_large_to_save_are_not_deleted(fixes):
    fixes.database.run("CREATE TABLE big (id INT PRIMARY KEY, body LONGBLOB)")
    fixes.database.run("INSERT INTO big SELECT id, REPEAT('x', 4000000) FROM orders")
    assert fixes.preview("DELETE FROM big WHERE id > 3")["undo"]["possible"] is True
    plan = fixes.attempt("DELETE FROM big WHERE id > 0", "--dry-run")
    assert plan.data["undo"]["possible"] is False
    assert "--no-undo" in plan.json["warnings"][0]
    assert fixes.attempt("DELETE FROM big WHERE id > 0").error["code"] == "undo_not_saved"
    assert fixes.database.value("SELECT count(*) FROM big") == 5


def test_a_rolled_back_write_leaves_no_saved_rows(fixes):
    assert fixes.attempt("DELETE FROM orders WHERE id < 3", "--expect-rows", "1").code == 3
    assert fixes.attempt("DELETE FROM orders WHERE nothing = 1").error["code"] == "sql_error"
    assert fixes.records() == []


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_the_saved_row_is_the_one_that_a_concurrent_writer_left(fixes, outsider):
    other = outsider()
    other.run("BEGIN", "UPDATE orders SET status = 'theirs' WHERE id = 1")
    replies = []
    sql = "UPDATE orders SET status = 'ours' WHERE id = 1"
    thread = threading.Thread(target=lambda: replies.append(fixes.attempt(sql)))
    thread.start()
    fixes.wait_until_blocked()
    other.run("COMMIT")
    thread.join()
    assert fixes.undo(replies[0]).code == 0
    assert fixes.database.value("SELECT status FROM orders WHERE id = 1") == "theirs"


@pytest.mark.parametrize("engine", SERVER_ENGINES)
@pytest.mark.parametrize("verb", ["UPDATE orders SET status = 'ours'", "DELETE FROM orders"])
def test_a_write_that_meets_other_rows_than_it_saved_does_not_commit(fixes, outsider, verb):
    fixes.database.run("CREATE TABLE chosen (n INT PRIMARY KEY); INSERT INTO chosen VALUES (1)")
    other = outsider()
    other.run("BEGIN", "SELECT * FROM orders WHERE id = 1 FOR UPDATE")
    before, replies = fixes.contents(), []
    sql = f"{verb} WHERE id IN (SELECT n FROM chosen)"
    thread = threading.Thread(target=lambda: replies.append(fixes.attempt(sql)))
    thread.start()
    fixes.wait_until_blocked()
    other.run("UPDATE chosen SET n = 2", "COMMIT")
    thread.join()
    if replies[0].code:
        assert replies[0].error["code"] == "undo_not_saved"
    else:
        assert fixes.undo(replies[0]).code == 0
    assert fixes.contents() == before


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_undoing_an_insert_spares_rows_that_others_added_meanwhile(fixes, outsider):
    other, added, stop = outsider(), [], threading.Event()

    def add():
        while not stop.wait(0.002):
            added.append(other.run("INSERT INTO orders (status) VALUES ('theirs')"))

    thread = threading.Thread(target=add)
    thread.start()
    try:
        for source in ("VALUES ('ours'), ('ours')", "SELECT 'ours' FROM customers") * 3:
            assert fixes.undo(fixes.write(f"INSERT INTO orders (status) {source}")).code == 0
    finally:
        stop.set()
        thread.join()
    counts = dict(fixes.database.rows("SELECT status, count(*) FROM orders GROUP BY status"))
    assert counts == {"new": 3, "paid": 2, "theirs": len(added)}


def test_hidden_values_are_restored_and_never_shown(fixes):
    fixes.database.run("CREATE TABLE tokens (token VARCHAR(20) PRIMARY KEY, owner INT)")
    fixes.database.run("INSERT INTO tokens VALUES ('MARKER', 1)")
    fixes.configure(read='hide = ["tokens.token"]')
    write = fixes.write("DELETE FROM tokens WHERE owner = 1")
    replies = [write, fixes.undo(write, "--dry-run")]
    fixes.database.run("INSERT INTO tokens VALUES ('MARKER', 2)")
    replies.append(fixes.undo(write))
    fixes.database.run("DELETE FROM tokens")
    replies.append(fixes.undo(write))
    assert [reply.code for reply in replies] == [0, 0, 3, 0]
    assert fixes.contents("tokens") == [[("MARKER", 1)]]
    assert "MARKER" not in f"{replies} {fixes.project.audit_records()}"


@pytest.mark.parametrize("engine", ["sqlite"])
class TestSavedRows:
    @pytest.fixture
    def write(self, fixes):
        return fixes.write("DELETE FROM orders WHERE id = 1")

    def test_are_private_and_versioned(self, fixes, write):
        [path] = fixes.records()
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
        path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
        assert fixes.undo(write).error["code"] == "newer_format"
        path.write_text('{"version": 1, "id')
        assert fixes.undo(write).error["code"] == "unreadable_rows"

    def test_expire_and_are_then_deleted(self, fixes, write):
        [path] = fixes.records()
        path.write_text(json.dumps(json.loads(path.read_text()) | {"expires": 1.0}))
        reply = fixes.undo(write)
        assert (reply.code, reply.error["code"]) == (3, "undo_expired")
        assert fixes.records() == []

    @pytest.mark.parametrize("call", [("db", "query", "SELECT 1"), ("audit", "list")])
    def test_are_deleted_by_any_later_call(self, fixes, write, call):
        fixes.write("DELETE FROM orders WHERE id = 2")
        later = fixes.write("DELETE FROM orders WHERE id = 3")
        old, short_lived, _ = fixes.records()
        os.utime(old, (0, 0))
        short_lived.write_text(json.dumps(json.loads(short_lived.read_text()) | {"expires": 1.0}))
        assert fixes.project.call(*call).code == 0
        assert [path.stem for path in fixes.records()] == [later.json["id"]]

    def test_belong_to_their_environment_and_database(self, fixes, write, tmp_path):
        project, database = fixes.project, fixes.database
        project.configure(database.inventory() + database.table(env="other"))
        reply = project.call("--write", "db", "undo", "--env", "other", write.json["id"])
        assert (reply.code, reply.error["code"]) == (3, "wrong_environment")
        (tmp_path / "copy.db").write_bytes(database.path.read_bytes())
        fixes.configure(url=f"sqlite:///{tmp_path}/copy.db")
        assert fixes.undo(write).error["code"] == "wrong_database"

    @pytest.mark.parametrize("name", ["nothing", "*", "../trust"])
    def test_are_found_only_by_their_id(self, fixes, write, name):
        reply = fixes.project.call("--write", "db", "undo", "--env", "dev", name)
        assert (reply.code, reply.error["code"]) == (2, "no_saved_rows")


def test_rows_that_the_write_never_reached_are_not_said_to_have_changed(fixes):
    write = fixes.write("UPDATE orders SET status = 'void' WHERE id = 1")
    # As a crash between the saving and the commit leaves them.
    fixes.database.run("UPDATE orders SET status = 'new' WHERE id = 1")
    reply = fixes.undo(write)
    assert (reply.code, reply.error["code"]) == (3, "undo_conflict")
    assert "never committed" in reply.error["message"]
