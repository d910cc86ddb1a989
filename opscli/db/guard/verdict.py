"""What the guard needs from a session, and what it says about a statement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from opscli.db.lexer import Dialect, Token

Effect = Literal["read", "rows", "admin"]


class Catalog(Protocol):
    """An open session, as far as the guard uses it."""

    @property
    def dialect(self) -> Dialect: ...

    def fetch(self, sql: str, /) -> Sequence[Sequence[Any]]:
        """Every row of one statement that opscli wrote. Text arrives as `str`."""


@dataclass(frozen=True)
class Statement:
    sql: str  # as written, without the semicolon
    tokens: Sequence[Token]  # offsets are into `sql`
    verb: str  # SELECT, UPDATE, ALTER, …; for WITH, the statement that it leads into
    effect: Effect  # `rows` changes rows and nothing else; `admin` is whatever else is no read
    reason: str = ""  # why it is no read, as a clause: "UPDATE changes data"
    hint: str = ""  # a way to do without --write, where there is one
    unfiltered: bool = False  # it holds an UPDATE or DELETE with no WHERE
