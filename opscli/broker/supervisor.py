"""Accepts connections and passes each to a worker. It runs no call, so no call can harm it."""

import json
import math
import os
import select
import signal
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, Protocol

from opscli.broker import wire
from opscli.broker.signals import GRACE_SECONDS
from opscli.broker.team_worker import TeamWorker
from opscli.broker.worker import IDLE, OUTDATED, REQUEST_SECONDS, SESSION, WRITING, Work, Worker

MOST_CALLS = 256
MOST_CALLS_A_USER = 64
MOST_IDLE_WORKERS = 16
WORKER_IDLE_SECONDS = 60.0
_HELLO_BYTES = 100
_TICK_MS = 1000


class Post(Protocol):
    """Where a supervisor listens: the per-user socket, or that of `broker serve`."""

    listener: socket.socket
    descriptors: tuple[int, ...]  # the others that it holds, which a worker must not
    idle_seconds: float

    def accept(self) -> socket.socket: ...

    def is_held(self) -> bool: ...

    def leave(self, *, stopped: bool) -> None:
        """Makes way for a successor. `stopped` says that someone asked for none."""


@dataclass(eq=False)
class _Child:
    pid: int
    channel: socket.socket
    uid: int
    affinity: bytes
    client: socket.socket | None = None
    idle_since: float | None = None
    kill_at: float = math.inf
    in_session: bool = False
    writing: bool = False


