"""Every way in which one piece of SQL could reach a hidden column of the tables that it names.

A value leaves its table by its column's name, by a `*`, or with the whole row. Only a `*` that
goes straight into the result is let through, so no hidden value is ever renamed, and the result
can be masked by name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opscli.db.guard.code import Code, Reference
from opscli.db.hidden.catalogs import STATEMENT_COLUMNS
from opscli.db.hidden.columns import Guarded, fold
from opscli.db.hidden.mask import hidden_use
from opscli.db.lexer import keywords

_AFTER_A_TABLE = keywords("""
    WHERE JOIN INNER LEFT RIGHT CROSS NATURAL ON USING GROUP ORDER HAVING LIMIT UNION
""")
_SET_OPERATIONS = keywords("UNION INTERSECT EXCEPT MINUS")
_AFTER_A_STAR = keywords("FROM , ) ; INTO AS ORDER LIMIT")
_BEFORE_A_QUERY = keywords("; ( ) AS ALL DISTINCT EXPLAIN ANALYZE VERBOSE") | _SET_OPERATIONS
_ROW_IDS = keywords("rowid oid _rowid_ _rowid")
_SYSTEM_COLUMNS = keywords("ctid xmin xmax cmin cmax tableoid")
_CLAUSES = keywords("SELECT FROM SET WHERE RETURNING UPDATE ON ORDER GROUP VALUES")


@dataclass(frozen=True)
class _Table:
    reference: Reference
    guarded: Guarded
    alias: int | None  # the index of its alias, or of a keyword that might be one
    names: frozenset[str]  # what it may go by


def shown_tables(
    code: Code, guarded: Mapping[Reference, Guarded], *, outermost: bool
) -> list[Guarded]:
    """The tables whose hidden columns the result holds. Refuses any other use of them."""
    tables = [_table(code, reference, found) for reference, found in guarded.items()]
    if "NATURAL" in code.keys:
        raise hidden_use("NATURAL JOIN may compare one", "Join with ON, on other columns.")
    direct = outermost and not any(
        key in _SET_OPERATIONS and not depth
        for key, depth in zip(code.keys, code.depths, strict=True)
    )
    shown = []
    for at, table in (*_stars(code, tables), *_mentions(code, tables)):
        if not (direct and _goes_into_the_result(code, at)):
            raise hidden_use(f"{_describe(code, at, table)} cannot be masked where it stands")
        shown.append(table.guarded)
    return shown


def _describe(code: Code, at: int, table: _Table) -> str:
    if code.keys[at] in ("*", "TABLE"):
        return f"{code.keys[at]} over {table.reference}, which has some,"
    return f"{table.reference}.{code.name(at)}"


def _table(code: Code, reference: Reference, guarded: Guarded) -> _Table:
    at = reference.last + 1
    if code.key(reference.first - 1) == "IN" or (code.key(0) == "COPY" and reference.first == 1):
        raise hidden_use(f"this takes whole rows of {reference}, which has some")
    at += code.key(at) == "*"
    if code.dialect.mysql_family and code.key(at) == "PARTITION":
        at = code.after(at + 1)
    at += code.key(at) == "AS"
    names = {fold(reference.name)}
    alias = at if code.may_be_name(at) and code.key(at) not in _AFTER_A_TABLE else None
    if alias is not None:
        names.add(fold(code.name(at)))
    if code.dialect.engine == "postgresql":
        renames = alias is not None and code.key(at + 1) == "(" and code.key(at) != "SET"
        if (renames and not reference.inserted) or (reference.bracketed and _is_named(code, at)):
            raise hidden_use(f"an alias renames the columns of {reference}, which has some")
        if "RETURNING" in code.keys or "CONFLICT" in code.keys:
            names |= {"old", "new", "excluded"}
    return _Table(reference, guarded, alias, frozenset(names))


def _is_named(code: Code, at: int) -> bool:
    """Whether a join around `at` has an alias, as in `(a JOIN b ON …) j`."""
    for opener in range(at, -1, -1):
        closer = code.partner.get(opener, -1)
        if code.key(opener) == "(" and closer >= at:
            if code.key(opener + 1) in ("SELECT", "WITH"):
                return False
            if code.is_name(closer + 1) and code.key(closer + 1) not in _AFTER_A_TABLE | {"FULL"}:
                return True
    return False


def _qualifier(code: Code, at: int) -> str | None:
    """What stands before the dot: "" if that is no name, and None if there is no dot."""
    if code.key(at - 1) != ".":
        return None
    return fold(code.name(at - 2)) if code.may_be_name(at - 2) else ""


def _could_mean(code: Code, qualifier: str | None, table: _Table) -> bool:
    """A qualifier clears a table only if it is known to stand for another."""
    if not qualifier or qualifier in table.names or len(qualifier.encode(errors="replace")) > 59:
        return True
    # MariaDB's FOR SYSTEM_TIME can part a table from its alias.
    return (
        table.alias is not None and code.keys[table.alias] == "FOR" and "SYSTEM_TIME" in code.keys
    )


def _stars(code: Code, tables: list[_Table]) -> Iterator[tuple[int, _Table]]:
    for table in tables:
        at = table.reference.first - 1 - (code.key(table.reference.first - 2) == "TABLE")
        if (
            code.key(at) == "TABLE"
            and (
                code.key(at - 1) in _BEFORE_A_QUERY or code.key(0) in ("INSERT", "REPLACE", "WITH")
            )
            and code.keys[:2] != ["ANALYZE", "TABLE"]
        ):
            yield at, table
    for at, scope in code.star_scopes.items():
        qualifier = _qualifier(code, at)
        if qualifier is None and (code.key(at + 1) not in _AFTER_A_STAR or code.key(at - 1) == "("):
            continue  # a product, or count(*)
        if code.keys[max(at - 3, 0) : at + 2] == ["EXISTS", "(", "SELECT", "*", "FROM"]:
            rest = {code.keys[index] for index in code.siblings(at)}
            if rest.isdisjoint(_SET_OPERATIONS | {"GROUP", "ORDER"}):
                continue
        returning = not code.depths[at] and _clause(code, at) == "RETURNING"
        for table in tables:
            in_scope = returning or table.reference.scope == scope
            if in_scope if qualifier is None else _could_mean(code, qualifier, table):
                if table.reference.bracketed and code.dialect.engine == "sqlite":
                    raise hidden_use("SQLite renames the columns of a join in parentheses")
                yield at, table


def _mentions(code: Code, tables: list[_Table]) -> Iterator[tuple[int, _Table]]:
    """Refuses each, but for the text of statements, which may be selected plainly."""
    defining = {at for r in code.relations for at in range(r.first, r.last + 1)}
    postgresql = code.dialect.engine == "postgresql"
    for at in range(len(code)):
        if not _is_column_name(code, at):
            continue
        name, qualifier = fold(code.name(at)), _qualifier(code, at)
        name = name[:63] if postgresql else name
        for table in tables:
            guarded = table.guarded
            if not _could_mean(code, qualifier, table):
                continue
            if name in guarded.hidden or (name in _ROW_IDS - guarded.columns and not postgresql):
                if guarded.statements and name in STATEMENT_COLUMNS:
                    yield at, table
                elif not _is_assigned(code, at):
                    raise hidden_use(f"this uses {table.reference}.{code.name(at)}")
            elif postgresql and at not in defining and _is_whole_row(code, at, table, tables):
                raise hidden_use(f"{code.name(at)} takes whole rows of {table.reference}")


def _is_column_name(code: Code, at: int) -> bool:
    if code.key(at + 1) == ".":
        return False
    if code.is_name(at):
        return True
    return code.may_be_name(at) and (code.key(at - 1) == "." or "USING" in code.keys)


def _is_whole_row(code: Code, at: int, table: _Table, tables: list[_Table]) -> bool:
    name = fold(code.name(at))
    if code.name(at) in table.guarded.columns or any(at == each.alias for each in tables):
        return False
    if _qualifier(code, at) in table.names:  # `c.to_json` is to_json(c)
        return name not in table.guarded.columns | _SYSTEM_COLUMNS
    is_keyword = table.alias is not None and code.keys[at] == code.keys[table.alias] in _CLAUSES
    return name in table.names and code.key(at - 1) != "." and not is_keyword


def _clause(code: Code, at: int) -> str:
    """The keyword that opened the clause that `at` is in, outside all brackets."""
    for index in range(at - 1, -1, -1):
        if code.keys[index] in _CLAUSES and not code.depths[index]:
            return code.keys[index]
    return ""


def _is_assigned(code: Code, at: int) -> bool:
    """Writing to a hidden column shows nothing of it."""
    if not code.changes:
        return False
    for table in code.relations:
        end = code.after(table.last + 1)
        listed = table.inserted and code.key(table.last + 1) == "(" and table.last < at < end
        if listed and all(
            code.is_name(i) and code.key(i + 1) in (",", ")")
            for i in range(table.last + 2, end - 1, 2)
        ):
            return True
    first = at - 2 if code.key(at - 1) == "." else at
    starts = code.key(first - 1) in ("SET", ",", "UPDATE") and code.key(at + 1) == "="
    return starts and not code.depths[at] and _clause(code, at) in ("SET", "UPDATE")


def _goes_into_the_result(code: Code, at: int) -> bool:
    clause = _clause(code, at)
    reads = not code.changes and code.key(0) in ("SELECT", "WITH", "TABLE", "EXPLAIN")
    if code.depths[at] or (reads and "INTO" in code.keys):
        return False
    if code.key(0) == "EXPLAIN" and code.dialect.mysql_family:
        return False  # the plan quotes a row that it finds by its key
    if code.keys[at] == "TABLE":
        return reads
    first = at
    while code.key(first - 1) == ".":
        first -= 2
    alone = code.key(first - 1) in ("SELECT", "RETURNING", ",", "ALL") or (
        code.dialect.mysql_family and code.key(first - 1).startswith(("SQL_", "STRAIGHT_"))
    )
    distinct = any(
        code.keys[index] in ("DISTINCT", "DISTINCTROW") and code.key(index - 1) not in ("IS", "NOT")
        for index in code.siblings(0)
    )
    placed = (clause == "RETURNING" and bool(code.changes)) or (clause == "SELECT" and reads)
    plain = code.key(at + 1) in ("FROM", ",", ";") and (first == at or code.may_be_name(first))
    return placed and alone and plain and not distinct


def positions(code: Code) -> frozenset[int]:
    """The numbers that may stand for a column in ORDER BY or GROUP BY."""
    found = set()
    ordering = False
    for at, (token, depth) in enumerate(zip(code.tokens, code.depths, strict=True)):
        if not depth and token.key in ("BY", "LIMIT", "HAVING", "SELECT"):
            ordering = token.key == "BY"
        if ordering and token.kind == "number" and code.key(at - 1) in ("BY", ",", "(", "+", "-"):
            if "." in token.text:
                continue
            joined = code.is_name(at + 1) and code.tokens[at + 1].start == token.end  # 0x4, 0_4
            if joined or not token.text.isdecimal() or len(token.text) > 18:
                raise hidden_use(f"{token.text} may be the position of one", "Order by a name.")
            found.add(int(token.text))
    return frozenset(found)
