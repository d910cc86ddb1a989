"""What a write sets off beyond its own rows: cascades, and changes that cannot roll back."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from opscli.db.guard import Statement
from opscli.db.preview import cells
from opscli.db.preview.catalog import Column, ForeignKey, Table, Tables
from opscli.db.preview.cells import ExactRow
from opscli.db.preview.change import Change, changes_in
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.phrases import relations_in
from opscli.db.session import Session
from opscli.errors import Refused
from opscli.wording import listed


@dataclass(frozen=True)
class Cascade:
    key: ForeignKey
    child: Table
    action: str
    deletes: bool


@dataclass
class Reach:
    """The rows that cascades reach, each counted once."""

    rows: dict[Table, set[object]] = field(default_factory=dict)
    whole: bool = True

    @property
    def total(self) -> int:
        return sum(map(len, self.rows.values()))


def cascades_from(tables: Tables, table: Table, updated: Collection[str] | None) -> list[Cascade]:
    """The keys that act when these columns change or, with None, when a row is deleted."""
    if updated is not None and table.indexed is not None and table.indexed.isdisjoint(updated):
        return []
    found = []
    for key in tables.children(table):
        action = key.on_delete if updated is None else key.on_update
        if not action or (updated is not None and set(key.referred).isdisjoint(updated)):
            continue
        if child := tables.find((key.schema, key.table)):
            found.append(Cascade(key, child, action, updated is None and action == "CASCADE"))
    return found


def first_cascades(tables: Tables, change: Change) -> list[Cascade]:
    deletes = change.verb == "DELETE" or change.clauses.on_conflict == "replace"
    found = cascades_from(tables, change.table, None) if deletes else []
    if change.assignments:
        found += cascades_from(tables, change.table, change.touched)
    return found


def all_cascades(tables: Tables, change: Change) -> list[Cascade]:
    found = first_cascades(tables, change)
    for cascade in found:  # which grows
        found += [each for each in _onward(tables, cascade) if each not in found]
    return found


def _onward(tables: Tables, cascade: Cascade) -> list[Cascade]:
    return cascades_from(tables, cascade.child, None if cascade.deletes else cascade.key.columns)


def reach(tables: Tables, change: Change, most: int, *, locks: bool = False) -> Reach:
    """Follows the keys row by row, so that cycles and diamonds come out right. Stops past `most`.

    The statement's own condition is run as it stands: the caller has judged it.
    """
    session, found = tables.session, Reach()
    if not (first := first_cascades(tables, change)):
        return found
    if change.verb == "INSERT":
        raise Unavailable("the rows that it replaces are known only when it runs")
    change.require_predictable()

    def lock(table: Table) -> str:
        return cells.locking(session, table) if locks else ""

    columns = _needed(change.table, first)
    reads = [cells.reading(session, column, change.ref(column)) for column in columns]
    sql = change.select(reads) + change.ending(most + 1) + lock(change.table)
    roots = list(cells.rows_of(session, sql, columns))
    found.whole = len(roots) <= most
    own = set(_identities(change.table, roots))
    followed: set[object] = {(change.table, each) for each in own if change.verb == "DELETE"}
    waiting = deque((cascade, columns, roots) for cascade in first)
    while waiting:
        cascade, parent_columns, parents = waiting.popleft()
        child, onward = cascade.child, _onward(tables, cascade)
        columns = _needed(child, onward) or child.named(cascade.key.columns)
        referred, values = _referred(cascade.key, parent_columns, parents)
        for condition in referring(session, cascade.key, referred, values):
            rest = f"{condition} LIMIT {most + 1}{lock(child)}"
            sql = cells.select(session, child, columns, rest)
            rows = list(cells.rows_of(session, sql, columns))
            fresh = []
            for identity, row in zip(_identities(child, rows), rows, strict=True):
                if child is not change.table or identity not in own:
                    found.rows.setdefault(child, set()).add(identity)
                visit = (child if cascade.deletes else id(cascade.key), identity)
                if visit not in followed:
                    followed.add(visit)
                    fresh.append(row)
            if found.total > most:
                found.whole = False
                return found
            waiting.extend((each, columns, fresh) for each in onward if fresh)
    return found


def _referred(
    key: ForeignKey, columns: Sequence[Column], rows: Sequence[ExactRow]
) -> tuple[list[Column], set[ExactRow]]:
    names = [column.name for column in columns]
    places = [names.index(name) for name in key.referred]
    return [columns[at] for at in places], {tuple(row[at] for at in places) for row in rows}


def referring(
    session: Session, key: ForeignKey, referred: Sequence[Column], values: Collection[ExactRow]
) -> Iterator[str]:
    """Conditions that between them hold for the child's rows that refer to one of `values`."""
    # The values are in the form of the parent's columns, whose types may differ a little.
    columns = [
        Column(name, parent.type, parent.form, charset=parent.charset)
        for name, parent in zip(key.columns, referred, strict=True)
    ]
    for batch in cells.in_batches([value for value in values if None not in value]):
        yield cells.matching(session, columns, batch)


def _needed(table: Table, cascades: Sequence[Cascade]) -> list[Column]:
    """Its key first, then the columns that the cascades start from."""
    names = chain(*table.keys[:1], *(cascade.key.referred for cascade in cascades))
    return table.named(list(dict.fromkeys(names)))


def _identities(table: Table, rows: Sequence[ExactRow]) -> list[object]:
    if table.keys:
        return [row[: len(table.keys[0])] for row in rows]
    return [object() for _ in rows]


def cascaded(tables: Tables, statement: Statement, most: int) -> int:
    """The rows that foreign keys will delete or update, locked. Counting stops past `most`."""
    try:
        changes = [(it, first_cascades(tables, it)) for it in changes_in(statement, tables)]
    except Unavailable:
        return 0  # no row change of a table, or one that the server will reject
    children = sorted({cascade.child.label for _, found in changes for cascade in found})
    try:
        if children and statement.effect != "rows":
            raise Unavailable(statement.reason)
        return sum(reach(tables, change, most, locks=True).total for change, _ in changes)
    except Unavailable as why:
        raise Refused(
            "cannot_count_rows",
            f"It cascades to {listed(children)}, and those rows cannot be counted: {why}.",
            "Use a plain UPDATE or DELETE that names its rows.",
        ) from why


def written(tables: Tables, statement: Statement) -> list[Table]:
    """The tables that it changes or, where it is not understood, all that it names."""
    try:
        return [change.table for change in changes_in(statement, tables)]
    except Unavailable:
        return named(tables, statement)


def named(tables: Tables, statement: Statement) -> list[Table]:
    relations = relations_in(statement.tokens, tables.session.dialect)
    names = list(dict.fromkeys(relation.parts for relation in relations))
    return list(dict.fromkeys(filter(None, map(tables.find, names[:100]))))
