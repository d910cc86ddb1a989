"""Blocking calls that take no deadline (DNS, paramiko), made to obey one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from opscli.hosts.deadline import Deadline
from opscli.pool import Closable

Opened = TypeVar("Opened", bound=Closable)


def begin(opening: Callable[[], Opened]) -> Future[Opened]:
    """On a daemon thread, which unlike an executor's does not hold up the exit."""
    future: Future[Opened] = Future()

    def run() -> None:
        try:
            future.set_result(opening())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def result_of(future: Future[Opened], deadline: Deadline) -> Opened:
    if future.done() or deadline.wait(lambda seconds: wait([future], seconds).done):
        return future.result()
    raise TimeoutError


def abandon(future: Future[Opened]) -> None:
    """Closes what it opens, whenever that is."""
    future.add_done_callback(lambda done: done.exception() or done.result().close())


def opened_within(deadline: Deadline, opening: Callable[[], Opened]) -> Opened:
    future = begin(opening)
    try:
        return result_of(future, deadline)
    except BaseException:
        abandon(future)
        raise
