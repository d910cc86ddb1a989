import csv
import io
import json
import os
import re

import pytest

from opscli.tabular import csv_lines
from tests.support.shop import FIX, INVENTORY, execute, fixes

MANY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 999) SELECT i, {} FROM n"
)
AWKWARD = "SELECT 1 AS a, 'x,\"y\"' AS a, NULL AS a_2, '' AS e"


def query(shop, *words):
    return shop.call("db", "query", *words)


def test_each_format_keeps_every_column(shop):
    text = query(shop, AWKWARD).stdout
    assert text == json.dumps(json.loads(text), separators=(",", ":")) + "\n"
    assert query(shop, "--format=csv", AWKWARD).stdout == 'a,a,a_2,e\n1,"x,""y""",,""\n'
    record = json.loads(query(shop, "--format=jsonl", AWKWARD).stdout)
    assert record == {"a": 1, "a_3": 'x,"y"', "a_2": None, "e": ""}
    table = query(shop, "--format=table", AWKWARD).stdout
    assert table == '[dev] 1 row\na  a       a_2  e\n1  x,"y"  NULL\n'


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_word_of_a_cut_and_warnings_go_to_stderr(shop, form):
    shop.write("opscli.toml", INVENTORY + "#")
    reply = query(shop, "--format", form, "--limit", "2", "SELECT id FROM orders")
    assert reply.code == 0
    assert len(reply.stdout.splitlines()) == 2 + (form == "csv")
    assert "truncated" in reply.stderr
    assert "opscli.toml changed" in reply.stderr


@pytest.mark.parametrize("cell", ["i", "printf('%.5000c', 'x')", f"1 AS {'x' * 50000}"], ids=len)
def test_a_failure_with_a_sample_fits_in_8_kb(shop, cell):
    reply = query(shop, MANY.format(cell))
    assert (reply.code, reply.json["ok"], reply.data["truncated"]) == (5, False, True)
    assert len((reply.stdout + reply.stderr).encode()) < 8000


def test_opsclis_own_lists_give_their_total(shop):
    databases = "".join(f'[env.dev.databases.d{n}]\nurl = "sqlite:///d.db"\n' for n in range(300))
    shop.configure(INVENTORY + databases)
    for words in ((), ("--limit", "5"), ("--max-bytes", "1kb")):
        reply = shop.call("db", "list", *words)
        assert (reply.code, reply.data["total"], reply.data["truncated"]) == (0, 301, True)
        assert reply.data["more"]
    assert len(reply.stdout) < 1100


def test_text_stays_text_in_a_spreadsheet():
    formulas = ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", " =1", "-2\0=x"]
    exact = ["-5.25", "-1e-9", "-838:59:59", "-Infinity", "a=b", "two\nlines", "a\rb"]
    text = csv_lines([[value] for value in formulas + exact])
    read = [row[0] for row in csv.reader(io.StringIO(text, newline=""))]
    assert read == [f"'{value}" for value in formulas] + exact


@pytest.mark.parametrize("form", ["table", "csv", "json", "jsonl"])
def test_a_terminal_gets_no_control_character_from_the_data(shop, form):
    shop.environ["NO_COLOR"] = "1"
    sql = "SELECT char(27) || '[2J' || char(155, 8238) AS \"\x1b[1m\""
    shown = shop.terminal("db", "query", "--format", form, sql).stdout
    assert "[2J" in shown
    assert not re.search("[\x1b\x9b\u202e]", shown)


def test_a_wide_row_fits_80_columns_and_loses_nothing(shop):
    shop.environ["NO_COLOR"] = "1"
    columns = ", ".join(f"printf('%.60c', '{letter}') AS c{n}" for n, letter in enumerate("xyz界"))
    shown = shop.terminal("db", "query", f"SELECT {columns}").stdout
    assert max(len(line) + line.count("界") for line in shown.splitlines()) <= 80
    assert [shown.count(letter) for letter in "xyz界"] == [60] * 4


def test_the_audit_log_stays_a_table_when_a_call_has_a_reason(shop):
    shop.environ["NO_COLOR"] = "1"
    reason = "The two orders were stuck after the outage"
    shop.call("--write", "db", "query", "--env", "dev", "--reason", reason, FIX)
    query(shop, "SELECT 1")
    lines = shop.terminal("audit", "list").stdout.splitlines()
    assert lines[0].split()[:3] == ["id", "at", "user"]
    assert f"  reason: {reason}" in lines
    assert max(map(len, lines)) <= 80


def test_a_closed_pipe_or_a_full_disk_is_one_error_and_a_committed_write_exits_0(shop):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        for stream, code in ((closed, 141), (full, 1)):
            reply = shop.run("db", "query", "SELECT 1", stdout=stream)
            assert (reply.code, reply.error["code"]) == (code, "output_failed")
            assert reply.stderr.count("\n") == 1
        assert shop.run("--write", "db", "query", "--env", "dev", FIX, stdout=full).code == 0
    assert fixes(shop) == 1


def test_a_preview_shows_what_changes_and_never_passes_the_unknown_for_null(shop):
    sql = "UPDATE orders SET total = random() WHERE id = 1"
    shown = query(shop, "--dry-run", "--format=table", sql).stdout
    assert re.search(r"before +1 +0 +a\n +after +1 +\(set by the write\) +a\n", shown)
    execute(shop, "dev", "UPDATE orders SET note = printf('%.200c', 'x')")
    assert "xxx" not in shop.terminal("db", "query", "--dry-run", sql).stdout
