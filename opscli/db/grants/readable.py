"""What a least-privilege account may select, given the policy's hidden columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from opscli.db.guard import require_read
from opscli.db.guard.code import Reference
from opscli.db.hidden import masking
from opscli.db.hidden.columns import guarded_tables
from opscli.db.hidden.tables import Tables
from opscli.db.schema.catalog import Table, columns_of
from opscli.db.session import Session, SqlError
from opscli.errors import Refused
from opscli.safety.hiding import fold
from opscli.safety.policy import Policy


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
    references = {table: Reference(table.schema, table.name, 0, 0) for table in tables}
    stored = Tables(session)
    stored.load(references.values())
    meant = [(each, stored.named(each)) for each in references.values()]
    guarded = guarded_tables(stored, policy.read, meant)
    hidden = {table: guarded[each].hidden for table, each in references.items() if each in guarded}
    columns = columns_of(session, list(hidden))
    found = Readable()
    for table in tables:
        own = columns.get(table, [])
        secret = {column.name for column in own if fold(column.name) in hidden[table]}
        found.exposed += [f"{table.label}.{c.name}" for c in own if c.name in secret and c.readable]
        if table.kind.endswith("view") and (
            table in hidden or not _is_clear(session, policy, table)
        ):
            found.withheld.append(table)
        elif table in hidden:
            found.partly[table] = [column.name for column in own if column.name not in secret]
        else:
            found.whole.append(table)
    return found


def _is_clear(session: Session, policy: Policy, view: Table) -> bool:
    try:
        sql = f"SELECT * FROM {session.quote(view.schema, view.name)}"
        masking(session, require_read(session, sql, policy), policy)
    except (Refused, SqlError):
        return False
    return True
