"""--idempotency-key: a write runs at most once, and a repeat gives its recorded outcome."""

import hashlib
import sqlite3
import time

import msgspec

from opscli.errors import OpsError, OutcomeUnknown, Refused
from opscli.safety.access import ReadAccess
from opscli.safety.command import Request
from opscli.safety.ledger import transaction
from opscli.safety.plan import Result

# These exits promise that nothing changed, so the key is free for another try.
_NOTHING_CHANGED = (2, 3, 4, 6)


def recorded_outcome(access: ReadAccess, request: Request) -> Result | None:
    with transaction(access.location) as ledger:
        return _recorded(ledger, access, request)


def claim(access: ReadAccess, request: Request) -> Result | None:
    """Takes the key for this call, or gives the outcome of the call that was quicker."""
    with transaction(access.location) as ledger:
        if earlier := _recorded(ledger, access, request):
            return earlier
        ledger.execute(
            "INSERT INTO idempotency_keys VALUES (?, ?, ?, ?, ?, NULL)",
            [*_owned_key(access), _fingerprint(request), access.id, time.time()],
        )
    return None


def settle(access: ReadAccess, result: Result) -> None:
    failure = result.failure
    with transaction(access.location) as ledger:
        if failure and failure.exit_code in _NOTHING_CHANGED:
            ledger.execute("DELETE FROM idempotency_keys WHERE call = ?", [access.id])
            return
        outcome = {
            "data": result.data,
            "listing": result.listing,
            "headline": result.headline,
            "failure": failure
            and [failure.exit_code, failure.code, *map(access.secrets.redact, _texts(failure))],
        }
        ledger.execute(
            "UPDATE idempotency_keys SET outcome = ? WHERE call = ?",
            [msgspec.json.encode(outcome, enc_hook=str), access.id],
        )


def _owned_key(access: ReadAccess) -> tuple[str | None, str]:
    return access.options.idempotency_key, access.caller.principal.key


def _texts(failure: OpsError) -> tuple[str, str]:
    return failure.message, failure.hint


def _fingerprint(request: Request) -> str:
    described = [request.command.name, request.options.env, request.values]
    return hashlib.sha256(msgspec.json.encode(described, enc_hook=str, order="sorted")).hexdigest()


def _recorded(ledger: sqlite3.Connection, access: ReadAccess, request: Request) -> Result | None:
    key = access.options.idempotency_key
    row = ledger.execute(
        "SELECT * FROM idempotency_keys WHERE key = ? AND principal IN (?, '')", _owned_key(access)
    ).fetchone()
    if row is None:
        return None
    look = f"opscli audit show {row['call']}"
    if row["request"] != _fingerprint(request):
        message = f"The key {key!r} was used for another command."
        raise Refused("idempotency_key_reused", message, f"Choose a new key. Its first use: {look}")
    if row["outcome"] is None:
        raise OutcomeUnknown(
            "outcome_unknown",
            f"The write with the key {key!r} started, and has recorded no outcome.",
            f"It is still running, or was killed. Look at its target, and at: {look}",
        )
    outcome = msgspec.json.decode(row["outcome"])
    failure = None
    if outcome["failure"]:
        exit_code, *texts = outcome["failure"]
        kinds = {kind.exit_code: kind for kind in OpsError.__subclasses__()}
        failure = kinds[exit_code](*texts)
    access.warn(f"Nothing ran: this is the recorded outcome of {row['call']}.")
    return Result(
        outcome["data"],
        listing=outcome["listing"],
        headline=outcome["headline"],
        failure=failure,
        audit={"repeat_of": row["call"]},
    )
