import csv
import hashlib
import json
import signal
import tracemalloc
from pathlib import Path

import pytest

from tests.support.waiting import eventually

on_sqlite = pytest.mark.parametrize("engine", ["sqlite"])
READ_ALL = '[read]\nallow = ["*"]\n'
DIGITS = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(10))


def many(zeros):
    tables = ", ".join(f"({DIGITS}) d{number}" for number in range(zeros))
    return f"SELECT d0.n, '{'wide ' * 40}' AS filler FROM {tables}"


@pytest.fixture
def shop(project, database):
    binary = "BYTEA" if database.engine == "postgresql" else "BLOB"
    value = "'\\x00ff'" if database.engine == "postgresql" else "X'00ff'"
    database.run(f"""
        CREATE TABLE notes (id BIGINT, body TEXT, raw {binary});
        INSERT INTO notes VALUES (-1, 'a,"b"\nü', {value}), (2, '=1+1', NULL), (3, '', NULL),
            (9007199254740993, NULL, NULL)""")
    project.configure(database.inventory())
    return project


def files(project):
    return sorted(project.state.glob("**/exports/*"))


def test_a_csv_export_is_exact_private_and_described_by_its_result(shop):
    data = shop.call("db", "export", "SELECT * FROM notes ORDER BY id").data
    path = Path(data["path"])
    content = path.read_bytes()
    assert content.decode() == (
        'id,body,raw\n-1,"a,""b""\nü",0x00ff\n2,\'=1+1,\n3,"",\n9007199254740993,,\n'
    )
    assert (data["rows"], data["bytes"]) == (4, len(content))
    assert data["sha256"] == hashlib.sha256(content).hexdigest()
    assert files(shop) == [path]
    assert path.stat().st_mode & 0o777 == 0o600


def test_json_lines_hold_a_querys_values_and_both_of_two_equal_names(shop):
    sql = "SELECT id, body, raw, id FROM notes WHERE id <> :skip ORDER BY 1"
    data = shop.call("db", "export", "--as", "jsonl", "--param", "skip=3", sql).data
    records = list(map(json.loads, Path(data["path"]).read_text().splitlines()))
    queried = shop.call("db", "query", "--param", "skip=3", sql).data["rows"]
    assert [list(record.values()) for record in records] == queried
    assert list(records[0]) == ["id", "body", "raw", "id_2"]


def test_an_empty_result_still_has_its_header(shop):
    data = shop.call("db", "export", "SELECT id, body FROM notes WHERE id = 0").data
    assert (data["rows"], Path(data["path"]).read_text()) == (0, "id,body\n")


def test_an_export_never_writes(shop, database):
    for intent in [], ["--write"]:
        assert shop.call(*intent, "db", "export", "--env", "dev", "DELETE FROM notes").code in (
            2,
            3,
        )
    assert database.value("SELECT count(*) FROM notes") == 4
    assert files(shop) == []


def test_hidden_columns_are_masked_or_refused(shop, database):
    shop.configure(database.inventory(), READ_ALL + 'hide = ["notes.body"]')
    with open(shop.call("db", "export", "SELECT * FROM notes").data["path"]) as file:
        assert len({row["body"] for row in csv.DictReader(file)}) == 1
    assert shop.call("db", "export", "SELECT upper(body) FROM notes").code == 3


def test_memory_stays_far_below_the_size_of_the_export(shop):
    shop.call("db", "export", many(1))  # the imports are not what is measured
    tracemalloc.start()
    try:
        data = shop.call("db", "export", many(5)).data
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert data["rows"] == 100_000
    assert peak < data["bytes"] / 5


@pytest.mark.parametrize(
    ("ceiling", "code"),
    [('export_bytes = "100KB"', "export_cap"), ('export_timeout = "200ms"', "timeout")],
)
def test_an_export_past_a_ceiling_leaves_no_file(shop, database, ceiling, code):
    shop.configure(database.inventory(), f"{READ_ALL}[ceilings]\n{ceiling}")
    reply = shop.call("db", "export", many(8))
    assert (reply.code, reply.error["code"]) == (5, code)
    assert files(shop) == []


@on_sqlite
def test_a_full_folder_refuses_more_and_keeps_what_it_has(shop, database):
    shop.configure(database.inventory(), f'{READ_ALL}[ceilings]\nexport_quota = "30KB"')
    first = Path(shop.call("db", "export", many(2)).data["path"])
    reply = shop.call("db", "export", many(2))
    assert (reply.code, reply.error["code"]) == (5, "export_quota")
    assert files(shop) == [first]
    first.unlink()
    assert shop.call("db", "export", many(2)).code == 0


@on_sqlite
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_export_leaves_nothing_that_looks_whole(shop, stop):
    with shop.start("db", "export", many(9)) as process:
        (partial,) = eventually(lambda: [path for path in files(shop) if path.stat().st_size])
        beside = Path(shop.call("db", "export", many(1)).data["path"])
        assert files(shop) == [partial, beside]
        process.send_signal(stop)
    assert partial.name.endswith(".partial")
    eventually(lambda: shop.call("db", "export", many(1)).code == 0 and not partial.exists())
    assert {path.stat().st_size for path in files(shop)} == {beside.stat().st_size}


@on_sqlite
def test_a_terminal_shows_progress(shop):
    assert " MB" in shop.terminal("db", "export", many(5)).stdout


@on_sqlite
def test_a_dry_run_refuses_what_the_export_would(shop):
    assert shop.call("db", "export", "--dry-run", "DELETE FROM notes").code == 3
    assert shop.call("db", "export", "--dry-run", "SELECT * FROM notes").code == 0
    assert files(shop) == []
