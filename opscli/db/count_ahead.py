"""Counts a statement's rows before it runs, with no locks, so that a large one is never started."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from opscli.db.guard import Statement
from opscli.db.preview.binding import select_rows
from opscli.db.preview.catalog import Tables
from opscli.db.preview.catalog.table import ROW_VERBS
from opscli.db.preview.change import Change, changes_in
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.effects import first_cascades, reach
from opscli.db.preview.phrases import dotted, items_of, key_at, position
from opscli.db.preview.volatility import has_effects
from opscli.db.session import SqlError, WriteSession


def count_ahead(
    session: WriteSession, tables: Tables, statement: Statement, most: int
) -> tuple[int, int]:
    """At least how many rows it changes and cascades to. Counting stops past `most`.

    What cannot be counted is left to the count that the write takes as it runs.
    """
    own = cascaded = 0
    changes: list[Change] = []
    for part in _parts(statement):
        with suppress(Unavailable):
            changes += changes_in(part, tables)
    for change in changes:
        clauses = change.clauses
        if clauses.may_skip or has_effects([*change.choosing, *change.reached_by(change.choosing)]):
            continue
        own += len(clauses.rows)
        few = clauses.rows or _names_one_row(change) or (clauses.limit or most + 1) <= most
        # On MySQL the write's own count follows the keys beforehand.
        cascades = not session.dialect.mysql_family and first_cascades(tables, change)
        if few and not cascades:
            continue
        with _harmless_to_fail(session):
            if not few:
                rows = select_rows(change, ["1 AS one"], most + 1)
                own += session.fetch(f"SELECT count(*) FROM ({rows}) AS opscli_first")[0][0]
            if cascades and own <= most:
                cascaded += reach(tables, change, most).total
    return own, cascaded


def _parts(statement: Statement) -> Iterator[Statement]:
    """The statement, or a change that begins its WITH. A later one may depend on that."""
    tokens = statement.tokens
    if statement.effect == "rows":
        yield statement
    elif key_at(tokens, 0) == "WITH" and key_at(tokens, 1) != "RECURSIVE" and not statement.opaque:
        rest = tokens[position(tokens, ["AS"]) :]
        first = rest[position(rest, ["("]) + 1 : position(rest, [")"])]
        if key_at(first, 0) in ROW_VERBS:
            yield replace(statement, tokens=first, verb=first[0].key)


def _names_one_row(change: Change) -> bool:
    """Its condition gives each column of a key a constant, which saves the round trip."""
    where = change.clauses.where
    if change.joins or position(where, ("OR", "XOR", "||", "|", "BETWEEN", "CASE")) < len(where):
        return False
    fixed = set()
    for item in items_of(where, "AND"):
        name, end = dotted(item, 0, change.dialect)
        rest = item[end:]
        if name and len(rest) == 2 and rest[0].key == "=" and rest[1].kind in ("number", "string"):
            fixed.add(name[-1].lower())
    return any(fixed.issuperset(map(str.lower, key)) for key in change.table.keys)


@contextmanager
def _harmless_to_fail(session: WriteSession) -> Iterator[None]:
    """The statement itself has the better error, or needs no right to read."""
    aborts = session.engine == "postgresql"  # any error ends its transaction
    if aborts:
        session.execute("SAVEPOINT opscli_count")
    try:
        yield
    except Unavailable:
        pass
    except SqlError as error:
        if error.number == "1213":  # a deadlock has rolled back the statements before it
            raise
        if aborts:
            session.execute("ROLLBACK TO SAVEPOINT opscli_count")
    if aborts:
        session.execute("RELEASE SAVEPOINT opscli_count")
