"""Many callers at once, while the server is killed."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from opscli.principal import Principal
from tests.support.server import descendants
from tests.support.waiting import eventually

UNLIMITED = "[team.limits]\ncalls_a_minute = 1_000_000\n"
APPROVER = Principal("boss", "person", ("backend",), passkey="the page has checked it")
NOT_RUN = (5, 6)


def until_it_runs(laptop, *argv, also=()):
    deadline = time.monotonic() + 600
    while (reply := laptop.call(*argv)).code in (*NOT_RUN, *also):
        assert time.monotonic() < deadline, reply
        time.sleep(0.3)
    return reply


@pytest.mark.parametrize(
    ("callers", "calls", "kills"),
    [(8, 200, 2), pytest.param(100, 10_000, 20, marks=pytest.mark.soak)],
)
def test_no_answer_is_mixed_up_no_write_done_twice_and_no_grant_lost(
    own_shop, callers, calls, kills
):
    shop, server = own_shop, own_shop.server
    shop.configure(UNLIMITED)
    server.start()
    laptops = [shop.member(f"caller{number}") for number in range(callers)]
    junior = shop.token("junior", "--profile", "junior")
    juniors = server.laptop(junior)
    kill_at = set(random.Random(7).sample(range(callers, calls), kills))
    restarting, unknown, lost_reads = threading.Lock(), {}, []

    def read(laptop, number):
        reply = laptop.call("db", "query", f"SELECT {number}")
        if reply.code:
            assert reply.code in NOT_RUN, reply
            lost_reads.append(reply.error["code"])
            reply = until_it_runs(laptop, "db", "query", f"SELECT {number}")
        assert reply.data["rows"] == [[number]]
        return reply.json["id"]

    def write(laptop, number):
        reply = until_it_runs(laptop, *shop.insert(number))
        assert reply.code in (0, 7), reply
        if reply.code:
            unknown[number] = reply.error["call"]
        return None if reply.code else reply.json["id"]

    def granted_write(number):
        request = until_it_runs(juniors, *shop.insert(number), also=[7]).error["approval"]
        grant = server.project.call("--write", "approvals", "grant", request, principal=APPROVER)
        assert grant.code == 0, grant
        # Whatever is lost on the way, it is asked for until the grant has been spent.
        while (reply := until_it_runs(juniors, *shop.insert(number), also=[7])).code == 0:
            pass
        assert reply.error["code"] in ("approval_required", "approval_used"), reply
        withdraw = ("--write", "approvals", "deny", reply.error["approval"])
        until_it_runs(juniors, *withdraw, also=[7])

    def one(number):
        if number in kill_at:
            with restarting:
                server.stop(signal.SIGKILL)
                server.start()
                until_it_runs(laptops[0], "whoami")
        if number % 20 == 0:
            return granted_write(number)
        return (read if number % 4 else write)(laptops[number % callers], number)

    with ThreadPoolExecutor(callers) as pool:
        ids = list(pool.map(one, range(calls)))

    def unfinished():
        records = server.project.audit_records()
        last = {each["id"]: each for each in records if each.get("command") == "db.query"}
        return [each for each in last.values() if each["event"] == "intent"]

    eventually(lambda: not unfinished(), 120)
    records = server.project.audit_records()
    outcomes = {each["id"]: each for each in records if each["event"] == "outcome"}
    marks = Counter(number for (number,) in shop.database.rows("SELECT n FROM marks"))
    for number in range(0, calls, 4):
        done = number not in unknown or outcomes.get(unknown[number], {}).get("outcome") == "done"
        assert marks[number] == done, number
    for number, call in enumerate(ids):
        assert call is None or outcomes[call]["user"] == f"caller{number % callers}"
    spent = Counter(
        each["approval"] for each in records if "approved_by" in each and each["event"] == "intent"
    )
    assert list(spent.values()) == [1] * (calls // 20)
    assert laptops[0].call("audit", "verify").code == 0
    assert lost_reads or unknown, "no kill met a call"
    print(f"{calls} calls, {kills} kills, {len(unknown)} writes lost, reads {Counter(lost_reads)}")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("calls", [100, pytest.param(10_000, marks=pytest.mark.soak)])
def test_memory_and_descriptors_do_not_grow(own_shop, calls):
    own_shop.configure(UNLIMITED)
    server, laptop = own_shop.server.start(), own_shop.member("ann")

    def usage(count):
        for number in range(count):
            argv = ("db", "query", f"SELECT {number}") if number % 4 else own_shop.insert(number)
            assert laptop.call(*argv).code == 0
        pids = (server.process.pid, *descendants(server.process.pid))
        return {pid: (len(os.listdir(f"/proc/{pid}/fd")), kilobytes(pid)) for pid in pids}

    def kilobytes(pid):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))

    before, after = usage(calls // 4), usage(calls)
    print(f"descriptors and KB by process: {before}, then {after}")
    assert len(after) == len(before) == 3
    for pid, (descriptors, memory) in before.items():
        assert after[pid][0] <= descriptors + 4  # the last call's, and the shipper's, may be open
        assert after[pid][1] < memory + 4000
