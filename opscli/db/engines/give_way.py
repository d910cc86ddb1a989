"""Ends a long read once another session queues behind its locks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from time import monotonic

from opscli.db.engines.link import SILENCE_SECONDS, ServerLink
from opscli.errors import LimitReached, OpsError

_SHORTEST_LOOK_SECONDS = 0.05
_UNWATCHED = "Could not watch for sessions that queue behind the export"


@contextmanager
def giving_way(
    link: ServerLink, lock_wait: float, warn: Callable[[str], None], sql: str
) -> Iterator[None]:
    """Watches from a second connection, which a read that ends at once never opens."""
    done, gave_way = threading.Event(), threading.Event()
    # One interval to notice, two to see that it lasts, and one to act.
    interval = min(max(lock_wait / 4, _SHORTEST_LOOK_SECONDS), SILENCE_SECONDS / 4)

    def watch() -> None:
        if done.wait(interval):
            return
        if not link.may_twin:
            warn(f"{_UNWATCHED}: the policy allows a single connection.")
            return
        try:
            with closing(link.twin(monotonic() + SILENCE_SECONDS)) as lookout:
                while not lookout.sees_queue_behind(link, sql, max(lock_wait / 2, interval)):
                    if done.wait(interval):
                        return
                if not done.is_set():
                    gave_way.set()
                    lookout.end(link)
        except OpsError as error:
            warn(f"{_UNWATCHED}. {error.message}")

    thread = threading.Thread(target=watch, name="export lookout", daemon=True)
    thread.start()
    try:
        yield
    except OpsError as error:
        if not gave_way.is_set():
            raise
        raise LimitReached(
            "gave_way",
            "The export was stopped: a change to one of its tables was waiting for it, "
            "and everyone else would queue behind that.",
            "Run it again once `opscli db activity` shows that the change is done.",
        ) from error
    finally:
        done.set()
        thread.join()
