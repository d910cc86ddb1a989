"""PostgreSQL: code that runs without being named, behind an operator, a cast or a type."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from opscli.db.guard import postgresql_queries as queries
from opscli.db.guard.code import Code
from opscli.db.guard.verdict import Source

_CLAUSES = ("WHERE", "JOIN", "LEFT", "ON", "GROUP", "ORDER", "LIMIT", "UNION")
_IMPLIED_OPERATORS = {
    "LIKE": "~~ !~~",
    "ILIKE": "~~* !~~*",
    "SIMILAR": "~ !~",
    "BETWEEN": "< <= > >=",
    "!=": "<>",
    **dict.fromkeys(["IN", "CASE", "NULLIF", "DISTINCT", "USING", "NATURAL"], "= <>"),
}


class Unnamed(msgspec.Struct, frozen=True):
    needs: str  # "type" or "value": one of a user's type must be in play, or be made
    result: int


@dataclass(frozen=True)
class InPlay:
    """Types that are not the server's own. A domain's check runs only where a value is made."""

    held: frozenset[int]
    made: frozenset[int]

    def may_run(self, code: Unnamed) -> bool:
        return bool({"type": self.held | self.made, "value": self.made}.get(code.needs, True))


def clauses_for(source: Source) -> dict[str, object]:
    """What the catalog's questions need to know about the operators and casts in it."""
    code, bound = source.code, source.scope.bound
    if bound:
        candidates, sought = f"oid = ANY ({queries.oid_array(bound.operators)})", "true"
    else:
        candidates, sought = _operators_by_name(source)
    return {
        "candidates": candidates,
        "sought": sought,
        "bound": bool(bound),
        "casts": not bound and not {"::", "CAST", "TREAT"}.isdisjoint(code.keys),
        # to_json and its kin use a type's cast to json.
        "json": any("json" in code.name(at) for at in range(len(code)) if code.is_name(at)),
        "rows": source.kind != "statement" or _builds_rows(code) or "SELECT" in code.keys[1:],
    }


def _operators_by_name(source: Source) -> tuple[str, str]:
    """A cheap condition for those with these names, and a further one for those on the path."""
    code = source.code
    schemas = {at: code.name(at - 2) for at in range(len(code)) if _is_qualified(code, at)}
    bare = {key for at, key in enumerate(code.keys) if at not in schemas}
    names, qualified = list(_operators(bare)), [code.keys[at] for at in schemas]
    sought = queries.SOUGHT_OPERATORS.format(
        names=queries.name_array(names),
        rank=queries.rank(source.scope),
        qualified=queries.name_array(qualified),
        schemas=queries.name_array(schemas.values()),
    )
    return f"oprname = ANY ({queries.name_array(names + qualified)})", sought


def _is_qualified(code: Code, at: int) -> bool:
    """As in OPERATOR(schema.+)."""
    inside = code.key(code.enclosing[at] - 1) == "OPERATOR" and code.key(at + 1) == ")"
    return inside and code.key(at - 1) == "." and code.is_name(at - 2) and not code.is_name(at)


def _builds_rows(code: Code) -> bool:
    pairs = zip(code.keys, code.depths, strict=True)
    return "ROW" in code.keys or any(key == "," and depth for key, depth in pairs)


def takes_whole_rows(code: Code) -> bool:
    """Whether a table's alias stands alone somewhere, or `t.*` is used as one value."""
    aliases = {table.last + 1 + (code.key(table.last + 1) == "AS") for table in code.relations}
    names = {code.name(at) for at in aliases if code.is_name(at) and code.keys[at] not in _CLAUSES}
    for at, key in enumerate(code.keys):
        if key == "*" and code.key(at - 1) == ".":
            in_list = code.key(code.enclosing[at] + 1) in ("SELECT", "WITH", "EXPLAIN")
            if not in_list or code.key(at + 1) not in (",", "FROM"):
                return True
        stands_alone = code.is_name(at) and at not in aliases and code.key(at + 1) != "."
        if stands_alone and code.name(at) in names:
            return True
    return False


def _operators(keys: set[str]) -> Iterator[str]:
    for key in keys:
        yield from _IMPLIED_OPERATORS.get(key, "").split()
        if key and key[0] in "~!@#^&|`?+-*/%<>=":
            yield key
