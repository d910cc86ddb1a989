"""Puts saved rows back, inside a transaction, and reads them again to be sure."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from time import monotonic
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from opscli.db.hidden import Mask
from opscli.db.preview import cells, mysql_json
from opscli.db.preview.catalog import Column
from opscli.db.preview.cells import ExactRow
from opscli.db.preview.undoable import OPPOSITE
from opscli.db.session import SqlError, WriteSession, account_of
from opscli.db.undo.obstacles import UNSEEN_TRIGGER
from opscli.db.undo.saved import NotUndone, Saved, refused
from opscli.db.unseen import (
    has_unseen_cascade,
    mysql_counters,
    statements_in,
    strays,
    unseen_triggers,
)
from opscli.errors import LimitReached
from opscli.safety.access import ReadAccess
from opscli.wording import listed

# These would refuse or alter values that the table held: zero dates, an id of 0, an empty enum.
_FUSSY_MODES = ("STRICT_", "NO_ZERO_", "ERROR_FOR_DIVISION", "TRADITIONAL", "EMPTY_STRING_IS_NULL")
_OVER_A_YEAR = 400 * 86400 + 3661
_MYSQL_CONSTRAINTS = ("1062", "1451", "1452", "1586", "3819", "4025")

Pair = tuple[ExactRow, ExactRow]  # a row before and after its UPDATE


class _InsertWithIdentity(sa.Insert):
    inherit_cache = True


@compiles(_InsertWithIdentity)
def _overriding(insert: sa.Insert, compiler: SQLCompiler, **options: Any) -> str:
    sql: str = compiler.visit_insert(insert, **options)  # type: ignore[no-untyped-call]
    return sql.replace(") VALUES (", ") OVERRIDING SYSTEM VALUE VALUES (", 1)


def require_no_unseen_trigger(session: WriteSession, changes: Sequence[Saved]) -> None:
    events = {(it.table, OPPOSITE[it.rows.verb]) for it in changes if not it.table.triggers_known}
    if events and unseen_triggers(session, events).use_tables:
        raise refused("undo_unavailable", UNSEEN_TRIGGER)


def restore(access: ReadAccess, session: WriteSession, changes: Sequence[Saved]) -> None:
    if session.engine == "sqlite":
        session.execute("PRAGMA defer_foreign_keys = ON")
    try:
        if _restore(session, changes, rehearsal=False):
            access.warn(
                "The server was too busy to show whether a foreign key that this account cannot "
                "see carried the undo to other rows."
            )
    except SqlError as error:
        raise translated(error) from None


def rehearse(session: WriteSession, changes: Sequence[Saved]) -> str:
    """Undoes a write that is not yet committed, and takes that back. Says why it failed, if so."""
    session.execute("SAVEPOINT opscli_rehearsal")
    reason = ""
    try:
        _restore(session, changes, rehearsal=True)
    except NotUndone as error:
        reason = error.reason
    except SqlError as error:
        # The server's message may quote hidden values.
        breaks = "break a constraint" if _is_constraint(error) else "are refused"
        reason = f"the old rows {breaks} (error {error.number})"
    except LimitReached as error:
        if error.code != "result_cut":
            raise
        reason = "a value is larger than max_allowed_packet"
    session.execute("ROLLBACK TO SAVEPOINT opscli_rehearsal")
    if _needs_later_clock(session, changes):
        session.execute("SET timestamp = DEFAULT")
    return reason


def _needs_later_clock(session: WriteSession, changes: Sequence[Saved]) -> bool:
    """A trigger that stamps rows with the time must not pass for harmless within one second."""
    return session.engine == "mysql" and not all(it.table.triggers_known for it in changes)


def _restore(session: WriteSession, changes: Sequence[Saved], *, rehearsal: bool) -> bool:
    """Returns whether a hidden cascade could have passed unnoticed."""
    most_bytes = _relax(session, changes, later=rehearsal and _needs_later_clock(session, changes))
    # A rehearsal holds the write's locks, and no one has asked for it.
    deadline = monotonic() + changes[0].policy.limits.timeout if rehearsal else math.inf
    unsure = False
    for saved in changes:
        lock = cells.locking(session, saved.table)
        if not rehearsal or changes[1:]:  # or the write has just read them, under its locks
            saved.require_unchanged(saved.as_left, lock)
        saved.require_no_cascade(lock)
        run = partial(_run, session, saved, most_bytes, deadline)
        # Before MySQL's rehearsal, the triggers that use other tables have been looked for.
        if session.engine == "mariadb" or (session.engine == "mysql" and not rehearsal):
            exposed = not rehearsal and saved.table.may_hide_cascade(saved.removed)
            unsure |= _run_watched(session, saved, run, exposed)
        else:
            run()
        _require_exact(saved, lock)
    if session.engine == "postgresql":
        session.execute("SET CONSTRAINTS ALL IMMEDIATE")
    return unsure


def _run(session: WriteSession, saved: Saved, most_bytes: int, deadline: float) -> int:
    """Returns how many statements it took."""
    sent = 0
    for statement in _statements(session, saved, most_bytes):
        if monotonic() > deadline:
            raise refused("undo_unavailable", "trying it row by row would hold the locks too long")
        session.execute(statement)
        sent += 1
    return sent


def _run_watched(
    session: WriteSession, saved: Saved, run: Callable[[], int], exposed: bool
) -> bool:
    """Refuses if a hidden trigger or key changes rows too. True where there is no telling."""
    verb = OPPOSITE[saved.rows.verb]
    if exposed and session.engine == "mariadb":
        if has_unseen_cascade(session, saved.tables, saved.table, verb) is not False:
            raise _unseen_key(session)
        exposed = False
    own = sum(old != new for old, new in zip_longest(saved.rows.before, saved.rows.after))
    if exposed:
        session.execute("SAVEPOINT opscli_undo")
    for _ in range(2):  # a cascade happens again, unlike another session's rare write
        mark = mysql_counters(session)
        sent = run()
        counted = mysql_counters(session) - mark
        if statements_in(counted) > sent:
            reason = "a trigger that this account cannot see changes rows too"
            raise refused("undo_unavailable", reason)
        if not exposed:
            return False
        found = strays(session, counted, own)
        if not (found.certain or found.likely):
            return found.drowned
        session.execute("ROLLBACK TO SAVEPOINT opscli_undo")
    raise _unseen_key(session)


def _unseen_key(session: WriteSession) -> NotUndone:
    return refused(
        "undo_cascades",
        "a foreign key that this account cannot see may carry it to other rows",
        f"GRANT REFERENCES ON *.* TO {account_of(session)}",
    )


def _is_constraint(error: SqlError) -> bool:
    return (
        error.number.startswith(("23", "SQLITE_CONSTRAINT")) or error.number in _MYSQL_CONSTRAINTS
    )


def translated(error: SqlError) -> Exception:
    # The server quotes the offending values, which may be hidden ones.
    text = Mask(withholds_messages=True).message(error.message).rstrip(".")
    if _is_constraint(error):
        return refused("undo_conflict", f"other rows have changed since, and now conflict ({text})")
    return SqlError.of(error.number, f"The undo failed and was rolled back: {text}.", "Try again.")


def _relax(session: WriteSession, changes: Sequence[Saved], *, later: bool) -> int:
    """Returns how many bytes of values one statement may hold."""
    if session.engine == "postgresql":
        session.execute("SET CONSTRAINTS ALL DEFERRED")
    elif session.dialect.mysql_family:
        [(mode, packet)] = session.fetch("SELECT @@sql_mode, @@max_allowed_packet")
        kept = [each for each in mode.split(",") if each and not each.startswith(_FUSSY_MODES)]
        modes = ",".join([*kept, "NO_AUTO_VALUE_ON_ZERO", "ALLOW_INVALID_DATES"])
        settings = [f"sql_mode = {session.literal(modes)}"]
        # UTC has no hour that repeats. But a generated column may depend on the zone.
        if not any(column.generated for saved in changes for column in saved.table.columns):
            settings.append("time_zone = '+00:00'")
        if later:
            settings.append(f"timestamp = UNIX_TIMESTAMP() + {_OVER_A_YEAR}")
        session.execute(f"SET {', '.join(settings)}")
        return min(cells.STATEMENT_BYTES, int(packet) // 3)
    return cells.STATEMENT_BYTES


def _require_exact(saved: Saved, lock: str) -> None:
    expected = saved.as_found
    for key, row in saved.differences(expected, lock).items():
        if row is None or (wanted := expected.get(key)) is None:
            raise refused("undo_inexact", f"{saved.table.label} did not take a row back")
        triples = zip(saved.columns, row, wanted, strict=True)
        names = listed(column.name for column, now, then in triples if now != then)
        raise refused("undo_inexact", f"{saved.table.label} would store other values in {names}")


def _statements(session: WriteSession, saved: Saved, most_bytes: int) -> Iterator[sa.ClauseElement]:
    """Each must run before the next is taken."""
    rows = saved.rows
    rowid = [saved.table.rowid] if saved.table.rowid and rows.rowids else []
    table = sa.table(
        sa.quoted_name(rows.table, quote=True),
        *(sa.column(sa.quoted_name(each.name, quote=True)) for each in [*saved.columns, *rowid]),
        schema=sa.quoted_name(rows.schema, quote=True),
    )

    def value(column: Column, exact: str | None, row: ExactRow) -> sa.ColumnElement[Any]:
        long = column.form in ("characters", "bytes") or column.type == "json"
        if exact and long and session.dialect.mysql_family and cells.weight(row) > most_bytes:
            variable = f"@opscli_{saved.columns.index(column)}"
            return sa.literal_column(_staged(session, variable, column, exact, most_bytes))
        return sa.literal_column(cells.literal(session, column, exact))

    def where(found: Sequence[ExactRow]) -> sa.ColumnElement[Any]:
        return sa.literal_column(cells.matching(session, saved.key, saved.pick(saved.key, found)))

    def by_row(column: Column, pairs: Sequence[Pair]) -> sa.ColumnElement[Any]:
        place = saved.columns.index(column)
        cases = [(where([new]), value(column, old[place], old)) for old, new in pairs]
        if len({old[place] for old, _ in pairs}) == 1:
            return cases[0][1]
        if session.engine == "mysql" and column.type == "json":  # or CASE would make text of some
            cases = [(key, sa.cast(document, sa.JSON)) for key, document in cases]
        # PostgreSQL takes the literals' type from the ELSE, which no row reaches.
        typed = table.c[column.name] if session.engine == "postgresql" else None
        return sa.case(*cases, else_=typed)

    if rows.verb == "UPDATE":
        for columns, pairs in _updates(saved, most_bytes):
            values = {column.name: by_row(column, pairs) for column in columns}
            yield sa.update(table).where(where([new for _, new in pairs])).values(values)
    elif rows.verb == "INSERT":
        # MySQL checks keys at each row, so rows that refer to each other go one by one.
        refers = (key.table == rows.table for key in saved.tables.children(saved.table))
        singly = session.dialect.mysql_family and any(refers)
        backwards = rows.after[::-1]
        for batch in [[row] for row in backwards] if singly else cells.in_batches(backwards):
            yield sa.delete(table).where(where(batch))
    else:
        identity = any(column.always_identity for column in saved.columns)
        for places in _sized(rows.before, most_bytes):
            many = []
            for at in places:
                old = zip(saved.columns, rows.before[at], strict=True)
                many.append(
                    {column.name: value(column, exact, rows.before[at]) for column, exact in old}
                )
                for column in rowid:
                    many[-1][column.name] = _free_rowid(saved, column, rows.rowids[at][0])
            yield (_InsertWithIdentity if identity else sa.Insert)(table).values(many)


def _updates(saved: Saved, most_bytes: int) -> Iterator[tuple[Sequence[Column], list[Pair]]]:
    """The rows that each UPDATE puts back, and the columns that it sets.

    Rows go together, since a round trip for each would hold the locks for minutes on a slow link.
    But they go singly, from last to first, where a unique index could object to another order.
    """
    table, groups = saved.table, dict[tuple[Column, ...], list[Pair]]()
    plain = {column.name for column in saved.columns}  # an index may also hold what is computed
    singly = saved.session.engine == "sqlite" or not table.unique <= plain - (
        saved.removed or set()
    )
    for old, new in zip(reversed(saved.rows.before), reversed(saved.rows.after), strict=True):
        # A column that updates itself is named even if it is the same, which stops it.
        triples = zip(saved.columns, old, new, strict=True)
        columns = tuple(it for it, then, now in triples if then != now or it.auto_updated)
        if old != new and singly:
            yield columns, [(old, new)]
        elif old != new:
            groups.setdefault(columns, []).append((old, new))
    for columns, pairs in groups.items():
        # Each value comes with its row's key.
        keys = saved.pick(saved.key, [new for _, new in pairs])
        names = tuple(column.name for column in saved.key)
        sent = [
            old + (names + key) * (len(columns) + 1)
            for (old, _), key in zip(pairs, keys, strict=True)
        ]
        for places in _sized(sent, most_bytes):
            for batch in cells.in_batches([pairs[at] for at in places]):
                yield columns, batch


def _staged(
    session: WriteSession, variable: str, column: Column, exact: str, most_bytes: int
) -> str:
    """Sends a value in pieces: as a literal it takes twice its size of max_allowed_packet."""
    digits = mysql_json.text_of(exact).encode().hex() if column.type == "json" else exact
    step = most_bytes // 2 * 2
    for at in range(0, len(digits), step):
        piece = f"x'{digits[at : at + step]}'"
        session.execute(f"SET {variable} = {f'CONCAT({variable}, {piece})' if at else piece}")
    if column.type == "json":
        return cells.from_text(session, column, exact, f"CONVERT({variable} USING utf8mb4)")
    return f"CONVERT({variable} USING {column.charset})" if column.charset else variable


def _free_rowid(saved: Saved, column: Column, exact: str | None) -> sa.ColumnElement[Any]:
    """The row's old place in SQLite's order, unless a newer row has taken it."""
    session = saved.session
    number, name = cells.literal(session, column, exact), session.quote(saved.table.name)
    taken = f"SELECT 1 FROM {name} WHERE {column.name} = {number}"
    return sa.literal_column(f"(SELECT {number} WHERE NOT EXISTS ({taken}))")


def _sized(rows: Sequence[ExactRow], most_bytes: int) -> Iterator[list[int]]:
    """The rows' places from last to first, in batches that one statement can hold."""
    batch: list[int] = []
    room = most_bytes
    for at in reversed(range(len(rows))):
        size = sum(len(value or "") + 20 for value in rows[at])
        if batch and size > room:
            yield batch
            batch, room = [], most_bytes
        batch.append(at)
        room -= size
    yield batch
