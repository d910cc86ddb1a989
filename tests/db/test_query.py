import json
import signal
import subprocess
import sys

import pytest

from tests.support.databases import SERVER_ENGINES, series
from tests.support.waiting import eventually

ENDLESS = (
    "SELECT count(*) AS endless FROM nums a, nums b, nums c, nums d WHERE a.n + b.n > c.n - d.n"
)
servers = pytest.mark.parametrize("engine", SERVER_ENGINES)


@pytest.fixture
def query(project, database):
    database.run(f"CREATE TABLE nums AS {series(database.engine, 1000)}")
    project.configure(database.inventory())
    return lambda *argv: project.call("db", "query", *argv)


def test_duplicate_names_and_the_columns_of_an_empty_result_survive(query):
    assert query("SELECT n, n FROM nums WHERE n < 0").data == {
        "columns": ["n", "n"],
        "rows": [],
        "truncated": False,
    }


MYSQL_VALUES = {
    "CAST(18446744073709551615 AS UNSIGNED)": "18446744073709551615",
    "1234567890123456789012345678.0100": "1234567890123456789012345678.0100",
    "CAST('-838:59:59' AS TIME)": "-838:59:59",
    "CAST('2024-03-10 02:30:00.120' AS DATETIME(6))": "2024-03-10 02:30:00.120000",
    "x'00FF10'": "0x00ff10",
    "1.5e0": 1.5,
    "repeat('é', 300)": "é" * 300,
}
VALUES = {
    "mysql": MYSQL_VALUES,
    "mariadb": MYSQL_VALUES,
    "postgresql": {
        "1.10": "1.10",
        "'infinity'::date": "infinity",
        "'NaN'::float8": "NaN",
        "'-Infinity'::float8": "-Infinity",
        "0.1::float8 + 0.2": 0.30000000000000004,
        "'[1.00000000000000000001]'::jsonb": "[1.00000000000000000001]",
        "'\\x00ff10'::bytea": "0x00ff10",
        "false": False,
    },
    "sqlite": {"1e999": "Infinity", "x'00FF10'": "0x00ff10", "CAST(x'ff' AS TEXT)": "0xff"},
}


def test_values_are_exact(query, engine):
    values = VALUES[engine] | {"NULL": None, "''": "", "7": 7, "'😀'": "😀"}
    values["9007199254740993"] = "9007199254740993"
    assert query(f"SELECT {', '.join(values)}").data["rows"] == [list(values.values())]


def test_without_param_colons_and_percent_signs_are_text(query):
    assert query("SELECT ':id', '50%s', '%'").data["rows"] == [[":id", "50%s", "%"]]


def test_a_parameter_stays_a_value(query):
    for text in ("'; DROP TABLE nums; --", "\\", "\\' OR 1=1 #", "%s :v $1 ?", "007", ""):
        reply = query("--param", f"v={text}", "SELECT :v, ':v' -- :other")
        assert reply.data["rows"] == [[text, ":v"]]


def test_a_parameter_serves_as_a_number(query):
    sql = "SELECT n FROM nums WHERE n + 0 > :low ORDER BY n LIMIT :count"
    assert query("--param", "low=8", "--param", "count=2", sql).data["rows"] == [[9], [10]]


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.parametrize("pairs", [["a"], ["b=1"], ["a=1", "b=1"], ["a=1", "a=2"]])
def test_a_malformed_missing_or_unused_parameter_is_a_usage_error(query, pairs):
    reply = query(*(word for pair in pairs for word in ("--param", pair)), "SELECT :a")
    assert (reply.code, reply.error["code"]) == (2, "bad_parameter")


def test_passing_the_row_cap_by_accident_fails_with_a_sample(query):
    reply = query("SELECT * FROM nums a, nums b, nums c LIMIT 900000000")
    assert (reply.code, reply.error["code"]) == (5, "row_cap")
    assert reply.data["truncated"]
    assert len(reply.data["rows"]) == 5
    assert not query("SELECT n FROM nums WHERE n <= 200").data["truncated"]


def test_limit_gives_the_first_rows_in_order_and_says_if_there_were_more(query):
    reply = query("--limit", "2", "SELECT n FROM nums ORDER BY n DESC")
    assert (reply.code, reply.data["rows"], reply.data["truncated"]) == (0, [[1000], [999]], True)
    assert not query("--limit", "1000", "SELECT n FROM nums").data["truncated"]


