"""Connections kept between calls. Only a resident process (a broker worker, MCP) turns it on."""

import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

IDLE_SECONDS = 45.0


class Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=Closable)


class Pool(Generic[Connection]):
    """Idle connections by key. A key holds everything that the connection was made from."""

    def __init__(self) -> None:
        self._idle: dict[Hashable, tuple[Connection, float]] = {}
        self._lock = threading.Lock()
        register(self)

    def take(self, key: Hashable) -> Connection | None:
        """The taker owns the connection, and checks that it still works."""
        with self._lock:
            kept = self._idle.pop(key, None)
        return kept[0] if kept else None

    def release(self, key: Hashable, connection: Connection) -> None:
        """Keeps a clean connection for the next call, or closes it when nothing is kept."""
        with self._lock:
            if _keeping.is_set() and key not in self._idle:
                self._idle[key] = connection, time.monotonic()
                return
        connection.close()

    def close_idle(self, seconds: float) -> None:
        with self._lock:
            cutoff = time.monotonic() - seconds
            stale = [key for key, (_, since) in self._idle.items() if since <= cutoff]
            connections = [self._idle.pop(key)[0] for key in stale]
        for connection in connections:
            with suppress(Exception):  # a peer that has gone needs no goodbye
                connection.close()


class _Sweepable(Protocol):
    def close_idle(self, seconds: float) -> None: ...


_pools: list[_Sweepable] = []
_keeping = threading.Event()


def register(pool: _Sweepable) -> None:
    _pools.append(pool)


def is_keeping() -> bool:
    return _keeping.is_set()


def close_idle(seconds: float = 0) -> None:
    for pool in _pools:
        pool.close_idle(seconds)


def keep_connections() -> None:
    """From now on, released connections are kept until they have idled for `IDLE_SECONDS`."""

    def sweep() -> None:
        while True:
            time.sleep(IDLE_SECONDS / 9)
            close_idle(IDLE_SECONDS)

    if not _keeping.is_set():
        _keeping.set()
        threading.Thread(target=sweep, name="pool sweeper", daemon=True).start()
