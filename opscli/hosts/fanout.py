"""The same work on many hosts (or checks) at once, within a bound."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from opscli.errors import Interrupted, LimitReached, OpsError
from opscli.hosts.deadline import Deadline, stop_signals

PARALLEL = 64
_WIND_DOWN = 2.0

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Outcome(Generic[Item, Value]):
    item: Item
    value: Value | None = None
    error: OpsError | None = None

    def unwrap(self) -> Value:
        if self.error:
            raise self.error
        return cast(Value, self.value)


class FanOutInterrupted(KeyboardInterrupt):
    """Ctrl-C, with what is known. An item that never began has the error code `not_started`."""

    def __init__(self, outcomes: Sequence[Outcome[Any, Any]]) -> None:
        super().__init__()
        self.outcomes = outcomes


def fan_out(
    items: Iterable[Item],
    work: Callable[[Item], Value],
    *,
    parallel: int = PARALLEL,
    timeout: float | None = None,
) -> list[Outcome[Item, Value]]:
    """Each item's value or OpsError, in the order given. Any other exception is raised.

    Work still running after `timeout` is told to stop, abandoned and reported as LimitReached, so
    give one only for reads. Ctrl-C starts nothing more, ends the running commands' waits (a read
    raises Interrupted, a write OutcomeUnknown) and raises FanOutInterrupted.
    """
    todo = list(items)
    waiting = deque(enumerate(todo))
    ended: dict[int, Outcome[Item, Value]] = {}
    crashes: list[BaseException] = []
    stop, finished = threading.Event(), threading.Event()

    def serve() -> None:
        stop_signals.set((*stop_signals.get(), stop))
        with suppress(IndexError):
            while not any(signal.is_set() for signal in stop_signals.get()):
                index, item = waiting.popleft()
                try:
                    ended[index] = Outcome(item, work(item))
                except OpsError as error:
                    ended[index] = Outcome(item, error=error)
                except BaseException as crash:
                    crashes.append(crash)
                    stop.set()
        if crashes or len(ended) == len(todo):
            finished.set()

    def outcomes(unfinished: OpsError, unstarted: OpsError) -> list[Outcome[Item, Value]]:
        never = {index for index, _ in waiting.copy()}
        return [
            ended.get(index) or Outcome(item, error=unstarted if index in never else unfinished)
            for index, item in enumerate(todo)
        ]

    def wind_down() -> None:
        stop.set()
        grace = Deadline(_WIND_DOWN)
        for thread in threads:
            thread.join(grace.left)

    threads: list[threading.Thread] = []
    deadline = Deadline(float("inf") if timeout is None else timeout)
    try:
        for _ in range(min(parallel, len(todo))):
            thread = threading.Thread(target=copy_context().run, args=(serve,), daemon=True)
            thread.start()
            threads.append(thread)
        if todo:
            deadline.wait(finished.wait)
    except (KeyboardInterrupt, Interrupted) as interruption:
        wind_down()
        known = outcomes(
            Interrupted("interrupted", "Interrupted while it ran.", "Check its state."),
            Interrupted("not_started", "Interrupted before it began.", "Run it again."),
        )
        if isinstance(interruption, Interrupted):  # inside another fan-out, which reports it
            return known
        raise FanOutInterrupted(known) from None
    if crashes:
        wind_down()
        raise crashes[0]
    late = LimitReached("timeout", f"No answer within {deadline.length}.", "Raise --timeout.")
    known = outcomes(late, late)
    stop.set()
    return known
