"""Reads MySQL's replies off the socket that PyMySQL opened.

PyMySQL's own reader holds a whole row before its size is known, has no deadline for a statement
as a whole, and cannot leave a result without draining it.
"""

import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from time import monotonic

from pymysql.constants import FIELD_TYPE, SERVER_STATUS

from opscli.cancellation import glance
from opscli.db.engines.link import CHUNK_BYTES, row_too_large
from opscli.db.session import ROW_BYTES, Cell, Column, Kind, Row, SqlError, Stream
from opscli.db.values import decoded

_FULL_PACKET = 0xFFFFFF
_OK, _NULL, _END, _ERROR = 0x00, 0xFB, 0xFE, 0xFF
_BINARY_CHARSET = 63
_KINDS: dict[int, Kind] = {
    FIELD_TYPE.TINY: "integer",
    FIELD_TYPE.SHORT: "integer",
    FIELD_TYPE.INT24: "integer",
    FIELD_TYPE.LONG: "integer",
    FIELD_TYPE.LONGLONG: "integer",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "float",
    FIELD_TYPE.DECIMAL: "decimal",
    FIELD_TYPE.NEWDECIMAL: "decimal",
    FIELD_TYPE.BIT: "binary",
    FIELD_TYPE.JSON: "text",
    FIELD_TYPE.DATE: "text",
    FIELD_TYPE.TIME: "text",
    FIELD_TYPE.DATETIME: "text",
    FIELD_TYPE.TIMESTAMP: "text",
    FIELD_TYPE.YEAR: "text",
    FIELD_TYPE.NULL: "text",
}


class Wire:
    """Raises SqlError, LimitReached and OSError, of which TimeoutError marks the deadline."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._buffer = b""
        self._at = 0
        self.deadline = 0.0
        self.row_bytes = ROW_BYTES
        self.busy = False  # a reply is still to be read
        self.warnings = 0

    def send(self, command: int, payload: bytes, deadline: float) -> None:
        self.deadline, self.row_bytes, self.busy = deadline, ROW_BYTES, True
        self.warnings = 0
        body = bytes([command]) + payload
        for number, start in enumerate(range(0, len(body) + 1, _FULL_PACKET)):
            part = body[start : start + _FULL_PACKET]
            self._socket.settimeout(self._left())
            self._socket.sendall(len(part).to_bytes(3, "little") + bytes([number]) + part)

    def reply(self) -> Stream:
        """A procedure may send several results: the first is given, and the rest are read."""
        stream = Stream()
        stream.columns = self._head(stream)
        stream.batches = self._batches(stream)
        return stream

    def _batches(self, stream: Stream) -> Iterator[list[Row]]:
        if stream.columns:
            for batch in self._rows(stream.columns):
                stream.affected += len(batch)
                yield batch
        while self.busy:
            if columns := self._head(stream):
                for _ in self._rows(columns):
                    pass
        stream.warnings = self.warnings

    def _head(self, stream: Stream) -> list[Column]:
        packet = self._packet()
        if packet[0] == _NULL:
            raise ConnectionError("the server asked for a local file")
        if packet[0] != _OK:
            columns = [_column(self._packet()) for _ in range(_number(packet, 0)[0])]
            self._packet()
            return columns
        stream.affected, at = _number(packet, 1)
        at = _number(packet, at)[1]
        self._finished(status=packet[at : at + 2], warnings=packet[at + 2 : at + 4])
        # "Rows matched: 3  Changed: 2  Warnings: 0", in the server's language.
        counts = re.findall(rb": ?([0-9]+)", packet[at + 4 :])
        stream.changed = int(counts[1]) if len(counts) >= 3 else None
        return []

    def _finished(self, status: bytes, warnings: bytes) -> None:
        self.busy = bool(status[0] & SERVER_STATUS.SERVER_MORE_RESULTS_EXISTS)
        self.warnings = int.from_bytes(warnings, "little")

    def _rows(self, columns: Sequence[Column]) -> Iterator[list[Row]]:
        readers = [bytes if column.kind == "binary" else decoded for column in columns]
        while True:
            packet = self._packet()
            if packet[0] == _END and len(packet) < 9:
                self._finished(status=packet[3:5], warnings=packet[1:3])
                return
            yield [_row(packet, 0, readers), *self._buffered_rows(readers)]

    def _buffered_rows(self, readers: Sequence[Callable[[bytes], Cell]]) -> list[Row]:
        """The rows that have already arrived whole. Exports spend their time here."""
        data, at = self._buffer, self._at
        rows: list[Row] = []
        size = len(data)
        while at + 4 < size and data[at + 4] < _END:
            end = at + 4 + (data[at] | data[at + 1] << 8 | data[at + 2] << 16)
            if end > size:
                break
            rows.append(_row(data, at + 4, readers))
            at = end
        self._at = at
        return rows

    def _packet(self) -> bytes:
        packet = b""
        while True:
            length = int.from_bytes(self._take(4)[:3], "little")
            if len(packet) + length > self.row_bytes:
                raise row_too_large(self.row_bytes)
            packet += self._take(length)
            if length < _FULL_PACKET:
                break
        if packet[0] == _ERROR:
            self.busy = False
            text = packet[9:] if packet[3:4] == b"#" else packet[3:]
            number = int.from_bytes(packet[1:3], "little")
            raise SqlError.of(str(number), text.decode(errors="replace"))
        return packet

    def _take(self, count: int) -> bytes:
        missing = self._at + count - len(self._buffer)
        if missing > 0:
            parts = [self._buffer[self._at :]]
            while missing > 0:
                parts.append(self._receive())
                if not parts[-1]:
                    raise ConnectionError("closed by the server")
                missing -= len(parts[-1])
            self._buffer, self._at = b"".join(parts), 0
        self._at += count
        return self._buffer[self._at - count : self._at]

    def _receive(self) -> bytes:
        while True:
            self._socket.settimeout(glance(self._left()))
            with suppress(TimeoutError):
                return self._socket.recv(CHUNK_BYTES)

    def _left(self) -> float:
        if (left := self.deadline - monotonic()) <= 0:
            raise TimeoutError
        return left


def _number(data: bytes, at: int) -> tuple[int, int]:
    """A length-encoded integer, and where it ends."""
    if data[at] < _NULL:
        return data[at], at + 1
    end = at + 1 + {0xFC: 2, 0xFD: 3, 0xFE: 8}[data[at]]
    return int.from_bytes(data[at + 1 : end], "little"), end


def _row(data: bytes, at: int, readers: Sequence[Callable[[bytes], Cell]]) -> list[Cell]:
    row: list[Cell] = []
    for read in readers:
        length = data[at]
        if length < _NULL:
            start = at + 1
        elif length == _NULL:
            row.append(None)
            at += 1
            continue
        else:
            length, start = _number(data, at)
        at = start + length
        row.append(read(data[start:at]))
    return row


def _column(packet: bytes) -> Column:
    texts, at = [], 0
    for _ in range(6):
        length, start = _number(packet, at)
        at = start + length
        texts.append(packet[start:at].decode(errors="replace"))
    binary = int.from_bytes(packet[at + 1 : at + 3], "little") == _BINARY_CHARSET
    kind = _KINDS.get(packet[at + 7], "binary" if binary else "text")
    return Column(texts[4], kind)  # after the catalog, the schema and the table's two names
