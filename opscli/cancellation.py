"""Ctrl-C for a call that runs on a thread, which no signal reaches. Each long wait asks here."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_GLANCE_SECONDS = 0.1
_call = threading.local()


@contextmanager
def interrupted_by(cancelled: threading.Event) -> Iterator[None]:
    _call.cancelled = cancelled
    try:
        yield
    finally:
        _call.cancelled = None


def glance(seconds: float) -> float:
    """How much of `seconds` to block for before asking again.

    Like Ctrl-C, it raises KeyboardInterrupt only once, so that the call can still wind down.
    """
    if (cancelled := getattr(_call, "cancelled", None)) is None:
        return seconds
    if cancelled.is_set():
        _call.cancelled = None
        raise KeyboardInterrupt
    return min(seconds, _GLANCE_SECONDS)


def wait_until(deadline: float, ready: Callable[[float], object]) -> bool:
    """Calls `ready`, which blocks for at most the seconds given, until true or time is up."""
    while (left := deadline - time.monotonic()) > 0:
        if ready(glance(left)):
            return True
    return False
