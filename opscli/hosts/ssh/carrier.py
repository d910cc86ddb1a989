"""The byte stream under a connection: TCP, a jump host's channel or a ProxyCommand."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from paramiko import Channel

from opscli.hosts.deadline import Deadline
from opscli.hosts.ssh.routes import Route
from opscli.safety.foreign_text import redact_foreign


class Carrier:
    """What paramiko uses as its socket. It notices a silent peer, which paramiko never does.

    paramiko's thread reads all the time with a short timeout, and that drives the checks here.
    """

    def __init__(self, stream: socket.socket | Channel, owned: ExitStack | None = None) -> None:
        self._stream = stream
        self._owned = owned or ExitStack()
        self._closed = False  # paramiko reads this name
        self._closing = threading.Lock()
        self._heard = time.monotonic()
        self._probe: Callable[[], object] | None = None
        self._interval = self._patience = 0.0
        self._answer_due: Deadline | None = None
        self.answered = threading.Event()
        self.ended = False  # known here a moment before paramiko knows it
        self.address: str | None = None  # of the peer, on a direct connection
        self.complaints: Callable[[], str] = str  # what a ProxyCommand has printed

    @property
    def quiet_for(self) -> float:
        return time.monotonic() - self._heard

    def watch(self, probe: Callable[[], object], interval: float, patience: float) -> None:
        """After `interval` of silence calls `probe`, and after `patience` more gives up."""
        self._probe, self._interval, self._patience = probe, interval, patience

    def ask(self) -> None:
        """`answered` is set when the peer is next heard."""
        self.answered.clear()
        self._answer_due = self._answer_due or Deadline(self._patience)
        threading.Thread(target=self._probe, daemon=True).start()

    def recv(self, size: int) -> bytes:
        try:
            data = self._stream.recv(size)
        except TimeoutError:
            self._check_silence()
            raise
        self._heard, self._answer_due = time.monotonic(), None
        self.ended = not data
        if not self.answered.is_set():
            self.answered.set()
        return data

    def send(self, data: bytes) -> int:
        try:
            return self._stream.send(data)
        except TimeoutError:
            self._check_silence()
            raise

    def settimeout(self, seconds: float | None) -> None:
        self._stream.settimeout(seconds)

    def close(self) -> None:
        with self._closing:
            if self._closed:
                return
            self._closed = True
        with self._owned:
            with suppress(OSError, EOFError):
                self._stream.shutdown(socket.SHUT_RDWR)
            with suppress(OSError, EOFError):
                self._stream.close()
        self.answered.set()

    def _check_silence(self) -> None:
        if due := self._answer_due:
            if not due.left:
                raise EOFError("the host went silent")
        elif self._probe and self.quiet_for > self._interval:
            self.ask()


def through_command(route: Route, deadline: Deadline) -> Carrier:
    settings = route.settings
    with ExitStack() as owned:
        near, far = socket.socketpair()
        owned.enter_context(near)
        printed = owned.enter_context(tempfile.TemporaryFile())
        command = f"exec {settings.expand(settings['proxycommand'])}"
        with far:
            process = subprocess.Popen(
                [route.environ.get("SHELL") or "/bin/sh", "-c", command],
                stdin=far.fileno(),
                stdout=far.fileno(),
                stderr=printed,
                cwd=settings.root,
                env=route.environ,
                start_new_session=True,
            )
        last_words: list[str] = []

        def end() -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGHUP)
            threading.Thread(target=process.wait, daemon=True).start()
            said = os.pread(printed.fileno(), 20_000, 0).decode(errors="replace")
            last_words.append(redact_foreign(said).strip()[:500])

        owned.callback(end)
        if settings.enabled("proxyusefdpass"):
            near.settimeout(deadline.left)
            passed = socket.recv_fds(near, 1, 1)[1]
            if not passed:
                raise ConnectionError("the ProxyCommand passed no connection")
            near = socket.socket(fileno=passed[0])
        carrier = Carrier(near, owned.pop_all())
    carrier.complaints = lambda: "".join(last_words)
    return carrier
