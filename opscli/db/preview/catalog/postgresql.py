"""PostgreSQL's catalog, which every account can read in full."""

import json
import re

from opscli.db.preview.catalog.table import (
    ROW_VERBS,
    Column,
    ForeignKey,
    Table,
    Trigger,
)
from opscli.db.session import Session

_ACTIONS = {"c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}
_EVENTS = {"INSERT": 4, "DELETE": 8, "UPDATE": 16, "TRUNCATE": 32}
_BEFORE_EACH_ROW = 3

# The table, with its partitions and the tables that inherit from it.
_FAMILY = """WITH RECURSIVE family(oid) AS (
    SELECT CAST(to_regclass(:name) AS oid)
    UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid) """
# Only PostgreSQL 18 has the column. Such a constraint is never checked, and sets nothing off.
_ENFORCED = "to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'"
_TABLE = f"""{_FAMILY}
  SELECT n.nspname, c.relname, CAST(CAST(c.oid AS regclass) AS text), c.relkind,
    c.relkind = 'r' AND EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid),
    EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'),
    c.relrowsecurity AND row_security_active(c.oid),
    EXISTS (SELECT FROM pg_catalog.pg_constraint k WHERE NOT convalidated AND {_ENFORCED} AND (
      conrelid IN (SELECT oid FROM family)
      OR contypid <> 0 AND contypid IN (
        SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = c.oid))),
    has_any_column_privilege(c.oid, 'INSERT'), has_any_column_privilege(c.oid, 'UPDATE'),
    has_table_privilege(c.oid, 'DELETE')
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE c.oid = to_regclass(:name) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')"""
# An index on an expression, or on some of the rows, is taken to hold every column.
_COLUMNS = f"""{_FAMILY} SELECT attname, format_type(atttypid, atttypmod), typcategory,
    attgenerated <> '', attidentity = 'a',
    EXISTS (SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute p ON p.attrelid = indrelid
      WHERE indrelid IN (SELECT oid FROM family) AND (indisunique OR indisexclusion)
        AND p.attname = a.attname
        AND (p.attnum = ANY (indkey) OR indexprs IS NOT NULL OR indpred IS NOT NULL)),
    has_column_privilege(attrelid, attnum, 'SELECT')
  FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = atttypid
  WHERE attrelid = to_regclass(:name) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_KEYS = """SELECT json_agg(attname ORDER BY place)
  FROM pg_catalog.pg_index CROSS JOIN unnest(indkey) WITH ORDINALITY AS part(number, place)
    JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = number
  WHERE indrelid = to_regclass(:name) AND indisunique AND indisvalid AND indpred IS NULL
    AND indexprs IS NULL AND place <= indnkeyatts
  GROUP BY indexrelid, indisprimary HAVING bool_and(attnotnull AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_constraint
    WHERE conrelid = attrelid AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey)))
  ORDER BY indisprimary DESC, indexrelid"""
_TRIGGERS = f"""{_FAMILY} SELECT DISTINCT tgname, tgtype, prosrc
  FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
  WHERE tgrelid IN (SELECT oid FROM family) AND NOT tgisinternal AND tgenabled <> 'D' ORDER BY 1"""
_NAMES = """(SELECT json_agg(attname ORDER BY place)
  FROM unnest({}) WITH ORDINALITY AS part(number, place)
    JOIN pg_catalog.pg_attribute ON attrelid = {} AND attnum = number)"""
# A partition holds a copy of each key of its parent, which would count the same rows twice.
_CHILDREN = f"""{_FAMILY} SELECT DISTINCT nspname, relname,
    CAST({_NAMES.format("conkey", "conrelid")} AS text),
    CAST({_NAMES.format("confkey", "confrelid")} AS text), confdeltype, confupdtype
  FROM pg_catalog.pg_constraint k JOIN pg_catalog.pg_class c ON c.oid = conrelid
    JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
  WHERE contype = 'f' AND confrelid IN (SELECT oid FROM family) AND {_ENFORCED} AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid <> k.conrelid)
  ORDER BY 1, 2"""
_VIEWS = """SELECT DISTINCT CAST(CAST(ev_class AS regclass) AS text)
  FROM pg_catalog.pg_depend JOIN pg_catalog.pg_rewrite r ON r.oid = objid
  WHERE classid = CAST('pg_rewrite' AS regclass) AND refobjid = to_regclass(:name)
    AND ev_class <> refobjid ORDER BY 1"""


class PostgresqlCatalog:
    def __init__(self, session: Session) -> None:
        self._session = session

    def table(self, schema: str | None, name: str) -> Table | None:
        fetch = self._session.fetch
        named = {"name": self._session.quote(*filter(None, (schema, name)))}
        if not (found := fetch(_TABLE, named)):
            return None
        schema_name, name, label, kind, inherited, has_rules, row_security = found[0][:7]
        unvalidated, *rights = found[0][7:]
        columns = fetch(_COLUMNS, named)
        unpredictable = ""
        if has_rules:
            unpredictable = f"{label} has rules that rewrite statements"
        elif row_security:
            unpredictable = f"{label} has row-level security, which may treat reads differently"
        return Table(
            schema_name,
            name,
            label,
            columns=[_column(*row[:5]) for row in columns],
            keys=[json.loads(names) for (names,) in fetch(_KEYS, named)],
            triggers=[_trigger(*row) for row in fetch(_TRIGGERS, named)],
            is_view=kind in "vm",
            unpredictable=unpredictable,
            unrestorable=f"other tables inherit from {label}" if inherited else "",
            readable=all(readable for *_, readable in columns),
            denied=frozenset(
                verb for verb, held in zip(ROW_VERBS, rights, strict=True) if not held
            ),
            unvalidated=unvalidated,
            unique=frozenset(name for name, *_, unique, _ in columns if unique),
        )

    def children(self, table: Table) -> list[ForeignKey]:
        return [
            ForeignKey(
                schema,
                name,
                json.loads(columns),
                json.loads(referred),
                _ACTIONS.get(on_delete, ""),
                _ACTIONS.get(on_update, ""),
            )
            for schema, name, columns, referred, on_delete, on_update in self._session.fetch(
                _CHILDREN, self._named(table)
            )
        ]

    def views_on(self, table: Table) -> list[str]:
        return [name for (name,) in self._session.fetch(_VIEWS, self._named(table))]

    def _named(self, table: Table) -> dict[str, str]:
        return {"name": self._session.quote(table.schema, table.name)}


def _column(name: str, type_: str, category: str, generated: bool, identity: bool) -> Column:
    # A cast would cut a string that is too long, where the write fails.
    target = re.sub(r"(?<=varying)\(\d+\)", "", type_)
    start = "substr(CAST({} AS text), 1, {n})"
    if type_ == "bytea":
        start = "substr({}, 1, {n})"
    elif category in "BDINTV" or type_.startswith("character("):
        start = "{}"
    return Column(
        name,
        type_,
        "text",
        stored=f"CAST({{}} AS {target})",
        start=start,
        generated=generated,
        always_identity=identity,
    )


def _trigger(name: str, flags: int, source: str) -> Trigger:
    events = frozenset(event for event, bit in _EVENTS.items() if flags & bit)
    before = flags & _BEFORE_EACH_ROW == _BEFORE_EACH_ROW
    # Returning null skips the row, and NEW is null in a DELETE.
    returned = {word.upper() for word in re.findall(r"\breturn\s+(\w*)", source, re.IGNORECASE)}
    keeps = returned <= {"NEW", "OLD"} and all(
        ("OLD" if event == "DELETE" else "NEW") in returned for event in events
    )
    return Trigger(name, events, before, may_skip=before and not keeps)
