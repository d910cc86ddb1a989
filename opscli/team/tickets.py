"""Secrets that the server hands out. Each is random, expires, and is stored only as its hash."""

import hashlib
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from opscli.team.store import Store

Kind = Literal[
    "token",  # from `team token`
    "invitation",
    "session",  # a browser's cookie
    "challenge",  # for a passkey to sign
    "provider_visit",  # a browser that was sent to the identity provider
    "client",  # an OAuth client that registered itself
    "consent",  # a client's request to act as whoever signs in
    "code",
    "user_code",
    "device_code",
    "access",
    "refresh",
    "spent_refresh",  # kept, so that a replay is noticed
]
# Of one kind, for one member or for all who are not yet known. Those nearest their end give way.
MOST_KEPT = 5000


@dataclass(frozen=True)
class Ticket:
    kind: Kind
    member: str | None
    login: str | None  # what the tickets of one sign-in share, so that they can end together
    expires: float
    facts: Mapping[str, Any]


def new_secret() -> str:
    """The prefix lets a secret scanner find one that has leaked."""
    return f"opscli_{secrets.token_urlsafe(32)}"


def issue(
    store: Store,
    kind: Kind,
    seconds: float,
    *,
    secret: str | None = None,
    member: str | None = None,
    login: str | None = None,
    facts: Mapping[str, Any] | None = None,
) -> str:
    secret, now = secret or new_secret(), time.time()
    store.execute("DELETE FROM tickets WHERE expires <= ?", [now])
    store.execute(
        "DELETE FROM tickets WHERE rowid IN (SELECT rowid FROM tickets"
        " WHERE member IS ? AND kind = ? ORDER BY expires DESC LIMIT -1 OFFSET ?)",
        [member, kind, MOST_KEPT - 1],
    )
    store.execute(
        "REPLACE INTO tickets VALUES (?, ?, ?, ?, ?, ?)",
        [_hash(secret), kind, member, login, now + seconds, msgspec.json.encode(facts or {})],
    )
    return secret


def find(store: Store, secret: str, *kinds: Kind) -> Ticket | None:
    row = store.execute(
        "SELECT kind, member, login, expires, facts FROM tickets WHERE hash = ? AND expires > ?",
        [_hash(secret), time.time()],
    ).fetchone()
    if row is None or row["kind"] not in kinds:
        return None
    return Ticket(**dict(row) | {"facts": msgspec.json.decode(row["facts"])})


def spend(store: Store, secret: str, kind: Kind) -> Ticket | None:
    if ticket := find(store, secret, kind):
        store.execute("DELETE FROM tickets WHERE hash = ?", [_hash(secret)])
    return ticket


def assign(store: Store, login: str, member: str) -> None:
    store.execute("UPDATE tickets SET member = ? WHERE login = ?", [member, login])


def end_login(store: Store, login: str | None, kind: Kind | None = None) -> None:
    store.execute("DELETE FROM tickets WHERE login = ? AND kind = coalesce(?, kind)", [login, kind])


def withdraw(store: Store, member: str, kind: Kind | None = None) -> None:
    store.execute(
        "DELETE FROM tickets WHERE member = ? AND kind = coalesce(?, kind)", [member, kind]
    )


def expiries(store: Store, member: str, kind: Kind) -> list[float]:
    query = "SELECT expires FROM tickets WHERE member = ? AND kind = ? AND expires > ?"
    return [expires for (expires,) in store.execute(query, [member, kind, time.time()])]


def _hash(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
