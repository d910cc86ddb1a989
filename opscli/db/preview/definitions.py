"""The dry run of DDL: how large its tables are, and what is lost."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from opscli.db.guard import Statement
from opscli.db.lexer import Dialect
from opscli.db.preview.catalog import Table
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.effects import named
from opscli.db.preview.phrases import Phrase, dotted, is_name, items_of, key_at, position
from opscli.db.preview.probe import Probe
from opscli.db.schema.catalog import Table as ListedTable
from opscli.db.schema.catalog import tables_of
from opscli.db.schema.sizes import estimates
from opscli.wording import counted, listed

_MOST_TABLES = 20
# Past this estimate, counting would itself be a load on the server.
_MOST_COUNTED = 2_000_000
_FILLERS = ("IF", "NOT", "EXISTS", "ONLY", "TABLE", "TABLES", "COLUMN")
_OBJECTS = ("TABLE", "TABLES", "VIEW", "INDEX", "TRIGGER", "SCHEMA", "DATABASE")
_NOT_COLUMNS = ("INDEX", "KEY", "PRIMARY", "FOREIGN", "CONSTRAINT", "CHECK", "SYSTEM", "PERIOD")
_DEFINING = ("CREATE", "ALTER", "DROP", "TRUNCATE", "RENAME")


def preview_definition(probe: Probe, statement: Statement) -> dict[str, Any]:
    details: dict[str, Any] = {}
    unavailable = {}
    try:
        tables = probe.catalog(lambda: subjects(probe, statement))
        sizes = {table: _size(probe, table) for table in tables[:_MOST_TABLES]}
        details["tables"] = [{"table": table.label, **size} for table, size in sizes.items()]
        if statement.verb not in _DEFINING:
            unavailable["affected"] = f"it cannot be followed by reading: {statement.reason}"
        else:
            details["lost"] = _lost(probe, statement, sizes, len(tables) - len(sizes))
    except Unavailable as why:
        unavailable["lost"] = str(why)
    return details | ({"unavailable": unavailable} if unavailable else {})


def _object(statement: Statement) -> tuple[str, Phrase]:
    """The kind of thing that it defines, and what follows that word."""
    tokens = statement.tokens
    if statement.verb == "TRUNCATE":
        return "TABLE", tokens[1:]
    at = position(tokens[:6], _OBJECTS)
    kind = key_at(tokens[:6], at)
    return "TABLE" if kind == "TABLES" else kind, tokens[at + 1 :]


def _name(phrase: Phrase, dialect: Dialect) -> tuple[tuple[str, ...], int]:
    at = 0
    while key_at(phrase, at) in _FILLERS and is_name(phrase, at + 1):
        at += 1
    return dotted(phrase, at, dialect)


def subjects(probe: Probe, statement: Statement) -> list[Table]:
    """The tables that a statement of any kind is about."""
    tables, dialect = probe.tables, probe.session.dialect
    kind, rest = _object(statement)
    names: Sequence[Sequence[str]] = []
    if statement.verb not in _DEFINING or (statement.verb, kind) == ("CREATE", "VIEW"):
        return named(tables, statement)
    if kind in ("TABLE", "VIEW"):
        items = [rest] if statement.verb in ("ALTER", "CREATE") else items_of(rest)
        names = [_name(item, dialect)[0] for item in items]
    elif kind in ("INDEX", "TRIGGER"):
        names = [_name(rest[position(rest, ["ON"]) + 1 :], dialect)[0]]
    elif statement.verb == "DROP" and (kind == "SCHEMA" or (kind and dialect.mysql_family)):
        schemas = [part for item in items_of(rest) for part in _name(item, dialect)[0]]
        inside = [each[:2] for schema in schemas for each in tables_of(probe.session, schema)]
        names = inside[: 10 * _MOST_TABLES]
    found = list(dict.fromkeys(table for name in names if name and (table := tables.find(name))))
    if statement.verb == "TRUNCATE" and _cascades(statement):
        for table in found:  # which grows
            children = (tables.find((key.schema, key.table)) for key in tables.children(table))
            found += [child for child in dict.fromkeys(children) if child and child not in found]
    return found


def _cascades(statement: Statement) -> bool:
    return statement.tokens[-1].key == "CASCADE"


def _size(probe: Probe, table: Table) -> dict[str, int | None]:
    if table.is_view:
        return {}
    listing = ListedTable(table.schema, table.name, "table", unqualified=False)
    size = probe.catalog(lambda: estimates(probe.session, [listing]))[listing]
    if (size.rows or 0) <= _MOST_COUNTED and (rows := _count(probe, table, "*")) is not None:
        return {"rows": rows, "bytes": size.bytes}
    return {"rows": None, "estimated_rows": size.rows, "bytes": size.bytes}


def _count(probe: Probe, table: Table, what: str) -> int | None:
    try:
        name = probe.session.quote(table.schema, table.name)
        return probe.number(f"SELECT count({what}) FROM {name}")
    except Unavailable:
        return None


def _lost(
    probe: Probe, statement: Statement, sizes: dict[Table, dict[str, int | None]], more: int
) -> list[str]:
    kind, rest = _object(statement)
    words = [token.key for token in statement.tokens]
    replaces = words[:3] == ["CREATE", "OR", "REPLACE"] and kind == "TABLE"
    if statement.verb == "ALTER" and kind == "TABLE":
        actions = items_of(rest[_name(rest, probe.session.dialect)[1] :])
        found = (_altered(probe, it, size, each) for it, size in sizes.items() for each in actions)
        return list(filter(None, found))
    if statement.verb not in ("DROP", "TRUNCATE") and not replaces:
        return []
    if kind not in ("TABLE", "SCHEMA", "DATABASE"):
        lost = [f"the definition of the {kind.lower() or 'object'}"]
    elif kind == "TABLE":
        lost = []
    else:
        lost = [f"the {kind.lower()} and everything in it"]
    for table, size in sizes.items():
        if statement.verb == "TRUNCATE":
            lost.append(f"{_rows(size)} of {table.label}")
        elif kind not in ("INDEX", "TRIGGER"):
            lost += [] if table.is_view else [f"the table {table.label} with {_rows(size)}"]
            if views := probe.catalog(partial(probe.tables.catalog.views_on, table)):
                lost.append(f"the use of views on {table.label}: {listed(views)}")
    return lost + ([f"at least {counted(more, 'more table')}"] if more else [])


def _rows(size: dict[str, int | None]) -> str:
    if (rows := size.get("rows")) is not None:
        return f"all {counted(rows, 'row')}"
    estimate = size.get("estimated_rows")
    return "all rows" + (f" (about {estimate:,})" if estimate else "")


def _altered(probe: Probe, table: Table, size: dict[str, int | None], action: Phrase) -> str:
    dialect, verb, second = probe.session.dialect, key_at(action, 0), key_at(action, 1)
    if verb in ("DROP", "TRUNCATE", "DISCARD") and second in ("PARTITION", "TABLESPACE"):
        return f"the rows in that {second.lower()} of {table.label}"
    if verb == "DROP" and second in _NOT_COLUMNS:
        return f"an index or constraint of {table.label}"
    parts, end = _name(action[1:], dialect)
    if not parts or not (column := table.column(parts[-1])):
        return ""
    subject = f"{table.label}.{column.name}"
    if verb == "DROP":
        small = size.get("rows") is not None
        values = _count(probe, table, probe.session.quote(column.name)) if small else None
        held = "all its values" if values is None else counted(values, "value")
        return f"the column {subject} with {held}"
    retypes = "TYPE" in (key_at(action[1:], end), key_at(action[1:], end + 2))
    if verb in ("MODIFY", "CHANGE") or (verb == "ALTER" and retypes):
        return f"whatever of {subject} ({column.type}) its new type cannot hold"
    return ""
