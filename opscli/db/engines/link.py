"""One connection to one engine, and the failures that all engines share."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Protocol, Self

from opscli.config.databases import Address
from opscli.db.lexer import Dialect
from opscli.db.session import ROW_BYTES, Stream
from opscli.errors import BadCredentials, LimitReached, OpsError, Refused, Unreachable
from opscli.units import Duration, Size

Mode = Literal["read", "write", "autocommit"]

# The server's own timeout gets this long to answer before the watchdog cancels.
GRACE_SECONDS = 0.25
CANCEL_SECONDS = 2.0
# Reading a short remainder keeps the connection, and is quicker than cancelling.
DRAIN_SECONDS = 0.02
CHUNK_BYTES = 65536
# A server ends the session of a client that neither speaks nor reads for this long. It comes on
# top of a statement's timeout, so a dead client's locks outlast that by less than 5 s.
SILENCE_SECONDS = 4


@dataclass(frozen=True, kw_only=True)
class Login:
    """All that a connection is made from, and so its key in the pool."""

    name: str
    address: Address
    user: str
    password: str = field(repr=False)
    tls: str
    ca: Path | None
    via: str | None
    route: Hashable  # changes with the SSH configuration of `via`
    root: Path
    digest: str


@dataclass(frozen=True)
class Request:
    sql: str
    seconds: float
    values: Sequence[object] = ()  # SQLite's alone: it rounds a float that is written as text
    most_rows: int | None = None
    row_bytes: int = ROW_BYTES
    changes: bool = False  # it is one of a write's own statements
    # Settings of opscli's that are the server's own again, for this statement alone.
    lifted: Collection[str] = ()
    started: float = field(default_factory=monotonic)

    @property
    def watchdog(self) -> float:
        return self.started + self.seconds + GRACE_SECONDS

    @property
    def expired(self) -> bool:
        return monotonic() - self.started >= self.seconds


class Link(Protocol):
    dialect: Dialect
    schema: str | None
    # What the server applies only at login, as `begin` last saw it. A change calls for a new link.
    account: object
    server: str  # tells the server that `begin` reached from any other
    lock_wait: float | None  # for a write, set before `begin`: how long it may wait for a lock
    may_twin: bool  # the ceiling on connections leaves it room for a second one

    @property
    def descriptor(self) -> int | None:
        """The socket's, while it is open."""

    @property
    def raw(self) -> Any: ...

    def begin(self, mode: Mode, seconds: float, deadline: float) -> None:
        """Starts the transaction, and learns the quoting mode that it runs in."""

    def run(self, request: Request) -> Stream:
        """Sends one statement, and returns once its columns are known."""

    def settle(self) -> None:
        """Follows every `run`. Stops an unfinished statement, if need be with the connection."""

    def doubt(self) -> str | None:
        """After `settle`, what the caller should be told. Raises if the server cut the result."""

    def ping(self) -> None:
        """Closes the link and raises, if the server does not answer."""

    def commit(self, seconds: float) -> None: ...

    def rollback(self) -> bool:
        """Whether all was taken back."""

    def reset(self) -> bool:
        """Rolls back and clears the session. False, and closed, if it cannot be used again."""

    def close(self) -> None: ...


class ServerLink(Link, Protocol):
    def twin(self, deadline: float) -> Self:
        """A second connection to the same server."""

    def sees_queue_behind(self, other: Self, sql: str, seconds: float) -> bool:
        """Whether a session waits, for `seconds` on end, for the tables that `other` reads."""

    def end(self, other: Self) -> None:
        """Ends the session of `other` on the server."""


class LockWait(Refused):
    UNNAMED = "Another session holds a lock that this statement needs."

    def __init__(self, seconds: float, sql: str) -> None:
        super().__init__(
            "lock_wait",
            f"{self.UNNAMED} Waiting for longer than the policy's lock_wait of "
            f"{Duration(seconds)} would queue the application behind it.",
            "See it with `opscli db activity`, and run this again once it has ended.",
        )
        self.seconds, self.sql = seconds, sql


class TimedOut(LimitReached):
    answered = False  # the server itself said that it had stopped the statement

    @classmethod
    def after(cls, seconds: float, *, answered: bool = False) -> Self:
        stopped = " and was stopped" if answered else ""
        error = cls(
            "timeout",
            f"The statement passed its limit of {Duration(seconds)}{stopped}.",
            "Narrow it, check `opscli db activity` for a lock, or raise --timeout.",
        )
        error.answered = answered
        return error


def row_too_large(most: int) -> LimitReached:
    return LimitReached(
        "row_too_large",
        f"A single row is over {Size(most)}.",
        "Leave out the large column, or select its length or a substring.",
    )


def read_only_server(login: Login) -> Refused:
    return Refused(
        "read_only_server",
        f"{login.name} ({login.address}) is read-only: it is a replica, or was set so.",
        "Point its url at the primary. `opscli db activity` shows a replica's source.",
    )


def other_server(login: Login) -> Unreachable:
    return unreachable(login, "a second connection reached another server")


def connection_lost(login: Login) -> Unreachable:
    return Unreachable(
        "connection_lost",
        f"The connection to {login.name} ({login.address}) was lost.",
        "Check the server with `opscli health`, then try again.",
    )


def unreachable(login: Login, reason: str, *, busy: bool = False) -> Unreachable:
    return Unreachable(
        "database_busy" if busy else "database_unreachable",
        f"Cannot reach {login.name} at {login.address}: {reason.rstrip('.')}.",
        "Check that it is up, and its url in opscli.toml; `opscli doctor` tests each part.",
    )


def login_refused(login: Login, reason: str) -> OpsError:
    return BadCredentials(
        "login_refused",
        f"{login.name} refused the account {login.user}: {reason.rstrip('.')}.",
        "Check the account and its secret; `opscli secrets list` shows where that comes from.",
    )


def tls_refused(login: Login, reason: str) -> OpsError:
    return BadCredentials(
        "tls_failed",
        f"TLS ({login.tls}) to {login.name} at {login.address} failed: {reason.rstrip('.')}.",
        'Name the server\'s authority with tls = { ca = "FILE" }. '
        'A certificate with no host name needs mode = "verify-ca".',
    )
