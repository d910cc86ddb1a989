"""This machine as a host."""

import os
import selectors
import socket
import subprocess
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opscli.errors import LimitReached, Unreachable
from opscli.hosts.background import opened_within
from opscli.hosts.deadline import Deadline


class LocalSession:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        if not (process.stdin and process.stdout and process.stderr):
            raise ValueError("a session's process needs three pipes")
        self._process = process
        self._input = process.stdin
        self._outputs = process.stdout, process.stderr
        self._selector = selectors.PollSelector()
        for index, stream in enumerate(self._outputs):
            self._selector.register(stream, selectors.EVENT_READ, index)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self._input.closed:
                raise EOFError
            rest = rest[self._input.write(rest) :]

    def end_input(self) -> None:
        self._input.close()

    def receive(self, seconds: float) -> tuple[bytes, bytes]:
        if not self._selector.get_map():
            raise EOFError
        chunks = [b"", b""]
        for key, _ in self._selector.select(seconds):
            chunks[key.data] = os.read(key.fd, 1 << 16)
            if not chunks[key.data]:
                self._selector.unregister(key.fd)
        return chunks[0], chunks[1]

    def close(self) -> None:
        for stream in (self._input, *self._outputs):
            stream.close()
        if self._process.poll() is None:
            threading.Thread(target=self._process.wait, daemon=True).start()


@dataclass(frozen=True)
class LocalLink:
    cwd: Path
    environ: Mapping[str, str]
    alive = True

    def start(self, script: str, deadline: Deadline) -> LocalSession:
        pipe = subprocess.PIPE
        return LocalSession(
            subprocess.Popen(
                ["/bin/sh", "-c", script],
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=self.cwd,
                env=self.environ,
                start_new_session=True,
            )
        )

    def connect(self, address: str, port: int, deadline: Deadline) -> socket.socket:
        try:
            return opened_within(deadline, lambda: dial(address, port, deadline))
        except TimeoutError:
            raise no_answer(address, port, deadline) from None
        except (OSError, UnicodeError) as error:
            raise cannot_connect(address, port, reason_of(error)) from error

    def hold(self) -> None:
        """There is nothing to keep open."""

    def close(self) -> None:
        """There is nothing to close."""


def dial(address: str, port: int, deadline: Deadline, source: str = "") -> socket.socket:
    seconds = max(deadline.left, 0.001)
    stream = socket.create_connection((address, port), seconds, (source, 0) if source else None)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or "the connection was closed"


def cannot_connect(address: str, port: int, reason: str) -> Unreachable:
    return Unreachable(
        "connect_failed",
        f"Cannot connect to {address}:{port}: {reason}.",
        "Check the address, and that something listens there.",
    )


def no_answer(address: str, port: int, deadline: Deadline) -> LimitReached:
    return LimitReached(
        "timeout",
        f"{address}:{port} did not answer within {deadline.length}.",
        "Check the address and the firewall, or raise --timeout.",
    )
