"""Idle read connections. Each holds its slot, and gives it up to a call that waits for one."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, sleep

from opscli import pool
from opscli.db.engines.link import Link, Login
from opscli.db.slots import Slot, Slots

# After a failover the old server may go on answering, and only a new connection finds the new one.
MOST_AGE_SECONDS = 30.0
_WATCH_SECONDS = 0.05
_HANG_UP_SECONDS = 1.0


@dataclass(eq=False)
class Connection:
    login: Login
    link: Link
    slots: Slots
    slot: Slot
    last_write: str | None  # as it stood before the link was opened
    keepable: bool
    opened: float = field(default_factory=monotonic)
    call: str = ""  # the last to use it

    @property
    def should_go(self) -> bool:
        return monotonic() - self.opened > MOST_AGE_SECONDS or self.slots.wanted

    def close(self) -> None:
        with self.slot:
            descriptor = self.link.descriptor
            if descriptor is None or not self.slots.wanted:
                self.link.close()
                return
            # The server counts this connection until it hangs up, and the next one is waiting.
            with socket.socket(fileno=os.dup(descriptor)) as peer:
                self.link.close()
                with suppress(OSError):
                    peer.shutdown(socket.SHUT_WR)
                    peer.settimeout(_HANG_UP_SECONDS)
                    deadline = monotonic() + _HANG_UP_SECONDS
                    while peer.recv(65536) and monotonic() < deadline:
                        pass


class Kept:
    def __init__(self) -> None:
        self._idle: list[Connection] = []
        self._lock = threading.Lock()
        self._watched = False
        pool.register(self)

    def take(self, login: Login) -> Connection | None:
        """The taker owns it, and checks that it still works."""
        with self._lock:
            for connection in reversed(self._idle):
                if connection.login == login:
                    self._idle.remove(connection)
                    return connection
        return None

    def release(self, connection: Connection, call: str) -> None:
        connection.call = call
        with self._lock:
            self._idle.append(connection)
            if not self._watched:
                self._watched = True
                threading.Thread(target=self._watch, name="kept connections", daemon=True).start()

    def end_call(self, call: str) -> None:
        if not pool.is_keeping():
            self._close(lambda connection: connection.call == call)

    def close_idle(self, seconds: float) -> None:
        self._close(lambda connection: monotonic() - connection.opened >= seconds)

    def _watch(self) -> None:
        while True:
            sleep(_WATCH_SECONDS)
            self._close(lambda connection: connection.should_go)
            with self._lock:
                if not self._idle:
                    self._watched = False
                    return

    def _close(self, chosen: Callable[[Connection], bool]) -> None:
        with self._lock:
            going = list(filter(chosen, self._idle))
            self._idle = [connection for connection in self._idle if connection not in going]
        for connection in going:
            with suppress(Exception):  # a peer that has gone needs no goodbye
                connection.close()
