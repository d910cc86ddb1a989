"""Makes the signals that a client receives, and its death, happen in its worker."""

import fcntl
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# After its client has gone, a call has this long to cancel its query and record its outcome.
GRACE_SECONDS = 5


class Signals:
    """The kernel raises SIGIO when the client writes or hangs up, so a call needs no thread."""

    def __init__(self, *, pausable: bool) -> None:
        self.interrupted = False
        self._pausable = pausable
        self._paused = False
        self._outlasting = False
        self._await_foreground: Callable[[], None] | None = None
        self._client: socket.socket | None = None
        self._streams: list[int] = []
        signal.signal(signal.SIGIO, self._listen)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.default_int_handler)

    @contextmanager
    def of(self, client: socket.socket, streams: list[int]) -> Iterator[None]:
        flags = fcntl.fcntl(client, fcntl.F_GETFL)
        try:
            self._client, self._streams, self._outlasting = client, streams, False
            fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(client, fcntl.F_SETFL, flags | os.O_ASYNC)
            self._listen()
            yield
        finally:
            self._client = None
            fcntl.fcntl(client, fcntl.F_SETFL, flags)

    @contextmanager
    def reading_terminal(self, await_foreground: Callable[[], None]) -> Iterator[None]:
        """Waits for the terminal first, and again after each Ctrl-Z, which `bg` may follow."""
        await_foreground()
        self._await_foreground = await_foreground
        try:
            yield
        finally:
            self._await_foreground = None

    def outlast_client(self) -> None:
        """From now on, the call runs to its end although its client hangs up."""
        self._outlasting = True

    def _listen(self, *_: object) -> None:
        if self._client is None:
            return
        try:
            numbers = self._client.recv(64, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            numbers = b""
        if not numbers and self._outlasting:
            self._client = None
            return
        if not numbers:
            self._let_go()
        if not numbers or signal.SIGINT in numbers or signal.SIGTERM in numbers:
            self.interrupted = True
            raise KeyboardInterrupt
        # Ctrl-Z: a prompt must not read what is now typed at the shell. This runs again, nested,
        # for the byte that resumes it.
        pausable = self._pausable or self._await_foreground is not None
        self._paused = pausable and numbers[-1] == signal.SIGTSTP
        while self._paused:
            time.sleep(0.05)
        if self._await_foreground and numbers[-1] == signal.SIGCONT:
            self._await_foreground()

    def _let_go(self) -> None:
        """Whoever killed the client is waiting for its pipes to close."""
        self._client = None
        for each in self._streams:
            os.dup2(0, each, inheritable=False)  # a worker's own stdin is /dev/null
        signal.alarm(GRACE_SECONDS)
