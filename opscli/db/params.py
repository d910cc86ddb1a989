"""Values for `:name`. They are written into the statement as literals before it is judged, so the
guard, the preview and the server all see one text."""

import math
import re
from collections.abc import Sequence

from opscli.db.lexer import Dialect, placeholders, tokenize
from opscli.db.session import InvalidText, Params
from opscli.errors import Invalid, suggest
from opscli.wording import shortened

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,8})\.[0-9]{0,5}[1-9]")


class Untyped(str):
    """A value from the command line, where text and numbers look alike."""


def parse_params(pairs: Sequence[str]) -> dict[str, Untyped]:
    params: dict[str, Untyped] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not name.isidentifier():
            raise _bad("--param takes NAME=VALUE.", "Write --param id=42 for :id.")
        if name in params:
            raise _bad(f"--param {name} is given twice.", "Give each name once.")
        params[name] = Untyped(value)
    return params


def bind(sql: str, params: Params, dialect: Dialect) -> str:
    """With no values, the text is untouched: `:` and `%` mean nothing."""
    if not params:
        return sql
    places = placeholders(sql, dialect)
    used = {place.name for place in places}
    for name in sorted(used - params.keys()):
        name = shortened(name, 64)
        raise _bad(f"There is no value for :{name}.", f"Add --param {name}=VALUE.")
    for name, value in params.items():
        if name not in used and isinstance(value, Untyped):
            raise _bad(f"The statement has no :{name} outside quotes.", suggest(name, used))
    counts = _row_counts(sql, dialect)
    parts, at = [], 0
    for place in places:
        value = params[place.name]
        if isinstance(value, Untyped):
            value = _read(value, dialect, is_count=place.start in counts)
        # The spaces keep a literal from joining its neighbours, as in E'…' or --1.
        parts += [sql[at : place.start], " ", literal(value, dialect), " "]
        at = place.end
    return "".join([*parts, sql[at:]])


def _row_counts(sql: str, dialect: Dialect) -> set[int]:
    """Where a count may start: after LIMIT, OFFSET, or the comma of `LIMIT a, b`."""
    tokens = tokenize(sql, dialect)
    return {
        token.start
        for index, token in enumerate(tokens[1:], start=1)
        if tokens[index - 1].key in ("LIMIT", "OFFSET")
        or (
            tokens[index - 1].key == ","
            and any(near.key == "LIMIT" for near in tokens[max(0, index - 4) : index])
        )
    }


def _read(value: str, dialect: Dialect, *, is_count: bool) -> object:
    """Text, which servers convert as its place needs. On MySQL the number 0 would equal 'abc'.

    SQLite converts only beside a column, and holds any number to be less than any text. So there
    a number in its one plain spelling, which converts back to the same text, is a number.
    """
    if _INTEGER.fullmatch(value) and (is_count or dialect.engine == "sqlite"):
        return int(value)
    if dialect.engine == "sqlite" and _DECIMAL.fullmatch(value) and str(float(value)) == value:
        return float(value)
    return value


def literal(value: object, dialect: Dialect) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return f"({value!r})" if value < 0 else repr(value)
    if isinstance(value, float) and dialect.engine == "sqlite" and math.isinf(value):
        return "9e999" if value > 0 else "(-9e999)"
    if isinstance(value, bytes):
        if dialect.engine == "postgresql":
            return f"E'\\\\x{value.hex()}'::bytea"
        if isinstance(value, InvalidText) and dialect.engine == "sqlite":
            return f"CAST(X'{value.hex()}' AS TEXT)"
        return f"X'{value.hex()}'"
    return _text(str(value), dialect)


def _text(value: str, dialect: Dialect) -> str:
    if "\0" in value:
        if dialect.engine == "postgresql":
            raise _bad("PostgreSQL's text cannot hold a NUL character.", "Remove it.")
        if dialect.engine == "sqlite":
            return literal(InvalidText(value.encode()), dialect)
        return f"_utf8mb4 X'{value.encode().hex()}'"
    prefix = "E" if dialect.engine == "postgresql" and "\\" in value else ""
    if prefix or dialect.backslash_escapes:
        value = value.replace("\\", "\\\\")
    return prefix + "'" + value.replace("'", "''") + "'"


def _bad(message: str, hint: str) -> Invalid:
    return Invalid("bad_parameter", message, hint)
