"""What a client says when it has no exit code to give."""

import os

from opscli.broker import wire
from opscli.errors import Failed, Invalid, LimitReached, OpsError, OutcomeUnknown, Unreachable


def lost(writes: bool, call_id: str | None = None) -> OpsError:
    if writes:
        record = f"show {call_id}" if call_id else "list"
        return OutcomeUnknown(
            "broker_lost",
            "The worker ended during this write, which may or may not have happened.",
            f"Before repeating it, look at the target and at: opscli audit {record}",
        )
    return Failed(
        "broker_lost",
        "The worker ended during this call, which changed nothing.",
        "Run it again. If it ends the same way, it may need too much memory: ask for less.",
    )


def failure_fields(error: OpsError) -> list[bytes]:
    parts = (str(error.exit_code), error.code, error.message[:2000], error.hint[:1000])
    return [each.encode(errors="replace").replace(b"\0", b" ") for each in parts]


def failure_from(fields: list[bytes], *also: type[OpsError]) -> OpsError:
    """A client may say only that its errand failed. Other kinds must be named in `also`."""
    allowed: list[type[OpsError]] = [Failed, Invalid, LimitReached, *also]
    kinds = {b"%d" % kind.exit_code: kind for kind in allowed}
    if len(fields) != 4 or fields[0] not in kinds:
        return client_failed()
    return kinds[fields[0]](*(each.decode(errors="replace") for each in fields[1:]))


def client_failed() -> OpsError:
    return Failed("client_failed", "The client did not supply the file.", "Run the command again.")


def not_run(path: str, why: OSError | bytes) -> OpsError:
    if isinstance(why, FileNotFoundError) and "/" not in path:
        return Invalid(
            "bad_broker",
            f"OPSCLI_BROKER is {path!r}.",
            "Set it to auto, off, a team server's URL or the path of a broker's socket.",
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
