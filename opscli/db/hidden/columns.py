"""Which columns are hidden: those that `hide` names, and those that hold the same values."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from opscli.db.guard import mysql
from opscli.db.guard.code import Code, Reference
from opscli.db.guard.postgresql_queries import name_array
from opscli.db.guard.verdict import Catalog
from opscli.db.lexer import Dialect, tokenize
from opscli.safety.policy import Policy

# A partition or child holds its parent's columns, and a parent shows its children's rows.
_POSTGRESQL = """WITH RECURSIVE named AS (
  SELECT oid FROM pg_catalog.pg_class WHERE relname = ANY ({names})
), up(start, oid) AS (
  SELECT oid, oid FROM named
  UNION SELECT start, inhparent FROM up JOIN pg_catalog.pg_inherits ON inhrelid = oid
), down(start, oid) AS (
  SELECT oid, oid FROM named
  UNION SELECT start, inhrelid FROM down JOIN pg_catalog.pg_inherits ON inhparent = oid
)
SELECT sn.nspname::text, s.relname::text, n.nspname::text, c.relname::text, attname::text,
  CASE WHEN attgenerated <> '' THEN (SELECT pg_catalog.pg_get_expr(adbin, adrelid)
    FROM pg_catalog.pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END
FROM (TABLE up UNION TABLE down) family
JOIN pg_catalog.pg_class s ON s.oid = start JOIN pg_catalog.pg_class c ON c.oid = family.oid
JOIN pg_catalog.pg_namespace sn ON sn.oid = s.relnamespace
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped"""
_MYSQL = """SELECT table_schema, table_name, table_schema, table_name, column_name,
  generation_expression
FROM information_schema.columns WHERE table_schema = {schema} AND table_name = {name} LIMIT 5000"""
_SQLITE = """SELECT 'main', m.name, 'main', m.name, c.name, CASE WHEN c.hidden > 1 THEN m.sql END
FROM sqlite_master m, pragma_table_xinfo(m.name) c
WHERE m.name = '{quoted}' COLLATE NOCASE"""

_ROW_FUNCTIONS = """SELECT proname::text FROM pg_catalog.pg_proc
JOIN pg_catalog.pg_type t ON t.oid IN (proargtypes[0], provariadic)
WHERE proname = ANY ({names}) AND typtype IN ('c', 'd', 'p')"""


@dataclass(frozen=True)
class Guarded:
    """A table that has hidden columns. Names are folded."""

    columns: frozenset[str]
    hidden: frozenset[str]
    # Its hidden columns hold others' statements, which can be shown without their literals.
    statements: bool = False


class _Column(NamedTuple):
    schema: str
    table: str
    relative_schema: str  # the table itself, or one that it shares rows with
    relative: str
    name: str
    generated_from: str | None


def fold(name: str) -> str:
    """One spelling for all that any engine takes for the same name."""
    if ":" in name:
        name = re.sub(r":[0-9]*+\Z", "", name)  # SQLite numbers a subquery's repeated columns
    if name.isascii():
        return name.lower()
    letters = unicodedata.normalize("NFKD", name.upper().casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _column_patterns(policy: Policy, table: str, schema: str | None) -> list[str]:
    found = []
    for pattern in policy.read.hide:
        schemas, tables, columns = ["*", "*", *fold(pattern).split(".")][-3:]
        if fnmatchcase(fold(table), tables) and (not schema or fnmatchcase(fold(schema), schemas)):
            found.append(columns)
    return found


def hidden_columns(
    policy: Policy, table: str, columns: Iterable[str], schema: str | None = None
) -> list[str]:
    """Those of `columns` that `hide` names. `hidden_in` also finds those made from them."""
    patterns = _column_patterns(policy, table, schema)
    return [name for name in columns if any(fnmatchcase(fold(name), each) for each in patterns)]


def hidden_in(
    session: Catalog, policy: Policy, table: str, columns: Iterable[str], schema: str | None = None
) -> list[str]:
    """As `hidden_columns`, with generated columns, and the columns of partitions and children."""
    if not policy.read.hide:
        return []
    reference = Reference(schema, table, 0, 0)
    found = guarded_tables(session, policy, [reference]).get(reference)
    return [name for name in columns if found and fold(name) in found.hidden]


def guarded_tables(
    session: Catalog,
    policy: Policy,
    references: Sequence[Reference],
    schema: str | None = None,
    unlisted: Sequence[str] = (),
) -> dict[Reference, Guarded]:
    """`schema` is where MySQL seeks an unqualified name. Elsewhere, any schema may be meant.

    `unlisted` names may be columns that the catalog keeps from this account.
    """
    by_table = defaultdict(list)
    for column in _columns(session, policy, references, schema):
        by_table[fold(column.table)].append(column)
    found = {}
    for reference in references:
        columns = by_table[fold(reference.name)]
        if reference.schema:
            columns = [c for c in columns if fold(c.schema) == fold(reference.schema)] or columns
        named = hidden_columns(policy, reference.name, unlisted, reference.schema or schema)
        if hidden := _hidden_among(columns, policy, session.dialect) | set(map(fold, named)):
            own = frozenset(fold(c.name) for c in columns if c.relative == c.table)
            found[reference] = Guarded(own, hidden)
    return found


def row_functions(session: Catalog, code: Code) -> set[str]:
    """The names after a dot for which PostgreSQL may read `t.f` as f(t)."""
    names = [code.name(at) for at in range(len(code)) if code.is_name(at)]
    return {name for (name,) in session.fetch(_ROW_FUNCTIONS.format(names=name_array(names)))}


def _columns(
    session: Catalog, policy: Policy, references: Sequence[Reference], schema: str | None
) -> list[_Column]:
    if session.dialect.engine == "postgresql":
        names = name_array(reference.name for reference in references)
        questions = [_POSTGRESQL.format(names=names)] if references else []
    else:
        tables = {(reference.schema or schema, reference.name) for reference in references}
        questions = [
            _MYSQL.format(schema=mysql.literal(place), name=mysql.literal(name))
            if session.dialect.mysql_family
            else _SQLITE.format(quoted=name.replace("'", "''"))
            for place, name in tables
            if _column_patterns(policy, name, place)
        ]
    return [_Column(*row) for question in questions for row in session.fetch(question)]


def _hidden_among(columns: Sequence[_Column], policy: Policy, dialect: Dialect) -> frozenset[str]:
    hidden = {
        fold(column.name)
        for column in columns
        if hidden_columns(policy, column.relative, [column.name], column.relative_schema)
    }
    generated = {fold(c.name): _inputs(c, dialect) for c in columns if hidden and c.generated_from}
    while more := {name for name, inputs in generated.items() if inputs & hidden} - hidden:
        hidden |= more
    return frozenset(hidden)


def _inputs(column: _Column, dialect: Dialect) -> set[str]:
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
    return {fold(code.name(at)) for at in span if code.is_name(at)}
