"""The export folder: a quota, and no file under its final name until it is whole."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opscli.errors import Failed, LimitReached
from opscli.safety.policy import Ceilings

_PARTIAL = ".partial"
# Other exports grow too, so the folder is measured again this often, and at the end.
_RECOUNT_BYTES = 8_000_000


class ExportFile:
    def __init__(self, file: BinaryIO, partial: Path, ceilings: Ceilings) -> None:
        self._file, self._partial, self._ceilings = file, partial, ceilings
        self.digest = hashlib.sha256()
        self.bytes = 0
        self.recount()

    def write(self, content: bytes) -> None:
        self.bytes += len(content)
        if self.bytes > self._ceilings.export_bytes:
            raise LimitReached(
                "export_cap",
                f"The export is over the policy's ceiling of {self._ceilings.export_bytes}. "
                "No file was kept.",
                "Select fewer rows or columns, or export it in ranges.",
            )
        if self.bytes > self._recount_at:
            self.recount()
        self.digest.update(content)
        self._file.write(content)

    def recount(self) -> None:
        folder = self._partial.parent
        others = sum(_size(path) for path in folder.iterdir() if path != self._partial)
        room = self._ceilings.export_quota - others
        if max(self.bytes, 1) > room:
            raise LimitReached(
                "export_quota",
                f"The export does not fit in the folder's quota of {self._ceilings.export_quota}. "
                "No file was kept.",
                f"Move or delete the exports that are no longer needed from {folder}.",
            )
        self._recount_at = min(room, self.bytes + _RECOUNT_BYTES)


@contextmanager
def new_export(path: Path, ceilings: Ceilings) -> Iterator[ExportFile]:
    """`path` comes to exist only if the block ends without an error."""
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    try:
        with _claimed(partial) as file:
            export = ExportFile(file, partial, ceilings)
            yield export
            file.flush()
            export.recount()
            os.fsync(file.fileno())
            partial.rename(path)
    except OSError as error:
        raise Failed(
            "export_failed",
            f"Cannot write the export: {error.strerror}. No file was kept.",
            f"Check the space and permissions of {path.parent}.",
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _claimed(partial: Path) -> BinaryIO:
    """A new file, locked for as long as it is open. An unlocked one's export was killed."""
    folder = os.open(partial.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # no one sweeps between its creation and its lock
        for other in partial.parent.glob(f".*{_PARTIAL}"):
            with suppress(BlockingIOError, FileNotFoundError), other.open("rb") as leftover:
                fcntl.flock(leftover, fcntl.LOCK_EX | fcntl.LOCK_NB)
                other.unlink()
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return os.fdopen(descriptor, "wb")
    finally:
        os.close(folder)


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except FileNotFoundError:
        return 0
