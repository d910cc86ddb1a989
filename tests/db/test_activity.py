import pytest

from tests.support.databases import SERVER_ENGINES
from tests.support.waiting import eventually

on_servers = pytest.mark.parametrize("engine", SERVER_ENGINES)
HIDING = '[read]\nallow = ["*"]\nhide = ["stock.note"]'


@pytest.fixture
def stock(project, database):
    database.run("CREATE TABLE stock (id INT PRIMARY KEY, note VARCHAR(3000))")
    database.run("INSERT INTO stock VALUES (1, ''), (2, '')")
    project.configure(database.inventory())
    return project


def once_waiting(project, count):
    def look():
        reply = project.call("db", "activity")
        waiting = [session for session in reply.data["sessions"] if session["waiting"]]
        return len(waiting) == count and reply

    return eventually(look)


def touch(row):
    return f"UPDATE stock SET note = 'x' WHERE id = {row}"


@on_servers
def test_the_root_of_a_chain_of_row_locks_comes_first(stock, outsider):
    last, middle, root, idle = outsider(), outsider(), outsider(), outsider()
    root.run("BEGIN", touch(1))
    middle.run("BEGIN", touch(2))
    middle.start(touch(1))
    last.start(touch(2))
    data = once_waiting(stock, 2).data
    first, second, third = data["sessions"][:3]
    assert data["root_blockers"] == [root.id]
    assert (first["id"], first["state"], first["blocks"]) == (root.id, "idle in transaction", 2)
    assert 0 <= first["transaction_seconds"] < 600
    assert (second["id"], second["blocked_by"]) == (middle.id, [root.id])
    assert (third["id"], third["blocked_by"]) == (last.id, [middle.id])
    assert third["statement"] == touch(2)
    assert idle.id not in [session["id"] for session in data["sessions"]]


@pytest.mark.parametrize("engine", ["mysql", "mariadb", "postgresql"])
def test_a_reader_behind_a_waiting_alter_is_traced_to_the_open_transaction(
    stock, database, outsider
):
    if database.engine == "mariadb":
        record_metadata_locks(database, "YES")
    root, alter, reader = outsider(), outsider(), outsider()
    root.run("BEGIN", "SELECT * FROM stock")
    alter.start("ALTER TABLE stock ADD COLUMN n INT")
    once_waiting(stock, 1)
    reader.start("SELECT * FROM stock")
    data = once_waiting(stock, 2).data
    by_id = {session["id"]: session for session in data["sessions"]}
    assert (data["root_blockers"], data["complete"]) == ([root.id], True)
    assert by_id[alter.id]["blocked_by"] == [root.id]
    assert by_id[reader.id]["blocked_by"] == [alter.id]
    assert "stock" in by_id[reader.id]["waiting"]


@pytest.mark.parametrize("engine", ["mysql", "mariadb"])
def test_a_shared_row_lock_is_never_blamed_on_a_bystander(stock, outsider):
    holder, bystander, neighbour = outsider(), outsider(), outsider()
    bystander.run("BEGIN", "SELECT * FROM stock")
    holder.run("BEGIN", "SELECT * FROM stock WHERE id = 1 LOCK IN SHARE MODE")
    outsider().start(touch(1))
    assert once_waiting(stock, 1).data["root_blockers"] == [holder.id]
    neighbour.run("BEGIN", "SELECT * FROM stock WHERE id = 2 LOCK IN SHARE MODE")
    eventually(lambda: len(once_waiting(stock, 1).data["sessions"]) == 4)
    data = once_waiting(stock, 1).data
    assert neighbour.id not in data["root_blockers"]
    assert holder.id in data["root_blockers"] + data["suspects"]


def record_metadata_locks(database, enabled):
    database.run(
        f"UPDATE performance_schema.setup_instruments SET ENABLED = '{enabled}' "
        "WHERE NAME = 'wait/lock/metadata/sql/mdl'"
    )


@pytest.mark.parametrize("engine", ["mariadb"])
def test_a_server_that_records_no_metadata_locks_gets_suspects(stock, database, outsider):
    record_metadata_locks(database, "NO")
    root = outsider()
    root.run("BEGIN", "SELECT * FROM stock")
    outsider().start("ALTER TABLE stock ADD COLUMN n INT")
    reply = once_waiting(stock, 1)
    assert (reply.data["root_blockers"], reply.data["complete"]) == ([], False)
    assert reply.data["suspects"] == [root.id] == [reply.data["sessions"][0]["id"]]
    assert "performance_schema_instrument" in reply.json["warnings"][0]


