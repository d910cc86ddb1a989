"""A caller's SQL as a read: judged, run in the engine's read-only mode, masked and capped."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from opscli.config.databases import Database
from opscli.db.connect import reader
from opscli.db.guard import Statement, require_read
from opscli.db.hidden import Mask, masking
from opscli.db.params import bind
from opscli.db.session import ROW_BYTES, Column, Params, Session, SqlError, Stream
from opscli.db.values import shown
from opscli.errors import LimitReached
from opscli.safety.access import ReadAccess
from opscli.safety.limits import FAILURE_BYTES
from opscli.safety.plan import Result
from opscli.wording import counted

_SAMPLE_ROWS = 5
_ENVELOPE_BYTES = 160  # the JSON around the columns and rows


@contextmanager
def guarded_read(
    access: ReadAccess,
    database: Database,
    sql: str,
    params: Params | None = None,
    *,
    timeout: float | None = None,
    most_rows: int | None = None,
) -> Iterator[Stream]:
    """The rows of one harmless read, with no cap on their number. Refuses any other statement."""
    with (
        with_nearest_names(access, database, sql),
        reader(access, database, timeout=timeout) as session,
    ):
        statement, mask = judged_read(access, session, sql, params or {})
        with _masked(access, session, statement, mask, most_rows, ROW_BYTES) as stream:
            yield stream


def judged_read(
    access: ReadAccess, session: Session, sql: str, params: Params
) -> tuple[Statement, Mask]:
    statement = require_read(session, bind(sql, params, session.dialect), access.policy)
    return statement, mask_for(access, session, statement)


def mask_for(access: ReadAccess, session: Session, statement: Statement) -> Mask:
    """For the caller's own SQL, whose literals are masked by what the catalog has now said."""
    mask = masking(session, statement, access.policy)
    access.sql_tables.update(mask.hiding.tables)
    return mask


def judged_result(access: ReadAccess, session: Session, statement: Statement, mask: Mask) -> Result:
    """The capped result of a statement that was judged a read in this same session."""
    row_bytes = max(ROW_BYTES, 2 * access.limits.bytes)
    with _masked(access, session, statement, mask, access.limits.rows + 1, row_bytes) as stream:
        return _capped(access, stream)


@contextmanager
def with_nearest_names(access: ReadAccess, database: Database, sql: str) -> Iterator[None]:
    """Goes outside the session's block, so that the lookup can use its connection."""
    try:
        yield
    except SqlError as error:
        from opscli.db.hints import nearest_names

        error.hint = nearest_names(access, database.name, sql, error.message) or error.hint
        raise


@contextmanager
def with_masked_errors(mask: Mask) -> Iterator[None]:
    try:
        yield
    except SqlError as error:
        message = mask.message(error.message)
        if message == error.message:
            raise
        raise SqlError.of(error.number, message) from None


@contextmanager
def _masked(
    access: ReadAccess,
    session: Session,
    statement: Statement,
    mask: Mask,
    most_rows: int | None,
    row_bytes: int,
) -> Iterator[Stream]:
    # A row limit on the server would show up in the plan that EXPLAIN gives.
    most_rows = most_rows if statement.verb == "SELECT" else None
    with (
        with_masked_errors(mask),
        session.stream(statement.sql, most_rows=most_rows, row_bytes=row_bytes) as stream,
    ):
        if mask.active:
            names = [column.name for column in stream.columns]
            if notice := mask.notice(names):
                access.warn(notice)
            stream.batches = (list(mask.rows(names, batch)) for batch in stream.batches)
        yield stream


class Page:
    """The first rows of a result: as many as fit in `most_rows` and `most_bytes` of JSON."""

    def __init__(self, columns: Sequence[Column], most_rows: int, most_bytes: int) -> None:
        self.names = [column.name for column in columns]
        self.rows: list[list[Any]] = []
        self.truncated = False
        self._most_rows = most_rows
        self._room = most_bytes - _ENVELOPE_BYTES - len(msgspec.json.encode(self.names))

    @property
    def is_full(self) -> bool:
        return len(self.rows) == self._most_rows

    def add(self, rows: Sequence[list[Any]]) -> None:
        for row in rows:
            self._room -= len(msgspec.json.encode(row)) + 1
            if self.is_full or self._room < 0:
                self.truncated = True
                return
            self.rows.append(row)

    @property
    def data(self) -> dict[str, Any]:
        return {"columns": self.names, "rows": self.rows, "truncated": self.truncated}


def _capped(access: ReadAccess, stream: Stream) -> Result:
    limits = access.limits
    page = Page(stream.columns, limits.rows, limits.bytes)
    failure = None
    try:
        for batch in stream.batches:
            page.add(shown(stream.columns, batch[: limits.rows + 1]))
            if page.truncated:
                break
    except LimitReached as error:
        if error.code != "row_too_large":
            raise
        failure = error
    if page.truncated and not (page.is_full and limits.rows_requested):
        failure = _row_cap(access) if page.is_full else _byte_cap(access, len(page.rows))
    if not failure:
        return Result(page.data, listing="rows", audit={"rows": len(page.rows)})
    sample = Page(stream.columns, _SAMPLE_ROWS, min(limits.bytes, FAILURE_BYTES))
    sample.add(page.rows)
    return Result(sample.data | {"truncated": True}, listing="rows", failure=failure)


def _row_cap(access: ReadAccess) -> LimitReached:
    return LimitReached(
        "row_cap",
        f"The result has more than {counted(access.limits.rows, 'row')}.",
        f"Filter or aggregate it, take the first rows with --limit N "
        f"(up to {access.policy.ceilings.rows}), or use `opscli db export`.",
    )


def _byte_cap(access: ReadAccess, fitting: int) -> LimitReached:
    return LimitReached(
        "byte_cap",
        f"The result is over {access.limits.bytes}, which holds {counted(fitting, 'row')} of it.",
        f"Select fewer columns or rows, raise --max-bytes (up to {access.policy.ceilings.bytes}), "
        "or use `opscli db export`.",
    )
