"""Reads PostgreSQL's replies through libpq, under a deadline and a byte budget.

libpq takes in a whole row before it says anything, however large. So while a reply is read, its
descriptor is pointed at a socket pair, which is fed from the real socket one counted chunk at a
time. That works beneath TLS too.
"""

import os
import select
import socket
from collections.abc import Iterator
from contextlib import suppress

from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from opscli.cancellation import wait_until
from opscli.db.engines.link import CHUNK_BYTES, row_too_large
from opscli.db.session import ROW_BYTES, Cell, Column, Kind, Row, SqlError, Stream
from opscli.db.values import decoded

_KINDS: dict[int, Kind] = {
    16: "boolean",
    17: "binary",
    20: "integer",
    21: "integer",
    23: "integer",
    26: "integer",
    700: "float",
    701: "float",
    1700: "decimal",
}
_ROWS = (ExecStatus.SINGLE_TUPLE, ExecStatus.TUPLES_OK)


def wait(descriptor: int, events: int, deadline: float) -> None:
    poller = select.poll()
    poller.register(descriptor, events)
    if not wait_until(deadline, lambda seconds: poller.poll(min(seconds, 86400) * 1000)):
        raise TimeoutError


class Wire:
    """Raises SqlError, LimitReached, psycopg.Error and OSError; TimeoutError is the deadline."""

    def __init__(self, connection: PGconn) -> None:
        self._pq = connection
        self._descriptor = connection.socket
        self._real = socket.socket(fileno=os.dup(self._descriptor))
        self._feed, self._fed = socket.socketpair()
        for each in (self._real, self._feed, self._fed):
            each.setblocking(False)
        self._unfed = b""
        self._tls_may_hold_more = False
        self._row_so_far = 0
        self.deadline = 0.0
        self.row_bytes = ROW_BYTES
        self.busy = False  # a reply is still to be read
        self.tag = b""
        self.pinned = False

    @property
    def descriptor(self) -> int:
        return self._real.fileno()

    def pin(self) -> None:
        """From now on no Sync is sent, so a pooler never lends this session to another client.

        It drops the session when the connection closes. After an error, nothing more can be sent.
        """
        self._pq.enter_pipeline_mode()
        self.pinned = True

    def send(self, sql: str, deadline: float, *, several: bool = False) -> None:
        self.deadline, self.row_bytes, self.busy = deadline, ROW_BYTES, True
        if several and not self.pinned:
            self._pq.send_query(sql.encode())
        else:
            self._pq.send_query_params(sql.encode(), None)  # which takes one statement only
        self._pq.set_single_row_mode()
        if self.pinned:
            self._pq.send_flush_request()
        self._flush()
        self._point_at(self._fed)

    def _flush(self) -> None:
        while self._pq.flush():
            wait(self._descriptor, select.POLLOUT, self.deadline)

    def _point_at(self, source: socket.socket) -> None:
        # `socket` raises once libpq has closed the descriptor, whose number may be in use again.
        os.dup2(source.fileno(), self._pq.socket, inheritable=False)

    def reply(self) -> Stream:
        """The first result that has rows. The rest are read and dropped."""
        stream = Stream()
        while result := self._result():
            if result.status in _ROWS:
                stream.columns = [_column(result, index) for index in range(result.nfields)]
                stream.batches = self._rows(stream, result)
                break
            if result.status == ExecStatus.COPY_OUT:
                stream.columns = [Column("line", "binary" if result.binary_tuples else "text")]
                stream.batches = self._lines(stream)
                break
            if result.status == ExecStatus.COPY_IN:
                self._point_at(self._real)
                self._pq.put_copy_end(b"opscli sends no COPY data; use INSERT")
                self._flush()
                self._point_at(self._fed)
            self._note(stream, result)
        return stream

    def _note(self, stream: Stream, result: PGresult) -> None:
        self.tag = result.command_status or b""
        stream.affected = result.command_tuples or 0

    def _rows(self, stream: Stream, first: PGresult) -> Iterator[list[Row]]:
        readers = [
            (index, _bytea if column.kind == "binary" else decoded)
            for index, column in enumerate(stream.columns)
        ]
        single, batch = int(ExecStatus.SINGLE_TUPLE), list[Row]()
        result: PGresult | None = first
        while result and result.status == single:
            value = result.get_value
            batch.append([None if (v := value(0, i)) is None else read(v) for i, read in readers])
            if self._pq.is_busy():
                yield batch
                batch = []
                result = self._result()
            else:
                result = self._checked(self._pq.get_result())
        if batch:
            yield batch
        self._finish(stream, result)

    def _lines(self, stream: Stream) -> Iterator[list[Row]]:
        binary = stream.columns[0].kind == "binary"
        batch: list[Row] = []
        while (copied := self._pq.get_copy_data(1))[0] >= 0:
            if copied[0]:
                line = bytes(copied[1])
                batch.append([line if binary else decoded(line.removesuffix(b"\n"))])
                self._row_so_far = 0
            elif batch:
                yield batch
                batch = []
            else:
                self._receive()
        if batch:
            yield batch
        self._finish(stream, self._result())

    def _finish(self, stream: Stream, result: PGresult | None) -> None:
        while result:
            self._note(stream, result)
            result = self._result()

    def _result(self) -> PGresult | None:
        self._row_so_far = 0
        while self._pq.is_busy():
            self._receive()
        return self._checked(self._pq.get_result())

    def _checked(self, result: PGresult | None) -> PGresult | None:
        if result is None:
            self._point_at(self._real)
            self.busy = False
        elif result.status == ExecStatus.FATAL_ERROR:
            self._result()
            raise _error(result)
        return result

    def _receive(self) -> None:
        if not self._unfed and not self._fed_is_waiting():
            if self._tls_may_hold_more:
                self._tls_may_hold_more = False
                self._pq.consume_input()
                return
            if self._row_so_far > self.row_bytes:
                raise row_too_large(self.row_bytes)
            wait(self._real.fileno(), select.POLLIN, self.deadline)
            self._unfed = self._real.recv(CHUNK_BYTES)
            if not self._unfed:
                raise ConnectionError("closed by the server")
            self._row_so_far += len(self._unfed)
        with suppress(BlockingIOError):
            self._unfed = self._unfed[self._feed.send(self._unfed) :]
        self._pq.consume_input()
        # The rest of a record that libpq had no room for shows on no socket.
        self._tls_may_hold_more = self._pq.ssl_in_use

    def _fed_is_waiting(self) -> bool:
        try:
            return bool(self._fed.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            return False

    def close(self) -> None:
        with suppress(Exception):  # libpq may have dropped the connection already
            self._point_at(self._real)
        self._pq.finish()
        for each in (self._real, self._feed, self._fed):
            each.close()


def _bytea(text: bytes) -> Cell:
    return bytes.fromhex(text[2:].decode())


def _column(result: PGresult, index: int) -> Column:
    name = (result.fname(index) or b"").decode(errors="replace")
    return Column(name, _KINDS.get(result.ftype(index), "text"))


def _error(result: PGresult) -> Exception:
    def field(name: DiagnosticField) -> str:
        return (result.error_field(name) or b"").decode(errors="replace")

    state = field(DiagnosticField.SQLSTATE)
    if not state:
        return ConnectionError("libpq's own error")
    # The detail is left out: it quotes whole rows, hidden columns included.
    hint = field(DiagnosticField.MESSAGE_HINT) or None
    return SqlError.of(state, field(DiagnosticField.MESSAGE_PRIMARY), hint)
