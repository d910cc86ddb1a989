"""Values as text that loses nothing, and that text as SQL again."""

import math
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from opscli.db.preview import mysql_json
from opscli.db.preview.catalog import Column, Table
from opscli.db.session import Cell, InvalidText, Row, Session
from opscli.db.values import shown_value
from opscli.wording import timestamp

Exact = str | None
ExactRow = tuple[Exact, ...]
Reading = Generator[ExactRow, None, None]
Item = TypeVar("Item")

MOST_BYTES = 32_000_000
# The limits that reading a row may reach. MySQL gives NULL for a value over max_allowed_packet.
TOO_LARGE = ("row_too_large", "result_cut")
# Under MySQL's smallest usual max_allowed_packet, and SQLite's limit on a statement.
STATEMENT_BYTES = 500_000
_ROWS_A_STATEMENT = 200

# MySQL prints a FLOAT with six digits, a TIMESTAMP in a zone whose hours may repeat, and text in
# the connection's character set.
_READS = {
    "float": "{} * 1e0",
    "bits": "CONV(HEX({}), 16, 10)",
    "instant": "UNIX_TIMESTAMP({})",
    "characters": "CAST({} AS BINARY)",
    "bytes": "CAST({} AS BINARY)",
    "json": mysql_json.READ,
}


def reading(session: Session, column: Column, expression: str) -> str:
    if session.engine == "postgresql":
        return f"CAST({expression} AS text)"
    return _READS.get(column.form, "{}").replace("{}", expression)


def exact(columns: Sequence[Column], row: Row) -> ExactRow:
    return tuple(map(_exact, columns, row))


def weight(row: ExactRow) -> int:
    """What it takes of MOST_BYTES."""
    return sum(len(value or "") + 3 for value in row)


def _exact(column: Column, cell: Cell) -> Exact:
    if cell is None:
        return None
    if column.form != "dynamic":
        return cell.hex() if isinstance(cell, bytes) else str(cell)
    # SQLite keeps a type with each value.
    if isinstance(cell, bytes):
        return f"{'x' if isinstance(cell, InvalidText) else 'b'}{cell.hex()}"
    if isinstance(cell, str):
        return f"x{cell.encode().hex()}" if "\0" in cell else f"t{cell}"
    return f"{'i' if isinstance(cell, int) else 'r'}{cell!r}"


def literal(session: Session, column: Column, value: Exact) -> str:
    if value is None:
        return "NULL"
    match column.form:
        case "number" | "bits":
            return value
        case "float":
            return value if "e" in value else f"{value}e0"
        case "instant":
            return f"FROM_UNIXTIME({value})" if float(value) else "'0000-00-00 00:00:00'"
        case "characters":
            return f"_{column.charset} x'{value}'"
        case "bytes":
            return f"x'{value}'"
        case "json" | "text" if _is_mysql_json(session, column):
            return from_text(session, column, value, session.literal(mysql_json.text_of(value)))
        case "text":
            return session.literal(value)
    kind, text = value[0], value[1:]
    if kind == "r":
        return _real(float(text))
    if kind == "t":
        return session.literal(text)
    return {"i": "{}", "b": "x'{}'", "x": "CAST(x'{}' AS TEXT)"}[kind].format(text)


def _is_mysql_json(session: Session, column: Column) -> bool:
    return session.engine == "mysql" and column.type == "json"


def from_text(session: Session, column: Column, value: str, document: str) -> str:
    """A JSON value for MySQL, where `document` is SQL for its text."""
    return mysql_json.literal(session, value, document, typed=column.form == "json")


def _real(number: float) -> str:
    """As a product of integers, because SQLite may misread the last digit of a decimal."""
    if not number or math.isinf(number):
        return repr(number).replace("inf", "9e999")
    fraction, exponent = math.frexp(number)
    sign, (whole, rest) = "*" if exponent > 53 else "/", divmod(abs(exponent - 53), 62)
    scale = f" {sign} {2**62}" * whole + f" {sign} {2**rest}"
    return f"(CAST({int(fraction * 2**53)} AS REAL){scale})"


def readable(column: Column, value: Exact) -> object:
    """For a person. It need not be exact."""
    if value is None:
        return None
    if column.form == "dynamic":
        readers: dict[str, Callable[[str], Cell]] = {"i": int, "r": float, "t": str}
        return shown_value(readers.get(value[0], bytes.fromhex)(value[1:]))
    if column.form == "characters" and column.charset.startswith(("utf8", "ascii", "latin1")):
        encoding = "cp1252" if column.charset == "latin1" else "utf-8"
        return bytes.fromhex(value).decode(encoding, "replace")
    if column.form in ("characters", "bytes"):
        return f"0x{value}"
    if column.form == "json":
        return mysql_json.text_of(value)
    if column.form == "instant":
        return timestamp(float(value))
    whole = re.match(r"(tiny|small|medium|big)?int(eger)?\b(?!\[)", column.type)
    return shown_value(int(value)) if whole else value


def matching(session: Session, columns: Sequence[Column], rows: Sequence[ExactRow]) -> str:
    """A condition that holds for the rows with these values in these columns."""
    equals = "IS" if session.engine == "sqlite" else "="  # where a primary key may hold nulls
    return " OR ".join(
        " AND ".join(
            f"{session.quote(column.name)} {equals} {literal(session, column, value)}"
            for column, value in zip(columns, row, strict=True)
        )
        for row in rows
    )


def in_batches(items: Sequence[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, _ROWS_A_STATEMENT)):
        yield batch


def rows_of(session: Session, sql: str, columns: Sequence[Column]) -> Reading:
    with session.stream(sql, row_bytes=MOST_BYTES) as stream:
        for batch in stream.batches:
            for row in batch:
                yield exact(columns, row)


def select(session: Session, table: Table, columns: Sequence[Column], rest: str) -> str:
    cells = ", ".join(reading(session, column, session.quote(column.name)) for column in columns)
    return f"SELECT {cells} FROM {session.quote(table.schema, table.name)} WHERE {rest}"


def rows_where(
    session: Session,
    table: Table,
    columns: Sequence[Column],
    by: Sequence[Column],
    values: Sequence[ExactRow],
    ending: str = "",
) -> Reading:
    """`columns` of the rows whose columns `by` hold one of `values`."""
    for batch in in_batches(values):
        sql = select(session, table, columns, matching(session, by, batch) + ending)
        yield from rows_of(session, sql, columns)


def locking(session: Session, table: Table, *, updates: bool = False) -> str:
    """The ending of a SELECT that keeps other writers off its rows. SQLite has only one writer."""
    if session.engine != "postgresql":
        return "" if session.engine == "sqlite" else " FOR UPDATE"
    if "UPDATE" in table.denied:  # which locking takes
        return ""
    # An UPDATE's own lock lets others add child rows.
    return " FOR NO KEY UPDATE" if updates else " FOR UPDATE"
