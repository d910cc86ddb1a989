"""Which helper and which of its workers may serve this process."""

import os
import sys

from opscli.broker.wire import PATH_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# Read once, by the interpreter or by a library as it loads: other values need another helper.
_READ_AT_START = (b"PYTHON", b"LD_", b"DYLD_", b"OPENSSL_", b"LANG", b"LC_", b"TZ", b"PSYCOPG_")
# Cached by a library at first use, or part of how a kept connection logged in: other values need
# another worker. Every other variable is simply set for the call.
_READ_AT_FIRST_USE = (
    *(b"HOME", b"USER", b"LOGNAME", b"TMP", b"TEMP", b"XDG_", b"DBUS_", b"KEYRING_"),
    *(b"SSH_AUTH", b"SSL_", b"KRB5", b"PG", b"AWS_", b"CLOUDSDK_", b"KUBECONFIG"),
)
# All that a separate-account broker takes from a caller: how to draw, and what to complete.
PRESENTATION = frozenset(
    {b"TERM", b"COLORTERM", b"NO_COLOR", b"COLUMNS", b"LINES", b"COMP_WORDS", b"COMP_CWORD"}
    | {b"_OPSCLI_COMPLETE", b"_TYPER_COMPLETE_ARGS", b"_TYPER_COMPLETE_FISH_ACTION"}
)
PACKAGE = os.path.dirname(os.path.dirname(__file__))


def helper_socket(variables: "Mapping[bytes, bytes]") -> str | None:
    """A path in a folder that only this user can enter, or None if there is no such folder.

    A helper acts with the rights that it was started with, so its name hashes them: a process in
    a sandbox never finds a helper outside it, nor the other way round.
    """
    uid = os.getuid()
    identity = sys.prefix, sys.hexversion, PACKAGE, start_variables(variables), _confinement()
    name = f"{_digest(identity)}.sock"
    for base in (variables.get(b"XDG_RUNTIME_DIR", b""), variables.get(b"TMPDIR", b""), b"/tmp"):
        folder = f"{os.fsdecode(base)}/opscli-{uid}"
        fits = len(os.fsencode(folder)) + 1 + len(name) <= PATH_BYTES
        if base.startswith(b"/") and fits and _is_private(folder, uid):
            return f"{folder}/{name}"
    return None


def start_variables(variables: "Mapping[bytes, bytes]") -> list[tuple[bytes, bytes]]:
    # macOS shows a process nothing of its sandbox, but agent hosts announce theirs.
    return sorted(
        [
            pair
            for pair in variables.items()
            if pair[0].startswith(_READ_AT_START) or b"SANDBOX" in pair[0]
        ]
    )


def affinity(variables: "Mapping[bytes, bytes]") -> bytes:
    """Calls share a worker only if this is the same."""
    sticky = [pair for pair in variables.items() if pair[0].startswith(_READ_AT_FIRST_USE)]
    return _digest(sorted(sticky)).encode()


def _confinement() -> list[object]:
    root = os.stat("/")
    facts: list[object] = [os.geteuid(), os.getegid(), sorted(os.getgroups())]
    facts += root.st_dev, root.st_ino, os.getpriority(os.PRIO_PROCESS, 0)
    if os.path.exists("/proc/self/ns/user"):
        facts += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid", "user")]
        facts += _about_self("cgroup"), _about_self("attr/current")
        rights = (b"Cap", b"NoNewPrivs", b"Seccomp")
        facts += [line for line in _about_self("status").split(b"\n") if line.startswith(rights)]
    return facts


def _about_self(name: str) -> bytes:
    try:
        with open(f"/proc/self/{name}", "rb", buffering=0) as facts:
            return facts.read(16384)
    except OSError:  # a kernel without that feature
        return b""


def _is_private(folder: str, uid: int) -> bool:
    try:  # noqa: SIM105 - contextlib is too slow to import
        os.mkdir(folder, 0o700)
    except OSError:
        pass  # most often it is there already; either way, what is there now decides
    try:
        facts = os.lstat(folder)
    except OSError:
        return False
    return facts.st_uid == uid and facts.st_mode & 0o170777 == 0o040700


def _digest(value: object) -> str:
    # Tells one user's own settings apart, which needs no cryptography; hashlib takes 3 ms to load.
    return f"{int.from_bytes(ascii(value).encode()) % 0xD1B54A32D192ED03:016x}"
