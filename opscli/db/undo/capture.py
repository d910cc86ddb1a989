"""Reads one statement's rows before and after it runs, and proves that they are the right ones.

The rows are locked first, so whatever happens to them is the statement's doing. The statement
then has to account for exactly those rows: by the keys that it returns, by their absence, or on
MySQL by its own count of the rows that it changed.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from opscli.db.preview import cells
from opscli.db.preview.catalog import Column
from opscli.db.preview.cells import ExactRow
from opscli.db.preview.change import as_stored
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.phrases import text_of
from opscli.db.preview.undoable import Undoable
from opscli.db.session import Outcome
from opscli.db.undo.new_keys import NewKeys
from opscli.db.undo.record import Rows, saved_columns, signature, too_large

_OTHER_ROWS = "the rows that it changed are not the ones that were read just before it"


class Room:
    """What one write may still save."""

    def __init__(self) -> None:
        self._bytes = cells.MOST_BYTES

    def take(self, rows: cells.Reading) -> list[ExactRow]:
        taken = []
        with closing(rows):
            for row in rows:
                self._bytes -= cells.weight(row)
                if self._bytes < 0:
                    raise too_large()
                taken.append(row)
        return taken


class Capture:
    def __init__(self, undoable: Undoable, room: Room) -> None:
        self._change, self._key, self._room = undoable.change, undoable.key, room
        self._session, self._table = self._change.session, self._change.table
        self._columns = saved_columns(self._table)
        self._before: list[ExactRow] = []
        self._keys: list[ExactRow] = []  # of those rows, once the statement has run
        self._rowids: list[ExactRow] = []
        self._new_keys: NewKeys | None = None
        verb, dialect = self._change.verb, self._session.dialect
        self._returns = (
            dialect.engine != "mysql"
            if verb == "INSERT"
            else verb == "UPDATE" and not dialect.mysql_family
        )

    def prepare(self, most: int) -> None:
        change, session = self._change, self._session
        if change.verb == "INSERT":
            self._new_keys = None if self._returns else NewKeys(change, self._key, most)
            return
        rowid = [self._table.rowid] if self._table.rowid and change.verb == "DELETE" else []
        columns = [*self._columns, *self._key, *rowid]
        expressions = [change.ref(column) for column in columns]
        for place, column in enumerate(self._key, start=len(self._columns)):
            if value := change.assigned.get(column):
                expressions[place] = as_stored(column, text_of(value))
        reads = [cells.reading(session, *each) for each in zip(columns, expressions, strict=True)]
        lock = cells.locking(session, self._table, updates=change.verb == "UPDATE")
        sql = change.select(reads) + change.ending(most + 1) + lock
        first, second = len(self._columns), len(self._columns) + len(self._key)
        for row in self._room.take(cells.rows_of(session, sql, columns)):
            self._before.append(row[:first])
            self._keys.append(row[first:second])
            self._rowids += [row[second:]] if rowid else []

    def extended(self, sql: str) -> str:
        """The statement, made to return its rows' keys where that is needed."""
        if not self._returns:
            return sql
        change, session = self._change, self._session
        keys = ", ".join(
            cells.reading(
                session,
                column,
                change.ref(column)
                if session.engine == "postgresql"
                else session.quote(column.name),
            )
            for column in self._key
        )
        at, joint = change.clauses.returning_at, "," if change.clauses.returns else " RETURNING"
        return f"{sql[:at]}{joint} {keys} {sql[at:]}"

    def as_written(self, outcome: Outcome) -> Outcome:
        """The outcome that the statement would have had without `extended`."""
        if not self._returns:
            return outcome
        if not self._change.clauses.returns:
            return Outcome(outcome.affected, warnings=outcome.warnings)
        width = len(outcome.columns) - len(self._key)
        rows = [row[:width] for row in outcome.rows]
        return replace(outcome, columns=outcome.columns[:width], rows=rows)

    def finish(self, outcome: Outcome) -> Rows:
        verb = self._change.verb
        returned = [cells.exact(self._key, row[-len(self._key) :]) for row in outcome.rows]
        if self._returns and outcome.truncated:
            raise Unavailable("its RETURNING clause gives too much")
        if verb == "INSERT":
            keys = self._new_keys.found(outcome.affected) if self._new_keys else returned
            after = self._fetch(keys)
        elif len(self._before) != outcome.affected:
            raise Unavailable(_OTHER_ROWS)
        elif verb == "DELETE":
            after = []
            if list(self._read(self._key, self._keys)):
                raise Unavailable(_OTHER_ROWS)
        else:
            after = self._updated(returned, outcome)
        if verb != "DELETE" and len(after) != outcome.affected:
            raise Unavailable(_OTHER_ROWS)
        return Rows(
            verb=verb,
            schema=self._table.schema,
            table=self._table.name,
            columns=signature(self._table),
            key=[column.name for column in self._key],
            before=self._before,
            after=after,
            rowids=self._rowids,
            typed_json=True,
        )

    def _updated(self, returned: list[ExactRow], outcome: Outcome) -> list[ExactRow]:
        if self._returns:
            if set(returned) != set(self._keys):
                raise Unavailable(_OTHER_ROWS)
            # In the order in which they changed, which undone backwards breaks no unique key.
            by_key = dict(zip(self._keys, self._before, strict=True))
            self._keys, self._before = returned, [by_key[key] for key in returned]
        after = self._fetch(self._keys)
        differing = sum(old != new for old, new in zip(self._before, after, strict=True))
        # MariaDB's count is no proof for a versioned table, where each matched row counts.
        if not self._returns and differing != outcome.changed and not self._change.is_local:
            raise Unavailable(_OTHER_ROWS)
        return after

    def _fetch(self, keys: list[ExactRow]) -> list[ExactRow]:
        """One row for each key, in their order."""
        places = [self._columns.index(column) for column in self._key]
        rows = self._room.take(self._read(self._columns, keys))
        by_key = {tuple(row[place] for place in places): row for row in rows}
        if len(rows) != len(keys) or len(by_key) != len(keys) or by_key.keys() != set(keys):
            raise Unavailable(_OTHER_ROWS)
        return [by_key[key] for key in keys]

    def _read(self, columns: Sequence[Column], keys: list[ExactRow]) -> cells.Reading:
        # On MySQL only a locking read is sure to see the rows as they are now.
        locks = self._session.dialect.mysql_family and self._change.verb != "INSERT"
        lock = cells.locking(self._session, self._table) if locks else ""
        return cells.rows_where(self._session, self._table, columns, self._key, keys, lock)
