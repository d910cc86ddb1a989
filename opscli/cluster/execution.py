"""Running a command in one ready pod of a service."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from opscli.cluster.client import Reader
from opscli.cluster.endpoint import Lost
from opscli.cluster.objects import Pod
from opscli.cluster.streams import Channels, open_channels
from opscli.cluster.workloads import container_of, pods_of, require_workload
from opscli.config.clusters import Kubernetes
from opscli.errors import (
    Interrupted,
    Invalid,
    LimitReached,
    OpsError,
    OutcomeUnknown,
    Unreachable,
)
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import reason_of

_STDOUT, _STDERR, _STATUS = 1, 2, 3
_NOT_RUN, _CUT_SHORT = 127, 141


@dataclass(frozen=True)
class Ran:
    """The bytes are raw: redact what you show."""

    status: int
    stdout: bytes
    stderr: bytes
    truncated: bool


class _Reason(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    causes: list[_Reason] = []


class _Ending(msgspec.Struct):
    status: str = ""
    message: str = ""
    details: _Details | None = None


def ready_pod(client: Reader, declared: Kubernetes) -> tuple[Pod, str]:
    """The newest, which is the least likely to be replaced meanwhile, and the container's name."""
    workload = require_workload(client, declared)
    container = container_of(workload, declared).name
    if ready := [pod for pod in pods_of(client, workload) if pod.ready]:
        return max(ready, key=lambda pod: str(pod.metadata.creation_timestamp)), container
    raise Unreachable("no_ready_pod", f"{workload} has no ready pod.", "See why: opscli health")


def execute(
    client: Reader,
    pod: str,
    container: str,
    argv: Sequence[str],
    deadline: Deadline,
    most: int,
    *,
    writes: bool,
) -> Ran:
    """Keeps `most` bytes of each stream: a write's last, or a read's first, which then ends."""
    if any("\0" in word for word in argv):
        raise Invalid("bad_argument", "An argument holds a NUL character.", "Remove it.")
    query = {"container": container, "stdout": "true", "stderr": "true"}
    try:
        channels = open_channels(client, "pods/exec", pod, {**query, "command": [*argv]}, deadline)
        with channels.stream:
            return _collect(channels, deadline, most, writes)
    except (Lost, OSError, Interrupted, msgspec.DecodeError) as error:
        raise _cut_off(pod, error, deadline, writes) from error


def _collect(channels: Channels, deadline: Deadline, most: int, writes: bool) -> Ran:
    kept = {_STDOUT: bytearray(), _STDERR: bytearray(), _STATUS: bytearray()}
    truncated, received = False, b""
    while True:
        pieces, reply = channels.take(received)
        for channel, data in pieces:
            (stream := kept.get(channel, bytearray())).extend(data)
            if len(stream) > most:
                truncated = True
                stream[:] = stream[-most:] if writes else stream[:most]
        if truncated and not writes:
            return Ran(_CUT_SHORT, bytes(kept[_STDOUT]), bytes(kept[_STDERR]), True)
        if channels.closed or kept[_STATUS].endswith(b"}"):
            break
        channels.stream.sendall(reply)
        received = channels.receive(deadline)
    ending = msgspec.json.decode(kept[_STATUS], type=_Ending)
    reasons = ending.details.causes if ending.details else []
    codes = [int(each.message) for each in reasons if each.reason == "ExitCode"]
    if ending.status != "Success" and not codes:
        if not any(words in ending.message for words in ("not found", "no such file")):
            raise OSError("the node reported a failure of its own")
        codes, kept[_STDERR] = [_NOT_RUN], bytearray(ending.message.encode())
    return Ran(next(iter(codes), 0), bytes(kept[_STDOUT]), bytes(kept[_STDERR]), truncated)


def _cut_off(pod: str, error: Exception, deadline: Deadline, writes: bool) -> OpsError:
    if isinstance(error, Interrupted):
        code, what = "interrupted", "was interrupted"
    elif not deadline.left:
        code, what = "timeout", f"did not end within {deadline.length}"
    else:
        code, what = "connection_lost", f"was lost ({reason_of(error)})"
    message = f"The command in {pod} {what}, and may still run there."
    if writes:
        return OutcomeUnknown(
            "write_timeout" if code == "timeout" else code,
            f"{message} It may have done all, part or none of its work.",
            f"Look at {pod} before you run it again.",
        )
    if isinstance(error, Interrupted):
        return error
    if code == "timeout":
        return LimitReached(code, message, "Raise --timeout.")
    return Unreachable(code, message, "Run it again.")
