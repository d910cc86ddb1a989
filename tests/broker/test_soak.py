"""Many callers at once, while workers and the helper are killed."""

import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("engine", ["postgresql"])


@pytest.fixture
def shop(project, database, new_helper):
    database.run("CREATE TABLE marks (n INT)")  # with no key, so that a repeat would show
    project.configure(database.inventory())
    new_helper.start(project.environ)
    return project


def call(project, number):
    if number % 4:
        return project.run("db", "query", f"SELECT {number}")
    insert = f"INSERT INTO marks VALUES ({number})"
    return project.run("--write", "db", "query", "--env", "dev", insert)


@pytest.mark.parametrize(
    ("callers", "calls", "helper_kills"),
    [(6, 120, 1), pytest.param(50, 10_000, 4, marks=pytest.mark.soak)],
)
def test_no_answer_is_mixed_up_and_no_write_is_done_twice(
    shop, database, new_helper, callers, calls, helper_kills
):
    chance = random.Random(7)
    helper_at = set(chance.sample(range(calls * 3 // 4, calls), 1))
    helper_at |= set(chance.sample(range(calls), helper_kills - 1))
    kills, killing = Counter(), threading.Lock()

    def one(number):
        if number in helper_at or number % 20 == 10:
            with killing, suppress(OSError, ValueError, IndexError):  # none is running just now
                if number in helper_at:
                    kind, pid = "helper", new_helper.start(shop.environ)["pid"]
                else:
                    victims = new_helper.workers(busy=True) or new_helper.workers()
                    kind, pid = "worker", chance.choice(victims)
                os.kill(pid, signal.SIGKILL)
                kills[kind] += 1
        return call(shop, number)

    with ThreadPoolExecutor(callers) as pool:
        replies = list(pool.map(one, range(calls)))

    marks = Counter(number for (number,) in database.rows("SELECT n FROM marks"))
    assert set(marks.values()) == {1}
    lost = [number for number, reply in enumerate(replies) if reply.code]
    print(f"{calls} calls, {dict(kills)} killed, {len(lost)} lost")
    for number, reply in enumerate(replies):
        if reply.code:
            assert (reply.code, reply.error["code"]) == (1 if number % 4 else 7, "broker_lost")
        elif number % 4:
            assert reply.data["rows"] == [[number]]
        else:
            assert marks[number] == reply.data["affected"] == 1
    assert kills["helper"]
    assert kills["worker"]
    # Killing the helper can also cost the calls that it was just handing over.
    assert len(lost) <= kills["worker"] + kills["helper"] * callers
    assert shop.run("audit", "verify").code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("calls", [40, pytest.param(3000, marks=pytest.mark.soak)])
def test_memory_and_descriptors_do_not_grow(shop, new_helper, calls):
    def usage(count):
        assert {call(shop, number).code for number in range(count)} == {0}
        eventually(lambda: not new_helper.workers(busy=True))
        pids = (new_helper.status()["pid"], *new_helper.workers())
        return {pid: (len(os.listdir(f"/proc/{pid}/fd")), kilobytes(pid)) for pid in pids}

    def kilobytes(pid):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))

    before, after = usage(calls // 4), usage(calls)
    print(f"descriptors and KB by process: {before}, then {after}")
    for pid, (descriptors, memory) in before.items():
        assert after[pid][0] <= descriptors + 1  # the status request's own may still be open
        assert after[pid][1] < memory + 3000
