"""What one statement does to one table, and the SELECTs that find the same rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from opscli.db.guard import Statement
from opscli.db.guard.verdict import Source
from opscli.db.lexer import Dialect, tokenize
from opscli.db.preview.catalog import Column, Table, Tables
from opscli.db.preview.clauses import Assignment, Clauses, Unavailable, clauses_of
from opscli.db.preview.phrases import (
    Phrase,
    Relation,
    dotted,
    items_of,
    key_at,
    names_in,
    outermost,
    position,
    relation_at,
    relations_in,
    text_of,
)
from opscli.db.preview.volatility import chance_in, is_repeatable
from opscli.db.session import Session

SET_OPERATORS = ("UNION", "EXCEPT", "INTERSECT")


@dataclass(frozen=True, eq=False)
class Change:
    session: Session
    clauses: Clauses
    table: Table
    alias: str
    assignments: Sequence[Assignment]
    # The views and functions that the statement reaches.
    stored: Sequence[Source]

    @property
    def verb(self) -> str:
        return self.clauses.verb

    @property
    def dialect(self) -> Dialect:
        return self.session.dialect

    @property
    def events(self) -> list[str]:
        """The kinds of trigger that it can fire."""
        further = {"update": ["UPDATE"], "replace": ["DELETE"]}
        return [self.verb, *further.get(self.clauses.on_conflict, ())]

    @cached_property
    def joins(self) -> bool:
        if self.verb == "INSERT" or not self.dialect.mysql_family:
            return bool(self.clauses.others)
        return _is_join(self.clauses)

    @cached_property
    def assigned(self) -> Mapping[Column, Phrase | None]:
        """Each column that is set, with its expression where a SELECT would give the same."""
        found: dict[Column, Phrase | None] = {}
        self.require_columns()
        for each in self.assignments:
            [column] = self.table.named(each.name[-1:])
            value = each.value if each.value and self.repeats(each.value) else None
            # MySQL assigns from left to right, so an expression sees the new values before it.
            if value and found and self.dialect.mysql_family:
                moved = [other for other in self.table.columns if other in found or other.generated]
                if names_in(value, self.dialect) & {other.name.lower() for other in moved}:
                    value = None
            found[column] = value
        return found

    @cached_property
    def touched(self) -> set[str]:
        """The columns that an UPDATE may change, the server's own doing included."""
        return {
            column.name
            for column in self.table.columns
            if column in self.assigned or column.generated or column.auto_updated
        }

    @cached_property
    def inserted(self) -> list[Column]:
        if (names := self.clauses.columns) is None:
            columns = [column for column in self.table.columns if not column.invisible]
            if self.dialect.engine == "sqlite":
                columns = [column for column in columns if not column.generated]
            return columns[: len(self.clauses.rows[0])] if self.clauses.rows else columns
        self.require_columns()
        return self.table.named(names)

    @cached_property
    def choosing(self) -> Phrase:
        """The parts of the statement that decide which rows it changes."""
        clauses = self.clauses
        joined = clauses.tables if self.joins and not clauses.others else clauses.others
        return [*clauses.ctes, *joined, *clauses.where, *clauses.order, *clauses.query]

    @cached_property
    def is_ordered(self) -> bool:
        """Its ORDER BY leaves no ties."""
        named = set()
        for item in items_of(self.clauses.order):
            parts, end = dotted(item, 0, self.dialect)
            if parts and all(token.key in ("ASC", "DESC") for token in item[end:]):
                named.add(parts[-1].lower())
        return any(named.issuperset(map(str.lower, key)) for key in self.table.keys)

    @cached_property
    def is_local(self) -> bool:
        """Whether a row matches depends on that row alone."""
        alone = not self.joins and not relations_in(self.choosing, self.dialect)
        steady = self.repeats(self.choosing) and not self.reached_by(self.choosing)
        return alone and steady and self.clauses.limit is None

    @property
    def is_rewritten(self) -> bool:
        return any(each.before and self.verb in each.events for each in self.table.triggers)

    @property
    def removed(self) -> set[str] | None:
        """The columns whose values it or its undoing takes away; None for whole rows."""
        return self.touched if self.verb == "UPDATE" else None

    @property
    def source_stays(self) -> bool:
        """An INSERT's query, read again after it, gives the rows that it gave the INSERT."""
        query = self.clauses.query
        read = names_in([*self.choosing, *self.reached_by(self.choosing)], self.dialect)
        fires = any("INSERT" in each.events for each in self.table.triggers)
        plain = key_at(query, 0) == "SELECT" and position(query, SET_OPERATORS) == len(query)
        current = plain or not self.dialect.mysql_family
        return current and not fires and self.table.name.lower() not in read

    def with_current_source(self) -> "Change":
        """On MySQL only a locking read sees the rows that an INSERT's query saw."""
        if not self.dialect.mysql_family:
            return self
        query = tokenize(f"{text_of(self.clauses.query)} LOCK IN SHARE MODE", self.dialect)
        return replace(self, clauses=replace(self.clauses, query=query))

    def reached_by(self, phrase: Phrase) -> Phrase:
        """The text of the stored code, if the phrase uses any."""
        names = names_in(phrase, self.dialect)
        if not any(names & set(re.split(r"[ .(]", each.name.lower())) for each in self.stored):
            return ()
        tokens = (token for source in self.stored for token in source.code.tokens)
        return [token for token in tokens if token.kind != "variable"]

    def repeats(self, phrase: Phrase) -> bool:
        return is_repeatable([*phrase, *self.reached_by(phrase)])

    @property
    def chance(self) -> str:
        return chance_in([*self.choosing, *self.reached_by(self.choosing)])

    def require_predictable(self) -> None:
        """Raises unless a SELECT finds the rows that the statement is given to change."""
        if self.table.is_view:
            raise Unavailable(f"{self.table.label} is a view")
        if self.table.unpredictable:
            raise Unavailable(self.table.unpredictable)
        if chance := self.chance:
            raise Unavailable(f"{chance} may choose other rows each time")

    def require_columns(self) -> None:
        for name in (*(self.clauses.columns or ()), *(each.name[-1] for each in self.assignments)):
            if not self.table.column(name):
                raise Unavailable(f"{self.table.label} has no column {name}")

    def ref(self, column: Column) -> str:
        return self.session.quote(self.alias, column.name)

    def select(self, expressions: Sequence[str], condition: str = "") -> str:
        """Each row that an UPDATE or DELETE matches, once. `ending` gives its order and limit."""
        clauses = self.clauses
        source, where = text_of(clauses.tables), text_of(clauses.where)
        if clauses.others:
            where = f"EXISTS (SELECT 1 FROM {text_of(clauses.others)}{_where(where)})"
        elif self.joins:
            if not self.table.keys:
                raise Unavailable(f"{self.table.label} has no key to tell joined rows apart")
            key = ", ".join(map(self.ref, self.table.named(self.table.keys[0])))
            where = f"({key}) IN (SELECT {key} FROM {source}{_where(where)})"
            name = self.session.quote(self.table.schema, self.table.name)
            source = f"{name} AS {self.session.quote(self.alias)}"
        if condition:
            where = f"({where}) AND ({condition})" if where else condition
        return self._query(expressions, f" FROM {source}{_where(where)}")

    def select_joined(self, expressions: Sequence[str]) -> str:
        """With the joined tables in scope, so a row comes once for each of its matches."""
        clauses = self.clauses
        source = ", ".join(map(text_of, filter(None, (clauses.tables, clauses.others))))
        return self._query(expressions, f" FROM {source}{_where(text_of(clauses.where))}")

    def ending(self, most: int) -> str:
        clauses = self.clauses
        order = f" ORDER BY {text_of(clauses.order)}" if clauses.order else ""
        return f"{order} LIMIT {most if clauses.limit is None else min(most, clauses.limit)}"

    def select_values(self, expressions: Sequence[str]) -> str:
        return self._query(expressions, "")

    def select_source(self, expressions: Sequence[str]) -> str:
        """From the query of an INSERT, whose columns `source_ref` names."""
        ctes = text_of(self.clauses.ctes)
        names = ", ".join(map(self.source_ref, self.inserted))
        source = f"opscli_source ({names}) AS ({text_of(self.clauses.query)})"
        start = f"{ctes}," if ctes else "WITH"
        return f"{start} {source} SELECT {', '.join(expressions)} FROM opscli_source"

    def source_ref(self, column: Column) -> str:
        return f"opscli_{self.inserted.index(column)}"

    def _query(self, expressions: Sequence[str], rest: str) -> str:
        return f"{text_of(self.clauses.ctes)} SELECT {', '.join(expressions)}{rest}".lstrip()


