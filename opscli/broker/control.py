"""`broker status` and `broker stop`."""

import json
import os
import socket
import time
from typing import Any

from opscli.broker import address, wire
from opscli.broker.launch import is_locked
from opscli.caller import Caller
from opscli.errors import Refused, Unreachable
from opscli.safety.access import ReadAccess
from opscli.safety.plan import ReadPlan, Result, Step, WritePlan, reading
from opscli.wording import counted, timestamp


def plan_status(access: ReadAccess) -> ReadPlan:
    return reading("Ask the broker what it is doing", "broker", _status)


def plan_stop(access: ReadAccess) -> WritePlan:
    if access.caller.separate_account and access.caller.uid != os.geteuid():
        raise Refused(
            "broker_account_only",
            "Only the broker's own account may stop it.",
            "Ask its administrator.",
        )
    return WritePlan(
        steps=[Step("Take no more calls, and exit once the running ones end", "broker", "write")],
        because="it stops the broker",
        run=_stop,
    )


def _status(access: ReadAccess) -> Result:
    path = _socket_of(access.caller)
    off = access.caller.environ.get("OPSCLI_BROKER") == "off"
    mode = "separate" if access.caller.separate_account else "off" if off else "auto"
    facts = _ask(access, path, wire.STATUS)
    data = {"mode": mode, "running": facts is not None, "socket": path}
    if facts is None:
        return Result(data, headline="No helper is running.")
    return Result(
        data | facts | {"started": timestamp(facts["started"])},
        headline=f"The broker is running, with {counted(len(facts['workers']), 'worker')}.",
    )


def _stop(access: ReadAccess) -> Result:
    facts = _ask(access, _socket_of(access.caller), wire.STOP)
    if facts is None:
        return Result({"stopped": False}, headline="No helper was running.")
    busy = sum(each["busy"] and each["pid"] != os.getpid() for each in facts["workers"])
    return Result(
        {"stopped": True, "pid": facts["pid"], "finishing": busy},
        headline="The broker has stopped taking calls.",
    )


def _socket_of(caller: Caller) -> str | None:
    if caller.separate_account:
        return caller.environ["OPSCLI_BROKER"]
    return address.helper_socket(
        {os.fsencode(name): os.fsencode(value) for name, value in caller.environ.items()}
    )


def _ask(access: ReadAccess, path: str | None, question: bytes) -> dict[str, Any] | None:
    """The supervisor's status, or None if none is running."""
    if path is None:
        return None
    deadline = time.monotonic() + access.limits.timeout
    while True:
        try:
            return _exchange(path, question, access.limits.timeout)
        except (FileNotFoundError, ConnectionError):
            # One that is still loading would otherwise outlive `broker stop`.
            if not is_locked(path) or time.monotonic() > deadline:
                return None
            time.sleep(0.02)
        except (OSError, ValueError) as error:
            raise Unreachable(
                "broker_unreachable",
                f"The broker at {path} does not answer.",
                "Any other command replaces a helper that has hung.",
            ) from error


def _exchange(path: str, question: bytes, seconds: float) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.settimeout(seconds)
        supervisor.connect(path)
        wire.send(supervisor, question, wire.VERSION, b"")
        _, fields, _ = wire.receive(supervisor)
    facts: dict[str, Any] = json.loads(fields[0])
    return facts
