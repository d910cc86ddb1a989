"""Follows credentials through one piece of SQL, to the columns of its result.

Whatever is made from a credential carries it, except a count and a test of its presence. What
is not understood is read as an expression, so that every name in it counts.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.secret_catalogs import LENGTHS, tests_presence
from opscli.db.hidden.fields import (
    STATEMENT,
    UNKNOWN,
    Field,
    Fields,
    either,
    renamed,
    secret_of,
    united,
    unordered,
)
from opscli.db.hidden.scope import Rows, Scope
from opscli.db.hidden.tables import cut
from opscli.db.lexer import keywords
from opscli.safety.hiding import fold

_SET_OPERATIONS = keywords("UNION INTERSECT EXCEPT MINUS")
_OPERANDS = keywords("SELECT ALL DISTINCT VALUES TABLE (")
_MYSQL_MODIFIERS = keywords("""
    DISTINCTROW HIGH_PRIORITY LOW_PRIORITY IGNORE STRAIGHT_JOIN SQL_SMALL_RESULT SQL_BIG_RESULT
    SQL_BUFFER_RESULT SQL_CACHE SQL_NO_CACHE SQL_CALC_FOUND_ROWS
""")
_JOINS = keywords("JOIN INNER LEFT RIGHT CROSS NATURAL ON USING")
_KEYWORDS = keywords("""
    AND OR NOT IS NULL TRUE FALSE IN LIKE BETWEEN CASE WHEN THEN ELSE END AS DISTINCT ALL FROM FOR
    BINARY INTERVAL COLLATE ASC DESC BY ISNULL NOTNULL ARRAY WHERE GROUP ORDER HAVING LIMIT ON