@pytest.mark.parametrize("engine", ["mysql"])
def test_a_global_read_lock_and_a_named_lock_are_traced(stock, outsider):
    holder, writer, rival = outsider(), outsider(), outsider()
    holder.run("SELECT GET_LOCK('job', 0)", "FLUSH TABLES WITH READ LOCK")
    writer.start(touch(1))
    rival.start("SELECT GET_LOCK('job', 60)")
    first = once_waiting(stock, 2).data["sessions"][0]
    assert (first["id"], first["state"], first["blocks"]) == (holder.id, "idle", 2)


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_prepared_transaction_is_named_as_the_blocker(stock, database, outsider):
    outsider().run("BEGIN", touch(1), "PREPARE TRANSACTION 'forgotten'")
    try:
        outsider().start(touch(1))
        first = once_waiting(stock, 1).data["sessions"][0]
        assert (first["state"], first["blocks"]) == ("prepared transaction", 1)
        assert "forgotten" in first["statement"]
    finally:
        database.run("ROLLBACK PREPARED 'forgotten'")


@on_servers
def test_a_call_right_after_another_sees_a_new_transaction(stock, outsider):
    session = outsider()
    assert stock.call("db", "activity").data["sessions"] == []
    session.run("BEGIN", touch(1))
    assert [each["id"] for each in stock.call("db", "activity").data["sessions"]] == [session.id]


@on_servers
def test_a_quiet_server_is_said_to_be_quiet(stock):
    data = stock.call("db", "activity").data
    assert (data["summary"], data["root_blockers"]) == ("Nothing is blocked.", [])


@on_servers
def test_a_limited_account_names_the_grants_that_let_it_see(
    stock, database, outsider, plain_reader
):
    root = outsider()
    root.run("BEGIN", touch(1))
    outsider().start(touch(1))
    once_waiting(stock, 1)
    stock.configure(database.inventory(user=plain_reader))
    reply = stock.call("db", "activity")
    assert reply.data["complete"] is False
    assert "Nothing" not in reply.data["summary"]
    for warning in reply.json["warnings"]:
        database.run(warning.partition("To mend it: ")[2].removesuffix("."))
    data = once_waiting(stock, 1).data
    assert (data["root_blockers"], data["sessions"][0]["state"]) == (
        [root.id],
        "idle in transaction",
    )


@on_servers
def test_statements_are_shown_without_passwords_or_hidden_literals(stock, database, outsider):
    outsider().sleep("note = 'visible', 'postgres://u:hunter22@h/db' FROM stock")
    # The server cuts this one inside the literal.
    outsider().sleep(f"1 FROM stock WHERE note <> '{'marker ' * 400}'")
    shown = stock.call("db", "activity").stdout
    assert "visible" in shown
    assert "hunter22" not in shown
    stock.configure(database.inventory(), HIDING)
    shown = stock.call("db", "activity").stdout
    assert "sleep(" in shown
    assert "visible" not in shown
    assert "marker" not in shown


@on_servers
def test_top_ranks_the_servers_own_statistics(stock, database):
    postgresql = database.engine == "postgresql"
    if postgresql:
        assert "CREATE EXTENSION" in stock.call("db", "top").error["hint"]
        database.run("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
    else:
        database.run("TRUNCATE performance_schema.events_statements_summary_by_digest")
    database.rows(f"SELECT {'pg_' if postgresql else ''}sleep(0.5)")
    for number in range(40):
        database.rows(f"SELECT note FROM stock WHERE note = 'marker{number}'")
    reply = stock.call("db", "top", "--limit", "1")
    (slowest,) = reply.data["statements"]
    assert "sleep" in slowest["statement"].lower()
    assert slowest["total_ms"] >= 500
    assert reply.data["total"] > 1
    reply = stock.call("db", "top", "--by", "calls")
    assert reply.data["statements"][0]["calls"] == 40
    assert "marker" not in reply.stdout


@pytest.mark.parametrize("engine", ["mysql", "mariadb"])
def test_top_names_the_grant_that_it_lacks(stock, database, plain_reader):
    stock.configure(database.inventory(user=plain_reader))
    database.run(stock.call("db", "top").error["hint"])
    assert stock.call("db", "top").data["statements"]


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize("words", [["activity"], ["top"], ["kill", "1", "--dry-run"]])
def test_sqlite_is_said_to_have_no_sessions(stock, words):
    reply = stock.call("db", words[0], "--env", "dev", *words[1:])
    assert (reply.code, reply.error["code"]) == (2, "not_supported")


@pytest.mark.parametrize("engine", ["postgresql"])
@pytest.mark.parametrize(
    ("function", "unseen"),
    [
        ("pg_stat_get_wal_receiver", "this server's own lag"),
        ("pg_prepared_xact", "prepared transactions"),
        ("pg_blocking_pids", "who waits for a lock"),
    ],
)
def test_a_part_that_the_server_rejects_is_a_gap(
    stock, database, outsider, plain_reader, function, unseen
):
    database.run(f"""GRANT pg_read_all_stats TO {plain_reader};
        REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC""")
    stock.configure(database.inventory(user=plain_reader))
    busy = outsider().sleep()
    reply = stock.call("db", "activity")
    assert (reply.code, reply.data["complete"]) == (0, False)
    assert busy.id in [session["id"] for session in reply.data["sessions"]]
    [warning] = reply.json["warnings"]
    assert unseen in warning
    assert ("Nothing is blocked" in reply.data["summary"]) == (function != "pg_blocking_pids")
