"""`broker status` and `broker stop`."""

import json
import os
import socket
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from opscli.broker import address, wire
from opscli.broker.launch import is_locked
from opscli.caller import Caller
from opscli.errors import Refused, Unreachable
from opscli.safety.access import ReadAccess
from opscli.safety.plan import ReadPlan, Result, Step, WritePlan, reading
from opscli.wording import counted, timestamp


def plan_status(access: ReadAccess, server: str | None) -> ReadPlan:
    """`server` is the team server that the helper passes calls on to."""

    def run(access: ReadAccess) -> Result:
        result = _status(access)
        if server is None:
            return result
        headline = f"Calls go to {server}. {result.headline or ''}".rstrip()
        data = {**result.data, "mode": "team", "server": server}
        return replace(result, data=data, headline=headline)

    return reading("Ask the broker what it is doing", "broker", run)


def plan_stop(access: ReadAccess) -> WritePlan:
    if access.caller.separate_account and not access.caller.principal.is_owner:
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
    answers, failure = _ask_all(access, path, wire.STATUS)
    found = [each | {"started": timestamp(each["started"])} for each in answers]
    if not found:
        data = {"mode": mode, "running": False, "socket": path}
        return Result(data, headline=None if failure else "No helper is running.", failure=failure)
    first, *others = found
    workers = counted(sum(len(each["workers"]) for each in found), "worker")
    who = f"{len(found)} helpers are" if others else "The broker is"
    return Result(
        {"mode": mode, "running": True, **first} | ({"others": others} if others else {}),
        headline=f"{who} running, with {workers}.",
        failure=failure,
    )


def _stop(access: ReadAccess) -> Result:
    found, failure = _ask_all(access, _socket_of(access.caller), wire.STOP)
    if not found:
        headline = None if failure else "No helper was running."
        return Result({"stopped": False}, headline=headline, failure=failure)
    first, *others = (each["pid"] for each in found)
    workers = [worker for each in found for worker in each["workers"]]
    busy = sum(each["busy"] and each["pid"] != os.getpid() for each in workers)
    who = f"{len(found)} helpers have" if others else "The broker has"
    return Result(
        {"stopped": True, "pid": first, "finishing": busy} | ({"others": others} if others else {}),
        headline=f"{who} stopped taking calls.",
        failure=failure,
    )


def _ask_all(
    access: ReadAccess, own: str | None, question: bytes
) -> tuple[list[dict[str, Any]], Unreachable | None]:
    """The answers, that of the caller's own helper first. One that hangs hides none of the rest."""
    if own is None:
        return [], None
    # Another locale, interpreter or sandbox has another helper, in the same folder.
    locks = [] if access.caller.separate_account else sorted(Path(own).parent.glob("*.lock"))
    answers, failure = [], None
    for path in dict.fromkeys([own, *(str(each.with_suffix(".sock")) for each in locks)]):
        try:
            if facts := _ask(access, path, question):
                answers.append({"socket": path} | facts)
        except Unreachable as error:
            failure = error
    return answers, failure


def _socket_of(caller: Caller) -> str | None:
    if caller.separate_account:
        return caller.environ["OPSCLI_BROKER"]
    return address.helper_socket(
        {os.fsencode(name): os.fsencode(value) for name, value in caller.environ.items()}
    )


def _ask(access: ReadAccess, path: str, question: bytes) -> dict[str, Any] | None:
    """The supervisor's status, or None if none is running."""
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
                f"Its next call replaces a helper that has hung. To find it: pgrep -f {path}",
            ) from error


def _exchange(path: str, question: bytes, seconds: float) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.settimeout(seconds)
        supervisor.connect(path)
        wire.send(supervisor, question, wire.VERSION, b"")
        _, fields, _ = wire.receive(supervisor)
    facts: dict[str, Any] = json.loads(fields[0])
    return facts