def test_the_byte_cap_holds_even_with_limit(query):
    reply = query("--limit", "900", "--max-bytes", "1KB", "SELECT n FROM nums")
    assert (reply.code, reply.error["code"]) == (5, "byte_cap")


def test_a_huge_cell_never_reaches_memory(project, query, engine):
    cell = "zeroblob(200000000)" if engine == "sqlite" else "repeat(repeat('x', 1000), 200000)"
    # A child's peak starts from its parent's size, so the parent must be a small process.
    measure = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
        "print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "opscli", "db", "query", "--timeout=60", f"SELECT {cell} AS c"]
    done = subprocess.run(
        [sys.executable, "-c", measure, *command],
        cwd=project.root,
        env=project.environ | {"OPSCLI_BROKER": "off"},
        capture_output=True,
    )
    code, peak = map(int, done.stdout.splitlines()[-1].split())
    assert (code, json.loads(done.stderr)["error"]["code"]) == (5, "row_too_large")
    assert peak * (1 if sys.platform == "darwin" else 1024) < 150_000_000


def test_a_timeout_stops_the_query(query, database):
    reply = query("--timeout", "200ms", ENDLESS)
    assert (reply.code, reply.error["code"]) == (5, "timeout")
    eventually(lambda: database.engine == "sqlite" or not database.is_running("endless"), 5)


@pytest.mark.parametrize("engine", ["mysql", "mariadb"])
def test_a_sleep_that_the_server_cut_short_is_no_success(query):
    assert query("--timeout", "200ms", "SELECT SLEEP(30)").code == 5


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_function_that_ignores_interrupts_does_not_hold_up_the_answer(project, query):
    sql = "SELECT instr(hex(zeroblob(4000000)), hex(zeroblob(2000000)) || 'x')"
    project.environ["OPSCLI_BROKER"] = "off"
    assert project.start("db", "query", "--timeout", "200ms", sql).wait(20) == 5


@servers
def test_ctrl_c_stops_the_query_on_the_server(project, query, database):
    process = project.start("db", "query", "--timeout", "100s", ENDLESS)
    eventually(lambda: database.is_running("endless"))
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    eventually(lambda: not database.is_running("endless"), 5)


@pytest.mark.parametrize("engine", ["postgresql"])
def test_postgresql_notices_a_killed_client(project, query, database):
    project.environ["OPSCLI_BROKER"] = "off"
    # 13 never looks at its client during a statement, so there it takes the timeout.
    timeout = "100s" if database.admin.info.server_version >= 140000 else "3s"
    process = project.start("db", "query", "--timeout", timeout, ENDLESS)
    eventually(lambda: database.is_running("endless"))
    process.kill()
    process.wait()
    eventually(lambda: not database.is_running("endless"), 5)


@pytest.mark.parametrize("engine", ["postgresql"])
def test_copy_to_stdout_gives_lines_under_the_same_caps(query):
    sql = "COPY (SELECT n, 'a,b' FROM nums WHERE n < 3) TO STDOUT WITH (FORMAT csv)"
    assert query(sql).data["rows"] == [['1,"a,b"'], ['2,"a,b"']]
    assert query("COPY (SELECT 1 FROM nums a, nums b, nums c) TO STDOUT").code == 5


def test_a_mistyped_name_gets_the_servers_error_and_the_nearest_name(query):
    reply = query("SELECT n FROM numz")
    assert (reply.code, reply.error["code"]) == (1, "sql_error")
    assert "nums" in reply.error["hint"]


def test_a_read_and_a_refusal_import_no_sql_library(project, query):
    project.environ |= {"OPSCLI_BROKER": "off", "PYTHONPROFILEIMPORTTIME": "1"}
    for sql, code in (("SELECT max(n) FROM nums", 0), ("DELETE FROM nums WHERE n = 1", 3)):
        reply = project.run("db", "query", sql)
        assert reply.code == code
        assert "opscli.db.query" in reply.stderr
        assert not {"sqlalchemy", "tenacity"} & set(reply.stderr.split())


def test_list_needs_no_server(project):
    project.configure(
        'project = "p"\ndefault_env = "dev"\n[env.dev.databases.main]\n'
        'url = "postgres://app@127.0.0.1:1/shop"\nwrite = { user = "writer" }\n'
    )
    [main] = project.call("db", "list").data["databases"]
    assert (main["name"], main["engine"], main["write_user"]) == ("main", "postgresql", "writer")
