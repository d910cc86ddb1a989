"""What a write needs to know about a table, whatever the engine."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

# How a value is saved without loss: see `cells`.
Form = Literal[
    "text", "number", "float", "bits", "instant", "characters", "bytes", "json", "dynamic"
]


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    form: Form
    # Templates, in which `{}` is an expression: what it becomes when stored here (empty if no
    # cast tells), and its first `{n}` characters.
    stored: str = "{}"
    start: str = "{}"
    charset: str = ""
    generated: bool = False
    auto_updated: bool = False
    auto_increment: bool = False
    always_identity: bool = False
    invisible: bool = False


@dataclass(frozen=True)
class Trigger:
    name: str
    events: frozenset[str]
    before: bool = False  # it may change the row that is written
    may_skip: bool = False  # it may leave a row out


@dataclass(frozen=True)
class ForeignKey:
    """A key in the table `schema.table` that refers to another table's `referred` columns."""

    schema: str
    table: str
    columns: Sequence[str]
    referred: Sequence[str]
    # CASCADE, SET NULL or SET DEFAULT; empty where the key only restricts.
    on_delete: str
    on_update: str


@dataclass(frozen=True, eq=False)
class Table:
    schema: str
    name: str
    label: str  # as a person would write it
    columns: Sequence[Column]
    keys: Sequence[Sequence[str]] = ()  # unique and never null; the primary key is first
    triggers: Sequence[Trigger] = ()
    is_view: bool = False
    transactional: bool = True
    readable: bool = True  # all of it, by this account
    # False where the account may not see triggers, so that there may be more.
    triggers_known: bool = True
    # False where a table that the account cannot see may have a foreign key to this one.
    keys_known: bool = True
    # False where such a table may even be in the same schema.
    near_keys_known: bool = True
    # Those of INSERT, UPDATE and DELETE that this account is known to be denied.
    denied: frozenset[str] = frozenset()
    # It has a NOT VALID constraint, which a row that is there may break.
    unvalidated: bool = False
    # It has foreign keys, on an engine where any session may switch their checks off.
    may_hold_orphans: bool = False
    # Why the rows that a write changes may not be those that a read finds, as a clause.
    unpredictable: str = ""
    # Why rows cannot be put back here, as a clause.
    unrestorable: str = ""
    # The columns that a foreign key can refer to, where knowing it saves a slow look-up.
    indexed: frozenset[str] | None = None
    unique: frozenset[str] = frozenset()  # the columns in a unique index, except on SQLite
    # SQLite's implicit row number, where it is no column. It orders the rows.
    rowid: Column | None = None

    def column(self, name: str) -> Column | None:
        exact = (column for column in self.columns if column.name == name)
        folded = (column for column in self.columns if column.name.lower() == name.lower())
        return next(exact, None) or next(folded, None)

    def named(self, names: Sequence[str]) -> list[Column]:
        return [column for name in names if (column := self.column(name))]

    def may_hide_cascade(self, updated: Collection[str] | None) -> bool:
        """When these columns change or, with None, when a row is deleted."""
        return not self.keys_known and (updated is None or not self.unique.isdisjoint(updated))


class EngineCatalog(Protocol):
    def table(self, schema: str | None, name: str) -> Table | None: ...

    def children(self, table: Table) -> list[ForeignKey]:
        """The foreign keys that refer to `table`."""

    def views_on(self, table: Table) -> list[str]: ...


ROW_VERBS = ("INSERT", "UPDATE", "DELETE")


def action(rule: str) -> str:
    return rule if rule in ("CASCADE", "SET NULL", "SET DEFAULT") else ""
