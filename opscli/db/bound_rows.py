"""Checks, inside a write's transaction, that a statement changes the rows that were previewed.

The rows are locked and compared first. The statement must then count as many, and have reached
each: a locked row still meets a condition that reads nothing else, and otherwise it is looked at
again. SQLite has one writer, so there the first look is enough.
"""

from collections.abc import Callable, Sequence

from opscli.db.guard import Statement
from opscli.db.preview import cells
from opscli.db.preview.binding import (
    Binding,
    Seen,
    digest,
    fingerprint,
    inserted_key,
    is_given,
    lasting_key,
    reads_of,
    select_rows,
)
from opscli.db.preview.catalog import Column, Tables
from opscli.db.preview.cells import ExactRow
from opscli.db.preview.change import Change, changes_in, only
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.effects import reach
from opscli.db.session import Outcome, SqlError
from opscli.errors import Refused

Proof = Callable[[Outcome], bool]

# Where a version of a row lies on PostgreSQL. Any change of the row ends that version.
_PLACE = [Column("tableoid", "oid", "text"), Column("ctid", "tid", "text")]


def stale(what: str = "The rows that it would change are not the ones that were shown") -> Refused:
    return Refused(
        "stale_plan", f"{what}.", "Run it with --dry-run again, and use the command that it prints."
    )


def hold(tables: Tables, statement: Statement, binding: Binding) -> Proof:
    """Call it just before the statement, and its answer just after."""
    seen, reached = binding.rows, None
    try:
        if seen.columns or binding.cascades is not None:
            change = only(changes_in(statement, tables))
            if seen.columns:
                reached = (_hold_source if change.verb == "INSERT" else _hold_rows)(change, seen)
            if binding.cascades is not None and not _same_cascades(tables, change, binding):
                raise stale("The rows that it would cascade to are not the ones that were shown")
    except Unavailable as why:
        raise stale(f"The rows that were shown cannot be found again: {why}") from why
    except SqlError as error:
        if error.denied:
            error.hint = "The write account needs SELECT there, to check the rows that were shown."
        raise
    return lambda outcome: outcome.affected == seen.count and (not reached or reached(outcome))


def _read(
    change: Change, seen: Seen, more: Sequence[Column] = (), lock: str = ""
) -> list[ExactRow]:
    """Raises unless the rows are those seen. Gives `more` of each."""
    columns = change.table.named(seen.columns)
    width, wanted = len(columns), [*columns, *more]
    if width != len(seen.columns):
        raise stale(f"The columns of {change.table.label} have changed")
    sql = select_rows(change, reads_of(change, wanted), seen.count + 1) + lock
    rows = [
        (fingerprint(row[:width]), row[width:])
        for row in cells.rows_of(change.session, sql, wanted)
    ]
    if digest(mark for mark, _ in rows) != seen.digest:
        raise stale()
    return [rest for _, rest in rows]


def _hold_rows(change: Change, seen: Seen) -> Proof | None:
    session, table = change.session, change.table
    lock = cells.locking(session, table, updates=change.verb == "UPDATE")
    if session.engine == "postgresql" and not (change.is_local and lock):
        places = _read(change, seen, _PLACE, lock)
        return lambda _: not list(cells.rows_where(session, table, _PLACE, _PLACE, places))
    key = lasting_key(change) if session.dialect.mysql_family and not change.is_local else []
    keys = _read(change, seen, key, lock)
    if not key:
        return None

    def versions(columns: Sequence[Column]) -> set[bytes]:
        return set(map(fingerprint, cells.rows_where(session, table, columns, key, keys, lock)))

    if change.verb == "DELETE":
        return lambda _: not versions(key)
    # MySQL has no RETURNING, but says how many rows it altered: all must be among these.
    before = versions(table.columns)
    return lambda outcome: len(before - versions(table.columns)) == outcome.changed


def _hold_source(change: Change, seen: Seen) -> Proof | None:
    session, table = change.session, change.table
    key = inserted_key(change, table.named(seen.columns))
    keys = _read(change, seen, key)
    if session.engine == "sqlite":
        return None
    if key and all(map(is_given, keys)):
        return lambda _: len(list(cells.rows_where(session, table, key, key, keys))) == seen.count
    if not change.source_stays:
        return None
    return lambda _: len(_read(change.with_current_source(), seen)) == seen.count


def _same_cascades(tables: Tables, change: Change, binding: Binding) -> bool:
    seen = binding.cascades or {}
    most = binding.rows.count + sum(each.count for each in seen.values())
    found = reach(tables, change, most, locks=True)
    now = {table.label: rows for table, rows in found.rows.items()}
    return now.keys() == seen.keys() and all(
        len(rows) == seen[label].count
        and seen[label].digest in ("", digest(map(fingerprint, rows)))
        for label, rows in now.items()
    )
