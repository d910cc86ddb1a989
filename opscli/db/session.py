"""What an open database offers, whatever its engine. `db.connect` opens one.

Every method raises OpsError and nothing else: `SqlError` when the server rejects a statement,
LimitReached (`timeout`, `row_too_large`, `result_cut`), Unreachable (`connection_lost`) and, in a
write, Refused (`lock_wait`, `read_only_server`). A read session stays usable after a SqlError.
Ctrl-C stops the statement on the server, then propagates.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeAlias

from opscli.config.databases import Database, Engine
from opscli.errors import Failed

if TYPE_CHECKING:
    from sqlalchemy.sql import ClauseElement

    from opscli.db.lexer import Dialect

# Text goes to the server as it is, unless `params` fills its `:name`s. A Core statement is
# compiled for the engine, and its values are sent as they are, without its types' processors.
Sql: TypeAlias = "str | ClauseElement"
Params = Mapping[str, Any]

# The server's own text, or bytes for a binary value. SQLite has no text form for numbers, so its
# cells are also int and float. `db.values` turns cells into what results show.
Cell = str | bytes | int | float | None
Row = Sequence[Cell]
Kind = Literal["text", "integer", "decimal", "float", "boolean", "binary", "dynamic"]

ROW_BYTES = 8_000_000
UNCONFIRMED_ROLLBACK = (
    "No COMMIT was sent, so nothing takes effect. The server has not confirmed a rollback: "
    "it may hold the locks until the timeout and 5 s more have passed"
)
_DENIED = ("1044", "1142", "1143", "1227", "1370", "42501")


class InvalidText(bytes):
    """A text value that is not UTF-8."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind  # dates, JSON and the like are "text"; every SQLite column is "dynamic"


@dataclass
class Stream:
    columns: Sequence[Column] = ()
    batches: Iterator[list[Row]] = field(default_factory=lambda: iter(()))
    # Rows that a write matched. Known once `batches` is exhausted.
    affected: int = 0
    changed: int | None = None  # of those, how many an UPDATE altered; MySQL and MariaDB say
    warnings: int = 0  # how many MySQL or MariaDB has waiting


@dataclass(frozen=True)
class Outcome:
    """What one statement of a write did, and the rows that it returned."""

    affected: int
    changed: int | None = None
    columns: Sequence[Column] = ()
    rows: Sequence[Row] = ()
    truncated: bool = False
    warnings: Sequence[str] = ()  # the first few, such as that a value was cut to fit


class SqlError(Failed):
    @classmethod
    def of(cls, number: str, text: str, hint: str | None = None) -> Self:
        usual = "Correct the statement."
        if number in _DENIED:
            usual = "This account lacks a privilege: ask the database's administrator for it."
        return cls("sql_error", text, hint or usual, server_code=number)

    @property
    def number(self) -> str:
        """The server's: "1146" on MySQL, "42P01" on PostgreSQL, "SQLITE_ERROR"."""
        return str(self.details["server_code"])

    @property
    def denied(self) -> bool:
        return self.number in _DENIED


class Session(Protocol):
    """One transaction in the engine's read-only mode, always rolled back.

    Nothing here judges a statement: a caller's SQL goes through `db.read.guarded_read`.
    `timeout` is in seconds, for one statement; the default is the session's.
    """

    @property
    def database(self) -> Database: ...

    @property
    def engine(self) -> Engine:
        """What the server is, which for mysql:// may be "mariadb"."""

    @property
    def version(self) -> tuple[int, ...]: ...

    @property
    def dialect(self) -> "Dialect":
        """This session's quoting mode."""

    @property
    def schema(self) -> str | None:
        """Where an unqualified name is looked up first."""

    @property
    def raw(self) -> Any:
        """The driver's connection, for reflection. Use it at once; never commit or close it."""

    def fetch(
        self, statement: Sql, params: Params | None = None, *, timeout: float | None = None
    ) -> list[tuple[Any, ...]]:
        """All rows of opscli's own statement: cells, but integers are int and booleans bool."""

    def stream(
        self,
        statement: Sql,
        params: Params | None = None,
        *,
        timeout: float | None = None,
        most_rows: int | None = None,
        row_bytes: int = ROW_BYTES,
    ) -> AbstractContextManager[Stream]:
        """Rows in batches of bounded size. A row over `row_bytes` fails before it is in memory.

        `most_rows` lets the server stop early; more may still come. Leaving the block with rows
        unread stops the statement on the server, which may end the session.
        """

    def literal(self, value: object) -> str:
        """None, a bool, a number, text or bytes, as SQL in this session's quoting mode."""

    def quote(self, *names: str) -> str:
        """A dotted name, each part quoted."""


class WriteSession(Session, Protocol):
    """One transaction that can write. Leaving its block without `commit` rolls it back."""

    rollback_confirmed: bool  # the server itself answered `rollback`

    def execute(
        self, statement: Sql, params: Params | None = None, *, timeout: float | None = None
    ) -> int:
        """Runs one statement, and returns the number of rows that it matched."""

    def apply(
        self,
        statement: Sql,
        params: Params | None = None,
        *,
        timeout: float | None = None,
        keep_bytes: int = 4 * ROW_BYTES,
    ) -> Outcome:
        """As `execute`, with the rows of RETURNING, up to about `keep_bytes` of memory."""

    def commit(self) -> None:
        """Raises OutcomeUnknown if the server's answer never came."""

    def rollback(self) -> bool:
        """False if the server kept changes that it cannot take back, as in a MyISAM table."""


def account_of(session: Session) -> str:
    """The session's own account, as GRANT spells it."""
    name: str = session.fetch("SELECT current_user")[0][0]
    if session.engine == "postgresql":
        return session.quote(name)
    return "@".join(map(session.literal, name.rsplit("@", 1)))
