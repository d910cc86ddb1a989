"""A TLS stream as a plain socket. One thread does both ways: a TLS socket is not safe in two."""

import selectors
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

_CHUNK = 1 << 16

# From what came: what goes to the near end, what goes back, and whether that was the end.
Inward = Callable[[bytes], tuple[bytes, bytes, bool]]


def bridged(
    far: socket.socket,
    outward: Callable[[bytes], bytes] = bytes,
    inward: Inward = lambda data: (data, b"", False),
) -> socket.socket:
    """Takes `far` over. It is closed when the socket that is returned is."""
    given, near = socket.socketpair()
    threading.Thread(target=_pump, args=(near, far, outward, inward), daemon=True).start()
    return given


def _pump(
    near: socket.socket, far: socket.socket, outward: Callable[[bytes], bytes], inward: Inward
) -> None:
    unsent = {near: bytearray(), far: bytearray()}

    def move(source: socket.socket) -> bool:
        """Whether anything moved. A full buffer stops the reading that would add to it."""
        moved = False
        with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            if unsent[source]:
                del unsent[source][: source.send(unsent[source][:_CHUNK])]
                moved = True
        with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            if has_room(source):
                if not (data := source.recv(_CHUNK)):
                    raise EOFError
                queue(*(inward(data) if source is far else (b"", outward(data), False)))
                moved = True
        return moved

    def queue(to_near: bytes, to_far: bytes, last: bool) -> None:
        unsent[near] += to_near
        unsent[far] += to_far
        if last:
            raise EOFError

    def has_room(source: socket.socket) -> bool:
        return len(unsent[near if source is far else far]) < _CHUNK

    with near, far:
        near.setblocking(False)
        far.setblocking(False)
        with suppress(OSError, EOFError):
            queue(*inward(b""))  # what came together with the handshake
            while True:
                if not any([move(far), move(near)]):
                    _wait({end: (has_room(end), bool(unsent[end])) for end in unsent})
        for end, rest in unsent.items():  # the last words of whichever end has gone
            with suppress(OSError):
                end.settimeout(30)
                end.sendall(rest)


def _wait(wishes: dict[socket.socket, tuple[bool, bool]]) -> None:
    with selectors.PollSelector() as selector:
        for end, (reads, writes) in wishes.items():
            if events := (reads and selectors.EVENT_READ) | (writes and selectors.EVENT_WRITE):
                selector.register(end, events)
        selector.select()
