"""What the guard needs from a session, and what it says about a statement."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, Protocol

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.postgresql_scope import Scope
from opscli.db.guard.tables import Table
from opscli.db.lexer import Dialect, Token

Effect = Literal["read", "rows", "admin"]
VOUCH = "If it is harmless, a person can list it under read.functions in the policy."


class Catalog(Protocol):
    """An open session, as far as the guard uses it."""

    @property
    def dialect(self) -> Dialect: ...

    @property
    def schema(self) -> str | None: ...

    def fetch(self, sql: str, /) -> Sequence[Sequence[Any]]:
        """Every row of one statement that opscli wrote. Text arrives as `str`."""


@dataclass(frozen=True)
class Concern:
    """Something that keeps a statement from being a read."""

    # `rows` is at home in a row change, such as a sequence's next value. `unknown` is a name
    # that stands for nothing that can be found. `secret` never runs.
    level: Literal["rows", "admin", "unknown", "secret"]
    reason: str
    hint: str = ""


@dataclass(frozen=True)
class Source:
    """SQL that a statement runs: its own text, or that of something stored in the database."""

    code: Code
    kind: Literal["statement", "view", "function", "rule"] = "statement"
    name: str = ""
    # Where MySQL seeks its unqualified names, if not in the session's schema.
    schema: str | None = None
    # It does not run, or is vouched for: only what it discloses matters.
    excused: bool = False
    concerns: Sequence[Concern] = ()
    scope: Scope = field(default_factory=Scope)  # what its names mean on PostgreSQL
    tables: Sequence[Table] = ()  # those that it names, once the guard has looked them up
    columns: Sequence[str] = ()  # of a function's result

    @property
    def relations(self) -> list[Reference]:
        """The tables and views to look up. In a program, WITH's reach is not certain."""
        return self.code.relations if self.kind == "function" else self.code.stored_relations


@dataclass(frozen=True)
class Statement:
    sql: str  # as written, without the semicolon
    tokens: Sequence[Token]  # offsets are into `sql`
    verb: str  # SELECT, UPDATE, ALTER, …; for WITH, the statement that it leads into
    effect: Effect  # `rows` changes rows and nothing else; `admin` is whatever else is no read
    reason: str = ""  # why it is no read, as a clause: "UPDATE changes data"
    hint: str = ""  # a way to do without --write, where there is one
    unfiltered: bool = False  # it holds an UPDATE or DELETE with no WHERE
    sources: Sequence[Source] = ()  # itself, then the views and functions that it reaches
    opaque: bool = False  # it runs something that the guard cannot see into


def is_vouched(patterns: Sequence[str], schema: str | None, name: str) -> bool:
    """Whether `read.functions` lists it, as `name` or `schema.name`."""
    return any(
        fnmatchcase((f"{schema}.{name}" if "." in pattern else name).lower(), pattern.lower())
        for pattern in patterns
    )


def secret_catalog(name: str) -> Concern:
    return Concern(
        "secret",
        f"{name} can hold passwords or their hashes",
        "For accounts and their rights: opscli db grants, pg_roles, SHOW GRANTS or "
        "information_schema.user_privileges.",
    )
