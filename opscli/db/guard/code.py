"""The outline of some SQL: its brackets, the tables that it names and the functions it calls.

This is no parser. Where a name might be a table or a call, it is taken for one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from opscli.db.lexer import Dialect, Token, keywords, name_of

_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
_MYSQL_MODIFIERS = keywords("LOW_PRIORITY HIGH_PRIORITY DELAYED IGNORE INTO LATERAL .")
_BEFORE_A_TABLE = {
    "mysql": _MYSQL_MODIFIERS,
    "mariadb": _MYSQL_MODIFIERS - {"LATERAL"},
    "postgresql": keywords("INTO LATERAL ONLY"),
    "sqlite": keywords("INTO"),
}
QUERIES = keywords("SELECT WITH VALUES TABLE (")
_BEFORE_A_VALUE = keywords("SELECT DISTINCT , AS WHERE AND OR NOT")


class Reference(NamedTuple):
    schema: str | None
    name: str
    first: int  # indexes of its tokens
    last: int
    scope: int = -1  # the index of the bracket that holds its query
    bracketed: bool = False  # in a join between parentheses
    inserted: bool = False  # the target of an INSERT

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass
class _Level:
    scope: int = -1
    query: bool = False  # FROM brings tables here, as it does not in EXTRACT(… FROM …)
    in_from: bool = False
    bracketed: bool = False
    joins_with_using: bool = False


class Code:
    def __init__(self, tokens: Sequence[Token], dialect: Dialect, *, query: bool = True) -> None:
        """Without `query`, a FROM outside all brackets names no table that is read (SHOW)."""
        self.dialect = dialect
        self.hints = [token for token in tokens if token.kind == "hint"]
        self.tokens = [token for token in tokens if token.kind != "hint"]
        self.keys = [token.key for token in self.tokens]
        self._query = query
        self.depths: list[int] = []  # a bracket has the depth of what surrounds it
        self.enclosing: list[int] = []  # the index of the bracket that surrounds each, or -1
        self.partner: dict[int, int] = {}
        opened: list[int] = []
        for index, key in enumerate(self.keys):
            if key in _CLOSERS and opened:
                self.partner[index] = opener = opened.pop()
                self.partner[opener] = index
            self.depths.append(len(opened))
            self.enclosing.append(opened[-1] if opened else -1)
            if key in _OPENERS:
                opened.append(index)

    def __len__(self) -> int:
        return len(self.keys)

    def key(self, index: int) -> str:
        """Beyond either end there is a semicolon."""
        return self.keys[index] if 0 <= index < len(self.keys) else ";"

    def is_name(self, index: int) -> bool:
        return 0 <= index < len(self) and self.tokens[index].kind in ("word", "name")

    def may_be_name(self, index: int) -> bool:
        """SQLite takes a string where only a name could stand."""
        lenient = self.dialect.engine == "sqlite" and 0 <= index < len(self)
        return self.is_name(index) or (lenient and self.tokens[index].text[:1] == "'")

    def name(self, index: int) -> str:
        return name_of(self.tokens[index], self.dialect)

    def after(self, index: int) -> int:
        """The next index, past the whole bracket if one opens here."""
        if self.key(index) in _OPENERS:
            return self.partner.get(index, len(self)) + 1
        return index + 1

    def siblings(self, index: int) -> Iterator[int]:
        """The indexes from here to the end of the enclosing bracket, skipping inner ones."""
        while self.key(index) != ";" and self.keys[index] not in _CLOSERS:
            yield index
            index = self.after(index)

    @cached_property
    def changes(self) -> list[int]:
        """Where an INSERT, UPDATE, DELETE, REPLACE or MERGE begins."""
        verbs = ("INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE")
        return [at for at, key in enumerate(self.keys) if key in verbs and self._is_change(at)]

    def _is_change(self, at: int) -> bool:
        before, key, following = self.key(at - 1), self.keys[at], self.key(at + 1)
        if key == "UPDATE" and (before in ("FOR", "KEY") or following == "SET"):
            return False  # a lock, or a clause of INSERT or MERGE
        if key == "MERGE" or (key == "REPLACE" and not self.dialect.mysql_family):
            return following == "INTO"
        if self.dialect.engine != "postgresql":
            return following != "(" or key in ("UPDATE", "DELETE")
        # PostgreSQL reserves none of these words, so a column may have one for its name.
        if key == "INSERT":
            return following == "INTO"
        if key == "DELETE":
            return following == "FROM" and before not in _BEFORE_A_VALUE
        target = takewhile(",".__ne__, self.keys[at + 2 : at + 14])
        return before not in _BEFORE_A_VALUE and "SET" in target

    @cached_property
    def calls(self) -> list[Reference]:
        """Every name before a parenthesis."""
        found = []
        for at in range(len(self) - 1):
            grouping = self.keys[at] == "SETS" and self.key(at - 1) == "GROUPING"
            if self.keys[at + 1] == "(" and self.is_name(at) and not grouping:
                qualified = self.key(at - 1) == "." and self.is_name(at - 2)
                schema = self.name(at - 2) if qualified else None
                found.append(Reference(schema, self.name(at), at - 2 * qualified, at))
        return found

    @cached_property
    def common_tables(self) -> dict[int, int]:
        """Where WITH gives a name to a query, and the bracket that holds that query.

        Only an unbroken list after WITH counts: `, f(x) AS materialized` is a call.
        """
        found = {}
        for start, key in enumerate(self.keys):
            at = start + 1 + (self.key(start + 1) == "RECURSIVE")
            while key == "WITH" and (body := self._common_body(at)):
                found[at] = body
                at = self.after(body)
                if self.key(at) == "CYCLE" and self.dialect.mysql_family:
                    at += 2
                    while self.key(at) == "," and self.is_name(at + 1):
                        at += 2
                    at += self.key(at) == "RESTRICT"
                if self.key(at) != ",":
                    break
                at += 1
        return found

    def _common_body(self, name: int) -> int | None:
        at = self.after(name + 1) if self.key(name + 1) == "(" else name + 1
        if not self.is_name(name) or self.key(at) != "AS":
            return None
        at += 1 + (self.key(at + 1) == "NOT")
        at += self.key(at) == "MATERIALIZED"
        return at if self.key(at) == "(" and self.key(at + 1) in QUERIES else None

    def span(self, bracket: int) -> range:
        """The indexes inside a bracket. -1 stands for the whole text."""
        return range(bracket + 1, self.partner.get(bracket, len(self)))

    @cached_property
    def stored_relations(self) -> list[Reference]:
        """`relations`, without those that certainly mean a query named earlier by WITH."""
        if self.changes or ";" in self.keys:
            return self.relations  # a change's target is never one, and a program has many scopes
        scopes: dict[str, list[range]] = {}
        for name, body in self.common_tables.items():
            scope = range(self.after(body), self.span(self.enclosing[name]).stop)
            scopes.setdefault(self.name(name), []).append(scope)
        return [
            table
            for table in self.relations
            if table.schema or not any(table.first in s for s in scopes.get(table.name, [])[:9])
        ]

    @property
    def relations(self) -> list[Reference]:
        return self._outline[0]

    @property
    def star_scopes(self) -> dict[int, int]:
        """For each `*`, the index of the bracket that holds its query."""
        return self._outline[1]

    @property
    def derived_tables(self) -> dict[int, Reference]:
        """The queries in FROM, by their bracket."""
        return self._outline[2]

    @cached_property
    def _outline(self) -> tuple[list[Reference], dict[int, int], dict[int, Reference]]:
        relations, stars, derived = [], {}, {}
        changes = set(self.changes)
        levels = [_Level(query=self._query)]
        expecting = inserting = False
        at = 0
        while at < len(self):
            key, level = self.keys[at], levels[-1]
            if key in _OPENERS:
                scope = level.scope if expecting else at
                levels.append(_Level(scope, in_from=expecting, bracketed=expecting))
                at += key == "{" and expecting  # ODBC's { OJ a JOIN b }
            elif key in _CLOSERS:
                del levels[max(len(levels) - 1, 1) :]
                expecting = False
            elif key == ";":
                levels, expecting = [_Level(query=True)], False
            elif key == "SELECT" or (expecting and self._opens_a_query(at)):
                scope = at - 1 if expecting else level.scope
                if expecting and self.key(scope) == "(":
                    last, outer = self.after(scope) - 1, levels[-2]
                    derived[scope] = Reference(
                        None, "a subquery", scope, last, outer.scope, outer.bracketed
                    )
                levels[-1], expecting = _Level(scope, query=True), False
            elif expecting and key in _BEFORE_A_TABLE[self.dialect.engine]:
                pass
            elif expecting and (key == "OR" or self.keys[at : at + 2] == ["IF", "EXISTS"]):
                at += 1  # UPDATE OR REPLACE t, ALTER TABLE IF EXISTS t
            elif expecting and key != "TABLE" and self.may_be_name(at):
                reference = self._reference(at, level, inserting)
                relations.append(reference)
                at, expecting, inserting = reference.last, False, False
            elif at in changes:
                level.query = True
                level.joins_with_using = key in ("DELETE", "MERGE")
                level.in_from = level.in_from or key in ("UPDATE", "MERGE")
                expecting, inserting = key != "DELETE", key in ("INSERT", "REPLACE")
            else:
                if key == "*":
                    stars[at] = level.scope
                expecting = self._brings_a_table(at, level)
            at += 1
        return relations, stars, derived

    def _opens_a_query(self, at: int) -> bool:
        key = self.keys[at]
        rows = key == "VALUES" and self.key(at + 1) in ("(", "ROW")
        return self.key(at - 1) == "(" and (rows or key == "WITH")

    def _reference(self, first: int, level: _Level, inserted: bool) -> Reference:
        last = first
        while self.key(last + 1) == "." and self.may_be_name(last + 2):
            last += 2
        schema = self.name(last - 2) if last > first else None
        return Reference(
            schema, self.name(last), first, last, level.scope, level.bracketed, inserted
        )

    def _brings_a_table(self, at: int, level: _Level) -> bool:
        before, key = self.key(at - 1), self.keys[at]
        if key in (",", "JOIN") or (key == "STRAIGHT_JOIN" and self.dialect.mysql_family):
            return level.in_from
        if self.key(at + 1) == ",":
            return False  # in PostgreSQL any keyword can label a column
        if key == "FROM":
            compares = before == "DISTINCT" and self.key(at - 2) in ("IS", "NOT")
            brings = level.query and not compares
        elif key == "TABLE":
            brings = self._query or self.depths[at] > 0
        elif key == "USING":
            brings = level.joins_with_using
        elif key == "COPY":
            return at == 0
        elif key == "IN":
            return self.dialect.engine == "sqlite" and self.key(at + 1) != "("
        else:
            level.in_from = level.in_from and not self._ends_from(at)
            return False
        level.in_from = level.in_from or brings
        return brings

    def _ends_from(self, at: int) -> bool:
        """Only a word that the engine reserves can be relied on: another may be an alias."""
        before, key = self.key(at - 1), self.keys[at]
        if key in ("GROUP", "ORDER"):
            return self.key(at + 1) == "BY" and before != "FOR"  # USE INDEX FOR ORDER BY
        if key == "SET":
            return self.dialect.engine != "postgresql" and before not in ("CHARACTER", "CHAR")
        if key in ("RETURNING", "EXCEPT", "INTERSECT"):
            return not self.dialect.mysql_family
        return key in ("WHERE", "HAVING", "LIMIT", "UNION")
