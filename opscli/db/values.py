"""Cells as the values that results show, with nothing rounded."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from opscli.db.session import Cell, Column, InvalidText, Kind, Row

_EXACT_IN_JSON = 2**53


def decoded(content: bytes) -> str | InvalidText:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return InvalidText(content)


def _integer(cell: Cell) -> Cell:
    try:
        return int(cell) if isinstance(cell, str) else cell
    except ValueError:
        return cell  # a mask


def _float(cell: Cell) -> Cell:
    try:
        return float(cell) if isinstance(cell, str) else cell
    except ValueError:
        return cell  # a mask


def _boolean(cell: Cell) -> Cell:
    return cell == "t" if cell in ("t", "f") else cell


_TYPED: dict[Kind, Callable[[Cell], Cell]] = {"integer": _integer, "boolean": _boolean}
_SHOWN = _TYPED | {"float": _float}


def _converted(
    columns: Sequence[Column], rows: Iterable[Row], readers: Mapping[Any, Callable[[Cell], Cell]]
) -> list[list[Cell]]:
    converted = list(map(list, rows))
    for index, column in enumerate(columns):
        if read := readers.get(column.kind):
            for row in converted:
                row[index] = read(row[index])
    return converted


def typed(columns: Sequence[Column], rows: Iterable[Row]) -> list[tuple[Cell, ...]]:
    """Integers as int and booleans as bool, for opscli's own use."""
    return list(map(tuple, _converted(columns, rows, _TYPED)))


def legible(rows: list[tuple[Cell, ...]]) -> list[tuple[Cell, ...]]:
    """Text that is not UTF-8 as str, with each stray byte escaped: for names and definitions."""
    return [
        tuple(c.decode(errors="backslashreplace") if type(c) is InvalidText else c for c in row)
        if InvalidText in map(type, row)
        else row
        for row in rows
    ]


def shown(columns: Sequence[Column], rows: Iterable[Row]) -> list[list[Any]]:
    """JSON values. Whatever a reader's doubles would round is a string."""
    return [
        [cell if type(cell) is str else shown_value(cell) for cell in row]
        for row in _converted(columns, rows, _SHOWN)
    ]


def shown_value(cell: Cell) -> str | int | float | None:
    if isinstance(cell, int):
        return cell if -_EXACT_IN_JSON <= cell <= _EXACT_IN_JSON else str(cell)
    if isinstance(cell, bytes):
        return f"0x{cell.hex()}"
    if isinstance(cell, float) and not math.isfinite(cell):
        return "NaN" if math.isnan(cell) else "Infinity" if cell > 0 else "-Infinity"
    return cell
