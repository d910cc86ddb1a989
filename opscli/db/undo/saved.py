"""Saved rows beside their table as it is now: have they changed, and what refers to them?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opscli.db.hidden import MASK
from opscli.db.preview import cells
from opscli.db.preview.catalog import Column, Table, Tables
from opscli.db.preview.cells import ExactRow
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.effects import Cascade, cascades_from, referring
from opscli.db.preview.excerpts import brief, pair
from opscli.db.preview.rows import SAMPLE_ROWS, hidden_of
from opscli.db.preview.undoable import OPPOSITE, require_restorable
from opscli.db.session import Session
from opscli.db.undo.record import Record, Rows, saved_columns, signature
from opscli.errors import Refused
from opscli.safety.policy import Policy
from opscli.wording import counted, listed

# Each key's row, or None where there is to be no row with that key.
State = dict[ExactRow, ExactRow | None]


@dataclass(frozen=True)
class Saved:
    rows: Rows
    table: Table
    tables: Tables
    policy: Policy

    @property
    def session(self) -> Session:
        return self.tables.session

    @cached_property
    def columns(self) -> list[Column]:
        return [
            replace(column, form="text")
            if column.form == "json" and not self.rows.typed_json
            else column
            for column in saved_columns(self.table)
        ]

    @cached_property
    def key(self) -> list[Column]:
        return self.table.named(self.rows.key)

    def pick(self, columns: Sequence[Column], rows: Sequence[ExactRow]) -> list[ExactRow]:
        places = [self.columns.index(column) for column in columns]
        return [tuple(row[place] for place in places) for row in rows]

    @property
    def as_left(self) -> State:
        return self._state(self.rows.after, self.rows.before)

    @property
    def as_found(self) -> State:
        return self._state(self.rows.before, self.rows.after)

    def _state(self, present: Sequence[ExactRow], absent: Sequence[ExactRow]) -> State:
        gone: State = dict.fromkeys(self.pick(self.key, absent))
        return gone | dict(zip(self.pick(self.key, present), present, strict=True))

    def differences(self, expected: State, lock: str) -> dict[ExactRow, ExactRow | None]:
        """The rows that are not as expected, by key, as they are now."""
        rows = list(
            cells.rows_where(self.session, self.table, self.columns, self.key, list(expected), lock)
        )
        now = dict(zip(self.pick(self.key, rows), rows, strict=True))
        if len(now) < len(rows):
            raise refused("undo_conflict", f"the key of {self.table.label} is no longer unique")
        return {key: now.get(key) for key in expected | now if now.get(key) != expected.get(key)}

    def require_unchanged(self, expected: State, lock: str = "") -> None:
        if not (changed := self.differences(expected, lock)):
            return
        if not self.differences(self.as_found, lock):
            raise refused(
                "undo_conflict",
                f"its rows of {self.table.label} are already as they were before it, so it "
                "was never committed or has been reversed",
            )
        keys = [
            ", ".join(f"{name}={brief(value)}" for name, value in self.shown(self.key, key).items())
            for key in changed
        ]
        raise refused(
            "undo_conflict",
            f"{counted(len(changed), 'row')} of {self.table.label} changed since the write "
            f"({listed(keys, most=4)})",
        )

    @cached_property
    def removed(self) -> set[str] | None:
        """The columns whose values undoing takes away; None for whole rows."""
        if self.rows.verb == "INSERT":
            return None
        pairs = list(zip(self.rows.before, self.rows.after, strict=False))
        return {
            column.name
            for place, column in enumerate(self.columns)
            if any(old[place] != new[place] for old, new in pairs)
        }

    @property
    def may_not_fit(self) -> bool:
        """The server may refuse or alter the old rows, though nothing changes in the meantime."""
        table, before = self.table, self.rows.before
        keyed = self.rows.verb == "DELETE" or table.indexed is None
        keyed = keyed or not (table.indexed or frozenset()).isdisjoint(self.removed or ())
        if before and (table.unvalidated or (table.may_hold_orphans and keyed)):
            return True
        return self.session.dialect.mysql_family and any(
            len(value) > cells.STATEMENT_BYTES or (column.form == "json" and "\n" in value)
            for row in before
            for column, value in zip(self.columns, row, strict=True)
            if value
        )

    def cascades(self) -> list[tuple[Cascade, list[Column], set[ExactRow]]]:
        """The keys that undoing would set off, with the values that it takes away from them."""
        rows, found = self.rows, []
        if rows.verb == "DELETE":
            return []
        for cascade in cascades_from(self.tables, self.table, self.removed):
            referred = self.table.named(cascade.key.referred)
            # Either would leave rows that refer to these unseen.
            if cascade.child.unpredictable or any(column.generated for column in referred):
                raise refused("undo_cascades", f"it could cascade to {cascade.child.label}")
            values, former = self.pick(referred, rows.after), self.pick(referred, rows.before)
            moved = (new for at, new in enumerate(values) if not former or former[at] != new)
            found.append((cascade, referred, set(moved)))
        return found

    def require_no_cascade(self, lock: str = "", skipped: Sequence[Table] = ()) -> None:
        for cascade, referred, values in self.cascades():
            child = cascade.child
            if child in skipped:
                continue
            # Rows of one INSERT may refer to each other, and go together.
            together = child is self.table and self.rows.verb == "INSERT"
            leaving = set(self.pick(self.key, self.rows.after)) if together else set()
            columns = self.key if together else child.named(cascade.key.columns)
            for condition in referring(self.session, cascade.key, referred, values):
                rest = f"{condition} LIMIT {len(leaving) + 1}{lock}"
                sql = cells.select(self.session, child, columns, rest)
                if set(cells.rows_of(self.session, sql, columns)) - leaving:
                    raise refused(
                        "undo_cascades",
                        f"rows of {child.label} now refer to the written rows of "
                        f"{self.table.label}, and undoing would cascade to them",
                    )

    @cached_property
    def _hidden(self) -> set[str]:
        return {column.name for column in hidden_of(self.session, self.policy, self.table)}

    def shown(self, columns: Sequence[Column], row: ExactRow) -> dict[str, Any]:
        return {
            column.name: MASK if column.name in self._hidden else cells.readable(column, value)
            for column, value in zip(columns, row, strict=True)
        }

    def visible_rows(self) -> list[dict[str, Any]]:
        return [self.shown(self.columns, row) for row in (*self.rows.before, *self.rows.after)]

    def sample(self) -> list[dict[str, Any]]:
        def side(rows: Sequence[ExactRow], at: int) -> dict[str, Any] | None:
            return self.shown(self.columns, rows[at]) if rows else None

        return [
            pair(side(self.rows.after, at), side(self.rows.before, at))
            for at in range(min(self.rows.count, SAMPLE_ROWS))
        ]


def beside_tables(session: Session, policy: Policy, record: Record) -> list[Saved]:
    """In the order of undoing: the write's last statement first."""
    if session.engine != record.engine:
        raise refused("wrong_database", f"it was made on {record.engine}, not {session.engine}")
    for name, value in record.settings.items():
        session.fetch("SELECT set_config(:name, :value, true)", {"name": name, "value": value})
    tables, found = Tables(session), []
    for rows in reversed(record.changes):
        table = tables.find((rows.schema, rows.table))
        if not table or signature(table) != rows.columns:
            raise refused("undo_conflict", f"the columns of {rows.table} have changed since")
        try:
            require_restorable(table, [OPPOSITE[rows.verb]])
        except Unavailable as why:
            raise refused("undo_unavailable", str(why)) from why
        found.append(Saved(rows, table, tables, policy))
    return found


class NotUndone(Refused):
    reason = ""  # as a clause


def refused(code: str, reason: str, hint: str = "") -> NotUndone:
    error = NotUndone(
        code,
        f"The write cannot be undone: {reason}. Nothing was changed.",
        hint or "Look at the rows as they are now, and correct them with a new db query.",
    )
    error.reason = reason
    return error
