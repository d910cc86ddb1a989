import signal
import threading

import pytest

from opscli.errors import Failed
from opscli.hosts.deadline import pause
from opscli.hosts.fanout import FanOutInterrupted, fan_out


def test_each_item_gets_its_value_or_error_in_order():
    def work(number):
        if number == 1:
            raise Failed("odd", "", "")
        return number * 2

    assert [each.error.code if each.error else each.value for each in fan_out(range(3), work)] == [
        *(0, "odd", 4)
    ]


def test_exactly_the_bound_runs_at_once():
    together, threads = threading.Barrier(3, timeout=10), set()
    fan_out(range(9), lambda _: (together.wait(), threads.add(threading.get_ident())), parallel=3)
    assert len(threads) == 3


def test_late_work_is_abandoned_and_reported():
    quick, slow = fan_out([0, 60], pause, timeout=0.3)
    assert (quick.error, slow.error.code) == (None, "timeout")


def test_a_bug_is_raised_rather_than_reported_as_a_host_error():
    with pytest.raises(ZeroDivisionError):
        fan_out([1, 0], lambda number: 1 / number)


def test_ctrl_c_starts_nothing_more_and_says_what_is_known():
    def work(number):
        if number == 1:
            pause(0.2)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            pause(60)

    with pytest.raises(FanOutInterrupted) as caught:
        fan_out(range(3), work, parallel=1)
    codes = [each.error and each.error.code for each in caught.value.outcomes]
    assert codes == [None, "interrupted", "not_started"]
