"""The nearest real names, for a statement that names a table or column that is not there."""

import re
from collections.abc import Sequence

from opscli.db.connect import place_of, reader
from opscli.db.lexer import name_of, tokenize
from opscli.db.schema.catalog import Table, columns_of, within_reach
from opscli.db.session import Session
from opscli.errors import OpsError, nearest, suggest
from opscli.safety.access import ReadAccess

# A hint is a courtesy, and must not hold up the error.
_SECONDS = 2.0
_MOST_TABLES = 20

_UNKNOWN_TABLE = re.compile(
    r"Table '(.+?)' doesn't exist"
    r"|Unknown table '(.+?)'"
    r'|(?:relation|table|view) "(.+?)" does not exist'
    r"|(?:no such table:|there is no table) (.+)"
)
_UNKNOWN_COLUMN = re.compile(
    r"Unknown column '(.+?)' in"
    r'|column "(.+?)"(?: of relation ".+?")? does not exist'
    r"|column (\S+) does not exist"
    r'|no such column: "?([^"\n]+)'
    r"|has no column (?:named )?(.+)"
)


def nearest_names(access: ReadAccess, database: str, sql: str, message: str) -> str | None:
    """A hint for the server's `message`, or None. It opens a read session of its own."""
    column = _UNKNOWN_COLUMN.search(message)
    found = column or _UNKNOWN_TABLE.search(message)
    if not found or access.policy.decide_read("db.describe", [database]).verdict != "allow":
        return None
    name = next(filter(None, found.groups()))
    target = access.env.database(database)
    try:
        seconds = min(access.limits.timeout, _SECONDS)
        with reader(access, target, timeout=seconds) as session:
            if column:
                return _column_hint(session, sql, name.rpartition(".")[2])
            where = place_of(access, target)
            return f"{_table_hint(session, name)}List them: opscli db tables {where}"
    except OpsError:
        return None


def _table_hint(session: Session, name: str) -> str:
    spellings: dict[str, list[str]] = {}
    for table in within_reach(session, [name]):
        spellings.setdefault(table.name, []).append(_spelled(session, table))
    close = [
        each for match in nearest(name.rpartition(".")[2], spellings) for each in spellings[match]
    ]
    return f"Did you mean {' or '.join(close[:5])}? " if close else ""


def _column_hint(session: Session, sql: str, name: str) -> str | None:
    words = [
        name_of(token, session.dialect)
        for token in tokenize(sql, session.dialect)
        if token.kind in ("word", "name")
    ]
    mentioned = {word.casefold() for word in words}
    tables = [
        table
        for table in within_reach(session, [])
        if table.name.casefold() in mentioned
        and (table.unqualified or table.schema.casefold() in mentioned)
    ]
    owners: dict[str, list[Table]] = {}
    for table, columns in columns_of(session, tables[:_MOST_TABLES]).items():
        for column in columns:
            owners.setdefault(column.name, []).append(table)
    if close := nearest(name, owners):
        return f"Did you mean {' or '.join(_placed(session, c, owners[c]) for c in close)}?"
    return suggest(name, owners) if owners else None


def _placed(session: Session, column: str, tables: Sequence[Table]) -> str:
    return f"{_quoted(session, column)} (in {', '.join(table.label for table in tables)})"


def _spelled(session: Session, table: Table) -> str:
    names = [table.name] if table.unqualified else [table.schema, table.name]
    return ".".join(_quoted(session, name) for name in names)


def _quoted(session: Session, name: str) -> str:
    """As it must be typed: PostgreSQL folds a bare name to lower case."""
    plain = name.isidentifier() and (session.engine != "postgresql" or name == name.lower())
    return name if plain else session.quote(name)
