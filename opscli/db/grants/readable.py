"""What a least-privilege account may select, given the policy's hidden columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from opscli.db.guard import require_read
from opscli.db.hidden import hidden_columns, masking
from opscli.db.lexer import name_of, tokenize
from opscli.db.schema.catalog import Table, TableColumn, columns_of
from opscli.db.session import Session, SqlError
from opscli.errors import Refused
from opscli.safety.policy import Policy

_INHERITANCE = """
    SELECT cn.nspname, c.relname, pn.nspname, p.relname FROM pg_inherits
    JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
    JOIN pg_class p ON p.oid = inhparent JOIN pg_namespace pn ON pn.oid = p.relnamespace"""


@dataclass
class Readable:
    whole: list[Table] = field(default_factory=list)
    # The tables that hold hidden columns, each with its other columns. There may be none.
    partly: dict[Table, list[str]] = field(default_factory=dict)
    # Views read with their owner's rights, so one that reaches a hidden column gets no grant.
    withheld: list[Table] = field(default_factory=list)
    # The hidden columns that the present account's grants let it select.
    exposed: list[str] = field(default_factory=list)

    def column_privileges(self, session: Session) -> list[str]:
        return [
            f"SELECT ({', '.join(map(session.quote, columns))}) "
            f"ON {session.quote(table.schema, table.name)}"
            for table, columns in self.partly.items()
            if columns
        ]


def readable_under(session: Session, policy: Policy, tables: Sequence[Table]) -> Readable:
    if not policy.read.hide:
        return Readable(list(tables))
    columns = columns_of(session, tables)
    hidden = {
        table: set(hidden_columns(policy, table.name, [c.name for c in own], table.schema))
        for table, own in columns.items()
    }
    if session.engine == "postgresql":
        _spread_through_inheritance(session, hidden)
    found = Readable()
    for table, own in columns.items():
        secret = _with_derived(session, own, hidden[table])
        found.exposed += [f"{table.label}.{c.name}" for c in own if c.name in secret and c.readable]
        if table.kind.endswith("view") and (secret or not _is_clear(session, policy, table)):
            found.withheld.append(table)
        elif secret:
            found.partly[table] = [column.name for column in own if column.name not in secret]
        else:
            found.whole.append(table)
    return found


def _spread_through_inheritance(session: Session, hidden: dict[Table, set[str]]) -> None:
    """A parent and its partitions show the same rows under different names."""
    named = {(table.schema, table.name): names for table, names in hidden.items()}
    pairs = [
        (named[row[:2]], named[row[2:]])
        for row in session.fetch(_INHERITANCE)
        if row[:2] in named and row[2:] in named
    ]
    while unequal := [(child, parent) for child, parent in pairs if child != parent]:
        for child, parent in unequal:
            child |= parent
            parent |= child


def _with_derived(session: Session, columns: Sequence[TableColumn], hidden: set[str]) -> set[str]:
    """Those of the columns that are hidden, or generated from one that is."""
    secret: set[str] = set()
    for column in sorted(columns, key=lambda column: bool(column.generated)):
        # MySQL's catalog puts a backslash before each quote of an expression.
        expression = (column.generated or "").replace("\\'", "'")
        sources = {
            name_of(token, session.dialect).casefold()
            for token in tokenize(expression, session.dialect)
            if token.kind in ("word", "name")
        }
        if column.name in hidden or any(name.casefold() in sources for name in secret):
            secret.add(column.name)
    return secret


def _is_clear(session: Session, policy: Policy, view: Table) -> bool:
    try:
        sql = f"SELECT * FROM {session.quote(view.schema, view.name)}"
        masking(session, require_read(session, sql, policy), policy)
    except (Refused, SqlError):
        return False
    return True