""")
_SEPARATORS = keywords("AND OR , WHEN THEN ELSE WHERE BY HAVING LIMIT ON")
_BEFORE_AN_EQUAL = keywords("= == <> != <=> IN ( , NOT FROM") | _SEPARATORS
_AFTER_AN_EQUAL = keywords("= == <> != <=> IN IS ) ; GROUP ORDER") | _SEPARATORS
_PREFIX = re.compile(r"(?:LEFT,|SUBSTR(?:ING)?(?:,[01],|(?:FROM[01])?FOR))\d+\)")


class _Use(NamedTuple):
    first: int
    last: int
    field: Field


@dataclass
class Memory:
    """What earlier passes over the same SQL found. A WITH query may be used before it is read."""

    common: dict[int, Fields] = field(default_factory=dict)
    # Each name that carries a credential anywhere, for a name that cannot be placed.
    secrets: dict[str, str] = field(default_factory=dict)


class QueryFlow(ABC):
    """`stored` gives a table's or view's columns, and `called` what a function's call returns."""

    def __init__(
        self,
        code: Code,
        memory: Memory,
        stored: Callable[[Reference], Fields],
        called: Callable[[Code, int], Fields],
    ) -> None:
        self.code, self._memory, self.stored, self._called = code, memory, stored, called
        self._stored_at = {each.first for each in code.stored_relations}
        self.changes = set(code.changes)
        self.computes = False  # with a credential, so that an error may quote it
        self.unread = {each.first for each in code.relations if code.key(each.last + 1) != "("}
        self.compared = ""  # a credential whose parts are matched against other columns

    def name(self, at: int) -> str:
        name = self.code.name(at)
        return fold(cut(name) if self.code.dialect.engine == "postgresql" else name)

    def names_in(self, bracket: int) -> list[str]:
        """The first word of each item in a bracket."""
        items = self.items(self.code.span(bracket))
        return [self.name(each[0]) for each in items if self.code.may_be_name(each[0])]

    def marks(self, span: range) -> Iterator[int]:
        """The indexes outside brackets, without labels: in PostgreSQL any word can be one."""
        at = span.start
        while at < span.stop:
            if self.code.key(at - 1) != "AS" or at == span.start:
                yield at
            at = self.code.after(at)

    def find(self, span: range, *keys: str) -> int:
        """Where the first of these clauses begins, or the span ends."""
        code = self.code
        for at in self.marks(span):
            key, before = code.keys[at], code.key(at - 1)
            compares = before == "DISTINCT" and code.key(at - 2) in ("IS", "NOT")
            lacks_by = key in ("GROUP", "ORDER") and (code.key(at + 1) != "BY" or before == "FOR")
            no_window = key == "WINDOW" and code.key(at + 2) != "AS"
            if key in keys and not (compares or lacks_by or no_window):
                return at
        return span.stop

    def items(self, span: range, separators: frozenset[str] = frozenset(",")) -> list[range]:
        cuts = [at for at in self.marks(span) if self.code.keys[at] in separators]
        edges = pairwise([span.start - 1, *cuts, span.stop])
        return [range(start + 1, stop) for start, stop in edges if stop > start + 1]

    def query(self, span: range, outer: Scope) -> Fields:
        code = self.code
        span = self._past_with(span, outer)
        if span and span.start in self.changes:
            return self.change(span, outer)
        cuts = [
            at
            for at in self.marks(span)
            if code.keys[at] in _SET_OPERATIONS and code.key(at + 1) in _OPERANDS
        ]
        fields: Fields = ()
        for start, stop in pairwise([span.start - 1, *cuts, span.stop]):
            start += 1 + (code.key(start + 1) in ("ALL", "DISTINCT"))
            fields = united(fields, self._operand(range(start, stop), outer.inner()))
        self._remember(fields)
        return fields

    @abstractmethod
    def change(self, span: range, outer: Scope) -> Fields:
        """What an INSERT, UPDATE, DELETE or MERGE returns."""

    def _remember(self, fields: Fields) -> None:
        for each in fields:
            if each.secret:
                self._memory.secrets.setdefault(each.name, each.secret)

    @cached_property
    def _common_tables(self) -> dict[int, int]:
        """As the guard's, with those that are a change, and those after a SEARCH or CYCLE."""
        code, found = self.code, {}
        for start in (at for at, key in enumerate(code.keys) if key == "WITH"):
            for at in code.siblings(start):
                if code.keys[at] == "SELECT" or at in self.changes:
                    break
                following = code.after(at + 1) if code.key(at + 1) == "(" else at + 1
                body = following + 1
                while code.key(body) in ("NOT", "MATERIALIZED"):
                    body += 1
                if code.may_be_name(at) and (code.key(following), code.key(body)) == ("AS", "("):
                    found[at] = body
        return found

    def _past_with(self, span: range, outer: Scope) -> range:
        code, start = self.code, span.start
        if code.key(start) != "WITH":
            return span
        for at in self.marks(span):
            if body := self._common_tables.get(at):
                names = self.names_in(at + 1) if code.key(at + 1) == "(" else []
                fields = renamed(self.query(code.span(body), outer), names)
                start = code.after(body)
                if code.key(start) in (
                    "SEARCH",
                    "CYCLE",
                ):  # these add columns, made from the others
                    fields = (*fields, Field("*", secret_of(fields)))
                self._memory.common[at] = fields
        starts = (
            at
            for at in self.marks(range(start, span.stop))
            if code.keys[at] in ("SELECT", "VALUES", "TABLE", "(") or at in self.changes
        )
        return range(next(starts, span.stop), span.stop)

    def _operand(self, span: range, scope: Scope) -> Fields:
        code, start = self.code, span.start
        rest = range(start + 1, span.stop)
        if code.key(start) == "(":
            fields = self.query(code.span(start), scope)
            scope.tables.append(Rows(frozenset(), fields))
            self.condition(range(code.after(start), span.stop), scope)
            return fields
        if code.key(start) in ("VALUES", "VALUE"):
            return self.values(rest, scope)
        if code.key(start) == "TABLE":
            self.tables(rest, scope)
            return scope.star()
        if code.key(start) in ("SELECT", "PERFORM"):
            return self.select(rest, scope)
        return (Field("*", self.secret_in(span, scope)),)

    def values(self, span: range, scope: Scope) -> Fields:
        code = self.code
        fields: Fields = ()
        for row in self.items(span):
            bracket = row.start + (code.key(row.start) == "ROW")
            cells = self.items(code.span(bracket)) if code.key(bracket) == "(" else [row]
            fields = united(fields, tuple(Field("", self.secret_in(it, scope)) for it in cells))
            if code.key(bracket) == "(":
                self.secret_in(range(code.after(bracket), row.stop), scope)  # as a LIMIT
        return fields

    def select(self, span: range, scope: Scope) -> Fields:
        code, start = self.code, span.start
        enders = ("WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT")
        listed = self.find(span[code.key(start) == "INTO" :], "FROM", "INTO", *enders)
        sources = self.find(range(listed, span.stop), "FROM", *enders)
        conditions = self.find(range(sources, span.stop), *enders)
        self.tables(range(sources + 1, conditions), scope)
        while code.key(start) in ("ALL", "DISTINCT") or self._is_modifier(start):
            start += 1
        if code.key(start) == "ON":
            self.condition(code.span(start + 1), scope)
            start = code.after(start + 1)
        fields = self.selected(range(start, listed), scope)
        self.condition(range(conditions, span.stop), scope)
        if code.dialect.mysql_family and self.find(span, "PROCEDURE") < span.stop:
            return (Field("*", secret_of(fields)),)  # ANALYSE() gives least and greatest values
        return fields

    def _is_modifier(self, at: int) -> bool:
        return self.code.dialect.mysql_family and self.code.key(at) in _MYSQL_MODIFIERS

    def selected(self, span: range, scope: Scope) -> Fields:
        fields: list[Field] = []
        for item in self.items(span):
            found = self._item(item, scope)
            fields += found
            if scope.engine != "postgresql" and self.code.keys[item[-1]] != "*":
                scope.labels += [each for each in found if each.secret and each.name]
        return tuple(fields)

    def _item(self, span: range, scope: Scope) -> Fields:
        code, label = self.code, None
        if len(span) > 1 and (code.keys[span[-2]] == "AS" or self._ends_in_a_label(span, scope)):
            is_plain = code.is_name(span[-1]) and len(code.name(span[-1])) < 64
            label = self.name(span[-1]).strip() if is_plain else ""
            span = span[: -2 if code.keys[span[-2]] == "AS" else -1]
        inside = span
        while inside and code.keys[inside[0]] == "(" and code.after(inside[0]) == inside.stop:
            inside = inside[1:-1]
        stars = (at for at in self.marks(inside) if code.keys[at] == "*")
        for at in stars:
            if len(inside) == 1:
                return scope.star()
            if code.key(at - 1) == "." and at >= inside.stop - 2 and code.key(at + 1) != "::":
                return self._star(inside[: at - inside.start + 1], scope)
        if span and self._path_end(span.start) == span[-1] and (found := self._column(span, scope)):
            return (Field(found.name if label is None else label, found.secret, found.column),)
        if start := self._start_of_a_statement(span, scope):
            return (start._replace(name=label or ""),)
        return (Field(label or "", self.secret_in(span, scope)),)

    def _start_of_a_statement(self, span: range, scope: Scope) -> Field | None:
        """As `left(query, 80)`: one that is cut short still shows where its literals begin."""
        code, last = self.code, self._path_end(span.start + 2)
        if last < 0 or code.key(span.start + 1) != "(" or code.after(span.start + 1) != span.stop:
            return None
        rest = "".join(token.text for token in code.tokens[last + 1 : span.stop])
        if not _PREFIX.fullmatch(code.keys[span.start] + rest.upper()):
            return None
        found = self._column(range(span.start + 2, last + 1), scope)
        return found if found and found.secret == STATEMENT else None

    def _ends_in_a_label(self, span: range, scope: Scope) -> bool:
        """Only where that is certain. In `a DIV b` and `INTERVAL 1 DAY` the last word is none."""
        code, end = self.code, self._path_end(span.start)
        if not code.is_name(span[-1]) or code.keys[span[-1]] in _KEYWORDS:
            return False
        if code.keys[span[-2]] in (")", "END") or code.tokens[span[-2]].kind in (
            "string",
            "number",
        ):
            return self.find(span, "INTERVAL", "OPERATOR") == span.stop
        return (
            end == span[-2]
            and code.keys[end] not in _KEYWORDS
            and self._column(span[:-1], scope) is not None
        )

    def _star(self, span: range, scope: Scope) -> Fields:
        """`t.*`, or `(expression).*`."""
        if not self.code.may_be_name(span[-1] - 2):
            return (Field("*", self.secret_in(span[:-2], scope)),)
        fields = either(scope.called(self.name(span[-1] - 2))) or unordered(scope.everything())
        return tuple(each for each in fields if each.starred)

    def _path_end(self, at: int) -> int:
        """Where the dotted name that begins here ends, or -1."""
        code = self.code
        if not (code.is_name(at) or (code.may_be_name(at) and code.key(at + 1) == ".")):
            return -1
        while code.key(at + 1) == "." and code.may_be_name(at + 2):
            at += 2
        return at

    def _column(self, path: range, scope: Scope) -> Field | None:
        code, name = self.code, self.name(path[-1])
        if len(path) == 1:
            found = scope.bare(name, is_keyword=code.keys[path[0]] in _KEYWORDS)
        else:
            alias = self.name(path[-3])
            found = scope.member(alias, name)
            if secret := secret_of(self._called(code, path[-1])):  # PostgreSQL's `t.f`
                return found if found and found.column else Field(name, secret)
            if not scope.called(alias) and (bare := scope.bare(name, is_keyword=False)):
                return bare._replace(secret=bare.secret or self._memory.secrets.get(name, ""))
        if not found and name in self._memory.secrets:
            return Field(name, self._memory.secrets[name])
        return found

    def secret_in(self, span: range, scope: Scope) -> str:
        secret = secret_of(use.field for use in self._uses(span, scope))
        self.computes |= bool(secret)
        return secret

    def _uses(self, span: range, scope: Scope) -> Iterator[_Use]:
        """Each column, subquery and stored function that an expression takes a value from."""
        code, at = self.code, span.start
        while at < span.stop:
            key, before, last = code.keys[at], code.key(at - 1), self._path_end(at)
            has_with = key == "WITH" and not {at + 1, at + 2}.isdisjoint(self._common_tables)
            if before != "AS" and (key in ("SELECT", "TABLE") or has_with):
                for each in self.query(range(at, span.stop), scope):
                    yield _Use(span.start - 1, span.stop, each)
                return
            if key in ("(", "[", "{"):
                clause = before in ("FILTER", "OVER") and code.key(at - 2) == ")"
                if before == "EXISTS":
                    self.query(code.span(at), scope)
                elif clause or self._only_counts(at, scope):
                    self.condition(code.span(at), scope)
                else:
                    yield from self._uses(code.span(at), scope)
            elif last >= 0 and before not in ("::", "AS"):
                yield from self._named(range(at, last + 1), scope)
            at = max(code.after(at), last + 1)

    def _only_counts(self, bracket: int, scope: Scope) -> bool:
        """Rows, or the characters of a stored column. A stored function may have the same name."""
        code, inside = self.code, self.code.span(bracket)
        function = code.key(bracket - 1)
        if function in LENGTHS and inside and self._path_end(inside.start) == inside[-1]:
            counts = bool((found := self._column(inside, scope)) and found.column)
        else:
            counts = function == "COUNT"
        return counts and not self._called(code, bracket - 1)

    def _named(self, path: range, scope: Scope) -> Iterator[_Use]:
        code, first, last = self.code, path[0], path[-1]
        if code.key(last + 1) == "(":
            if secret := secret_of(self._called(code, last)):
                yield _Use(first, last, Field("", secret))
        elif code.keys[last + 1 : last + 3] == [".", "*"]:
            yield _Use(first, last, Field("", secret_of(self._star(range(first, last + 3), scope))))
        elif found := self._column(path, scope):
            if not (found.column and self._is_tested_for_absence(last)):
                yield _Use(first, last, found)
        elif code.keys[first] not in _KEYWORDS and UNKNOWN in scope.everything():
            yield _Use(first, last, Field())

    def _is_tested_for_absence(self, at: int) -> bool:
        code = self.code
        if code.key(at + 1) in ("=", "<>", "!=") and at + 2 < len(code):
            return code.tokens[at + 2].text == "''"
        test = code.keys[at + 1 : at + 4]
        return (
            test[:2] == ["IS", "NULL"] or test == ["IS", "NOT", "NULL"] or tests_presence(code, at)
        )

    def condition(self, span: range, scope: Scope) -> None:
        """A credential may be compared whole with anything, and in parts with constants."""
        code = self.code
        for term in self.items(span, _SEPARATORS):
            start = term.start + (code.keys[term.start] == "NOT")
            grouped = code.key(start) == "(" and code.after(start) == term.stop
            if grouped and code.key(start + 1) not in ("SELECT", "WITH", "TABLE"):
                self.condition(code.span(start), scope)
                continue
            uses = list(self._uses(term, scope))
            parts = [use.field for use in uses if use.field.secret and not self._is_whole(use)]
            self.computes |= any(use.field.secret for use in uses)
            if parts and not all(use.field.secret for use in uses):
                self.compared = parts[0].secret

    def _is_whole(self, use: _Use) -> bool:
        code = self.code
        before, after = code.key(use.first - 1), code.key(use.last + 1)
        function = code.enclosing[max(use.first, 0)] - 1
        in_a_call = code.is_name(function) and code.key(function) not in _KEYWORDS
        if not use.field.column or (before in ("(", ",") and after in (")", ",") and in_a_call):
            return False
        negated = after == "NOT" and code.key(use.last + 2) == "IN"
        return before in _BEFORE_AN_EQUAL and (negated or after in _AFTER_AN_EQUAL)

    def tables(self, span: range, scope: Scope) -> None:
        """Adds the items of a FROM to the scope."""
        code = self.code
        joins = {",", "JOIN", *(["STRAIGHT_JOIN"] if code.dialect.mysql_family else [])}
        for item in self.items(span, frozenset(joins)):
            rest = range(self._table(item, scope), item.stop)
            scope.reordered |= self.find(rest, "USING", "NATURAL") < rest.stop
            self._name_of_using(rest, scope)
            end = rest.stop
            while code.key(end - 1) in _JOINS or code.key(end - 1) in ("OUTER", "FULL"):
                end -= 1
            self.condition(range(self.find(rest, "ON"), end), scope)

    def _name_of_using(self, span: range, scope: Scope) -> None:
        """In `USING (a, b) AS j`, j is a row of those columns."""
        code = self.code
        for at in self.marks(span):
            label = code.after(at) + 1
            if (code.key(at - 1), code.key(label - 1)) == ("USING", "AS") and code.may_be_name(
                label
            ):
                names = (*self.names_in(at), "", "*")
                fields = unordered(each for each in scope.star() if each.name in names)
                scope.tables.append(Rows(frozenset([self.name(label)]), fields, starred=False))

    def _table(self, span: range, scope: Scope) -> int:
        """Returns where its alias ends."""
        code, at = self.code, span.start
        words = {"postgresql": ("LATERAL", "ONLY"), "mysql": ("LATERAL", "."), "mariadb": (".",)}
        while code.key(at) in words.get(scope.engine, ()) or self._is_modifier(at):
            at += 1
        at += 2 * (code.keys[at : at + 2] == ["ROWS", "FROM"])
        aliases, last = set(), max(self._path_end(at), at)
        fields: Fields = ()
        if code.key(at) in ("(", "{"):
            fields, end = self._bracketed(at, scope), code.after(at)
        elif code.may_be_name(at):
            aliases, end = {self.name(last)}, last + 1
            if code.key(end) == "(":
                secret = self.secret_in(code.span(end), scope)
                if scope.engine == "sqlite":  # a virtual table can be called
                    secret = secret or secret_of(self.read(at, last))
                fields = (Field("*", secret),) if secret else self._called(code, last) or (UNKNOWN,)
                end = code.after(end)
            else:
                fields = self.read(at, last)
        else:
            return at
        return self._aliased(range(end, span.stop), aliases, fields, scope)

    def _bracketed(self, bracket: int, scope: Scope) -> Fields:
        code, span = self.code, self.code.span(bracket)
        first = code.key(bracket + 1)
        is_compound = self.find(span, *_SET_OPERATIONS, "ORDER", "LIMIT") < span.stop
        if first in ("SELECT", "WITH", "VALUES", "TABLE") or (first == "(" and is_compound):
            return self.query(span, scope)
        inner = scope.inner()
        self.tables(span[code.keys[bracket] == "{" :], inner)
        # The join as a whole answers to `*`, and its tables to their own names.
        scope.tables += [table._replace(starred=False) for table in inner.tables]
        if scope.engine == "sqlite" and inner.tables[1:]:  # it renames a nested join's columns
            return (Field("*", secret_of(inner.star())),)
        return inner.star()

    def _aliased(self, span: range, aliases: set[str], fields: Fields, scope: Scope) -> int:
        code, at = self.code, span.start
        self._remember(fields)
        at += code.key(at) == "*"
        if code.key(at) == "PARTITION" and code.key(at + 1) == "(":
            at = code.after(at + 1)
        if code.keys[at : at + 2] == ["WITH", "ORDINALITY"]:
            at, fields = at + 2, (*fields, Field("ordinality"))
        labelled = code.key(at) == "AS"
        at += labelled
        goes_on = code.key(at) in _JOINS or (code.key(at), scope.engine) == ("OFFSET", "postgresql")
        if at < span.stop and code.may_be_name(at) and (labelled or not goes_on):
            aliases.add(self.name(at))
            at += 1
        clauses = range(at, self.find(range(at, span.stop), "ON"))
        if code.key(at) == "(" and at < span.stop:
            fields, at = renamed(fields, self.names_in(at)), code.after(at)
        scope.tables.append(Rows(frozenset(aliases), fields))
        self._remember(fields)
        self.secret_in(clauses, scope)  # TABLESAMPLE, OFFSET and the like compute too
        return at

    def read(self, first: int, last: int) -> Fields:
        """The columns of the table, view or WITH query that is named here."""
        code = self.code
        self.unread.discard(first)
        schema = code.name(last - 2) if last > first else None
        commons = [at for at in self._common_tables if self.name(at) == self.name(last)]
        choices: Sequence[Fields] = [self._memory.common.get(at, ()) for at in commons]
        if schema or not commons or first in self._stored_at:
            stored = self.stored(Reference(schema, code.name(last), first, last))
            choices = [stored] if schema else [stored, *choices]
            return either(choices) or (() if commons else (UNKNOWN,))
        return either(choices)
