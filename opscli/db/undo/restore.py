"""Puts saved rows back, inside a transaction, and reads them again to be sure."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from opscli.db.preview import cells
from opscli.db.preview.catalog import Column
from opscli.db.preview.cells import ExactRow
from opscli.db.session import SqlError, WriteSession
from opscli.db.undo.saved import Saved, refused
from opscli.db.undo.witness import Witness
from opscli.safety.access import ReadAccess
from opscli.wording import listed

# Under MySQL's smallest usual max_allowed_packet, and SQLite's limit on a statement.
_STATEMENT_BYTES = 500_000
# These would refuse or alter values that the table held: zero dates, an id of 0, an empty enum.
_FUSSY_MODES = ("STRICT_", "NO_ZERO_", "TRADITIONAL", "EMPTY_STRING_IS_NULL")
_MYSQL_CONSTRAINTS = ("1062", "1451", "1452", "1586", "3819", "4025")


class _InsertWithIdentity(sa.Insert):
    inherit_cache = True


@compiles(_InsertWithIdentity)
def _overriding(insert: sa.Insert, compiler: SQLCompiler, **options: Any) -> str:
    sql: str = compiler.visit_insert(insert, **options)  # type: ignore[no-untyped-call]
    return sql.replace(") VALUES (", ") OVERRIDING SYSTEM VALUE VALUES (", 1)


def restore(access: ReadAccess, session: WriteSession, changes: Sequence[Saved]) -> None:
    lock = cells.locking(session)
    witness = Witness(session, [saved.table for saved in changes])
    _relax(session, changes)
    sent = 0
    try:
        for saved in changes:
            saved.require_unchanged(saved.as_left, lock)
            saved.require_no_cascade(lock)
            for statement in _statements(saved):
                session.execute(statement)
                sent += 1
            _require_exact(saved, lock)
        if session.engine == "postgresql":
            session.execute("SET CONSTRAINTS ALL IMMEDIATE")
    except SqlError as error:
        raise translated(access, error) from None
    if witness.saw_more_than(sent):
        raise refused("undo_unavailable", "a trigger that this account cannot see changes rows too")


def translated(access: ReadAccess, error: SqlError) -> Exception:
    # The server quotes the offending values, which may be hidden ones.
    text = f"error {error.number}" if access.policy.read.hide else error.message.rstrip(".")
    if error.number.startswith(("23", "SQLITE_CONSTRAINT")) or error.number in _MYSQL_CONSTRAINTS:
        return refused("undo_conflict", f"other rows have changed since, and now conflict ({text})")
    return SqlError.of(error.number, f"The undo failed and was rolled back: {text}.", "Try again.")


def _relax(session: WriteSession, changes: Sequence[Saved]) -> None:
    if session.engine == "postgresql":
        session.execute("SET CONSTRAINTS ALL DEFERRED")
    elif session.engine == "sqlite":
        session.execute("PRAGMA defer_foreign_keys = ON")
    else:
        [(mode,)] = session.fetch("SELECT @@sql_mode")
        kept = [each for each in mode.split(",") if each and not each.startswith(_FUSSY_MODES)]
        modes = ",".join([*kept, "NO_AUTO_VALUE_ON_ZERO", "ALLOW_INVALID_DATES"])
        session.execute("SET SESSION sql_mode = :modes", {"modes": modes})
        # UTC has no hour that repeats. But a generated column may depend on the zone.
        if not any(column.generated for saved in changes for column in saved.table.columns):
            session.execute("SET SESSION time_zone = '+00:00'")


def _require_exact(saved: Saved, lock: str) -> None:
    expected = saved.as_found
    for key, row in saved.differences(expected, lock).items():
        if row is None or (wanted := expected.get(key)) is None:
            raise refused("undo_inexact", f"{saved.table.label} did not take a row back")
        triples = zip(saved.columns, row, wanted, strict=True)
        names = listed(column.name for column, now, then in triples if now != then)
        raise refused("undo_inexact", f"{saved.table.label} would store other values in {names}")


def _statements(saved: Saved) -> Iterator[sa.ClauseElement]:
    rows, session = saved.rows, saved.session
    rowid = [saved.table.rowid] if saved.table.rowid and rows.rowids else []
    table = sa.table(
        sa.quoted_name(rows.table, quote=True),
        *(sa.column(sa.quoted_name(each.name, quote=True)) for each in [*saved.columns, *rowid]),
        schema=sa.quoted_name(rows.schema, quote=True),
    )

    def value(column: Column, exact: str | None) -> sa.ColumnElement[Any]:
        return sa.literal_column(cells.literal(session, column, exact))

    def where(found: Sequence[ExactRow]) -> sa.ColumnElement[Any]:
        return sa.literal_column(cells.matching(session, saved.key, saved.pick(saved.key, found)))

    if rows.verb == "UPDATE":
        for old, new in zip(reversed(rows.before), reversed(rows.after), strict=True):
            # A column that updates itself is named even if it is the same, which stops it.
            values = {
                column.name: value(column, then)
                for column, then, now in zip(saved.columns, old, new, strict=True)
                if then != now or column.auto_updated
            }
            if old != new:
                yield sa.update(table).where(where([new])).values(values)
    elif rows.verb == "INSERT":
        # MySQL checks keys at each row, so rows that refer to each other go one by one.
        refers = (key.table == rows.table for key in saved.tables.children(saved.table))
        singly = session.dialect.mysql_family and any(refers)
        backwards = rows.after[::-1]
        for batch in [[row] for row in backwards] if singly else cells.in_batches(backwards):
            yield sa.delete(table).where(where(batch))
    else:
        identity = any(column.always_identity for column in saved.columns)
        for places in _sized(rows.before):
            many = []
            for at in places:
                pairs = zip(saved.columns, rows.before[at], strict=True)
                many.append({column.name: value(column, exact) for column, exact in pairs})
                for column in rowid:
                    many[-1][column.name] = _free_rowid(saved, column, rows.rowids[at][0])
            yield (_InsertWithIdentity if identity else sa.Insert)(table).values(many)


def _free_rowid(saved: Saved, column: Column, exact: str | None) -> sa.ColumnElement[Any]:
    """The row's old place in SQLite's order, unless a newer row has taken it."""
    session = saved.session
    number, name = cells.literal(session, column, exact), session.quote(saved.table.name)
    taken = f"SELECT 1 FROM {name} WHERE {column.name} = {number}"
    return sa.literal_column(f"(SELECT {number} WHERE NOT EXISTS ({taken}))")


def _sized(rows: Sequence[ExactRow]) -> Iterator[list[int]]:
    """The rows' places from last to first, in batches that one statement can hold."""
    batch: list[int] = []
    room = _STATEMENT_BYTES
    for at in reversed(range(len(rows))):
        size = sum(len(value or "") + 20 for value in rows[at])
        if batch and size > room:
            yield batch
            batch, room = [], _STATEMENT_BYTES
        batch.append(at)
        room -= size
    yield batch
