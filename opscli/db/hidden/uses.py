"""Every way in which one piece of SQL could reach a hidden column of the tables that it names.

A value leaves its table by its column's name, by a `*`, or with the whole row. A `*` is let through
only into the result, or into a subquery that is then guarded like the table. So no hidden value is
ever renamed, and the result can be masked by name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.secret_catalogs import tests_presence
from opscli.db.guard.verdict import Catalog, Source
from opscli.db.hidden.catalogs import plan_quotes_rows
from opscli.db.hidden.columns import Guarded, row_functions
from opscli.db.hidden.mask import hidden_use
from opscli.db.hidden.places import Places
from opscli.db.hidden.scope import SYSTEM_COLUMNS
from opscli.db.lexer import keywords
from opscli.safety.hiding import fold

MOST_TABLES = 50
_AFTER_A_TABLE = keywords("""
    WHERE JOIN INNER LEFT RIGHT CROSS NATURAL ON USING GROUP ORDER HAVING LIMIT UNION
""")
_AFTER_A_STAR = keywords("FROM , ) ; INTO AS ORDER LIMIT")
_ACTS_ON_TABLES = keywords("ALTER DROP TRUNCATE LOCK ANALYZE OPTIMIZE REPAIR CHECK GRANT COMMENT")
_ROW_IDS = keywords("rowid oid _rowid_ _rowid")  # other names for an integer key


@dataclass(frozen=True)
class _Table:
    reference: Reference
    guarded: Guarded
    alias: int | None  # the index of its alias, or of a keyword that might be one
    names: frozenset[str] | None  # what it may go by, where that is known
    # A subquery's other columns are not known, so a name after its dot is checked against these.
    row_functions: frozenset[str] | None = None

    def could_be(self, qualifier: str | None) -> bool:
        return not qualifier or self.names is None or qualifier in self.names


def shown_tables(
    session: Catalog, source: Source, guarded: Mapping[Reference, Guarded]
) -> list[Guarded]:
    """The tables whose hidden columns the result holds. Refuses any other use of them."""
    code, outermost = source.code, source.kind == "statement"
    if "NATURAL" in code.keys:
        raise hidden_use("NATURAL JOIN may compare one", "Join with ON, on other columns.")
    tables = [_table(code, *each) for each in islice(guarded.items(), MOST_TABLES + 1)]
    places = Places(code, plan_quotes_rows=plan_quotes_rows(session, code))
    followed = set()
    while len(tables) <= MOST_TABLES:
        shown = set()
        _refuse_mentions(code, places, tables)
        for at, table in _stars(code, places, tables):
            if outermost and places.goes_into_the_result(at):
                shown.add(table.guarded)
                continue
            bracket = places.subquery_selecting(at) if outermost else None
            if (bracket, table.guarded) in followed:
                continue
            if bracket is None or (carriers := _carriers(code, bracket)) is None:
                what = code.tokens[at].text
                raise hidden_use(f"{what} of {table.reference} cannot be masked where it stands")
            followed.add((bracket, table.guarded))
            tables += _subqueries(session, code, carriers[: MOST_TABLES + 1], table.guarded)
            break
        else:
            return list(shown)
    raise hidden_use(f"this names their tables over {MOST_TABLES} times", "Split it up.")


def _carriers(code: Code, bracket: int) -> list[Reference] | None:
    """Where the rows of a subquery come in as a table. None if they become anything else."""
    if derived := code.derived_tables.get(bracket):
        return None if derived.bracketed else [derived]
    for at, body in code.common_tables.items():
        if body == bracket and code.key(at + 1) == "AS":
            name, inside = fold(code.name(at)), code.span(body)
            # A query that is used inside itself has a UNION, so there the name is a table's.
            return [r for r in code.relations if fold(r.name) == name and r.first not in inside]
    return None


def _subqueries(
    session: Catalog, code: Code, carriers: list[Reference], guarded: Guarded
) -> Iterator[_Table]:
    postgresql = code.dialect.engine == "postgresql"
    functions = frozenset(row_functions(session, code) if postgresql else ())
    for reference in carriers:
        table = _table(code, reference, guarded)
        if table.alias is not None and code.key(table.alias + 1) == "(":
            raise hidden_use(f"an alias renames the columns of {reference}, which has some")
        nameless = table.alias is None and reference.first in code.derived_tables
        yield replace(table, names=None if nameless else table.names, row_functions=functions)


def _table(code: Code, reference: Reference, guarded: Guarded) -> _Table:
    before = code.key(reference.first - 1)
    if before == "IN" or (before == "COPY" and code.key(reference.last + 1) != "("):
        raise hidden_use(f"this takes whole rows of {reference}, which has some")
    at = reference.last + 1
    at += code.key(at) == "*"
    if code.dialect.mysql_family and code.key(at) == "PARTITION":
        at = code.after(at + 1)
    at += code.key(at) == "AS"
    postgresql = code.dialect.engine == "postgresql"
    is_keyword = code.key(at) in _AFTER_A_TABLE or (postgresql and _continues(code, at, reference))
    aliased = code.may_be_name(at) and (code.key(at - 1) == "AS" or not is_keyword)
    names = {fold(reference.name), fold(code.name(at))} if aliased else {fold(reference.name)}
    renames = postgresql and aliased and code.key(at + 1) == "(" and not reference.inserted
    if renames or (reference.bracketed and _is_in_a_named_join(code, at)):
        raise hidden_use(f"an alias renames the columns of {reference}, which has some")
    if postgresql and code.changes:
        names |= {"old", "new"}
        if "RETURNING" in code.keys and code.key(code.keys.index("RETURNING") + 1) == "WITH":
            raise hidden_use(f"RETURNING WITH renames the rows of {reference}, which has some")
    # MariaDB's FOR SYSTEM_TIME parts a table from its alias.
    known = code.keys[at : at + 2] != ["FOR", "SYSTEM_TIME"]
    return _Table(reference, guarded, at if aliased else None, frozenset(names) if known else None)


def _continues(code: Code, at: int, table: Reference) -> bool:
    """Whether the word after a PostgreSQL table goes on with the statement."""
    if code.key(0) in _ACTS_ON_TABLES and not code.depths[table.first]:
        return True
    if table.inserted or (code.key(at) == "SET" and code.key(table.first - 1) == "UPDATE"):
        return True
    return code.key(at) in ("RETURNING", "FOR", "EXCEPT", "INTERSECT", "OFFSET", "FETCH", "FULL")


def _is_in_a_named_join(code: Code, at: int) -> bool:
    """As in `(a JOIN b ON …) j`."""
    for opener in range(at - 1, -1, -1):
        closer = code.partner.get(opener, -1)
        if code.keys[opener] == "(" and closer >= at:
            if code.key(opener + 1) in ("SELECT", "WITH"):
                return False
            following = code.key(closer + 1)
            joins = following in ("FULL", "STRAIGHT_JOIN") and code.dialect.engine != "sqlite"
            if code.may_be_name(closer + 1) and following not in _AFTER_A_TABLE and not joins:
                return True
    return False


def _qualifier(code: Code, at: int) -> str | None:
    """What stands before the dot: "" if that is no name, and None if there is no dot."""
    if code.key(at - 1) != ".":
        return None
    return fold(code.name(at - 2)) if code.may_be_name(at - 2) else ""


def _stars(code: Code, places: Places, tables: list[_Table]) -> Iterator[tuple[int, _Table]]:
    for table in tables:
        at = table.reference.first - 1
        while code.key(at) in ("ONLY", "(", ".") or (code.key(0) == "CHECKSUM" and at > 1):
            at -= 1
        if code.key(at) == "TABLE" and (code.depths[at] or code.key(0) not in _ACTS_ON_TABLES):
            yield at, table
    for at, scope in code.star_scopes.items():
        qualifier = _qualifier(code, at)
        if qualifier is None and (code.key(at + 1) not in _AFTER_A_STAR or code.key(at - 1) == "("):
            continue  # a product, or count(*)
        if places.only_tests_existence(at):
            continue
        for table in tables:
            reference = table.reference
            in_scope = reference.scope == scope and (not reference.inserted or places.returns(at))
            if in_scope if qualifier is None else table.could_be(qualifier):
                if reference.bracketed and code.dialect.engine == "sqlite":
                    raise hidden_use("SQLite renames the columns of a join in parentheses")
                yield at, table


def _refuse_mentions(code: Code, places: Places, tables: list[_Table]) -> None:
    postgresql = code.dialect.engine == "postgresql"
    defining = {table.reference.last for table in tables} | {table.alias for table in tables}
    defining |= code.common_tables.keys()
    reaches = [places.reach(table.reference.first) for table in tables]
    joins_by_name = "USING" in code.keys
    for at in range(len(code)):
        string_as_name = code.may_be_name(at) and (code.key(at - 1) == "." or joins_by_name)
        labels = code.key(at - 1) == "AS" or places.labels_a_call(at) or code.key(at + 1) == "."
        if labels or not (code.is_name(at) or string_as_name):
            continue
        name, qualifier = fold(code.name(at)), _qualifier(code, at)
        for table, reach in zip(tables, reaches, strict=True):
            guarded = table.guarded
            if not table.could_be(qualifier) or not (at in reach or places.may_move(at)):
                continue
            is_key = name in _ROW_IDS and name not in guarded.columns and not postgresql
            if name in guarded.hidden or is_key:
                if not (
                    places.is_assigned(at) or (guarded.presence_shows and tests_presence(code, at))
                ):
                    raise hidden_use(f"this uses {table.reference}.{code.name(at)}")
            elif postgresql and at not in defining and _is_whole_row(code, at, table):
                raise hidden_use(f"{code.name(at)} takes whole rows of {table.reference}")


def _is_whole_row(code: Code, at: int, table: _Table) -> bool:
    name = code.name(at)
    if table.row_functions is not None:
        bare = _qualifier(code, at) is None
        return fold(name) in (table.names or ()) if bare else name in table.row_functions
    if name in table.guarded.columns:
        return False
    if _qualifier(code, at):  # `c.to_json` is to_json(c)
        return fold(name) not in table.guarded.columns | SYSTEM_COLUMNS
    return fold(name) in (table.names or ())
