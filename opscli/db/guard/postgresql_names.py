"""PostgreSQL: which relations, functions and types a piece of SQL means."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import msgspec

from opscli.db.guard import postgresql_queries as queries
from opscli.db.guard.code import Code, Reference
from opscli.db.guard.postgresql_queries import name_array, oid_array
from opscli.db.guard.postgresql_scope import FIRST_USER_OID
from opscli.db.guard.postgresql_types import Unnamed, clauses_for
from opscli.db.guard.unresolved import must_be_a_table, unresolved
from opscli.db.guard.verdict import Catalog, Concern, Source
from opscli.db.lexer import keywords

# Words that can come before a parenthesis, and that the server does not list as keywords.
_OTHER_KEYWORDS = keywords("elsif elseif while perform assert query reverse loop return debug")


class _Keyword(msgspec.Struct, frozen=True):
    name: str


class Named(msgspec.Struct, frozen=True, kw_only=True):
    oid: int
    name: str
    schema: str
    rank: int | None  # its schema's place on the search path
    signature: str = ""  # of those with one name and signature, the first on the path is meant


class Relation(Named, frozen=True, kw_only=True):
    kind: str
    row_type: int
    columns: list[list[str]]
    inherits: bool
    column_types: list[str]  # the oid and category of each that is not the server's own
    has_more: bool  # policies, children or expressions can run code when it is read


class Function(Named, frozen=True, kw_only=True):
    volatility: str
    fewest: int  # arguments
    most: int
    plain: bool  # it is no aggregate or window function
    types: list[int]
    makes_values: bool  # of whatever type it is given
    settled: bool  # an extension's aggregate whose parts all pass by their labels


class Found(msgspec.Struct, frozen=True):
    relations: Sequence[Relation] = ()
    functions: Sequence[Function] = ()
    types: Sequence[Named] = ()
    keywords: Sequence[_Keyword] = ()
    unnamed: Sequence[Unnamed] = ()


Placed = TypeVar("Placed", bound=Named)


def look_up(catalog: Catalog, source: Source) -> Found:
    """In one round trip. Types are not worked out, so a call may mean several overloads."""
    code, bound = source.code, source.scope.bound
    rank, statistics = queries.rank(source.scope), queries.statistics(catalog.dialect.version)
    parts = {"unnamed": queries.UNNAMED.format(**clauses_for(source))}
    tables, calls = _spellings(code.relations), _spellings([*code.calls, *_fields(code)])
    if bound:
        relations = f"c.oid = ANY ({oid_array(bound.relations)})" if bound.relations else ""
        functions = f"p.oid = ANY ({oid_array(bound.functions)})" if bound.functions else ""
    else:
        relations = f"relname = ANY ({name_array(tables)})" if tables else ""
        functions = f"proname = ANY ({name_array(calls)})" if calls else ""
        words = name_array(_spellings(_type_names(source)))
        parts["types"] = queries.TYPES.format(names=words, rank=rank)
        if source.kind != "statement":
            parts["keywords"] = queries.KEYWORDS.format(names=name_array(tables | calls))
    if relations:
        parts["relations"] = queries.RELATIONS.format(
            which=relations, rank=rank, statistics=statistics
        )
    if functions:
        parts["functions"] = queries.FUNCTIONS.format(which=functions, rank=rank)
    answer = catalog.fetch(queries.as_json(**parts))[0][0]
    return msgspec.json.decode(answer, type=Found, strict=False)


def relations_meant(source: Source, found: Found) -> list[Relation]:
    if source.scope.bound:
        return list(found.relations)
    names = {(each.schema, each.name): each for each in source.relations}.values()
    meant = (each for name in names for each in _meant(source, found.relations, name))
    return list({each.oid: each for each in meant}.values())


def functions_meant(source: Source, found: Found) -> list[Function]:
    if source.scope.bound:
        return list(found.functions)
    code, meant = source.code, list[Function]()
    for (_, _, count), call in {
        (call.schema, call.name, _arguments(code, call)): call for call in code.calls
    }.items():
        overloads = _meant(source, found.functions, call)
        meant += [each for each in overloads if _takes(each, count)] or overloads
    for field in {field.name: field for field in _fields(code)}.values():
        overloads = _meant(source, found.functions, field)
        meant += [each for each in overloads if each.fewest <= 1 <= each.most]
    return list({each.oid: each for each in meant}.values())


def types_meant(source: Source, found: Found) -> list[Named]:
    own = [each for each in found.types if each.oid >= FIRST_USER_OID]
    names = {(each.schema, each.name): each for each in _type_names(source)} if own else {}
    return [each for name in names.values() for each in _meant(source, own, name)]


def unresolved_names(source: Source, found: Found) -> Iterator[Concern]:
    """In stored code. The caller's own typo is left to the server, whose error helps more."""
    code = source.code
    if source.scope.bound or source.kind == "statement":
        return
    words = _OTHER_KEYWORDS | {each.name for each in found.keywords}
    for table in code.relations:
        is_keyword = not table.schema and code.keys[table.last] and table.name in words
        if not (is_keyword or _sought(found.relations, table)) and must_be_a_table(code, table):
            yield unresolved(str(table))
    words |= {each.name for each in found.types} | _cursors(code)
    for call in code.calls:
        if not (call.name in words or _sought(found.functions, call) or _lists_columns(code, call)):
            yield unresolved(f"{call}()")