def as_stored(column: Column, expression: str) -> str:
    return (column.stored or "{}").replace("{}", f"({expression})")


def _where(condition: str) -> str:
    return f" WHERE {condition}" if condition else ""


def _is_join(clauses: Clauses) -> bool:
    joiner = position(clauses.tables, (",", "JOIN", "STRAIGHT_JOIN"))
    return joiner < len(clauses.tables) or key_at(clauses.tables, 0) == "("


def changes_in(statement: Statement, tables: Tables) -> list[Change]:
    """One for each table that the statement names to change. Only MySQL can have several."""
    session = tables.session
    dialect = session.dialect
    clauses = clauses_of(statement, dialect)
    shadowed = names_in([token for _, token in outermost(clauses.ctes)], dialect)

    def change(relation: Relation | None, assignments: Sequence[Assignment]) -> Change:
        if relation is None or (len(relation.parts) == 1 and relation.parts[0].lower() in shadowed):
            raise Unavailable("the table that it changes is not understood")
        if not (table := tables.find(relation.parts)):
            raise Unavailable(f"there is no table {'.'.join(relation.parts)}")
        return Change(session, clauses, table, relation.alias, assignments, statement.sources[1:])

    if not dialect.mysql_family or clauses.verb == "INSERT" or not _is_join(clauses):
        return [change(relation_at(clauses.tables, 0, dialect), clauses.assignments)]
    listed = relations_in(clauses.tables, dialect, listing=True)
    joined = {relation.alias: relation for relation in listed if not relation.nested}
    if clauses.verb == "DELETE":
        return [change(joined.get(name[-1]) if name else None, ()) for name in clauses.deleted]

    def owner(assignment: Assignment) -> str:
        if len(assignment.name) > 1:
            return assignment.name[-2]
        found = ((alias, tables.find(relation.parts)) for alias, relation in joined.items())
        return next((alias for alias, it in found if it and it.column(assignment.name[0])), "")

    by_owner: dict[str, list[Assignment]] = {}
    for assignment in clauses.assignments:
        by_owner.setdefault(owner(assignment), []).append(assignment)
    return [change(joined.get(alias), assignments) for alias, assignments in by_owner.items()]


def only(changes: Sequence[Change]) -> Change:
    if len(changes) != 1:
        raise Unavailable("it changes several tables at once")
    return changes[0]
