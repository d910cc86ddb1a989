"""SQLite's catalog: its pragmas, and the text of its definitions."""

import re
from itertools import groupby

from opscli.db.lexer import name_of, tokenize
from opscli.db.preview.catalog.table import (
    Column,
    ForeignKey,
    Table,
    Trigger,
    action,
)
from opscli.db.session import Session

_TABLE = """SELECT name, type, sql FROM sqlite_master
  WHERE type IN ('table', 'view') AND name = :name COLLATE NOCASE"""
_COLUMNS = 'SELECT name, type, hidden, pk, "notnull" FROM pragma_table_xinfo(:name) ORDER BY cid'
_UNIQUE = """SELECT i.name, i.origin, c.name
  FROM pragma_index_list(:name) i, pragma_index_info(i.name) c
  WHERE i."unique" AND NOT i.partial ORDER BY i.name, c.seqno"""
_TRIGGERS = """SELECT name, sql FROM sqlite_master
  WHERE type = 'trigger' AND tbl_name = :name COLLATE NOCASE ORDER BY 1"""
_CHILDREN = """SELECT t.name, k.id, k.on_delete, k.on_update, k."from", k."to"
  FROM sqlite_master t, pragma_foreign_key_list(t.name) k
  WHERE t.type = 'table' AND k."table" = :name COLLATE NOCASE ORDER BY t.name, k.id, k.seq"""

_START = "iif(length({}) > {n}, substr({}, 1, {n}), {})"
# The rules of affinity, in their order. Comparing with a cast converts text that is a number.
_AFFINITIES = {
    "INT": "iif(CAST({} AS NUMERIC) = {}, CAST({} AS NUMERIC), {})",
    "CHAR|CLOB|TEXT": "iif(typeof({}) = 'blob', {}, CAST({} AS TEXT))",
    "BLOB|^$|^ANY$": "{}",
    "REAL|FLOA|DOUB": "iif(CAST({} AS NUMERIC) = {}, CAST({} AS REAL), {})",
}


class SqliteCatalog:
    def __init__(self, session: Session) -> None:
        self._session = session

    def table(self, schema: str | None, name: str) -> Table | None:
        fetch = self._session.fetch
        if (schema or "main").lower() != "main" or not (found := fetch(_TABLE, {"name": name})):
            return None
        name, kind, definition = found[0]
        named = {"name": name}
        words = self._words(definition)
        columns = fetch(_COLUMNS, named)
        primary = [row[0] for row in sorted(columns, key=lambda row: row[3]) if row[3]]
        required = {row[0] for row in columns if row[4]}
        indexes = fetch(_UNIQUE, named)
        unique = [[row[2] for row in rows] for _, rows in groupby(indexes, key=lambda row: row[0])]
        own_rowid = "WITHOUT ROWID" not in words and (
            not primary or any(origin == "pk" for _, origin, _ in indexes)
        )
        resolves = re.search("ON CONFLICT (REPLACE|IGNORE)", words)
        return Table(
            "main",
            name,
            name,
            columns=[_column(*row[:3]) for row in columns],
            keys=[key for key in (primary, *filter(required.issuperset, unique)) if key],
            triggers=[self._trigger(*row) for row in fetch(_TRIGGERS, named)],
            is_view=kind == "view",
            unpredictable=f"{name} is declared {resolves[0]}" if resolves else "",
            unrestorable=f"{name} is a virtual table" if words.startswith("CREATE VIRTUAL") else "",
            may_hold_orphans=" REFERENCES " in words,
            rowid=Column("_rowid_", "INTEGER", "dynamic") if own_rowid else None,
        )

    def _words(self, sql: str) -> str:
        return " ".join(token.key for token in tokenize(sql, self._session.dialect))

    def _trigger(self, name: str, definition: str) -> Trigger:
        words = self._words(definition)
        event = re.findall(r"\b(?:INSERT|UPDATE|DELETE)\b", words)[:1]
        before = " AFTER " not in words.partition(" ON ")[0]
        return Trigger(name, frozenset(event), may_skip=before and "RAISE ( IGNORE" in words)

    def children(self, table: Table) -> list[ForeignKey]:
        keys = []
        rows = self._session.fetch(_CHILDREN, {"name": table.name})
        for (name, _, on_delete, on_update), group in groupby(rows, key=lambda row: row[:4]):
            columns, named = zip(*(row[4:] for row in group), strict=True)
            # A key that names no columns refers to the primary key.
            wanted = named if all(named) else next(iter(table.keys), ())
            referred = [column.name for column in table.named(wanted)]
            if len(referred) == len(columns):
                rules = action(on_delete), action(on_update)
                keys.append(ForeignKey("main", name, columns, referred, *rules))
        return keys

    def views_on(self, table: Table) -> list[str]:
        dialect = self._session.dialect
        views = self._session.fetch("SELECT name, sql FROM sqlite_master WHERE type = 'view'")
        return sorted(
            name
            for name, definition in views
            if name != table.name
            and any(
                name_of(token, dialect).lower() == table.name.lower()
                for token in tokenize(definition, dialect)
                if token.kind in ("word", "name")
            )
        )


def _column(name: str, type_: str, hidden: int) -> Column:
    matching = (cast for words, cast in _AFFINITIES.items() if re.search(words, type_.upper()))
    stored = next(matching, _AFFINITIES["INT"])
    return Column(name, type_, "dynamic", stored=stored, start=_START, generated=hidden > 0)
