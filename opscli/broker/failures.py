"""What a client says when it has no exit code to give."""

import os

from opscli.broker import wire
from opscli.errors import Failed, Invalid, LimitReached, OpsError, OutcomeUnknown, Unreachable


def lost(argv: list[str]) -> OpsError:
    if argv[:1] == ["--write"]:
        return OutcomeUnknown(
            "broker_lost",
            "The worker ended during this write, which may or may not have happened.",
            "Before repeating it, look at the target and at: opscli audit list",
        )
    return Failed(
        "broker_lost",
        "The worker ended during this call, which changed nothing.",
        "Run it again. If it ends the same way, it may need too much memory: ask for less.",
    )


def not_run(path: str, why: OSError | bytes) -> OpsError:
    if isinstance(why, FileNotFoundError) and "/" not in path:
        return Invalid(
            "bad_broker",
            f"OPSCLI_BROKER is {path!r}.",
            "Set it to auto, off or the path of a broker's socket.",
        )
    if why == wire.BUSY:
        return LimitReached(
            "broker_busy",
            "The broker is running as many calls as it takes at once. Nothing ran.",
            "Run it again when some have ended.",
        )
    if why == wire.OTHER_VERSION:
        return Invalid(
            "broker_version",
            f"The broker at {path} speaks another version of the protocol.",
            "Use the opscli that the broker runs.",
        )
    reason = os.fsdecode(why) if isinstance(why, bytes) else why.strerror or str(why)
    return Unreachable(
        "broker_unreachable",
        f"Cannot use the broker at {path}: {reason}. Nothing ran.",
        "Ask its administrator to add you to the socket's group."
        if isinstance(why, PermissionError)
        else "Ask its administrator to start it: systemctl start opscli-broker",
    )
