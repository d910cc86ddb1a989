import os
import resource
from concurrent.futures import ProcessPoolExecutor

import pytest

from opscli.safety import audit
from opscli.safety.audit import AuditLog
from tests.support.shop import FIX, fixes

WRITE = ("--write", "db", "query", "--env", "dev")


def log_file(project):
    return next(project.state.rglob("audit.jsonl"))


def append_many(folder, count=100):
    audit.SEGMENT_BYTES, saved = 5000, audit.SEGMENT_BYTES
    for number in range(count):
        AuditLog(folder).append("outcome", {"id": f"{os.getpid()}-{number}"}, durable=False)
    audit.SEGMENT_BYTES = saved


def test_it_records_who_what_where_and_how_it_ended_but_no_rows(shop):
    shop.call("db", "query", "SELECT 'ro' || 'wvalue'")
    refused = shop.call("db", "query", FIX)
    shop.call("db", "query", FIX, "--write")
    written = shop.call(*WRITE, "--reason", "ticket 7", FIX)
    calls = shop.call("audit", "list").data["calls"]
    assert [each["outcome"] for each in calls[:4]] == ["done", "invalid", "refused", "done"]
    record = shop.call("audit", "show", written.json["id"]).data
    expected = {"command": "db.query", "env": "dev", "targets": ["main"], "decision": "ask"}
    assert record.items() >= (expected | {"reason": "ticket 7", "arguments": {"sql": FIX}}).items()
    assert record["user"]
    assert record["duration_ms"] >= 0
    assert refused.error["code"] in log_file(shop).read_text()
    assert "rowvalue" not in log_file(shop).read_text()


def test_passwords_stay_out_of_it(shop):
    shop.call("db", "query", "CREATE USER a IDENTIFIED BY 'marker'")
    shop.call("db", "query", "--param", "p=marker", "UPDATE orders SET password = :p WHERE id = 1")
    shop.call("db", "query", "--env", "nope", "ALTER ROLE a PASSWORD 'marker'")
    shop.call("init", "--url", "mysql://a:marker@h/d")
    shop.call("secrets", "set", "name", "marker")
    assert "marker" not in log_file(shop).read_text()


def test_concurrent_processes_keep_one_chain_across_rotations(tmp_path):
    with ProcessPoolExecutor(4) as pool:
        list(pool.map(append_many, [tmp_path] * 4))
    found = AuditLog(tmp_path).verify()
    assert (found.records, found.fault) == (400, None)
    assert len(list(tmp_path.glob("audit.*.jsonl"))) > 5
    assert [each["seq"] for each in AuditLog(tmp_path).newest_first()] == list(range(400, 0, -1))


def test_appending_and_listing_leave_old_segments_unread(tmp_path):
    append_many(tmp_path)
    for segment in sorted(tmp_path.glob("audit.*.jsonl"))[:-1]:
        segment.unlink()
        segment.mkdir()  # opening it would raise
    append_many(tmp_path, 5)
    assert next(AuditLog(tmp_path).newest_first())["seq"] == 105


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: [line.replace(b"SELECT 2", b"SELECT 9") for line in lines],
        lambda lines: [line.replace(b"SELECT 3", b"SELECT 9") for line in lines],
        lambda lines: lines[:2] + lines[3:],
        lambda lines: lines[1:],
        lambda lines: lines[:-1],
        lambda lines: [],
        lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]],
        lambda lines: [*lines[:2], b"{}\n", *lines[2:]],
    ],
)
def test_tampering_is_found_and_stays_found(shop, tamper):
    for number in (1, 2, 3):
        shop.call("db", "query", f"SELECT {number}")
    file = log_file(shop)
    file.write_bytes(b"".join(tamper(file.read_bytes().splitlines(keepends=True))))
    for _ in range(2):
        reply = shop.call("audit", "verify")
        assert (reply.code, reply.error["code"]) == (1, "audit_broken")


@pytest.mark.parametrize(
    "tear", [lambda log: log + b'{"v":1,"se', lambda log: log[:-40], lambda log: log[:-1]]
)
def test_a_torn_last_line_stops_nothing(shop, tear):
    file = log_file(shop)
    file.write_bytes(tear(file.read_bytes()))
    assert shop.call(*WRITE, FIX).code == 0
    assert shop.call("audit", "verify").code == 0
    assert shop.call("audit", "list", "--writes").data["calls"][0]["outcome"] == "done"


def test_on_a_full_disk_reads_warn_and_writes_are_refused(shop):
    shop.environ["OPSCLI_BROKER"] = "off"
    before = log_file(shop).read_bytes()
    room = len(before) + 50

    def full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    read = shop.run("db", "query", "SELECT 1", preexec_fn=full)
    assert "audit log" in read.json["warnings"][0]
    write = shop.run(*WRITE, FIX, preexec_fn=full)
    assert (write.code, write.error["code"], fixes(shop)) == (3, "audit_unavailable", 0)
    assert log_file(shop).read_bytes() == before


def test_a_record_is_read_under_its_environments_policy(shop):
    secret = shop.call("db", "query", "--env", "prod", "SELECT 1").json["id"]
    shop.write("policies/production.toml", '[read]\nallow = ["db.*"]')
    shop.trust()
    assert shop.call("audit", "show", secret).code == 2
    assert secret not in [each["id"] for each in shop.call("audit", "list").data["calls"]]


def test_a_long_list_says_how_to_get_the_rest(shop):
    ids = [shop.call("db", "query", "SELECT 1").json["id"] for _ in range(4)][::-1]
    page = shop.call("audit", "list", "--limit", "2").data
    assert ([each["id"] for each in page["calls"]], page["truncated"]) == (ids[:2], True)
    rest = shop.call("audit", "list", "--limit", "2", *page["more"].split()[-2:]).data
    assert [each["id"] for each in rest["calls"]] == ids[2:]
