"""Tables that the guard has not looked up, and those that share their rows with another."""

import json
import re
from collections.abc import Iterable
from functools import cache

from opscli.db.guard import mysql
from opscli.db.guard.code import Code, Reference
from opscli.db.guard.postgresql_queries import name_array
from opscli.db.guard.tables import MYSQL, POSTGRESQL, Column, Table, mysql_table, postgresql_table
from opscli.db.guard.verdict import Catalog
from opscli.db.lexer import Dialect, tokenize
from opscli.safety.hiding import fold

_POSTGRESQL = f"""SELECT pg_catalog.to_json(answer) FROM (
  SELECT nspname AS schema, relname AS name, {POSTGRESQL}
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
  WHERE relname = ANY ({{names}}) AND relkind IN ('r', 'p', 'v', 'm', 'f')) answer"""
# A partition or child holds its parent's columns, and a parent shows its children's rows.
_FAMILY = """WITH RECURSIVE named AS (
  SELECT oid FROM pg_catalog.pg_class WHERE relname = ANY ({names})
), up(oid) AS (
  TABLE named UNION SELECT inhparent FROM up JOIN pg_catalog.pg_inherits ON inhrelid = oid
), down(oid) AS (
  TABLE named UNION SELECT inhrelid FROM down JOIN pg_catalog.pg_inherits ON inhparent = oid
)
SELECT nspname::text, relname::text FROM (TABLE up UNION TABLE down EXCEPT TABLE named) family
JOIN pg_catalog.pg_class USING (oid) JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace"""
_MERGES = """SELECT table_name FROM information_schema.tables
WHERE table_schema = {schema} AND engine = 'MRG_MyISAM' LIMIT 1000"""
_SQLITE = """SELECT m.name, c.name, c.type, CASE WHEN c.hidden > 1 THEN m.sql ELSE '' END,
  c.hidden <> 1
FROM sqlite_master m, pragma_table_xinfo(m.name) c
WHERE m.name = '{quoted}' COLLATE NOCASE AND m.type IN ('table', 'view') ORDER BY c.cid"""
_VIRTUAL = "SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'"


class Tables:
    """Asks about each name once."""

    def __init__(self, session: Catalog) -> None:
        self.session, self.dialect = session, session.dialect
        self._fetch = cache(session.fetch)
        self._known: dict[tuple[str | None, str], list[Table]] = {}

    def load(self, references: Iterable[Reference], schema: str | None = None) -> None:
        """`schema` is where MySQL seeks an unqualified name. Elsewhere, any schema may be meant."""
        keys = {self._key(reference, schema) for reference in references} - self._known.keys()
        self._known |= {key: [] for key in keys}
        if self.dialect.mysql_family:
            asked = [(MYSQL, *key) for key in keys]
            for start in range(0, len(asked), mysql.MOST_NAMES):
                batch = asked[start : start + mysql.MOST_NAMES]
                for n, answer in mysql.ask(self.session, batch).items():
                    self._known[batch[n][1:]] = [mysql_table(answer)]
        elif self.dialect.engine == "sqlite":
            for key in keys:
                if rows := self.session.fetch(_SQLITE.format(quoted=key[1].replace("'", "''"))):
                    columns = tuple(Column(*row[1:]) for row in rows)
                    self._known[key] = [Table("main", rows[0][0], columns)]
        elif keys:
            question = _POSTGRESQL.format(names=name_array(name for _, name in keys))
            for (text,) in self.session.fetch(question):
                table = postgresql_table(**json.loads(text))
                self._known.setdefault((None, table.name), []).append(table)

    def _key(self, reference: Reference, schema: str | None) -> tuple[str | None, str]:
        if self.dialect.mysql_family:
            return reference.schema or schema, reference.name
        return None, cut(reference.name) if self.dialect.engine == "postgresql" else reference.name

    def named(self, reference: Reference, schema: str | None = None) -> list[Table]:
        """Every table that the name may mean."""
        self.load([reference], schema)
        found = self._known[self._key(reference, schema)]
        return [table for table in found if table.schema == reference.schema] or found

    def find(self, schema: str | None, name: str) -> list[Table]:
        return self.named(Reference(schema, name, 0, 0))

    def family(self, table: Table) -> list[tuple[str, str]]:
        """PostgreSQL's parents and children of it, each as its schema and name."""
        rows = self._fetch(_FAMILY.format(names=name_array([table.name]))) if table.inherits else ()
        return [(schema, name) for schema, name in rows]

    def merged_with(self, table: Table) -> list[Table]:
        """A MERGE table's parts, and the MERGE tables of its schema that it is a part of."""
        found = []
        for (merge,) in self._fetch(_MERGES.format(schema=mysql.literal(table.schema))):
            quoted = ".".join(f"`{part.replace('`', '``')}`" for part in (table.schema, merge))
            text = self._fetch(f"SHOW CREATE TABLE {quoted}")[0][1]
            code = Code(tokenize(text, self.dialect), self.dialect)
            listed = code.span(code.keys.index("UNION") + 2) if "UNION" in code.keys else ()
            parts = [
                (code.name(at - 2) if code.key(at - 1) == "." else table.schema, code.name(at))
                for at in listed
                if code.is_name(at) and code.key(at + 1) != "."
            ]
            if merge == table.name:
                found += parts
            elif (table.schema, table.name) in parts:
                found.append((table.schema, merge))
        return [each for schema, name in found for each in self.find(schema, name)]

    def virtual_behind(self, name: str) -> dict[str, str]:
        """SQLite's virtual tables that it is, is a shadow of or reads, each with its definition."""
        virtual = {fold(table): fold(sql) for table, sql in self._fetch(_VIRTUAL)}
        found = [it for it in virtual if re.fullmatch(rf"{re.escape(it)}(_[a-z]+)?", fold(name))]
        for table in found:
            found += [
                other
                for other in virtual
                if other not in found
                and re.search(rf"(?<!\w){re.escape(other)}(?!\w)", virtual[table])
            ]
        return {table: virtual[table] for table in found}


def cut(name: str) -> str:
    """As PostgreSQL shortens a name."""
    return name if len(name) < 16 else name.encode(errors="replace")[:63].decode(errors="ignore")


def inputs_of(column: Column, dialect: Dialect) -> set[str]:
    """The folded names in a generated column's expression."""
    text = column.generated_from or ""
    if dialect.engine == "mysql":
        text = text.replace("\\'", "'")  # information_schema escapes the expression once more
    stored = Dialect.of(dialect.engine, dialect.version) if dialect.mysql_family else dialect
    code = Code(tokenize(text, stored), stored)
    span = range(len(code))
    if dialect.engine == "sqlite":  # the text is the whole CREATE TABLE
        for at in span:
            starts = code.depths[at] == 1 and code.key(at - 1) in ("(", ",")
            if starts and code.may_be_name(at) and fold(code.name(at)) == fold(column.name):
                end = next((i for i in code.siblings(at) if code.keys[i] == ","), len(code))
                span = range(at, end)
                break
    return {fold(code.name(at)) for at in span if code.is_name(at) and code.key(at + 1) != "IS"}
