"""PostgreSQL's functions: compiled ones by their label, the others by their bodies."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from opscli.db.guard import postgresql_builtins as builtins
from opscli.db.guard import postgresql_queries as queries
from opscli.db.guard.code import Code
from opscli.db.guard.programs import in_plpgsql_body, in_query, in_sql_body
from opscli.db.guard.verdict import VOUCH, Catalog, Concern, Source, is_vouched, secret_catalog
from opscli.db.lexer import plain_text_of, tokenize
from opscli.safety.policy import Policy

FIRST_USER_OID = 16384


class _Function(NamedTuple):
    oid: str
    name: str
    schema: str
    language: str
    volatility: str
    kind: str
    body: str
    library: str
    settings: str | None
    defaults: str
    in_extension: str
    stands_for: str | None  # oids: an aggregate's parts, or the built-in behind another name


def expression(parent: Source, kind: Literal["view", "rule"], name: str, text: str) -> Source:
    dialect = parent.code.dialect
    code = Code(tokenize(text, dialect), dialect)
    return Source(code, kind, name, parent.schema, concerns=list(in_query(code)))


def builtin(
    source: Source, name: str, volatility: str, policy: Policy
) -> Iterator[Concern | Source]:
    if name in builtins.SECRET_FUNCTIONS:
        yield secret_catalog(f"{name}()")
    elif name in builtins.RUNS_SQL:
        yield from _sql_arguments(source, name)
    elif name == "nextval":
        yield Concern("rows", "nextval() advances a sequence", "Read pg_sequences instead.")
    elif is_vouched(
        [each for each in policy.read.functions if "*" not in each], "pg_catalog", name
    ):
        return  # by its exact name: a pattern meant for a team's own functions must not reach here
    elif name in builtins.ACTING:
        yield Concern("admin", f"{name}() {builtins.ACTING[name]}")
    elif volatility == "v" and not (
        name in builtins.HARMLESS_VOLATILE or name.startswith("pg_stat_get_")
    ):
        yield Concern("admin", f"{name}() can have side effects")


def _sql_arguments(source: Source, name: str) -> Iterator[Concern | Source]:
    code = source.code
    calls = [call for call in code.calls if call.name == name]
    starts = [call.last + 2 for call in calls]
    if name.startswith("crosstab"):
        starts += [at + 2 for at in starts if code.key(at + 1) == ","]
    texts = [
        plain_text_of(code.tokens[at]) if code.key(at + 1) in (",", ")") else None for at in starts
    ]
    mentions = sum(code.is_name(at) and code.name(at) == name for at in range(len(code)))
    if not calls or None in texts or mentions > len(calls):
        yield Concern("admin", f"{name}() runs SQL that is not given as a plain literal")
    for text in filter(None, texts):
        body = Code(tokenize(text, code.dialect), code.dialect)
        yield Source(body, "function", f"{name}()", source.schema, False, list(in_sql_body(body)))


def stored(
    catalog: Catalog, source: Source, through: Mapping[int, str], policy: Policy
) -> Iterator[Concern | Source]:
    """`through` maps each function's oid to what calls it, where the statement does not."""
    body = queries.BODY_SINCE_14 if catalog.dialect.version >= 140000 else "prosrc"
    routes, done = dict(through), {0}
    while pending := routes.keys() - done:
        done |= pending
        question = queries.FUNCTION_DETAILS.format(body=body, functions=queries.oid_array(pending))
        for function in map(_Function._make, catalog.fetch(question)):
            route = routes[int(function.oid)]
            if not is_vouched(policy.read.functions, function.schema, function.name):
                parts = map(int, (function.stands_for or "").split())
                routes = dict.fromkeys(parts, route or f"{function.name}()") | routes
            for found in _function(source, function, policy):
                if not route:
                    yield found
                elif isinstance(found, Concern):
                    yield replace(found, reason=f"it uses {route}, where {found.reason}")
                else:
                    yield replace(found, name=f"{route}, which uses {found.name}")


def _function(source: Source, function: _Function, policy: Policy) -> Iterator[Concern | Source]:
    name = function.name
    if int(function.oid) < FIRST_USER_OID:
        yield from builtin(source, name, function.volatility, policy)
        return
    if function.kind in ("a", "p") or function.stands_for:
        return
    vouched = is_vouched(policy.read.functions, function.schema, name)
    if function.defaults:
        default = expression(source, "rule", f"a default of {name}()", function.defaults)
        yield replace(default, excused=vouched)
    shipped = function.in_extension == "true"
    readable = "standard_conforming_strings" not in (function.settings or "")
    if function.language in ("sql", "plpgsql") and readable:
        dialect = source.code.dialect
        code = Code(tokenize(function.body, dialect), dialect)
        concerns = list((in_sql_body if function.language == "sql" else in_plpgsql_body)(code))
        path = re.search("^search_path=(.*)", function.settings or "", re.MULTILINE)
        schema = path[1] if path else source.schema
        excused = vouched or (shipped and function.volatility == "i")
        yield Source(code, "function", f"{name}()", schema, excused, concerns)
    elif vouched:
        return
    elif function.library.rpartition("/")[2] in builtins.ACTING_LIBRARIES:
        yield Concern("admin", f"{name}() acts outside this transaction")
    elif function.body.startswith("crosstab"):
        yield from _sql_arguments(source, name)
    elif shipped and function.language == "c":
        for found in builtin(source, name, function.volatility, policy):
            yield replace(found, hint=VOUCH) if isinstance(found, Concern) else found
    else:
        reason = f"{name}() is written in {function.language}, which opscli cannot look into"
        yield Concern("admin", reason, VOUCH)
