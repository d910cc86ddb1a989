"""Indexes, from the catalog: reflection drops those on expressions in MySQL and SQLite."""

from dataclasses import dataclass, field

from opscli.db.lexer import tokenize
from opscli.db.schema.catalog import Table, about
from opscli.db.session import Session

# Each gives one row a key part: index, part, unique, method, predicate, usable.
_MYSQL = """
    SELECT INDEX_NAME, CONCAT(COALESCE(COLUMN_NAME, EXPRESSION),
        COALESCE(CONCAT('(', SUB_PART, ')'), ''), IF(COLLATION = 'D', ' DESC', '')),
        NON_UNIQUE = 0, LOWER(INDEX_TYPE), NULL, IS_VISIBLE = 'YES'
    FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {names}
    ORDER BY INDEX_NAME, SEQ_IN_INDEX"""
_POSTGRESQL = """
    SELECT i.relname, coalesce(a.attname, pg_get_indexdef(i.oid, k + 1, true))
        || CASE WHEN x.indoption[k] & 1 = 1 THEN ' DESC' ELSE '' END,
        x.indisunique, m.amname, pg_get_expr(x.indpred, x.indrelid, true), x.indisvalid
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_index x ON x.indrelid = c.oid JOIN pg_class i ON i.oid = x.indexrelid
    JOIN pg_am m ON m.oid = i.relam CROSS JOIN generate_series(0, x.indnkeyatts - 1) k
    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = x.indkey[k]
    WHERE n.nspname = {schema} AND c.relname = {names} ORDER BY i.relname, k"""
_SQLITE = """
    SELECT i.name, k.name || CASE WHEN k."desc" THEN ' DESC' ELSE '' END,
        i."unique", 'btree', NULL, 1
    FROM pragma_index_list({names}, {schema}) i, pragma_index_xinfo(i.name) k
    WHERE k."key" ORDER BY i.name, k.seqno"""
_SQLITE_DEFINITIONS = """
    SELECT name, sql FROM sqlite_master
    WHERE type = 'index' AND tbl_name = {names} AND sql IS NOT NULL"""


@dataclass
class Index:
    name: str
    unique: bool
    method: str
    where: str | None
    usable: bool  # neither invalid nor invisible to the planner
    parts: list[str] = field(default_factory=list)


def indexes_of(session: Session, table: Table) -> list[Index]:
    template = {"sqlite": _SQLITE, "postgresql": _POSTGRESQL}.get(session.engine, _MYSQL)
    if session.engine == "mariadb":
        visible = "IGNORED = 'NO'" if session.version >= (10, 6) else "1"
        template = template.replace("EXPRESSION", "''").replace("IS_VISIBLE = 'YES'", visible)
    found: dict[str, Index] = {}
    rows = session.fetch(about(session, template, table.schema, [table.name]))
    for name, part, unique, method, where, usable in rows:
        index = found.setdefault(name, Index(name, bool(unique), method, where, bool(usable)))
        index.parts.append(part)
    if session.engine == "sqlite":
        for name, sql in session.fetch(about(session, _SQLITE_DEFINITIONS, "main", [table.name])):
            _read_definition(session, found[name], sql)
    return list(found.values())


def _read_definition(session: Session, index: Index, sql: str) -> None:
    """SQLite keeps an index's expressions and predicate only in its CREATE INDEX."""
    written: list[str] = []
    depth = start = 0
    for token in tokenize(sql, session.dialect):
        if token.key == "WHERE" and not depth:
            index.where = sql[token.end :].strip()
            break
        if depth == 1 and token.key in (",", ")"):
            written.append(sql[start : token.start].strip())
        depth += (token.key == "(") - (token.key == ")")
        if depth == 1 and token.key in (",", "("):
            start = token.end
    index.parts = [part or text for part, text in zip(index.parts, written, strict=False)]
