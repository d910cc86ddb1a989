"""The keys of the rows that an INSERT adds on MySQL, which has no RETURNING."""

from collections.abc import Sequence

from opscli.db.preview import cells
from opscli.db.preview.catalog import Column
from opscli.db.preview.cells import ExactRow
from opscli.db.preview.change import Change, as_stored
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.phrases import text_of


class NewKeys:
    """Made before the INSERT, when it works out the keys that the statement gives itself."""

    def __init__(self, change: Change, key: Sequence[Column], most: int) -> None:
        self._change, self._key, self._session = change, key, change.session
        self._counter = next((column for column in key if column.auto_increment), None)
        self._given: list[ExactRow] = []
        self._numbered = True  # the server numbers some of the rows
        if all(column in change.inserted for column in key):
            keys = self._evaluated(most)
            generating = self._generating() if self._counter else ()
            place = key.index(self._counter) if self._counter else 0
            self._given = [each for each in keys if each[place] not in generating]
            self._numbered = len(self._given) < len(keys)
        # This also starts the snapshot, which keeps out the rows that others add from now on.
        self._select("TRUE LIMIT 1")
        if list(cells.rows_where(self._session, change.table, key, key, self._given)):
            raise Unavailable("a row with one of its keys was there before")

    def _generating(self) -> Sequence[str | None]:
        [(mode,)] = self._session.fetch("SELECT @@sql_mode")
        return [None] if "NO_AUTO_VALUE_ON_ZERO" in mode else [None, "0"]

    def _evaluated(self, most: int) -> list[ExactRow]:
        change = self._change

        def reads(expressions: Sequence[str]) -> list[str]:
            return [
                cells.reading(self._session, column, as_stored(column, expression))
                for column, expression in zip(self._key, expressions, strict=True)
            ]

        if change.clauses.query:
            sql = change.select_source(reads([change.source_ref(column) for column in self._key]))
        else:
            places = [change.inserted.index(column) for column in self._key]
            sql = " UNION ALL ".join(
                change.select_values(reads([text_of(row[at] or ()) or "NULL" for at in places]))
                for row in change.clauses.rows[: most + 1]
            )
        return list(cells.rows_of(self._session, f"{sql} LIMIT {most + 1}", self._key))

    def found(self, affected: int) -> list[ExactRow]:
        table, key = self._change.table, self._key
        # As stored, which for a zero-filled number is not as it was given.
        keys = list(cells.rows_where(self._session, table, key, key, self._given))
        if self._numbered and self._counter and affected:
            counter = self._session.quote(self._counter.name)
            # A list of values gets consecutive numbers. Otherwise one row too many must show.
            consecutive = self._change.clauses.rows and not self._given
            limit = affected if consecutive else affected + 1
            keys += self._select(f"{counter} >= LAST_INSERT_ID() ORDER BY {counter} LIMIT {limit}")
        return list(dict.fromkeys(keys))

    def _select(self, rest: str) -> list[ExactRow]:
        sql = cells.select(self._session, self._change.table, self._key, rest)
        return list(cells.rows_of(self._session, sql, self._key))
