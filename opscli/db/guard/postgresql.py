"""PostgreSQL: all that a piece of SQL reaches, by its names, operators, casts and types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opscli.db.guard import postgresql_names as names
from opscli.db.guard import postgresql_queries as queries
from opscli.db.guard.postgresql_functions import builtin, expression, stored
from opscli.db.guard.postgresql_names import Found, Function, Relation
from opscli.db.guard.postgresql_scope import FIRST_USER_OID
from opscli.db.guard.postgresql_types import InPlay, clauses_for, takes_whole_rows
from opscli.db.guard.secret_catalogs import secret_columns
from opscli.db.guard.tables import Table, postgresql_table
from opscli.db.guard.verdict import VOUCH, Catalog, Concern, Source, is_vouched, secret_catalog
from opscli.safety.policy import Policy


def resolve(catalog: Catalog, source: Source, policy: Policy) -> Iterator[Concern | Source | Table]:
    code = source.code
    if not source.scope.bound and code.keys == ["SELECT", ""] and code.tokens[1].kind == "number":
        return  # a probe, SELECT 1, names nothing
    found = names.look_up(catalog, source)
    relations = names.relations_meant(source, found)
    functions = names.functions_meant(source, found)
    types = _in_play(source, found, relations, functions)
    has_classes = any(each.needs == "class" for each in found.unnamed)
    routes: dict[int, str] = {}
    for relation in relations:
        yield postgresql_table(relation.schema, relation.name, relation.columns, relation.inherits)
        if relation.oid < FIRST_USER_OID or relation.kind == "t":
            yield from _server_relation(source, relation)
        elif relation.kind in ("v", "m"):
            yield _view(catalog, source, relation, policy)
        if relation.has_more or (has_classes and relation.oid >= FIRST_USER_OID):
            yield from _behind_table(catalog, source, relation, policy, routes)
    if any(map(types.may_run, found.unnamed)):
        question = queries.BEHIND_TYPES.format(
            held=queries.oid_array(types.held),
            made=queries.oid_array(types.made),
            **clauses_for(source),
        )
        for route, oid, text, bound in catalog.fetch(question):
            if text:
                yield expression(source, "rule", route, text, bound)
            else:
                routes[int(oid)] = route
    for function in functions:
        if function.oid < FIRST_USER_OID:
            yield from builtin(source, function.name, function.volatility, policy)
        elif not function.settled:
            routes.setdefault(function.oid, "")
    given = types.held | types.made | {each.result for each in found.unnamed}
    yield from stored(catalog, source, routes, given, policy)
    yield from names.unresolved_names(source, found)


def _in_play(
    source: Source, found: Found, relations: Sequence[Relation], functions: Sequence[Function]
) -> InPlay:
    code, bound = source.code, source.scope.bound
    columns = [each.split() for relation in relations for each in relation.column_types]
    held = {int(oid) for oid, _ in columns}
    rows = {relation.row_type for relation in relations}
    made = {*source.scope.types, *(each.oid for each in names.types_meant(source, found))}
    for function in functions:
        (held if function.settled else made).update(function.types)
    if bound:
        held, made = set(bound.held_types), made | bound.made_types
    elif source.kind != "statement" or takes_whole_rows(code):
        made |= rows
    if any(each.makes_values for each in functions) or {"ARRAY", "#="} & set(code.keys):
        made |= held
    elif not bound and any(each.kind == "string" for each in code.tokens):
        # A literal takes the type of an array, a row or a range, but only the base of a domain.
        made.update(int(oid) for oid, category in columns if category in "ACR")
    return InPlay(*(frozenset(o for o in each if o >= FIRST_USER_OID) for each in (held, made)))


def _view(catalog: Catalog, source: Source, relation: Relation, policy: Policy) -> Source:
    text, bound = catalog.fetch(queries.VIEW.format(oid=relation.oid))[0]
    # Before version 16, a view's rule lists the view itself.
    bound = bound.replace(f':relid {relation.oid}"', '"')
    view = expression(source, "view", f"the view {relation.name}", text, bound)
    vouched = is_vouched(policy.read.functions, relation.schema, relation.name)
    return replace(view, excused=vouched or relation.kind == "m")


def _behind_table(
    catalog: Catalog, source: Source, relation: Relation, policy: Policy, routes: dict[int, str]
) -> Iterator[Concern | Source]:
    """Adds to `routes` the functions that planning or scanning it can run."""
    name, statistics = relation.name, queries.statistics(catalog.dialect.version)
    question = queries.BEHIND_TABLE.format(oid=relation.oid, statistics=statistics)
    for what, part, text, bound in catalog.fetch(question):
        if what == "policy":
            yield expression(source, "rule", f"the policy {part} on {name}", text, bound)
        elif what == "function":
            routes[int(part)] = f"an index or constraint of {name}"
        elif not is_vouched(policy.read.functions, relation.schema, name):
            reason = f"the foreign table {part} reaches a file, a program or another server"
            yield Concern("admin", reason, VOUCH)


def _server_relation(source: Source, relation: Relation) -> Iterator[Concern]:
    code, name = source.code, relation.name
    if relation.kind == "t" or (code.changes and secret_columns(code.dialect, None, name)):
        yield secret_catalog(name)
    elif code.changes and relation.schema == "pg_catalog":
        yield Concern("admin", f"{name} belongs to the server itself")
