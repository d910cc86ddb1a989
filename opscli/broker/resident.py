"""A supervisor's process, from its start: as the per-user helper, or under `broker serve`."""

import gc
import math
import os
import select
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from opscli.broker import launch, wire
from opscli.broker.installed import InstalledCode
from opscli.broker.supervisor import Post, Supervisor
from opscli.broker.worker import Work
from opscli.caller import Caller

HELPER_IDLE_SECONDS = 600.0
BACKLOG = 1024
# What a supervisor tells `broker serve`.
LOADED, STOPPED = b"l", b"s"


def supervise(
    role: str, path: str, load: Callable[[], Callable[[Sequence[str], Caller], int]]
) -> None:
    """`load` imports and warms the program, and returns the function that runs one call."""
    separate = role != "helper"
    _close_inherited(launch.LISTENER if separate else launch.LOCK)
    if not separate:
        os.chdir("/")
    code = InstalledCode()
    work = Work(load(), code, separate, team=role == "team")
    # Otherwise each worker's first collection would copy all the pages that it shares.
    gc.collect()
    gc.freeze()
    service = _TeamPost if work.team else _ServicePost
    post: Post = service() if separate else _HelperPost(Path(path))
    Supervisor(post, work).serve()


def _close_inherited(last_kept: int) -> None:
    """One of them may be a pipe, whose reader would wait for as long as this process lives."""
    for each in map(int, os.listdir("/dev/fd")):
        if each > last_kept:
            with suppress(OSError):  # the listing's own
                os.close(each)


class _HelperPost:
    def __init__(self, path: Path) -> None:
        self.descriptors: tuple[int, ...] = (launch.LOCK,)
        self.idle_seconds = HELPER_IDLE_SECONDS
        self._path = path
        _sweep(path.parent)
        # Named only once it listens, so a client never finds a socket that is half made.
        temporary = path.with_name(f"{os.getpid()}.new")
        temporary.unlink(missing_ok=True)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(temporary))
        self.listener.listen(BACKLOG)
        self._bound = temporary.stat()
        temporary.rename(path)

    def accept(self) -> socket.socket:
        return self.listener.accept()[0]

    def is_held(self) -> bool:
        try:
            return os.path.samestat(self._path.stat(), self._bound)
        except OSError:
            return False

    def leave(self, *, stopped: bool) -> None:
        if self.is_held():
            _remove(self._path)
        os.close(launch.LOCK)


def _sweep(folder: Path) -> None:
    """Removes the files of helpers that were killed. A living helper holds its lock."""
    for lock in folder.glob("*.lock"):
        if not launch.is_locked(str(lock)):
            _remove(lock.with_suffix(".sock"))


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    Path(launch.lock_of(str(path))).unlink(missing_ok=True)


class _ServicePost:
    """`broker serve` owns the socket, and starts a successor when the lifeline closes."""

    def __init__(self) -> None:
        self.descriptors: tuple[int, ...] = (launch.LIFELINE,)
        self.idle_seconds = math.inf
        self.listener = socket.socket(fileno=launch.LISTENER)
        with suppress(OSError):  # it was stopped while it loaded, as `is_held` will say
            os.write(launch.LIFELINE, LOADED)

    def accept(self) -> socket.socket:
        return self.listener.accept()[0]

    def is_held(self) -> bool:
        return not select.select([launch.LIFELINE], [], [], 0)[0]

    def leave(self, *, stopped: bool) -> None:
        if stopped:
            with suppress(OSError):
                os.write(launch.LIFELINE, STOPPED)
        os.close(launch.LIFELINE)


class _TeamPost(_ServicePost):
    """Its listener is one of a pair, over which the team server hands in each connection."""

    def accept(self) -> socket.socket:
        _, _, (descriptor,) = wire.receive(self.listener)
        return socket.socket(fileno=descriptor)
