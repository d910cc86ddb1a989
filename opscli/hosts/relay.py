"""Copying between two streams, in the background, until both directions have ended."""

import socket
import threading
from contextlib import suppress
from typing import Protocol


class Stream(Protocol):
    """A socket or an SSH channel."""

    def recv(self, size: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...

    def settimeout(self, seconds: float | None, /) -> None: ...

    def shutdown(self, how: int, /) -> None: ...

    def close(self) -> None: ...


def relayed(far: Stream) -> socket.socket:
    """`far` as a real socket, which `ssl` and the drivers need."""
    given, kept = socket.socketpair()
    relay(kept, far)
    return given


def relay(near: Stream, far: Stream) -> None:
    """Takes both over. When `near` stops sending, both are closed: its client has gone."""

    def copy(source: Stream, target: Stream) -> None:
        with suppress(OSError, EOFError):
            while data := source.recv(1 << 15):
                target.sendall(data)
        with suppress(OSError, EOFError):
            target.shutdown(socket.SHUT_RDWR)

    def outward() -> None:
        copy(near, far)
        with suppress(OSError, EOFError):
            far.close()
        inward.join()
        near.close()

    near.settimeout(None)
    far.settimeout(None)
    inward = threading.Thread(target=copy, args=(far, near), daemon=True)
    inward.start()
    threading.Thread(target=outward, daemon=True).start()
