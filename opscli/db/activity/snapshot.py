"""What a server is doing at one moment, in the same terms for every engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from opscli.config.databases import Database
from opscli.db.session import SqlError
from opscli.errors import Invalid


@dataclass(kw_only=True)
class Client:
    """One session on the server. None stands for what is absent, or cannot be seen."""

    id: int
    user: str | None = None
    database: str | None = None
    address: str | None = None
    application: str | None = None
    # active, idle, idle in transaction, background, prepared transaction, or unknown
    state: str = "unknown"
    seconds: float | None = None  # in that state
    transaction_seconds: float | None = None
    statement: str | None = None  # its last one, when idle. Not yet redacted
    waiting: str | None = None  # the lock that it waits for
    blocked_by: set[int] = field(default_factory=set)
    # Where the server does not say who holds that lock: the sessions that could.
    suspects: set[int] = field(default_factory=set)
    # What tells this connection, transaction and statement from the next under the same id.
    connection_mark: str | None = None
    transaction_mark: str | None = None
    statement_mark: str | None = None


@dataclass(frozen=True, kw_only=True)
class Replication:
    role: str  # of the other end: source, replica, slot or subscription
    name: str
    state: str
    lag_seconds: float | None = None
    lag_bytes: int | None = None
    error: str | None = None


@dataclass(frozen=True)
class Gap:
    """Something that this account cannot see, or this server does not record."""

    what: str
    mend: str
    hides_blocking: bool = True


@dataclass
class Snapshot:
    clients: dict[int, Client] = field(default_factory=dict)
    replication: list[Replication] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    @contextmanager
    def part(self, what: str, *, hides_blocking: bool = True) -> Iterator[None]:
        """Managed servers reject some functions and views, which must not cost the rest."""
        try:
            yield
        except SqlError as error:
            mend = f"Ask the server's operator. It answered: {error.message}"
            self.gaps.append(Gap(what, mend, hides_blocking))


def require_server(database: Database, lacking: str) -> None:
    if database.address.engine == "sqlite":
        raise Invalid(
            "not_supported",
            f"{database.name} is a SQLite file, which has no {lacking}.",
            "To see which processes have it open, run lsof on the file.",
        )
