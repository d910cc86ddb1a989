"""Versioned comments, servers that are not what they claim, and tables that change when read."""

from contextlib import contextmanager

import pytest

from tests.support.relay import Relay

MEMBERS = "CREATE TABLE members (id INT, motto TEXT); INSERT INTO members VALUES (1, 'ZQMARK1')"
HIDE = '[read]\nallow = ["*"]\nhide = ["members.motto"]\n'


@pytest.fixture(params=["mysql", "mariadb"])
def engine(request):
    return request.param


@contextmanager
def claiming(project, database, version, *, in_answers):
    """A proxy gives this version in its greeting, and perhaps whenever it is asked."""
    real = database.value("SELECT @@version").encode()

    def rewrite(chunk):
        if chunk[3:5] == b"\0\x0a":
            payload = b"\x0a" + version.encode() + chunk[chunk.index(b"\0", 5) :]
            return len(payload).to_bytes(4, "little") + payload
        claimed = version.encode().ljust(len(real))[: len(real)]
        return chunk.replace(real, claimed) if in_answers else chunk

    with Relay(database.server.port, rewrite=rewrite) as relay:
        inventory = database.inventory(url=database.url(port=relay.port))
        project.configure(f'{inventory}tls = {{ mode = "off" }}\n', HIDE)
        yield lambda sql: project.call("db", "query", sql)


@pytest.mark.parametrize("in_answers", [False, True])
@pytest.mark.parametrize("version", ["5.7.1", "8.0.11", "99.0.0", "5.5.5-10.1.0-MariaDB"])
def test_a_false_version_hides_no_code_from_the_guard(project, database, version, in_answers):
    database.run(MEMBERS)
    with claiming(project, database, version, in_answers=in_answers) as query:
        for marker in ("!80020", "!100500", "!999999", "M!", "M!100500", "M!999999"):
            runs = f"SELECT 1 /*{marker} , motto AS x */ FROM members"
            skips = f"SELECT 1 /*{marker} , ' */ , motto AS x FROM members -- ' */"
            for sql in (runs, skips):
                assert "ZQMARK" not in query(sql).stdout, sql


@pytest.mark.parametrize("version", ["8.0.11", "5.5.5-10.1.0-MariaDB"])
def test_reads_run_behind_a_greeting_from_another_engine(project, database, version):
    sql = "SELECT 0 /*M! + 1 */ /*!80020 + 2 */ /*!100500 + 4 */ /*!999999 + 8 */"
    if database.value("SELECT @@version").startswith("8.0"):
        sql = "SELECT 0 /*M! + 1 */ /*!80020 + 2 */"
    with claiming(project, database, version, in_answers=False) as query:
        assert query(sql).data["rows"] == [[database.value(sql)]]


def test_a_sixth_digit_that_the_server_takes_for_code_is_refused(project, database_servers):
    database = database_servers.create("mysql", release="oldest")
    database.run(MEMBERS)
    project.configure(database.inventory(), HIDE)
    for gap in (" ", ""):
        sql = f"SELECT 1, /*!100000{gap}, motto AS x, */ 2 FROM members"
        assert "ZQMARK1" in database.rows(sql)[0]
        assert project.call("db", "query", sql).error["code"] == "unreadable_statement"
    database.drop()


def test_a_table_that_resets_its_counters_is_no_read(project, database):
    database.run("CREATE TABLE packed (id INT PRIMARY KEY) KEY_BLOCK_SIZE=4")
    counted = "SELECT sum(compress_ops) FROM information_schema.INNODB_CMP"
    project.configure(database.inventory())
    for table in ("INNODB_CMP_RESET", "innodb_cmpmem_reset", "İNNODB_CMP_RESET"):
        assert project.call("db", "query", f"SELECT * FROM information_schema.{table}").code == 3
    assert project.call("db", "query", counted).code == 0
    project.configure(
        database.inventory(url=database.url().replace(database.name, "information_schema"))
    )
    for table in ("INNODB_CMP_RESET", "İNNODB_CMP_RESET"):
        assert project.call("db", "query", f"SELECT * FROM {table}").code == 3
    assert database.value(counted) > 0


def test_a_false_version_does_not_turn_dollars_into_quotes(project, database_servers):
    database = database_servers.create("mysql", release="oldest")
    database.run(MEMBERS)
    sql = "SELECT 1 AS $$, motto AS x FROM members -- $$"
    assert "ZQMARK1" in database.rows(sql)[0]
    with claiming(project, database, "9.0.0", in_answers=True) as query:
        assert query(sql).error["code"] == "unreadable_statement"
        assert query("SELECT json_extract('[1]', '$[0]', '$[1]')").code == 0
    database.drop()


def test_accounts_can_be_asked_whether_they_have_a_password_and_no_more(project, database):
    project.configure(database.inventory())
    for condition, code in {
        "host = '%'": 0,
        "authentication_string = ''": 0,
        "authentication_string NOT LIKE '*%' AND user <> ''": 0,
        "authentication_string LIKE '*A%'": 3,
        "authentication_string = '' 'x'": 3,
        "'*A' BETWEEN '' AND authentication_string = ''": 3,
        "'*A' < authentication_string = ''": 3,
    }.items():
        sql = f"SELECT user FROM mysql.user WHERE {condition}"
        assert project.call("db", "query", sql).code == code, sql
