"""A time limit that also ends when the fan-out around it is interrupted."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar

from opscli import cancellation
from opscli.errors import Interrupted
from opscli.units import Duration

_GLANCE = 0.1

# Ctrl-C reaches only the main thread. A fan-out passes it on to its threads through these.
stop_signals: ContextVar[tuple[threading.Event, ...]] = ContextVar("stop_signals", default=())


class Deadline:
    def __init__(self, seconds: float) -> None:
        # What is left of 2s is still "2s" in a message.
        self.length = Duration(round(seconds, 1) if seconds > 1 else max(seconds, 0))
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def glance(self) -> float:
        """How long to block before asking again; 0 when time is up. Raises Interrupted."""
        if any(signal.is_set() for signal in stop_signals.get()):
            raise Interrupted("interrupted", "Interrupted.", "Run it again.")
        return cancellation.glance(min(self.left, _GLANCE))

    def wait(self, ready: Callable[[float], object]) -> bool:
        """Calls `ready`, which blocks for at most the seconds given, until true or time is up."""
        while seconds := self.glance():
            if ready(seconds):
                return True
        return False


def pause(seconds: float) -> None:
    """`time.sleep` for work inside a fan-out: raises Interrupted after Ctrl-C."""
    Deadline(seconds).wait(time.sleep)
