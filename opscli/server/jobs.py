"""A call in a worker, as the server's event loop sees it."""

import signal
import socket
from contextlib import suppress
from hashlib import sha256

import anyio
import msgspec

from opscli.broker import frames, wire
from opscli.broker.failures import lost
from opscli.errors import Interrupted, LimitReached, OpsError, Unreachable

_START_SECONDS = 25.0  # a supervisor may still be loading
_TRIES = 5
MOST_INTERRUPTS = 3


class Job:
    """`door` leads to the supervisor. It is no file, so no other process can name a principal."""

    def __init__(self, door: socket.socket, order: frames.Order) -> None:
        self.order = order
        self.writing = False
        self.interrupts = 0
        self._door = door
        self._worker: socket.socket | None = None
        self._answers: socket.socket | None = None
        self._pending = bytearray()
        self._tries = 0
        self._asked = False
        self._reason: OpsError | None = None
        self._held_back = bytearray()

    async def next_message(self) -> tuple[bytes, bytes]:
        """The worker's, or a BEAT if it has none for a while. Raises if it has given no EXIT."""
        while True:
            worker = self._worker or await self._start()
            kind, body = frames.BEAT, b""
            try:
                with anyio.move_on_after(frames.BEAT_SECONDS):
                    kind, body = await self._receive(worker)
            except OSError as error:
                raise lost(self.order.call.writes, self.order.id) from error
            self.writing = self.writing or kind == frames.WRITING
            self._asked = self._asked or kind == wire.ERRAND
            if kind == wire.DECLINED:  # as after an upgrade; nothing ran
                self.close()
            elif self._reason is None or kind not in (frames.ERR, wire.EXIT):
                return kind, body
            elif kind == frames.ERR:
                self._held_back += wire.packed(kind, body)
            elif int(body) == Interrupted.exit_code and not self.writing:
                raise self._reason
            else:  # it ended in its own way after all
                self._pending, self._reason = self._held_back + wire.packed(kind, body), None

    def interrupt(self, reason: OpsError | None = None) -> None:
        """The server's `reason` takes the place of the worker's own word, which is Ctrl-C."""
        self.interrupts += 1
        self._reason = reason or self._reason
        self._signal()

    async def answer(self, piece: bytes) -> None:
        if self._asked:  # so that no byte of the caller's can land inside the order
            await self._feed(piece)

    async def _feed(self, piece: bytes) -> None:
        if self._answers:
            with suppress(OSError, anyio.ClosedResourceError):  # it has ended, and says so
                await _send(self._answers, piece)

    def close(self) -> None:
        """A worker that is hung up on stops its call, unless a write has begun."""
        for each in filter(None, (self._worker, self._answers)):
            anyio.notify_closing(each)
            each.close()
        self._worker = self._answers = None
        self._pending.clear()

    def _signal(self) -> None:
        if self._worker and self._answers and self.interrupts:
            with suppress(OSError):
                self._worker.send(bytes([signal.SIGINT]))

    async def _start(self) -> socket.socket:
        with anyio.move_on_after(_START_SECONDS):
            while self._tries < _TRIES:
                self._tries += 1
                with suppress(OSError):
                    return await self._hand_over()
                self.close()
                await anyio.sleep(0.05 * self._tries)
        raise Unreachable(
            "broker_unreachable",
            "The team server has no worker for this call. Nothing ran.",
            "Run it again, then tell whoever runs the server.",
        )

    async def _hand_over(self) -> socket.socket:
        worker, theirs = socket.socketpair()
        self._worker = worker
        with theirs:
            # Principals never share a worker.
            affinity = sha256(self.order.principal.key.encode()).hexdigest().encode()
            wire.send(worker, wire.CALL, wire.VERSION, affinity)
            wire.send(self._door, wire.CALL, descriptors=(theirs.fileno(),))
        worker.setblocking(False)
        kind, why = await self._receive(worker)
        if why == wire.BUSY:
            raise server_busy()
        if kind != wire.READY:
            raise ConnectionResetError
        self._answers, theirs = socket.socketpair()
        with theirs:
            wire.send(worker, wire.REQUEST, descriptors=(theirs.fileno(),))
        self._signal()
        self._answers.setblocking(False)
        await self._feed(wire.packed(wire.REQUEST, msgspec.msgpack.encode(self.order)))
        return worker

    async def _receive(self, worker: socket.socket) -> tuple[bytes, bytes]:
        while not (message := wire.unpacked(self._pending)):
            await anyio.wait_readable(worker)
            if not (more := worker.recv(262_144)):
                raise ConnectionResetError
            self._pending += more
        return message


def server_busy() -> LimitReached:
    return LimitReached(
        "broker_busy",
        "The team server is running as many calls as it takes at once. Nothing ran.",
        "Run it again when some have ended.",
        retry_after=1,
    )


async def _send(peer: socket.socket, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        try:
            rest = rest[peer.send(rest) :]
        except BlockingIOError:
            await anyio.wait_writable(peer)
