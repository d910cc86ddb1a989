"""PostgreSQL's functions: compiled ones by their label, the others by their bodies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from opscli.db.guard import postgresql_builtins as builtins
from opscli.db.guard import postgresql_queries as queries
from opscli.db.guard.code import Code
from opscli.db.guard.postgresql_scope import FIRST_USER_OID, Bound
from opscli.db.guard.programs import in_plpgsql_body, in_query, in_sql_body
from opscli.db.guard.verdict import VOUCH, Catalog, Concern, Source, is_vouched, secret_catalog
from opscli.db.lexer import plain_text_of, tokenize
from opscli.safety.policy import Policy

_INTERNAL = 2281


class _Function(msgspec.Struct, frozen=True):
    oid: int
    name: str
    schema: str
    language: str
    volatility: str
    kind: str
    library: str
    body: str
    in_body: str | None  # the oids in a body that the server has bound
    settings: list[str]
    session_path: str
    definer: str | None
    defaults: str | None
    in_defaults: str
    extension: str | None
    types: list[int]
    polymorphic: bool
    row_columns: list[str]  # of the row type that it returns
    parameters: list[str]
    modes: list[str]
    stands_for: list[int]  # an aggregate's parts, or the built-in behind another name


class _Answer(msgspec.Struct):
    functions: Sequence[_Function]


def expression(
    parent: Source, kind: Literal["view", "rule"], name: str, text: str, bound: str
) -> Source:
    code, scope = _code(parent, text), parent.scope.inner(Bound.of(bound))
    return Source(code, kind, name, concerns=list(in_query(code)), scope=scope)


def _code(parent: Source, text: str) -> Code:
    return Code(tokenize(text, parent.code.dialect), parent.code.dialect)


def builtin(
    source: Source | None, name: str, volatility: str, policy: Policy
) -> Iterator[Concern | Source]:
    """`source` is the SQL that calls it by this name, if any does."""
    if name in builtins.SECRET_FUNCTIONS:
        yield secret_catalog(f"{name}()")
    elif name in builtins.RUNS_SQL or name in builtins.TAKES_A_TYPE:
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


def _sql_arguments(source: Source | None, name: str) -> Iterator[Concern | Source]:
    texts = _literals(source.code, name) if source else None
    if source is None or texts is None:
        yield Concern("admin", f"{name}() runs SQL that is not given as a plain literal")
        return
    for text in texts:
        body = _code(source, f"SELECT NULL::{text}" if name in builtins.TAKES_A_TYPE else text)
        concerns = list(in_sql_body(body))
        yield Source(body, "function", f"{name}()", concerns=concerns, scope=source.scope.inner())


def _literals(code: Code, name: str) -> list[str] | None:
    """The arguments that hold SQL, in each call. None if one of them is not a plain literal."""
    calls = [call for call in code.calls if call.name == name]
    mentions = sum(
        code.is_name(at) and code.name(at) == name and code.key(at - 1) != "AS"
        for at in range(len(code))
    )
    wanted = slice(1, 2) if name in builtins.TAKES_A_TYPE else slice(1 + ("crosstab" in name))
    texts = []
    for call in calls:
        commas = [at for at in code.siblings(call.last + 2) if code.keys[at] == ","]
        for at in [call.last + 2, *(comma + 1 for comma in commas)][wanted]:
            end = at + (3 if code.keys[at + 1 : at + 3] == ["::", "TEXT"] else 1)
            text = plain_text_of(code.tokens[at]) if code.key(end) in (",", ")") else None
            if text is None:
                return None
            texts.append(text)
    return texts if calls and mentions <= len(calls) else None


def stored(
    catalog: Catalog,
    source: Source,
    through: Mapping[int, str],
    types: frozenset[int],
    policy: Policy,
) -> Iterator[Concern | Source]:
    """`through` maps each function's oid to what calls it, where the statement does not.

    `types` are those that a polymorphic function may be given.
    """
    body = queries.BODY if catalog.dialect.version >= 140000 else queries.BODY_BEFORE_14
    routes, done = dict(through), {0}
    while pending := routes.keys() - done:
        done |= pending
        question = queries.FUNCTION_DETAILS.format(body=body, functions=queries.oid_array(pending))
        answer = catalog.fetch(queries.as_json(functions=question))[0][0]
        for function in msgspec.json.decode(answer, type=_Answer, strict=False).functions:
            route = routes[function.oid]
            if not is_vouched(policy.read.functions, function.schema, function.name):
                routes = dict.fromkeys(function.stands_for, route or f"{function.name}()") | routes
            for found in _function(source, function, types, policy, named=not route):
                if not route:
                    yield found
                elif isinstance(found, Concern):
                    yield replace(found, reason=f"it uses {route}, where {found.reason}")
                else:
                    yield replace(found, name=f"{route}, which uses {found.name}")


def _function(
    source: Source, function: _Function, types: frozenset[int], policy: Policy, *, named: bool
) -> Iterator[Concern | Source]:
    name, caller = function.name, source if named else None
    if function.oid < FIRST_USER_OID:
        yield from builtin(caller, name, function.volatility, policy)
        return
    vouched = is_vouched(policy.read.functions, function.schema, name)
    if function.defaults and not _is_postgis(function):
        default = expression(
            source, "rule", f"a default of {name}()", function.defaults, function.in_defaults
        )
        yield replace(default, excused=vouched)
    if function.kind in ("a", "p") or function.stands_for:
        return
    compiled = function.language == "c" and function.extension is not None
    settings = dict(each.split("=", 1) for each in function.settings)
    readable = function.language in ("sql", "plpgsql") and not _is_postgis(function)
    if readable and "standard_conforming_strings" not in settings:
        yield replace(_body(source, function, settings, types), excused=vouched)
    elif vouched:
        return
    elif function.library.rpartition("/")[2] in builtins.ACTING_LIBRARIES:
        yield Concern("admin", f"{name}() acts outside this transaction")
    elif compiled and _INTERNAL in function.types:
        return  # a part of an index or an aggregate, whose label no one reads
    elif function.language == "c" and function.body.startswith("crosstab"):
        yield from _sql_arguments(caller, name)
    elif compiled or _is_postgis(function):
        for found in builtin(caller, name, function.volatility if compiled else "s", policy):
            yield replace(found, hint=VOUCH) if isinstance(found, Concern) else found
    else:
        reason = f"{name}() is written in {function.language}, which opscli cannot look into"
        yield Concern("admin", reason, VOUCH)


def _is_postgis(function: _Function) -> bool:
    """Its hundreds of wrappers pass by their label, like the compiled functions that they call."""
    return (
        function.extension in builtins.POSTGIS
        and (function.volatility != "v" or function.name in builtins.TOPOLOGY_READERS)
        and function.name.startswith(builtins.POSTGIS_PREFIXES)
    )


def _body(
    source: Source, function: _Function, settings: Mapping[str, str], given: frozenset[int]
) -> Source:
    code = _code(source, function.body)
    concerns = list((in_sql_body if function.language == "sql" else in_plpgsql_body)(code))
    user = settings.get("role") or settings.get("session_authorization") or function.definer
    scope = replace(
        source.scope.running(settings.get("search_path"), user, function.session_path),
        types=frozenset(function.types) | (given if function.polymorphic else frozenset()),
        bound=None if function.in_body is None else Bound.of(function.in_body),
    )
    parameters = zip(function.parameters, function.modes, strict=False)
    columns = function.row_columns or [name for name, mode in parameters if mode in "obt"]
    name = f"{function.name}()"
    return Source(code, "function", name, concerns=concerns, scope=scope, columns=columns)
