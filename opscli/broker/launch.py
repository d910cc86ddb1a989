"""Starts a supervisor's process."""

import fcntl
import os
import sys

from opscli.broker import address

# The descriptors that a supervisor is started with. It closes all the others.
LOCK = LIFELINE = 3
LISTENER = 4

# It must load the very package that the client did, wherever the client found it. It starts its
# own session, because some builds of Python have no `setsid` in posix_spawn.
_BOOTSTRAP = (
    "import os, sys; os.setsid(); sys.argv[1] in sys.path or sys.path.insert(0, sys.argv[1]); "
    "from opscli.entry import resident; resident(*sys.argv[2:])"
)


def start_helper(path: str, variables: dict[bytes, bytes], *, replace: bool) -> None:
    """Does not wait for it, and does nothing while another is starting or running.

    With `replace`, the one there has stopped answering: it finds its socket gone, and exits.
    """
    try:
        if replace:
            os.unlink(path)
            os.unlink(lock_of(path))
        lock = os.open(lock_of(path), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # It outlives this call, so it is given none of this caller's secrets.
            kept = dict(address.start_variables(variables))
            kept[b"PATH"] = variables.get(b"PATH", os.fsencode(os.defpath))
            spawn("helper", path, kept, {LOCK: lock})
        finally:
            os.close(lock)
    except Exception:
        pass  # the call runs as well without a helper


def lock_of(path: str) -> str:
    return f"{os.path.splitext(path)[0]}.lock"


def is_locked(path: str) -> bool:
    """Whether a helper for this socket is loading or running."""
    try:
        with open(lock_of(path), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def spawn(role: str, path: str, variables: dict[bytes, bytes], given: dict[int, int]) -> int:
    """In a session of its own, with /dev/null for each standard stream that is not `given`."""
    # Copies above the targets, so that no move overwrites the source of another.
    copies = {to: fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 10) for to, each in given.items()}
    try:
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-c", _BOOTSTRAP, os.path.dirname(address.PACKAGE), role, path],
            variables,
            file_actions=[
                *[(os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_RDWR, 0) for each in range(3)],
                *[(os.POSIX_SPAWN_DUP2, each, to) for to, each in copies.items()],
            ],
            setsigmask=(),
        )
    finally:
        for each in copies.values():
            os.close(each)