def _meant(source: Source, found: Sequence[Placed], reference: Reference) -> list[Placed]:
    """What a materialized view's functions meant, on the path of its last refresh, is not known."""
    return _named(found, reference) if source.excused else _sought(found, reference)


def _named(found: Sequence[Placed], reference: Reference) -> list[Placed]:
    name, schema = _loosely(reference.name), reference.schema and _loosely(reference.schema)
    return [
        each
        for each in found
        if _loosely(each.name) == name and (not schema or _loosely(each.schema) == schema)
    ]


def _sought(found: Sequence[Placed], reference: Reference) -> list[Placed]:
    named = _named(found, reference)
    if reference.schema:
        return named
    # Behind a pooler, another client may have left temporary objects, which come first or never.
    temporary = [each for each in named if each.schema == "pg_temp"]
    on_path = sorted(
        (each for each in named if each.rank and each.schema != "pg_temp"),
        key=lambda each: (each.name, each.signature, each.rank),
    )
    groups = groupby(on_path, lambda each: (each.name, each.signature))
    return temporary + [next(same) for _, same in groups]


def _loosely(name: str) -> str:
    """The server cuts a name, and folds what is not ASCII, by the database's encoding."""
    if name.isascii():
        return name[:63]
    return name.lower().encode(errors="replace")[:48].decode(errors="ignore")


def _spellings(references: Sequence[Reference]) -> set[str]:
    names = {each.name for each in references}
    return names | {name.lower() for name in names if not name.isascii()}


def _fields(code: Code) -> list[Reference]:
    """`x.f` calls f(x) where x has no column f."""
    tables = {each.last for each in code.relations}
    return [
        Reference(None, code.name(at), at, at)
        for at in range(len(code))
        if code.key(at - 1) == "." and code.key(at + 1) != "(" and code.is_name(at)
        if at not in tables and code.key(at - 3) != "::"
    ]


def _type_names(source: Source) -> list[Reference]:
    """Any name may be one, but for a table's where it is read or qualifies a column."""
    code = source.code
    tables = {each.last for each in code.relations if code.key(each.last + 1) != "("}
    found = _fields(code)  # `x.t` is also a cast
    for at in filter(code.is_name, range(len(code))):
        types_a_literal = at + 1 < len(code) and code.tokens[at + 1].kind == "string"
        is_a_table = at in tables or code.key(at + 1) == "."
        if source.kind != "statement" or types_a_literal or not is_a_table:
            schema = code.name(at - 2) if code.key(at - 1) == "." and code.is_name(at - 2) else None
            found.append(Reference(schema, code.name(at), at, at))
    return found


def _arguments(code: Code, call: Reference) -> int:
    keys = [code.keys[at] for at in code.siblings(call.last + 2)]
    return keys.count(",") + 1 if keys else 0


def _takes(function: Function, arguments: int) -> bool:
    return not function.plain or function.fewest <= arguments <= function.most


def _cursors(code: Code) -> set[str]:
    declared = (at for at in range(len(code)) if code.key(at + 1) in ("CURSOR", "SCROLL", "NO"))
    return {code.name(at) for at in declared if code.is_name(at)}


def _lists_columns(code: Code, call: Reference) -> bool:
    """As after an alias, or a name that WITH gives."""
    before = call.first - 1
    aliases = code.key(before) in ("AS", ")", "ORDINALITY") or any(
        table.last == before or (table.inserted and table.last == call.last)
        for table in code.relations
    )
    return aliases or call.last in code.common_tables
