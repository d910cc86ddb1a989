"""A `Session` over any engine's link."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from opscli.config.databases import Database, Engine
from opscli.db.engines import long_sorts, own_settings
from opscli.db.engines.heartbeat import Heartbeat
from opscli.db.engines.link import Link, Request
from opscli.db.lexer import Dialect
from opscli.db.params import bind, literal
from opscli.db.session import ROW_BYTES, Outcome, Params, Row, Sql, Stream
from opscli.db.values import legible, typed
from opscli.errors import LimitReached, OpsError, OutcomeUnknown, Unreachable

Batches = Iterator[list[Row]]


class Transaction:
    _only_reads = True

    def __init__(
        self,
        database: Database,
        link: Link,
        seconds: float,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.database = database
        self.heartbeat = Heartbeat(link, seconds)
        # Surrounds each statement whose rows are streamed.
        self.watch: Callable[[str], AbstractContextManager[None]] = lambda _: nullcontext()
        self._link = link
        self._seconds = seconds
        self._warn = warn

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
        self.heartbeat.stop()  # it cannot see when the driver is in use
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
        sql, values = self._rendered(statement, params)
        with self._running(Request(sql, timeout or self._seconds, values)) as stream:
            rows = [row for batch in stream.batches for row in typed(stream.columns, batch)]
        return legible(rows) if self.engine == "postgresql" else rows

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
        sql = own_settings.about_the_server(self, sql)
        lifted = own_settings.liftable(self, sql) if self._only_reads else set()
        request = Request(
            sql, timeout or self._seconds, values, most_rows, row_bytes, lifted=lifted
        )
        with (
            self.watch(sql),
            self._noting_own_settings(sql, lifted) as noted,
            self._running(request) as stream,
        ):
            stream.batches = noted(stream.batches)
            if self.dialect.mysql_family:
                stream.batches = long_sorts.watched(
                    stream.batches, sql, stream.columns, self.engine, self._warn
                )
            yield stream

    @contextmanager
    def _running(self, request: Request) -> Iterator[Stream]:
        with self.heartbeat.paused():
            try:
                yield self._link.run(request)
            finally:
                self._link.settle()
            if doubt := self._link.doubt():
                self._warn(doubt)

    @contextmanager
    def _noting_own_settings(
        self, sql: str, lifted: set[str]
    ) -> Iterator[Callable[[Batches], Batches]]:
        if self.engine == "sqlite" or not own_settings.asks_for_settings(sql):
            yield lambda batches: batches
            return
        found = own_settings.named_in(self, sql, ())

        def noted(batches: Batches) -> Batches:
            for batch in batches:
                found.update(own_settings.named_in(self, "", batch))
                yield batch

        yield noted
        if names := found - lifted:
            values = []
            with suppress(OpsError):  # a result that was left unread may have ended the session
                values = own_settings.servers_values(self, names)
            self._warn(own_settings.warning(names, values))

    def _rendered(self, statement: Sql, params: Params | None) -> tuple[str, Sequence[object]]:
        if isinstance(statement, str):
            return bind(statement, params or {}, self.dialect), ()
        from opscli.db.engines.core import compiled

        return compiled(statement, params, self.dialect)


class WriteTransaction(Transaction):
    _only_reads = False
    autocommit = False
    rollback_confirmed = False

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
        sql, values = self._rendered(statement, params)
        with self._running(Request(sql, timeout or self._seconds, values, changes=True)) as stream:
            for batch in stream.batches:
                truncated = keep_bytes <= 0
                if not truncated:
                    rows += batch
                    keep_bytes -= sum(map(_weight, batch))
        said = self.fetch("SHOW WARNINGS LIMIT 10") if stream.warnings else []
        warnings = [text for level, _, text in said if level != "Note"]
        return Outcome(stream.affected, stream.changed, stream.columns, rows, truncated, warnings)

    def commit(self) -> None:
        self.heartbeat.stop()
        if self.heartbeat.was_silent and not self.autocommit:
            self._link.ping()  # a session found dead now is known not to have committed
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
        self.heartbeat.stop()
        try:
            whole = self._link.rollback()
        except OpsError:
            self._link.close()
            return True
        self.rollback_confirmed = True
        return whole


def _weight(row: Row) -> int:
    return sum(60 + (len(cell) if isinstance(cell, str | bytes) else 0) for cell in row)
