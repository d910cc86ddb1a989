"""A table's columns. The guard asks for them with its own question, which saves a round trip."""

from collections.abc import Sequence
from typing import Any, NamedTuple

# Two columns of a query on `pg_class c`.
POSTGRESQL = """ARRAY(SELECT ARRAY[attname::text, pg_catalog.format_type(atttypid, atttypmod),
    CASE WHEN attgenerated <> '' THEN (SELECT pg_catalog.pg_get_expr(adbin, adrelid)
      FROM pg_catalog.pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) ELSE '' END]
  FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
  ORDER BY attnum) AS columns,
  relhassubclass OR EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid OFFSET 0)
    AS inherits"""
# information_schema is quick only when both names are given, so each table has its own branches.
MYSQL = """SELECT {n}, table_schema, table_name, table_type, engine, 0, NULL, NULL
FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}
UNION ALL SELECT {n}, table_schema, table_name, column_type, extra, ordinal_position, column_name,
  generation_expression
FROM information_schema.columns WHERE table_schema = {schema} AND table_name = {name}"""
# The server's or the account's sql_select_limit must not cut the answer.
MYSQL_ENDING = " LIMIT 1000000"


class Column(NamedTuple):
    name: str
    type: str
    generated_from: str = ""
    starred: bool = True  # `*` includes it


class Table(NamedTuple):
    schema: str
    name: str
    columns: tuple[Column, ...]
    inherits: bool = False  # it has a parent or children
    engine: str = ""  # MySQL's


def postgresql_table(
    schema: str, name: str, columns: Sequence[Sequence[str]], inherits: bool
) -> Table:
    listed = tuple(Column(column, kind, made) for column, kind, made in columns)
    return Table(schema, name, listed, inherits)


def mysql_table(rows: Sequence[Sequence[Any]]) -> Table:
    """From one table's rows of `MYSQL`."""
    (_, schema, name, _, engine, *_), *listed = rows
    columns = tuple(
        Column(column, kind, made or "", "INVISIBLE" not in (extra or ""))
        for _, _, _, kind, extra, _, column, made in listed
        if column is not None
    )
    return Table(schema, name, columns, engine=engine or "")
