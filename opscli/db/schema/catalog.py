"""Tables and columns, in the server's own words. Listing names opens no table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opscli.db.session import Session
from opscli.errors import unknown_name

_MYSQL_TABLES = """
    SELECT TABLE_SCHEMA, TABLE_NAME, CASE WHEN TABLE_TYPE LIKE '%VIEW' THEN 'view'
        WHEN TABLE_TYPE = 'SEQUENCE' THEN 'sequence' ELSE 'table' END
    FROM information_schema.TABLES WHERE TABLE_SCHEMA {schemas}"""
_MYSQL_OWN_SCHEMAS = "NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')"
_POSTGRESQL_TABLES = """
    SELECT n.nspname, c.relname, CASE WHEN c.relispartition THEN 'partition'
        WHEN c.relkind = 'v' THEN 'view' WHEN c.relkind = 'm' THEN 'materialized view'
        WHEN c.relkind = 'f' THEN 'foreign table' ELSE 'table' END, pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname {schemas}"""
_POSTGRESQL_OWN_SCHEMAS = "!~ '^(pg_|information_schema$)'"
_SQLITE_TABLES = """
    SELECT name, type FROM sqlite_master
    WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_'"""

_MYSQL_COLUMNS = """
    SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE = 'YES', COLUMN_DEFAULT,
        GENERATION_EXPRESSION, EXTRA, COLUMN_COMMENT, PRIVILEGES LIKE '%select%'
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME IN ({names})
    ORDER BY ORDINAL_POSITION"""
_POSTGRESQL_COLUMNS = """
    SELECT c.relname, a.attname, format_type(a.atttypid, a.atttypmod),
      NOT a.attnotnull OR EXISTS (SELECT FROM pg_catalog.pg_constraint k WHERE k.conrelid = c.oid
        AND k.contype = 'n' AND NOT k.convalidated AND a.attnum = ANY (k.conkey)),
        CASE WHEN a.attgenerated = '' THEN pg_get_expr(d.adbin, d.adrelid) END,
        CASE WHEN a.attgenerated <> '' THEN pg_get_expr(d.adbin, d.adrelid) END,
        CASE WHEN a.attidentity <> '' THEN 'identity' END, col_description(c.oid, a.attnum),
        has_column_privilege(c.oid, a.attnum, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
    WHERE n.nspname = {schema} AND c.relname IN ({names}) ORDER BY a.attnum"""
_SQLITE_COLUMNS = """
    SELECT t.name, c.name, c.type, NOT c."notnull", c.dflt_value, NULL,
        CASE WHEN c.hidden > 1 THEN 'generated' END, NULL, 1
    FROM sqlite_master t, pragma_table_xinfo(t.name, {schema}) c
    WHERE t.name IN ({names}) AND t.type IN ('table', 'view') AND c.hidden <> 1 ORDER BY c.cid"""


class Table(NamedTuple):
    schema: str
    name: str
    kind: str
    unqualified: bool  # its bare name finds it

    @property
    def label(self) -> str:
        return self.name if self.unqualified else self.full_name

    @property
    def full_name(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class TableColumn:
    name: str
    type: str
    nullable: bool
    default: str | None
    generated: str | None
    extra: str | None
    comment: str | None
    readable: bool  # by this account


def tables_of(session: Session, schema: str | None = None) -> list[Table]:
    """One schema's tables or, by default, all that belong to the database."""
    if session.engine == "sqlite":
        found = [Table("main", name, kind, True) for name, kind in session.fetch(_SQLITE_TABLES)]
    elif session.engine == "postgresql":
        schemas = f"= {session.literal(schema)}" if schema else _POSTGRESQL_OWN_SCHEMAS
        found = [Table(*row) for row in session.fetch(_POSTGRESQL_TABLES.format(schemas=schemas))]
    else:
        schema = schema or session.schema
        schemas = f"= {session.literal(schema)}" if schema else _MYSQL_OWN_SCHEMAS
        rows = session.fetch(_MYSQL_TABLES.format(schemas=schemas))
        found = [Table(home, name, kind, home == session.schema) for home, name, kind in rows]
    return sorted(found, key=lambda table: (not table.unqualified, table.label))


def within_reach(session: Session, names: Iterable[str]) -> list[Table]:
    """The database's tables, and those of any other schema that one of `names` starts with."""
    tables = tables_of(session)
    others = {name.partition(".")[0] for name in names if "." in name}
    for schema in sorted(others - {table.schema for table in tables}):
        tables += tables_of(session, schema)
    return list(dict.fromkeys(tables))


def matching(tables: Sequence[Table], name: str) -> list[Table]:
    """The tables that `name` can mean: spelled exactly, else unquoted and in any case."""
    if exact := [table for table in tables if name in (table.label, table.full_name)]:
        return exact
    folded = name.replace('"', "").replace("`", "").casefold()
    return [t for t in tables if folded in (t.label.casefold(), t.full_name.casefold())] or [
        table for table in tables if folded == table.name.casefold()
    ]


def find(tables: Sequence[Table], name: str, database: str) -> Table:
    found = matching(tables, name)
    if len(found) != 1:
        raise unknown_name("table", name, [table.label for table in found or tables], database)
    return found[0]


def by_schema(tables: Iterable[Table]) -> dict[str, dict[str, Table]]:
    schemas: dict[str, dict[str, Table]] = {}
    for table in tables:
        schemas.setdefault(table.schema, {})[table.name] = table
    return schemas


def about(session: Session, template: str, schema: str, names: Iterable[str]) -> str:
    """`template`, with its {schema} and {names} as literals."""
    return template.format(
        schema=session.literal(schema), names=", ".join(map(session.literal, names))
    )


def columns_of(session: Session, tables: Sequence[Table]) -> dict[Table, list[TableColumn]]:
    template = {"sqlite": _SQLITE_COLUMNS, "postgresql": _POSTGRESQL_COLUMNS}.get(
        session.engine, _MYSQL_COLUMNS
    )
    columns: dict[Table, list[TableColumn]] = {table: [] for table in tables}
    for schema, named in by_schema(tables).items():
        rows = session.fetch(about(session, template, schema, named))
        for table, name, kind, nullable, default, generated, extra, comment, readable in rows:
            if table not in named:  # MariaDB compares these names without regard to case
                continue
            # MariaDB and SQLite spell the lack of a default as the word.
            default = None if default == "NULL" and session.engine != "mysql" else default
            columns[named[table]].append(
                TableColumn(
                    name, kind, bool(nullable), default, generated, extra, comment, bool(readable)
                )
            )
    return columns
