"""Results as a person reads them. Nothing is dropped to make it fit: text wraps."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.style import Style
from rich.text import Text

from opscli.caller import Caller
from opscli.escaping import visible
from opscli.output.formats import grid_of, width_of
from opscli.safety.plan import Result
from opscli.tabular import cell_text
from opscli.wording import counted

_COLOURS = {
    word: Style(color=colour)
    for colour, words in {
        "green": "ok running healthy done allow granted live",
        "yellow": "warning ask approve pending unknown write starting",
        "red": "critical failed refused deny denied stopped down unreachable",
    }.items()
    for word in words.split()
}
_STATE_COLUMNS = {"status", "state", "outcome", "severity", "effect", "result", "read", "write"}
_BOLD, _DIM = Style(bold=True), Style(dim=True)
_NOT_KNOWN = "(set by the write)"
_GAP = "  "
_NARROWEST_WRAPPED = 24


def as_table(result: Result, env: str | None, caller: Caller, stream: BinaryIO) -> str:
    environ = caller.environ
    colour = stream.isatty() and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"
    lines = _Page(width_of(stream), colour).result(result, env)
    return "".join(line.rstrip() + "\n" for line in lines)


class _Page:
    def __init__(self, width: int, colour: bool) -> None:
        self._width = width
        self._colour = colour
        self._console = Console(file=io.StringIO())

    def result(self, result: Result, env: str | None) -> Iterator[str]:
        headline = result.headline
        data = {key: value for key, value in result.data.items() if value != headline}
        if headline is None and "columns" in data and "rows" in data:
            headline = counted(len(data["rows"]), "row")
        heading = " ".join(filter(None, [f"[{env}]" if env else "", headline]))
        for line in self._wrapped(visible(heading), self._width) if heading else ():
            yield self._styled(line, _BOLD)
        truncated, more = data.pop("truncated", False), data.pop("more", None)
        if result.text is not None:
            yield from (visible(line, keep_lines=True) for line in result.text)
        else:
            if result.listing:
                data.pop("total", None)
            yield from self._mapping(data, "", unlabelled=result.listing)
        if truncated:
            yield self._styled(visible(more or "Truncated: there is more."), _COLOURS["warning"])

    def _mapping(
        self, data: Mapping[str, Any], indent: str, unlabelled: str | None = None
    ) -> Iterator[str]:
        for key, value in data.items():
            label = indent + self._styled(f"{visible(key)}:", _DIM)
            if key == "columns" and "rows" in data:
                continue
            if key == "rows" and "columns" in data:
                yield from self._table(data["columns"], value, indent, null="NULL")
            elif value is None or (isinstance(value, list | tuple | Mapping) and not value):
                yield from [f"{label} none"] if key == unlabelled else []
            elif isinstance(value, Mapping) and all(type(each) is int for each in value.values()):
                yield f"{label} " + visible(", ".join(f"{k} {each}" for k, each in value.items()))
            elif isinstance(value, Mapping):
                yield label
                yield from self._mapping(value, indent + _GAP)
            elif isinstance(value, list | tuple) and not _is_short_list(value):
                yield from [] if key == unlabelled else [label]
                yield from self._list(value, indent if key == unlabelled else indent + _GAP)
            else:
                text = visible(_text(value, ""), keep_lines=True)
                # What may be copied stays on one line, which the terminal wraps.
                copied = key in ("command", "sql", "usage", "path") or " " not in text
                if copied or len(text) + len(key) + len(indent) < self._width - 2:
                    yield f"{label} {text}" if "\n" not in text else f"{label}\n{text}"
                else:
                    yield label
                    yield from self._list([_text(value, "")], indent + _GAP)

    def _list(self, items: Sequence[Any], indent: str) -> Iterator[str]:
        if not all(isinstance(item, Mapping) for item in items):
            for item in items:
                text = visible(_text(item, "NULL"), keep_lines=True)
                yield from (
                    indent + line for line in self._wrapped(text, self._width - len(indent))
                )
        elif all(isinstance(row, Mapping | None) for item in items for row in item.values()):
            yield from self._table(
                *_before_and_after(items, self._width - len(indent)), indent, null="NULL"
            )
        elif any(_is_nested(value) for item in items for value in item.values()):
            for index, item in enumerate(items):
                yield from [""] if index else []
                yield from self._mapping(item, indent)
        else:
            yield from self._table(*grid_of(items), indent, null="")

    def _table(
        self, columns: Sequence[str], rows: Sequence[Sequence[Any]], indent: str, null: str
    ) -> Iterator[str]:
        names = list(map(visible, columns))
        cells = [[visible(_text(value, null)) for value in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(names, *cells, strict=True)]
        room = self._width - len(indent) - len(_GAP) * (len(names) - 1)
        below: list[list[str]] = []
        if widths and (excess := sum(widths) - room) > 0:
            widest = widths.index(max(widths))
            if widths[widest] - excess >= _NARROWEST_WRAPPED:
                widths[widest] -= excess
            elif not null and (moved := _to_go_below(cells, widths, excess)):
                below = [_lines_below(names, row, moved) for row in (names, *cells)]
                below[0] = below[0][:1]
                names, widths = _without(names, moved), _without(widths, moved)
                cells = [_without(row, moved) for row in cells]
                rows = [_without(row, moved) for row in rows]
            else:
                yield from self._one_field_a_line(names, cells, indent)
                return
        numeric = [
            bool(rows) and all(type(row[index]) in (int, float, type(None)) for row in rows)
            for index in range(len(names))
        ]
        for number, row in enumerate([names, *cells]):
            wrapped = list(map(self._wrapped, row, widths))
            for depth in range(max(map(len, wrapped), default=0)):
                fields = []
                for name, lines, width, right in zip(names, wrapped, widths, numeric, strict=True):
                    text = lines[depth] if depth < len(lines) else ""
                    style = _COLOURS.get(text) if name in _STATE_COLUMNS and not null else None
                    padding = " " * (width - cell_len(text))
                    text = self._styled(text, style if number else _DIM)
                    fields.append(padding + text if right else text + padding)
                yield indent + _GAP.join(fields)
            for extra in below[number] if below else ():
                for line in self._wrapped(extra, self._width - len(indent) - len(_GAP)):
                    yield indent + _GAP + self._styled(line, None if number else _DIM)

    def _one_field_a_line(
        self, names: Sequence[str], cells: Sequence[Sequence[str]], indent: str
    ) -> Iterator[str]:
        width = max(map(cell_len, names))
        room = max(self._width - len(indent) - width - len(_GAP), _NARROWEST_WRAPPED)
        for number, row in enumerate(cells or [[" "] * len(names)]):
            yield from [""] if number else []
            for name, text in zip(names, row, strict=True):
                for depth, line in enumerate(self._wrapped(text, room) if text else ()):
                    label = set_cell_size("" if depth else name, width)
                    yield indent + self._styled(label, _DIM) + _GAP + line

    def _wrapped(self, text: str, width: int) -> list[str]:
        if cell_len(text) <= width and "\n" not in text:
            return [text]
        return [line.plain.rstrip() for line in Text(text).wrap(self._console, max(width, 8))]

    def _styled(self, text: str, style: Style | None) -> str:
        return style.render(text) if style and self._colour else text


def _before_and_after(
    changes: Sequence[Mapping[str, Any]], room: int
) -> tuple[list[str], list[list[Any]]]:
    """One table of labelled rows. If it is too wide, columns that do not change are left out."""
    rows = [{"": label, **row} for change in changes for label, row in change.items() if row]
    columns = grid_of(rows)[0]
    cells = [[row.get(column, _NOT_KNOWN) for column in columns] for row in rows]
    shown = list(range(len(columns)))
    widths = (
        max(len(_text(cell, "NULL")) for cell in each) for each in zip(columns, *cells, strict=True)
    )
    if len(rows) == 2 * len(changes) and sum(width + len(_GAP) for width in widths) > room:
        pairs = list(zip(cells[::2], cells[1::2], strict=True))
        # The first two are the label and, usually, the key.
        shown[2:] = [at for at in shown[2:] if any(old[at] != new[at] for old, new in pairs)]
    return [columns[at] for at in shown], [[row[at] for at in shown] for row in cells]


def _text(value: Any, null: str) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(_text(each, "NULL") for each in value)
    return null if value is None else cell_text(value)


def _is_short_list(values: Sequence[Any]) -> bool:
    return all(isinstance(each, str | int) and " " not in str(each) for each in values)


def _is_nested(value: Any) -> bool:
    return bool(value) and (
        isinstance(value, Mapping)
        or (isinstance(value, list | tuple) and not _is_short_list(value))
    )


def _to_go_below(cells: Sequence[Sequence[str]], widths: Sequence[int], excess: int) -> list[int]:
    """Which columns of one of opscli's own lists go under their rows, so that the rest fits.

    First the one long text, then what only some rows have. None, if that is not enough.
    """
    widest_first = sorted(range(len(widths)), key=lambda index: -widths[index])
    sparse = [index for index in widest_first if not all(row[index] for row in cells)]
    moved = []
    for index in dict.fromkeys([widest_first[0], *sparse]):
        moved.append(index)
        excess -= widths[index] + len(_GAP)
        if excess <= 0 and len(moved) < len(widths):
            return moved
    return []


def _lines_below(names: Sequence[str], row: Sequence[str], moved: Sequence[int]) -> list[str]:
    named = (f"{names[index]}: {row[index]}" for index in moved[1:] if row[index])
    return [line for line in (row[moved[0]], *named) if line]


def _without(row: Sequence[Any], moved: Sequence[int]) -> list[Any]:
    return [each for index, each in enumerate(row) if index not in moved]
