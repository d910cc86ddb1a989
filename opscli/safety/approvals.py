"""Requests and grants. A grant covers one plan for one requester, is used once, and expires."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from opscli.config.location import Location
from opscli.errors import Invalid, Refused
from opscli.principal import Principal
from opscli.safety.access import ReadAccess
from opscli.safety.ledger import transaction

PENDING_PER_REQUESTER = 100
HISTORY_SECONDS = 30 * 86400  # the audit log is the lasting record

# `started` is a grant for a resumable plan whose run has not come to an end.
State = Literal["pending", "granted", "started", "used", "denied", "expired"]


@dataclass(frozen=True)
class Approval:
    id: str
    plan: str
    env: str
    principal: str  # the requester's key
    requester: str
    requested: float
    expires: float
    state: State
    decided_by: str | None
    note: str | None
    shown: Mapping[str, Any]  # what the approver reads
    passkey: str | None  # with which it was granted, on a team server


def _approval(row: sqlite3.Row) -> Approval:
    found = Approval(**dict(row) | {"shown": msgspec.json.decode(row["shown"])})
    lapsed = found.state in ("pending", "granted", "started") and found.expires <= time.time()
    return replace(found, state="expired") if lapsed else found


def _by_id(ledger: sqlite3.Connection, approval_id: str) -> Approval:
    row = ledger.execute("SELECT * FROM approvals WHERE id = ?", [approval_id]).fetchone()
    if row is None:
        message = f"There is no approval request {approval_id!r}."
        raise Invalid("unknown_name", message, "opscli approvals list")
    return _approval(row)


def _open_for(ledger: sqlite3.Connection, access: ReadAccess, plan_id: str) -> Approval | None:
    row = ledger.execute(
        "SELECT * FROM approvals WHERE plan = ? AND env = ? AND principal = ?"
        " AND state != 'used' AND expires > ? ORDER BY requested DESC",
        [plan_id, access.env.name, access.caller.principal.key, time.time()],
    ).fetchone()
    return _approval(row) if row else None


def find(location: Location, approval_id: str) -> Approval:
    with transaction(location) as ledger:
        return _by_id(ledger, approval_id)


def newest_first(location: Location) -> list[Approval]:
    with transaction(location) as ledger:
        return list(
            map(_approval, ledger.execute("SELECT * FROM approvals ORDER BY requested DESC"))
        )


def waiting(location: Location) -> list[Approval]:
    with transaction(location) as ledger:
        query = "SELECT * FROM approvals WHERE state = 'pending' AND expires > ? ORDER BY requested"
        return list(map(_approval, ledger.execute(query, [time.time()])))


def open_for_request(access: ReadAccess, request_id: str) -> list[Approval]:
    """This caller's live requests for any plan that the same command has come to."""
    with transaction(access.location) as ledger:
        live = "SELECT DISTINCT plan FROM approvals WHERE plan GLOB ? AND expires > ?"
        plans = ledger.execute(live, [f"{request_id}*", time.time()]).fetchall()
        return [found for (plan,) in plans if (found := _open_for(ledger, access, plan))]


def file_request(
    access: ReadAccess, plan_id: str, shown: Mapping[str, Any], *, granted: bool = False
) -> tuple[Approval, bool]:
    """The request for this plan, and whether it is new. `granted` is a person's own yes."""
    now, caller = time.time(), access.caller
    with transaction(access.location) as ledger:
        if existing := _open_for(ledger, access, plan_id):
            if not granted:
                return existing, False
            ledger.execute("UPDATE approvals SET expires = ? WHERE id = ?", [now, existing.id])
        ledger.execute("DELETE FROM approvals WHERE expires < ?", [now - HISTORY_SECONDS])
        (pending,) = ledger.execute(
            "SELECT count(*) FROM approvals"
            " WHERE principal = ? AND state = 'pending' AND expires > ?",
            [caller.principal.key, now],
        ).fetchone()
        if pending >= PENDING_PER_REQUESTER and not granted:
            raise Refused(
                "too_many_requests",
                f"{pending} of your requests are already waiting.",
                "Have a person grant or deny them: opscli approvals list",
            )
        approval_id = os.urandom(5).hex()
        state, decided_by = ("granted", caller.user) if granted else ("pending", None)
        ledger.execute(
            "INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, NULL)",
            [
                *(approval_id, plan_id, access.env.name, caller.principal.key, caller.user, now),
                *(now + access.policy.approvals.expire, state, decided_by),
                msgspec.json.encode(shown, enc_hook=str),
            ],
        )
        return _by_id(ledger, approval_id), True


def require_state(approval: Approval, *states: State) -> None:
    if approval.state not in states:
        raise Refused(
            f"approval_{approval.state}",
            f"The request {approval.id} is {approval.state}.",
            "Running the write again files a new request once this one is over.",
            approval=approval.id,
        )


def decide(access: ReadAccess, approval_id: str, state: Literal["granted", "denied"]) -> Approval:
    """`access` is in the request's environment. A denial also withdraws an unused grant."""
    with transaction(access.location) as ledger:
        withdrawable: tuple[State, ...] = ("granted", "started") if state == "denied" else ()
        require_state(_by_id(ledger, approval_id), "pending", *withdrawable)
        expires = time.time() + access.policy.approvals.expire
        who = access.caller.principal
        ledger.execute(
            "UPDATE approvals SET state = ?, decided_by = ?, passkey = ?, note = ?, expires = ?"
            " WHERE id = ?",
            [state, who.name, who.passkey, access.options.reason, expires, approval_id],
        )
        return _by_id(ledger, approval_id)


def end_those_of(access: ReadAccess, member: Principal) -> list[str]:
    """Lets a team member's open requests expire now, and the grants they gave that still stand."""
    now = time.time()
    theirs = (
        "state IN ('pending', 'granted', 'started') AND expires > ?"
        " AND (principal = ? OR (decided_by = ? AND passkey IS NOT NULL))"
    )
    values = [now, member.key, member.name]
    with transaction(access.location) as ledger:
        ended = ledger.execute(f"SELECT id FROM approvals WHERE {theirs}", values).fetchall()
        ledger.execute(f"UPDATE approvals SET expires = ? WHERE {theirs}", [now, *values])
    return [row["id"] for row in ended]


def link_to(server: str, approval_id: str) -> str:
    return f"{server}/requests/{approval_id}"


def use(access: ReadAccess, approval_id: str, *, resumable: bool) -> None:
    with transaction(access.location) as ledger:
        require_state(_by_id(ledger, approval_id), "granted", "started")
        state = "started" if resumable else "used"
        ledger.execute("UPDATE approvals SET state = ? WHERE id = ?", [state, approval_id])


def finish(access: ReadAccess, approval_id: str) -> None:
    with transaction(access.location) as ledger:
        ledger.execute("UPDATE approvals SET state = 'used' WHERE id = ?", [approval_id])


@contextmanager
def sole_use(access: ReadAccess, approval_id: str) -> Iterator[None]:
    """Keeps a second process from resuming a plan that is still running. Death frees the lock."""
    path = access.state_folder("ledger") / f"{approval_id}.lock"
    with open(os.open(path, os.O_CREAT | os.O_RDWR, 0o600), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(
                "approval_in_use",
                f"Another process is running the plan that {approval_id} granted.",
                "Wait for it to end.",
                approval=approval_id,
            ) from None
        try:
            yield
        finally:
            if find(access.location, approval_id).state == "used":
                path.unlink(missing_ok=True)
