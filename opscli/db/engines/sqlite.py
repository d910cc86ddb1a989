"""SQLite. Statements run on a thread of their own, because one function call can ignore an
interrupt for many seconds, and the caller must not wait for it."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from opscli.cancellation import glance
from opscli.db.engines.link import (
    CANCEL_SECONDS,
    CHUNK_BYTES,
    GRACE_SECONDS,
    Login,
    Mode,
    Request,
    TimedOut,
    connection_lost,
    row_too_large,
    unreachable,
)
from opscli.db.lexer import Dialect
from opscli.db.session import Column, Row, SqlError, Stream
from opscli.db.values import decoded
from opscli.errors import OpsError

Value = TypeVar("Value")

THREAD_NAME = "sqlite statement"
# SQLite builds each value in this process, even one that is only compared.
_VALUE_BYTES = 16_000_000
_HEAP_BYTES = 1_000_000_000
_PRAGMAS_THAT_TAKE_A_NAME = {
    *("table_info", "table_xinfo", "table_list", "index_info", "index_xinfo", "index_list"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
}
_PRAGMAS_THAT_ACT = {"wal_checkpoint", "optimize", "incremental_vacuum"}


def _authorize_read(action: int, first: str | None, second: str | None, *_: object) -> int:
    """What `mode=ro` lets through. Row changes are left to it: json_each and FTS5 prepare some."""
    if action == sqlite3.SQLITE_PRAGMA:
        name = (first or "").lower()
        denied = (
            name in _PRAGMAS_THAT_ACT if second is None else (name not in _PRAGMAS_THAT_TAKE_A_NAME)
        )
    elif action == sqlite3.SQLITE_FUNCTION:
        denied = second in ("load_extension", "fts3_tokenizer")
    else:
        denied = action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH)  # VACUUM INTO attaches
    return sqlite3.SQLITE_DENY if denied else sqlite3.SQLITE_OK


class SqliteLink:
    schema: str | None = "main"
    account: object = None
    server = ""
    descriptor = None
    lock_wait: float | None = None
    may_twin = False

    def __init__(self, login: Login, mode: Mode) -> None:
        self._login, self._mode = login, mode
        major, minor, patch = sqlite3.sqlite_version_info
        self.dialect = Dialect.of("sqlite", major * 10000 + minor * 100 + patch)
        path = login.root / login.address.database
        try:
            if not path.is_file():
                raise unreachable(login, "there is no such file")
            self._connection = sqlite3.connect(
                f"{path.as_uri()}?mode={'ro' if mode == 'read' else 'rw'}",
                uri=True,
                isolation_level=None,
                check_same_thread=False,
            )
        except (OSError, sqlite3.Error) as error:
            raise unreachable(login, str(error)) from error
        self._connection.text_factory = decoded
        self._cursor = self._connection.cursor()
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._answers: SimpleQueue[tuple[Any, Exception | None]] = SimpleQueue()
        self._open = True
        self._total_before = 0
        self._thread = threading.Thread(target=self._work, name=THREAD_NAME, daemon=True)
        self._thread.start()

    @property
    def raw(self) -> Any:
        return self._connection

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                self._answers.put((job(), None))
            except Exception as error:
                self._answers.put((None, error))
        self._cursor.close()
        self._connection.close()  # which rolls back

    def _call(self, job: Callable[[], Value], seconds: float, deadline: float) -> Value:
        if not self._open:
            raise connection_lost(self._login)
        value: Value
        try:
            self._jobs.put(job)
            try:
                value, error = self._answer_by(deadline)
            except Empty:
                self._connection.interrupt()
                value, error = self._answers.get(timeout=GRACE_SECONDS)
        except BaseException as stop:
            self._connection.interrupt()
            self.close()
            if isinstance(stop, Empty):
                raise TimedOut.after(seconds) from None
            raise
        if error:
            raise _translated(error, seconds) from error
        return value

    def _answer_by(self, deadline: float) -> tuple[Any, Exception | None]:
        while (left := deadline - monotonic()) > 0:
            with suppress(Empty):
                return self._answers.get(timeout=glance(left))
        return self._answers.get_nowait()

    def begin(self, mode: Mode, seconds: float, deadline: float) -> None:
        def start() -> None:
            run = self._connection.execute
            self._connection.set_authorizer(None)
            run(f"PRAGMA busy_timeout = {int(min(seconds, 86400) * 1000)}")
            run(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
            run("PRAGMA query_only = ON" if mode == "read" else "PRAGMA foreign_keys = ON")
            if mode != "autocommit":
                run("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
            run("PRAGMA schema_version").fetchall()  # reads the header
            if mode == "write" and self.lock_wait is not None:
                # While a commit waits for one reader, no other can start.
                run(f"PRAGMA busy_timeout = {int(min(seconds, self.lock_wait, 86400) * 1000)}")
            if mode == "read":
                self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _VALUE_BYTES)
                self._connection.set_authorizer(_authorize_read)

        try:
            self._call(start, seconds, monotonic() + seconds)
        except SqlError as error:
            raise unreachable(self._login, error.message) from error

    def run(self, request: Request) -> Stream:
        if not self._open:
            raise connection_lost(self._login)
        deadline = request.started + request.seconds
        self._total_before = self._connection.total_changes
        self._call(
            lambda: self._cursor.execute(request.sql, request.values), request.seconds, deadline
        )
        stream = Stream([Column(each[0], "dynamic") for each in self._cursor.description or ()])
        stream.batches = self._batches(stream, request, deadline)
        return stream

    def _batches(self, stream: Stream, request: Request, deadline: float) -> Iterator[list[Row]]:
        while stream.columns and (
            batch := self._call(lambda: self._batch(request), request.seconds, deadline)
        ):
            stream.affected += len(batch)
            yield batch
            if request.expired:
                raise TimedOut.after(request.seconds, answered=True)
        if self._mode != "read" and not stream.columns:
            stream.affected = self._changes()

    def _changes(self) -> int:
        # The driver counts only a statement that starts with its verb, and so misses WITH.
        if self._cursor.rowcount >= 0 or self._connection.total_changes == self._total_before:
            return max(self._cursor.rowcount, 0)
        return int(self._connection.execute("SELECT changes()").fetchone()[0])

    def _batch(self, request: Request) -> list[Row]:
        batch: list[Row] = []
        room = CHUNK_BYTES
        for row in self._cursor:
            size = sum([len(cell) if isinstance(cell, str | bytes) else 8 for cell in row])
            if size > request.row_bytes:
                raise row_too_large(request.row_bytes)
            batch.append(row)
            room -= size + len(row)
            if room <= 0 or len(batch) == request.most_rows:
                break
        return batch

    def settle(self) -> None:
        if self._open:
            self._cursor.close()
            self._cursor = self._connection.cursor()

    def doubt(self) -> None:
        pass

    def ping(self) -> None:
        pass

    def commit(self, seconds: float) -> None:
        try:
            self._call(self._connection.commit, seconds, monotonic() + seconds + CANCEL_SECONDS)
        except TimedOut as error:
            if not error.answered:
                raise
            raise SqlError.of(
                "SQLITE_BUSY", "A reader kept the database locked.", "Try again."
            ) from error

    def rollback(self) -> bool:
        self._call(self._connection.rollback, CANCEL_SECONDS, monotonic() + CANCEL_SECONDS)
        return True

    def reset(self) -> bool:
        with suppress(OpsError):
            return self.rollback()
        self.close()
        return False

    def close(self) -> None:
        if self._open:
            self._open = False
            self._jobs.put(None)
            self._thread.join(GRACE_SECONDS)


def _translated(error: Exception, seconds: float) -> Exception:
    name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
    if name == "SQLITE_INTERRUPT" or name.startswith("SQLITE_BUSY"):
        return TimedOut.after(seconds, answered=True)
    if name == "SQLITE_TOOBIG" or isinstance(error, MemoryError):
        return row_too_large(_VALUE_BYTES)
    if isinstance(error, sqlite3.Error | OverflowError | UnicodeError):
        return SqlError.of(name, str(error))
    return error