class Supervisor:
    def __init__(self, post: Post, work: Work) -> None:
        self._post = post
        self._work = work
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._children: list[_Child] = []
        self._newcomers: dict[socket.socket, tuple[int, float]] = {}  # with uid and deadline
        self._started = time.time()
        self._last_busy = time.monotonic()
        self._calls = 0
        self._open = True
        self._terminated = False

    def serve(self) -> None:
        """Returns once it has left its post and the last running call has ended."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        self._post.listener.setblocking(False)
        self._watch(self._post.listener, self._accept)
        next_tick = 0.0
        while self._open or self._children:
            ready = [(each, self._handlers[each]) for each, _ in self._poll.poll(_TICK_MS)]
            for descriptor, handler in ready:
                # An earlier handler may have closed it, and its number may be in use again.
                if self._handlers.get(descriptor) is handler:
                    handler()
            if time.monotonic() >= next_tick:
                self._tick()
                next_tick = time.monotonic() + _TICK_MS / 2000

    def _watch(
        self, peer: socket.socket, handler: Callable[[], None], events: int = select.POLLIN
    ) -> None:
        self._handlers[peer.fileno()] = handler
        self._poll.register(peer, events)

    def _drop(self, peer: socket.socket) -> None:
        if self._handlers.pop(peer.fileno(), None):
            self._poll.unregister(peer)
        peer.close()

    def _accept(self) -> None:
        try:
            client = self._post.accept()
        except OSError:
            return
        client.setblocking(False)
        uid = _peer_uid(client)
        others = [each for each, _ in self._newcomers.values()]
        others += [child.uid for child in self._children if child.idle_since is None]
        # A team's calls all come from its server, which counts them for each principal.
        most = MOST_CALLS if self._work.team else MOST_CALLS_A_USER
        if uid != os.geteuid() and not self._work.separate_account:
            self._dismiss(client, wire.DECLINED, wire.OTHER_USER)
        elif len(others) >= MOST_CALLS or others.count(uid) >= most:
            self._dismiss(client, wire.DECLINED, wire.BUSY)
        else:
            self._newcomers[client] = uid, time.monotonic() + REQUEST_SECONDS
            self._watch(client, partial(self._greet, client))

    def _dismiss(self, client: socket.socket, kind: bytes, field: bytes) -> None:
        self._newcomers.pop(client, None)
        with suppress(OSError):
            wire.send(client, kind, field)
        self._drop(client)

    def _greet(self, client: socket.socket) -> None:
        uid, _ = self._newcomers.pop(client)
        try:
            # The socket does not block, so a hello that comes in pieces holds no one up.
            kind, (version, affinity) = _hello(client)
        except (OSError, ValueError):
            self._dismiss(client, wire.DECLINED, wire.MALFORMED)
            return
        if version != wire.VERSION:
            self._dismiss(client, wire.DECLINED, wire.OTHER_VERSION)
        elif kind == wire.CALL:
            trusted = self._work.team or not self._work.separate_account
            self._dispatch(client, uid, affinity if trusted else b"")
        elif uid != os.geteuid():
            self._dismiss(client, wire.DECLINED, wire.OTHER_USER)
        else:
            status = self._status()
            if kind == wire.STOP:
                self._leave(stopped=True)
            self._dismiss(client, wire.ANSWER, status)

    def _dispatch(self, client: socket.socket, uid: int, affinity: bytes) -> None:
        # The one that worked last is the likeliest to hold the connections that this call needs.
        suitable = [each for each in self._idle() if (each.uid, each.affinity) == (uid, affinity)]
        try:
            child = suitable[0] if suitable else self._fork(uid, affinity)
        except OSError:
            self._dismiss(client, wire.DECLINED, wire.BUSY)
            return
        child.client, child.idle_since = client, None
        self._calls += 1
        self._watch(client, partial(self._abandoned, child), select.POLLHUP)
        with suppress(OSError):  # it has just died, which `_hear` is about to learn
            wire.send(child.channel, wire.CALL, descriptors=(client.fileno(),))

    def _idle(self) -> list[_Child]:
        """The most recently used first."""
        idle = [child for child in self._children if child.idle_since is not None]
        return sorted(idle, key=lambda child: child.idle_since or 0, reverse=True)

    def _fork(self, uid: int, affinity: bytes) -> _Child:
        ours, theirs = socket.socketpair()
        with theirs:
            if (pid := os.fork()) == 0:
                self._work_as_child(theirs, uid, ours)
        child = _Child(pid, ours, uid, affinity)
        self._children.append(child)
        self._watch(ours, partial(self._hear, child))
        return child

    def _work_as_child(self, channel: socket.socket, uid: int, other: socket.socket) -> NoReturn:
        try:
            # Their objects stay referenced from the frames above, so none is closed twice.
            for each in (*self._handlers, other.fileno(), *self._post.descriptors):
                os.close(each)
            os.setsid()
            (TeamWorker if self._work.team else Worker)(self._work, channel, uid).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _hear(self, child: _Child) -> None:
        try:
            word = child.channel.recv(1)
        except OSError:
            word = b""
        child.in_session, child.writing = word == SESSION, word == WRITING
        if child.writing:
            child.kill_at = math.inf
        if child.in_session or child.writing:
            return
        self._release_client(child)
        if not word:
            self._drop(child.channel)
            self._children.remove(child)
            os.kill(child.pid, signal.SIGKILL)  # so that the wait cannot block
            os.waitpid(child.pid, 0)
        elif word == IDLE and self._open:
            child.idle_since, child.kill_at = time.monotonic(), math.inf
            for each in self._idle()[MOST_IDLE_WORKERS:]:
                self._retire(each)
        else:
            if word == OUTDATED:
                self._leave(stopped=False)
            self._retire(child)

    def _release_client(self, child: _Child) -> None:
        if child.client:
            self._drop(child.client)
            child.client = None
            self._last_busy = time.monotonic()

    def _abandoned(self, child: _Child) -> None:
        """The worker ends the call by itself, unless it is stuck."""
        self._release_client(child)
        if not child.writing:
            child.kill_at = time.monotonic() + GRACE_SECONDS

    def _retire(self, child: _Child) -> None:
        child.idle_since, child.kill_at = None, time.monotonic() + GRACE_SECONDS
        with suppress(OSError):
            child.channel.shutdown(socket.SHUT_WR)

    def _tick(self) -> None:
        now = time.monotonic()
        for client, (_, deadline) in list(self._newcomers.items()):
            if now > deadline:
                self._dismiss(client, wire.DECLINED, wire.MALFORMED)
        for child in self._idle()[1:]:
            if now - (child.idle_since or now) > WORKER_IDLE_SECONDS:
                self._retire(child)
        for child in self._children:
            if now > child.kill_at:
                os.kill(child.pid, signal.SIGKILL)
            elif child.in_session and self._terminated:
                child.in_session = False
                os.kill(child.pid, signal.SIGTERM)
            if child.client:
                self._last_busy = now
        unused = now - self._last_busy > self._post.idle_seconds
        if self._open and (self._terminated or unused or not self._post.is_held()):
            self._leave(stopped=self._terminated)

    def _leave(self, *, stopped: bool) -> None:
        if not self._open:
            return
        self._open = False
        self._post.leave(stopped=stopped)
        self._drop(self._post.listener)
        for client in list(self._newcomers):
            self._dismiss(client, wire.DECLINED, wire.STALE)
        for child in self._idle():
            self._retire(child)

    def _status(self) -> bytes:
        workers = [
            {"pid": child.pid, "busy": child.client is not None}
            for child in self._children
            if child.client or child.idle_since is not None
        ]
        facts = {"pid": os.getpid(), "started": self._started, "calls": self._calls}
        return json.dumps(facts | {"workers": workers}).encode()


def _hello(client: socket.socket) -> tuple[bytes, list[bytes]]:
    kind, fields, descriptors = wire.receive(client, _HELLO_BYTES)
    wire.close_all(descriptors)
    if descriptors or kind not in (wire.CALL, wire.STATUS, wire.STOP):
        raise wire.Malformed("not a hello")
    return kind, fields


def _peer_uid(client: socket.socket) -> int:
    """From the kernel. On both systems it is the second number of the credentials."""
    if sys.platform == "darwin":
        credentials = client.getsockopt(0, socket.LOCAL_PEERCRED, 76)
    else:
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack_from("II", credentials)[1])
