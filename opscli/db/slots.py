"""The ceiling on connections to one database, which all of an account's processes share.

A slot is a locked file, so the kernel frees it when its process dies.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from opscli.cancellation import glance
from opscli.db.engines.link import Login

_POLL_SECONDS = 0.025
_WANTED_SECONDS = 0.25

# Its files stay locked until it is closed.
Slot = ExitStack


@dataclass(frozen=True)
class Lane:
    """A number of slots. A connection holds one in each lane that it counts against."""

    name: str
    size: int


@dataclass(frozen=True)
class Slots:
    folder: Path

    @classmethod
    def of(cls, state_home: Path, login: Login) -> "Slots":
        """One set a database, whichever project, name or database account leads to it."""
        address = login.address
        host = ("local", login.via) if address.is_local else address.host
        return cls(state_home / "connections" / _hashed((host, address.port, address.database)))

    def take(self, lanes: Sequence[Lane], count: int, seconds: float) -> list[Slot]:
        """`count` slots, or none if they do not come free within `seconds`."""
        if not self.folder.is_dir():
            for each in (self.folder.parent.parent, self.folder.parent, self.folder):
                each.mkdir(mode=0o700, parents=True, exist_ok=True)
        deadline = time.monotonic() + seconds
        with suppress(TimeoutError), ExitStack() as on_failure:
            slots = [on_failure.enter_context(Slot()) for _ in range(count)]
            for lane in lanes:
                with ExitStack() as turn:
                    if count > 1:  # or each of several calls could hold one and wait for another
                        turn.enter_context(self._locked(Lane(f"{lane.name} turn", 1), deadline))
                    for slot in slots:
                        slot.enter_context(self._locked(lane, deadline))
            on_failure.pop_all()
            return slots
        return []

    def _locked(self, lane: Lane, deadline: float) -> BinaryIO:
        name = _hashed(lane.name)
        while True:
            for number in range(lane.size):
                with suppress(BlockingIOError), ExitStack() as on_failure:
                    file = on_failure.enter_context(open(self.folder / f"{name}.{number}", "ab", 0))
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    on_failure.pop_all()
                    return file
            if time.monotonic() >= deadline:
                raise TimeoutError
            (self.folder / "wanted").touch()
            time.sleep(glance(_POLL_SECONDS))

    @property
    def wanted(self) -> bool:
        """Whether a call is waiting, in any process."""
        try:
            return abs(time.time() - (self.folder / "wanted").stat().st_mtime) < _WANTED_SECONDS
        except OSError:
            return False

    def note_write(self, server: str) -> None:
        """Tells every process which server takes writes now."""
        with suppress(OSError):  # without the folder, nothing is kept
            (self.folder / "written").write_text(f"{os.urandom(8).hex()} {_hashed(server)}")

    @property
    def last_write(self) -> str | None:
        try:
            return (self.folder / "written").read_text()
        except OSError:
            return None

    def wrote_elsewhere(self, since: str | None, server: str) -> bool:
        """Whether a write went to another server than this one, after `last_write` was `since`."""
        now = self.last_write
        return now != since and not (now or "").endswith(_hashed(server))


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
