"""A `Session` over any engine's link."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opscli.config.databases import Database, Engine
from opscli.db.engines.link import Link, Request
from opscli.db.lexer import Dialect
from opscli.db.params import bind, literal
from opscli.db.session import ROW_BYTES, Outcome, Params, Row, Sql, Stream
from opscli.db.values import typed
from opscli.errors import LimitReached, OpsError, OutcomeUnknown, Unreachable


class Transaction:
    def __init__(self, database: Database, link: Link, seconds: float) -> None:
        self.database = database
        self._link = link
        self._seconds = seconds

    @property
    def dialect(self) -> Dialect:
        return self._link.dialect

    @property
    def engine(self) -> Engine:
        return self.dialect.engine

    @property
    def version(self) -> tuple[int, ...]:
        major, rest = divmod(self.dialect.version, 10000)
        return (major, rest) if self.engine == "postgresql" else (major, *divmod(rest, 100))

    @property
    def schema(self) -> str | None:
        return self._link.schema

    @property
    def raw(self) -> Any:
        return self._link.raw

    def literal(self, value: object) -> str:
        return literal(value, self.dialect)

    def quote(self, *names: str) -> str:
        # SQLite reads an unknown "name" as a string, but never an unknown `name`.
        mark = '"' if self.engine == "postgresql" else "`"
        return ".".join(mark + name.replace(mark, mark * 2) + mark for name in names)

    def fetch(
        self, statement: Sql, params: Params | None = None, *, timeout: float | None = None
    ) -> list[tuple[Any, ...]]:
        with self.stream(statement, params, timeout=timeout) as stream:
            return [row for batch in stream.batches for row in typed(stream.columns, batch)]

    @contextmanager
    def stream(
        self,
        statement: Sql,
        params: Params | None = None,
        *,
        timeout: float | None = None,
        most_rows: int | None = None,
        row_bytes: int = ROW_BYTES,
    ) -> Iterator[Stream]:
        sql, values = self._rendered(statement, params)
        try:
            yield self._link.run(
                Request(sql, timeout or self._seconds, values, most_rows, row_bytes)
            )
        finally:
            self._link.settle()

    def _rendered(self, statement: Sql, params: Params | None) -> tuple[str, Sequence[object]]:
        if isinstance(statement, str):
            return bind(statement, params or {}, self.dialect), ()
        from opscli.db.engines.core import compiled

        return compiled(statement, params, self.dialect)


class WriteTransaction(Transaction):
    def execute(
        self, statement: Sql, params: Params | None = None, *, timeout: float | None = None
    ) -> int:
        return self.apply(statement, params, timeout=timeout, keep_bytes=0).affected

    def apply(
        self,
        statement: Sql,
        params: Params | None = None,
        *,
        timeout: float | None = None,
        keep_bytes: int = 4 * ROW_BYTES,
    ) -> Outcome:
        rows: list[Row] = []
        truncated = False
        with self.stream(statement, params, timeout=timeout) as stream:
            for batch in stream.batches:
                truncated = keep_bytes <= 0
                if not truncated:
                    rows += batch
                    keep_bytes -= sum(map(_weight, batch))
        said = self.fetch("SHOW WARNINGS LIMIT 10") if stream.warnings else []
        warnings = [text for level, _, text in said if level != "Note"]
        return Outcome(stream.affected, stream.changed, stream.columns, rows, truncated, warnings)

    def commit(self) -> None:
        try:
            self._link.commit(self._seconds)
        except (Unreachable, LimitReached, KeyboardInterrupt) as error:
            raise OutcomeUnknown(
                "commit_unknown",
                f"COMMIT was sent to {self.database.name}, and no answer came. "
                "The write may or may not have happened.",
                "Do not repeat it yet: SELECT the rows that it should have changed.",
            ) from error

    def rollback(self) -> bool:
        try:
            return self._link.rollback()
        except OpsError:
            self._link.close()  # the server rolls back for a client that has gone
            return True


def _weight(row: Row) -> int:
    return sum(60 + (len(cell) if isinstance(cell, str | bytes) else 0) for cell in row)
