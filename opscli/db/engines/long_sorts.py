"""MySQL and MariaDB sort by the start of a long value alone, and mostly do not say so."""

import re
from collections.abc import Callable, Iterator, Sequence

from opscli.db.session import Cell, Column, Row

# MariaDB packs its sort keys. MySQL pads each to this length, which would fill its disk.
MARIADB_SORT_BYTES = 16384
_USUAL_SORT_BYTES = 1024
_BYTES_A_CHARACTER = 4
_ORDER_BY = re.compile(r"\border\s+by\b", re.I)


def watched(
    batches: Iterator[list[Row]],
    sql: str,
    columns: Sequence[Column],
    engine: str,
    warn: Callable[[str], None],
) -> Iterator[list[Row]]:
    """Warns of neighbours, in a column that is sorted by, which differ only past that start."""
    words = set(re.findall(r"\w+", " ".join(_ORDER_BY.split(sql)[1:]).lower()))
    places = [at for at, it in enumerate(columns) if {it.name.lower(), str(at + 1)} & words]
    start = (MARIADB_SORT_BYTES if engine == "mariadb" else _USUAL_SORT_BYTES) // _BYTES_A_CHARACTER
    last: Row = [None] * len(columns)
    for batch in batches:
        for row in batch if places else ():
            if tied := [at for at in places if _tie(last[at], row[at], start)]:
                places = []
                warn(
                    f"The rows may be out of order: values of {columns[tied[0]].name} begin alike, "
                    "and the server may compare only their first max_sort_length bytes."
                )
            last = row
        yield batch


def _tie(one: Cell, other: Cell, start: int) -> bool:
    if not isinstance(one, str | bytes) or not isinstance(other, str | bytes):
        return False
    return one != other and one[:start] == other[:start]
