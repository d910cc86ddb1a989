"""The server ends a session that falls silent. This speaks for one whose process is at work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from opscli.db.engines.link import SILENCE_SECONDS, Link
from opscli.errors import OpsError

_BEAT_SECONDS = SILENCE_SECONDS / 8
_LEAST_PATIENCE_SECONDS = 30.0


class Heartbeat:
    def __init__(self, link: Link, seconds: float) -> None:
        self._link = link
        # A process that hangs must not hold its locks for good either.
        self._patience = max(seconds, _LEAST_PATIENCE_SECONDS)
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._sent = self._used = monotonic()

    def start(self) -> None:
        threading.Thread(target=self._beat, name="database heartbeat", daemon=True).start()

    def stop(self) -> None:
        """Returns once the link is the caller's alone."""
        self._stopped.set()
        with self._lock:
            pass

    @property
    def was_silent(self) -> bool:
        """Whether the server may have given up. Its last answer may have lain unread for long."""
        return monotonic() - self._sent > SILENCE_SECONDS / 2

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._sent = monotonic()
            try:
                yield
            finally:
                self._used = monotonic()

    def _beat(self) -> None:
        with suppress(OpsError):  # the link is closed then, which its next statement reports
            while not self._stopped.wait(_BEAT_SECONDS):
                with self._lock:
                    idle = monotonic() - self._used
                    if _BEAT_SECONDS < idle < self._patience and not self._stopped.is_set():
                        self._link.ping()
