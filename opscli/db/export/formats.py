"""Batches of cells as the bytes of an export."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from types import NoneType

import msgspec

from opscli.db.session import Column, Row
from opscli.db.values import shown
from opscli.tabular import csv_lines, distinct_names

_AS_THEY_ARE = {str, int, NoneType}


class Csv:
    def __init__(self, columns: Sequence[Column]) -> None:
        # A number is written in the server's own digits, so there is no need to parse it.
        self._columns = [c if c.kind == "boolean" else replace(c, kind="text") for c in columns]
        self._converted = [index for index, c in enumerate(columns) if c.kind == "boolean"]

    def header(self) -> bytes:
        return csv_lines([[column.name for column in self._columns]]).encode()

    def lines(self, batch: Sequence[Row]) -> bytes:
        if self._converted or not set(map(type, chain.from_iterable(batch))) <= _AS_THEY_ARE:
            batch = shown(self._columns, batch)
        return csv_lines(batch).encode()


class JsonLines:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._names = distinct_names([column.name for column in columns])
        self._encoder = msgspec.json.Encoder()

    def header(self) -> bytes:
        return b""

    def lines(self, batch: Sequence[Row]) -> bytes:
        rows = shown(self._columns, batch)
        return self._encoder.encode_lines(
            [dict(zip(self._names, row, strict=True)) for row in rows]
        )


FORMATS: dict[str, type[Csv | JsonLines]] = {"csv": Csv, "jsonl": JsonLines}
