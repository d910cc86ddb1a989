"""Which of a table's columns are hidden: by name, and because they hold the same values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.mysql_builtins import SERVER_SCHEMAS
from opscli.db.guard.postgresql_queries import name_array
from opscli.db.guard.tables import Column, Table
from opscli.db.guard.verdict import Catalog
from opscli.db.hidden.tables import Tables, inputs_of
from opscli.safety.credentials import is_credential
from opscli.safety.hiding import fold, hidden_by_default, matches
from opscli.safety.policy import Policy, ReadRules

_MERGE = "mrg_myisam"
_ROW_FUNCTIONS = """SELECT proname::text FROM pg_catalog.pg_proc
JOIN pg_catalog.pg_type t ON t.oid IN (proargtypes[0], provariadic)
WHERE proname = ANY ({names}) AND typtype IN ('c', 'd', 'p')"""


@dataclass(frozen=True)
class Guarded:
    """A table that has columns which may not be used. Names are folded."""

    columns: frozenset[str]
    hidden: frozenset[str]
    # A query may ask whether they are empty.
    presence_shows: bool = False


def is_the_servers(tables: Tables, schema: str | None) -> bool:
    if tables.dialect.mysql_family:
        return fold(schema or "") in SERVER_SCHEMAS
    return schema in ("pg_catalog", "information_schema")


def hidden_in(
    session: Catalog, policy: Policy, table: str, columns: Iterable[str], schema: str | None = None
) -> list[str]:
    """Those of `columns` that no result shows: credentials, and the policy's `hide`."""
    names = list(columns)
    if not policy.read.hide and not any(is_credential(name, table) for name in names):
        return []
    tables, rules = Tables(session), policy.read
    hidden = {
        name
        for found in tables.find(schema, table)
        for name in (*hidden_by_policy(tables, rules, found), *credentials_of(tables, rules, found))
    }
    return [name for name in names if fold(name) in hidden]


def credentials_of(tables: Tables, rules: ReadRules, table: Table) -> frozenset[str]:
    def named(each: Table, column: Column) -> bool:
        return hidden_by_default(rules, each.schema, each.name, column.name, column.type)

    if is_the_servers(tables, table.schema):
        return frozenset()
    found = set(_spread(tables, table, named, (_MERGE,)))
    if tables.dialect.engine == "sqlite":
        for name in tables.virtual_behind(table.name):
            index = tables.find(None, name)
            if any(named(each, column) for each in index for column in each.columns):
                # Its shadows hold all its text, and its unlisted columns give snippets.
                is_shadow = name != fold(table.name)
                found |= {fold(it.name) for it in table.columns if is_shadow or not it.starred}
    return frozenset(it for it in found if not matches(rules.show, table.schema, table.name, it))


def hidden_by_policy(tables: Tables, rules: ReadRules, table: Table) -> frozenset[str]:
    if not rules.hide:
        return frozenset()
    places = [(table.schema, table.name), *tables.family(table)]

    def named(each: Table, column: Column) -> bool:
        own = places if each == table else [(each.schema, each.name)]
        return any(matches(rules.hide, *place, column.name) for place in own)

    return _spread(tables, table, named, (_MERGE, "myisam"))


def _spread(
    tables: Tables, table: Table, named: Callable[[Table, Column], bool], merging: Sequence[str]
) -> frozenset[str]:
    """To generated columns and, under the engines in `merging`, across a MERGE table."""
    merged = tables.merged_with(table) if table.engine.lower() in merging else []
    hidden = {
        fold(own.name)
        for each in (table, *merged)
        for own, column in zip(table.columns, each.columns, strict=False)
        if named(each, column)
    }
    generated = {
        fold(column.name): inputs_of(column, tables.dialect)
        for column in table.columns
        if hidden and column.generated_from
    }
    while more := {name for name, inputs in generated.items() if inputs & hidden} - hidden:
        hidden |= more
    return frozenset(hidden)


def certain_columns(found: Sequence[Table]) -> frozenset[str]:
    """Those that it has, whichever of these tables is meant."""
    listed = [frozenset(fold(column.name) for column in table.columns) for table in found]
    return frozenset.intersection(*listed) if listed else frozenset()


def guarded_tables(
    tables: Tables,
    rules: ReadRules,
    meant: Iterable[tuple[Reference, Sequence[Table]]],
    unlisted: Sequence[str] = (),
) -> dict[Reference, Guarded]:
    """`unlisted` names may be columns that the catalog keeps from this account."""
    guarded = {}
    for reference, found in meant:
        hidden = {name for table in found for name in hidden_by_policy(tables, rules, table)}
        schema, name = reference[:2]
        hidden |= {fold(column) for column in unlisted if matches(rules.hide, schema, name, column)}
        if hidden:
            guarded[reference] = Guarded(certain_columns(found), frozenset(hidden))
    return guarded


def row_functions(session: Catalog, code: Code) -> set[str]:
    """The names after a dot for which PostgreSQL may read `t.f` as f(t)."""
    names = [code.name(at) for at in range(len(code)) if code.is_name(at)]
    return {name for (name,) in session.fetch(_ROW_FUNCTIONS.format(names=name_array(names)))}
