"""PostgreSQL: what the names, operators and casts in a statement stand for.

Types are not worked out, so every overload of a name must be harmless.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from opscli.db.guard import postgresql_builtins as builtins
from opscli.db.guard import postgresql_queries as queries
from opscli.db.guard.code import Code, Reference
from opscli.db.guard.postgresql_functions import (
    FIRST_USER_OID,
    builtin,
    expression,
    stored,
)
from opscli.db.guard.postgresql_queries import name_array, oid_array
from opscli.db.guard.verdict import VOUCH, Catalog, Concern, Source, is_vouched, secret_catalog
from opscli.safety.policy import Policy

_IMPLIED_OPERATORS = {
    "LIKE": "~~ !~~",
    "ILIKE": "~~* !~~*",
    "SIMILAR": "~ !~",
    "BETWEEN": "< <= > >=",
    "!=": "<>",
    **dict.fromkeys(["IN", "CASE", "NULLIF", "DISTINCT", "USING", "NATURAL"], "= <>"),
}


class _Found(NamedTuple):
    what: str
    oid: int
    name: str
    schema: str
    visible: bool
    kind: str  # a relation's kind, or a function's volatility
    more: bool  # a relation has policies or children; a function can take one argument


def resolve(catalog: Catalog, source: Source, policy: Policy) -> Iterator[Concern | Source]:
    code = source.code
    if len(code) == 2 and code.tokens[1].kind == "number":
        return  # a probe, SELECT 1, names nothing
    in_relations = {at for r in code.relations for at in range(r.first, r.last + 1)}
    names = {
        at: code.name(at)
        for at in range(len(code))
        if code.is_name(at) and at not in in_relations and code.key(at + 1) != "."
    }
    # `x.f` calls f(x) where x has no column f.
    fields = {
        _cut(n) for at, n in names.items() if (code.key(at - 1) == "." and code.key(at + 1) != "(")
    }
    words = name_array([*names.values(), *(call.name for call in code.calls)])
    operators = name_array(_operators(code))
    found = _ask(catalog, code, fields, words, operators)

    relations = _meant(
        [each for each in found if each.what == "relation"], source.relations, source
    )
    for relation in relations:
        yield from _relation(catalog, source, relation, policy)
    functions = [each for each in found if each.what == "function"]
    called = _meant(functions, code.calls, source)
    called += [each for each in functions if each.more and each.name in fields]
    for function in called:
        if function.oid < FIRST_USER_OID:
            yield from builtin(source, function.name, function.kind, policy)
    oids = {function.oid for function in called if function.oid >= FIRST_USER_OID}
    yield from stored(catalog, source, dict.fromkeys(oids, ""), policy)
    if oids or any(each.what == "unnamed" for each in found):
        question = queries.BEHIND_TYPES.format(
            words=words,
            operators=operators,
            functions=oid_array(oids),
            relations=oid_array(relation.oid for relation in relations),
            casts=_casts(code),
        )
        rows = catalog.fetch(question)
        yield from (expression(source, "rule", name, text) for name, _, text in rows if text)
        yield from stored(catalog, source, {int(oid): name for name, oid, _ in rows}, policy)


def _ask(
    catalog: Catalog, code: Code, fields: set[str], words: str, operators: str
) -> list[_Found]:
    parts = [queries.UNNAMED.format(words=words, operators=operators, casts=_casts(code))]
    if tables := {relation.name for relation in code.relations}:
        parts.append(queries.RELATIONS.format(names=name_array(tables)))
    if functions := fields | {call.name for call in code.calls}:
        parts.append(queries.FUNCTIONS.format(names=name_array(functions)))
    return [
        _Found(what, int(oid), name, schema.strip('"'), visible == "true", kind, more == "true")
        for what, oid, name, schema, visible, kind, more in catalog.fetch(" UNION ALL ".join(parts))
    ]


def _casts(code: Code) -> bool:
    return "::" in code.keys or "CAST" in code.keys or "TREAT" in code.keys


def _cut(name: str) -> str:
    return name.encode(errors="replace")[:63].decode(errors="ignore")


def _operators(code: Code) -> Iterator[str]:
    for key in set(code.keys):
        yield from _IMPLIED_OPERATORS.get(key, "").split()
        if key and key[0] in "~!@#^&|`?+-*/%<>=":
            yield key


def _meant(
    found: Sequence[_Found], references: Sequence[Reference], source: Source
) -> list[_Found]:
    named = {
        (reference.schema and _cut(reference.schema).replace('"', ""), _cut(reference.name))
        for reference in references
    }
    return [
        each
        for each in found
        if (each.schema.replace('"', ""), each.name) in named
        or ((None, each.name) in named and _is_sought(each, source.schema))
    ]


def _is_sought(found: _Found, search_path: str | None) -> bool:
    if search_path is None or "$user" in search_path or found.schema == "pg_catalog":
        return found.visible or search_path is not None
    return found.schema.lower() in search_path.lower()


def _relation(
    catalog: Catalog, source: Source, relation: _Found, policy: Policy
) -> Iterator[Concern | Source]:
    name = relation.name
    if relation.oid < FIRST_USER_OID or relation.kind == "t":
        yield from _server_relation(source, relation)
        return
    vouched = is_vouched(policy.read.functions, relation.schema, name)
    if relation.kind in ("v", "m"):
        text = catalog.fetch(queries.VIEW.format(oid=relation.oid))[0][0]
        view = expression(source, "view", f"the view {name}", text or "")
        yield replace(view, excused=vouched or relation.kind == "m")
    elif relation.kind == "f" or relation.more:
        for what, part, text in catalog.fetch(queries.BEHIND_TABLE.format(oid=relation.oid)):
            if what == "policy":
                yield expression(source, "rule", f"the policy {part} on {name}", text)
            elif not vouched:
                reason = f"the foreign table {part} reaches a file, a program or another server"
                yield Concern("admin", reason, VOUCH)


def _server_relation(source: Source, relation: _Found) -> Iterator[Concern]:
    code, name = source.code, relation.name
    if name in builtins.SECRET_RELATIONS or relation.kind == "t":
        yield secret_catalog(name)
    elif code.changes and relation.schema == "pg_catalog":
        yield Concern("admin", f"{name} belongs to the server itself")
