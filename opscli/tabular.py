"""Rows as CSV in which text stays text: a spreadsheet finds no formula in it."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

_NEEDS_QUOTES = re.compile(r'[",\r\n]')
# A signed number or time is not a formula, and must stay exact.
_FORMULA = r"(?:[\t\r]|[ ]*[=@]|[ ]*[-+](?!(?:[\d:.]+(?:[eE][-+]?\d+)?|Infinity|inf){end}))"
_IS_FORMULA = re.compile(_FORMULA.format(end=r"\Z"))
_HAS_FORMULA = re.compile(r"\0" + _FORMULA.format(end=r"(?:\0|\Z)"))


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value, enc_hook=str).decode()


def csv_lines(rows: Sequence[Sequence[Any]]) -> str:
    """NULL is an empty field and the empty string is `""`. A formula gets a leading `'`."""
    if not rows:
        return ""
    columns = map(_fields, zip(*rows, strict=True))
    return "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


def _fields(values: Sequence[Any]) -> Sequence[str]:
    """One column. Most need no quoting at all, which a search of the whole column shows."""
    kinds = set(map(type, values))
    if kinds <= {int, float}:
        return list(map(repr, values))
    texts = values if kinds == {str} else list(map(cell_text, values))
    joined = "\0" + "\0".join(texts)
    if _HAS_FORMULA.search(joined):
        texts = [f"'{text}" if _IS_FORMULA.match(text) else text for text in texts]
    if any(special in joined for special in '",\r\n'):
        search = _NEEDS_QUOTES.search
        texts = ['"' + text.replace('"', '""') + '"' if search(text) else text for text in texts]
    if "" in values:
        texts = ['""' if value == "" else text for value, text in zip(values, texts, strict=True)]
    return texts


def distinct_names(columns: Sequence[str]) -> list[str]:
    """Keys for a JSON object, in which a second `id` is `id_2`."""
    taken, names = set(columns), dict[str, None]()
    for column in columns:
        name, number = column, 1
        while name in names or (number > 1 and name in taken):
            number += 1
            name = f"{column}_{number}"
        names[name] = None
    return list(names)
