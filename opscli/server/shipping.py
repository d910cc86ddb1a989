"""Copies each audit record to stdout, for a log shipper. A crash may repeat, but never skips."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from opscli.safety.access import WriteAccess
from opscli.safety.audit import AuditLog

_POLL_SECONDS = 0.2
_LAST_SECONDS = 2.0  # a reader that has stalled must not hold up a stop


@contextmanager
def shipping_audit(access: WriteAccess) -> Iterator[None]:
    """It follows the log itself, and so also has what the owner runs on this machine."""
    log, output = AuditLog(access.state_folder("audit")), access.caller.stdout.fileno()
    stopped = threading.Event()

    def follow() -> None:
        with open(os.open(log.folder / "shipped", os.O_RDWR | os.O_CREAT, 0o600), "r+b") as mark:
            found = mark.read().strip()
            shipped, last_round = int(found) if found.isdigit() else 0, False
            while not last_round:
                last_round = stopped.wait(_POLL_SECONDS)
                with suppress(OSError):  # the records stay in the log, and are tried again
                    while records := log.after(shipped):
                        for number, line in records:
                            _write(output, line)
                            shipped = number
                        os.pwrite(mark.fileno(), b"%020d\n" % shipped, 0)

    follower = threading.Thread(target=follow, name="audit shipping", daemon=True)
    follower.start()
    try:
        yield
    finally:
        stopped.set()
        follower.join(_LAST_SECONDS)


def _write(output: int, line: bytes) -> None:
    while line:
        line = line[os.write(output, line) :]
