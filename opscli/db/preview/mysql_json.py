"""MySQL's JSON holds decimals, dates and bytes, which its text would bring back as other types.

So a saved document is its text and, on a second line, the number and type of each such value.
"""

import json
from collections.abc import Iterator
from decimal import Decimal

from opscli.db.session import Session

READ = """CONCAT(CAST({} AS CHAR), COALESCE((
    SELECT CONCAT('\n', JSON_ARRAYAGG(JSON_ARRAY(opscli_number, JSON_TYPE(opscli_value))))
    FROM JSON_TABLE(JSON_EXTRACT(JSON_ARRAY({}), '$**[*]', '$**.*'), '$[*]'
        COLUMNS (opscli_number FOR ORDINALITY, opscli_value JSON PATH '$')) AS opscli_values
    WHERE JSON_TYPE(opscli_value)
        IN ('DECIMAL', 'DATE', 'TIME', 'DATETIME', 'BLOB', 'BIT', 'OPAQUE')), ''))"""

Place = tuple[str, object]


def text_of(saved: str) -> str:
    return saved.partition("\n")[0]


def literal(session: Session, saved: str, document: str, *, typed: bool) -> str:
    """`document` is SQL for its text. Unless `typed`, it was saved without its types."""
    text, _, listed = saved.partition("\n")
    if typed and not listed:
        return document
    places = _numbered(json.loads(text, parse_float=Decimal))
    types = json.loads(listed) if typed else _evident_decimals(places)
    replaced = []
    for number, kind in types:
        path, node = places[number - 1]
        replaced.append(f", {session.literal(path)}, {_value(session, node, kind)}")
    return f"JSON_REPLACE({document}{''.join(replaced)})" if replaced else document


def _numbered(document: object) -> list[Place]:
    """In READ's order: the document, each array's elements, then each object's members."""
    nodes = list(_descending(("$", document)))
    return [("$", document)] + [
        child
        for kind in (list, dict)
        for place in nodes
        if isinstance(place[1], kind)
        for child in _children(place)
    ]


def _descending(place: Place) -> Iterator[Place]:
    yield place
    for child in _children(place):
        yield from _descending(child)


def _children(place: Place) -> list[Place]:
    path, node = place
    if isinstance(node, dict):
        return [(f"{path}.{json.dumps(key)}", each) for key, each in node.items()]
    if isinstance(node, list):
        return [(f"{path}[{at}]", each) for at, each in enumerate(node)]
    return []


def _value(session: Session, node: object, kind: str) -> str:
    if isinstance(node, Decimal | int):
        digits = f"{Decimal(node):f}"
        return f"CAST({digits} AS DECIMAL(65, 0))" if "." not in digits else digits
    if kind in ("DATE", "TIME", "DATETIME"):
        return f"CAST({session.literal(node)} AS {kind}{'' if kind == 'DATE' else '(6)'})"
    return f"FROM_BASE64({session.literal(str(node).rpartition(':')[2])})"


def _evident_decimals(places: list[Place]) -> list[tuple[int, str]]:
    return [
        (number, "DECIMAL")
        for number, (_, node) in enumerate(places, start=1)
        if isinstance(node, Decimal)
        and int(node.as_tuple().exponent) < 0
        and node.as_tuple() != Decimal(repr(float(node))).as_tuple()
    ]
