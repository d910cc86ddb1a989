"""Tells a server that still runs from one that was killed: in the audit log, neither has ended."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from opscli.safety.access import ReadAccess


@contextmanager
def marked_as_serving(access: ReadAccess) -> Iterator[None]:
    mark = access.state_folder("serving") / access.id
    with mark.open("wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)


def is_serving(access: ReadAccess, call_id: str) -> bool:
    try:
        with (access.location.state / "serving" / call_id).open("rb") as mark:
            fcntl.flock(mark, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
