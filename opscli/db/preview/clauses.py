"""An UPDATE, DELETE or INSERT, cut into its clauses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from opscli.db.guard import Statement
from opscli.db.lexer import Dialect
from opscli.db.preview.phrases import (
    MODIFIERS,
    Phrase,
    dotted,
    inside,
    items_of,
    key_at,
    outermost,
    position,
    relation_at,
)

_VERBS = ("UPDATE", "DELETE", "INSERT", "REPLACE")


class Unavailable(Exception):
    """Something cannot be known exactly. The argument says why, as a clause."""


@dataclass(frozen=True)
class Assignment:
    name: tuple[str, ...]
    value: Phrase | None  # None where it is no expression of its own: DEFAULT, or `a[1] = …`


@dataclass(frozen=True, kw_only=True)
class Clauses:
    verb: str  # REPLACE is an INSERT
    ctes: Phrase
    # The table that changes. On MySQL, a whole list of joins, which holds it.
    tables: Phrase
    deleted: Sequence[tuple[str, ...]] = ()  # which of those joined tables lose rows
    others: Phrase = ()  # FROM or USING, on PostgreSQL and SQLite
    where: Phrase = ()
    order: Phrase = ()
    limit: int | None = None
    assignments: Sequence[Assignment] = ()
    # An INSERT's columns (None: all of them), and its rows or else its query.
    columns: Sequence[str] | None = None
    rows: Sequence[Sequence[Phrase | None]] = ()
    query: Phrase = ()
    on_conflict: Literal["", "ignore", "update", "replace"] = ""
    conflict_where: bool = False  # DO UPDATE has a condition
    returns: bool = False
    returning_at: int = 0  # the offset in the text where RETURNING ends, or would go

    @property
    def may_skip(self) -> bool:
        """It may leave out rows that it is given."""
        return self.on_conflict == "ignore" or self.conflict_where


def clauses_of(statement: Statement, dialect: Dialect) -> Clauses:
    tokens = [token for token in statement.tokens if token.kind != "hint"]
    start = position(tokens, (*_VERBS, "SELECT", "MERGE"))
    if statement.verb not in _VERBS or key_at(tokens, start) != statement.verb:
        raise Unavailable("only a plain UPDATE, DELETE or INSERT can be followed row by row")
    ctes = tokens[:start]
    if any(
        token.key in (*_VERBS[:3], "MERGE") and key_at(ctes, at + 1) != "("
        for at, token in enumerate(ctes)
    ):
        raise Unavailable("its WITH clause changes or locks rows too")
    at = start + 1
    words = {statement.verb}
    while key_at(tokens, at) in MODIFIERS - {"ONLY"} or key_at(tokens, at) == "OR":
        at += 1 + (tokens[at].key == "OR")
        words.add(key_at(tokens, at - 1))
    body = tokens[at:]
    if _is_temporal(body):
        raise Unavailable("it changes periods or history, not plain rows")
    returning = position(body, ["RETURNING"])
    common = Clauses(
        verb="INSERT" if statement.verb == "REPLACE" else statement.verb,
        ctes=ctes,
        tables=(),
        on_conflict="replace" if "REPLACE" in words else "ignore" if "IGNORE" in words else "",
        returns=returning < len(body),
        returning_at=tokens[-1].end,
    )
    if common.verb == "INSERT":
        return _insert(common, body[:returning], dialect)
    # SQLite alone has RETURNING ahead of ORDER BY and LIMIT.
    tail = position(body, ("ORDER", "LIMIT"))
    if dialect.engine == "sqlite" and tail:
        common = replace(common, returning_at=body[tail - 1].end)
    ending = body[tail:] if returning < tail else body[tail:returning]
    common = _ordered(common, ending)
    body = body[: min(tail, returning)]
    where = position(body, ["WHERE"])
    common = replace(common, where=body[where + 1 :])
    if [token.key for token in common.where[:2]] == ["CURRENT", "OF"]:
        raise Unavailable("it changes the row of a cursor")
    return (_update if common.verb == "UPDATE" else _delete)(common, body[:where], dialect)


def _is_temporal(body: Phrase) -> bool:
    """MariaDB's DELETE HISTORY and FOR PORTION OF."""
    keys = [token.key for token in body[:8]]
    return keys[:2] == ["HISTORY", "FROM"] or ("FOR", "PORTION") in pairwise(keys)


def _ordered(common: Clauses, ending: Phrase) -> Clauses:
    limit = position(ending, ["LIMIT"])
    count = ending[limit + 1 :]
    if count and not (len(count) == 1 and count[0].text.isascii() and count[0].text.isdigit()):
        raise Unavailable("its LIMIT is not one plain number")
    return replace(common, order=ending[2:limit], limit=int(count[0].text[:30]) if count else None)


def _update(common: Clauses, body: Phrase, dialect: Dialect) -> Clauses:
    set_at = position(body, ["SET"])
    rest = body[set_at + 1 :]
    from_at = position(rest, ["FROM"])
    return replace(
        common,
        tables=body[:set_at],
        assignments=_assignments(rest[:from_at], dialect),
        others=rest[from_at + 1 :],
    )


def _delete(common: Clauses, body: Phrase, dialect: Dialect) -> Clauses:
    from_at = position(body, ["FROM"])
    deleted, tables = body[:from_at], body[from_at + 1 :]
    using = position(tables, ["USING"])
    if not dialect.mysql_family:
        return replace(common, tables=tables[:using], others=tables[using + 1 :])
    if not deleted and using < len(tables):
        deleted, tables = tables[:using], tables[using + 1 :]
    names = [dotted(item, 0, dialect)[0] for item in items_of(deleted)]
    return replace(common, tables=tables, deleted=names)


def _assignments(phrase: Phrase, dialect: Dialect) -> list[Assignment]:
    found = []
    for item in items_of(phrase):
        equals = position(item, ("=", ":="))
        names, values = [item[:equals]], [item[equals + 1 :]]
        if (several := inside(names[0])) is not None:
            row = inside(values[0][key_at(values[0], 0) == "ROW" :]) or ()
            names = items_of(several)
            values = [()] * len(names) if _is_query(row) else items_of(row)
        if len(names) != len(values):
            raise Unavailable("its SET clause is not understood")
        for name, value in zip(names, values, strict=True):
            parts, end = dotted(name, 0, dialect)
            if not parts:
                raise Unavailable("its SET clause is not understood")
            # On PostgreSQL a dot names a field of the column, and on MySQL the column's table.
            if not dialect.mysql_family and (len(parts) > 1 or end < len(name)):
                found.append(Assignment(parts[:1], None))
            else:
                found.append(Assignment(parts, _expression(value)))
    return found


def _expression(phrase: Phrase) -> Phrase | None:
    return phrase if phrase and [token.key for token in phrase] != ["DEFAULT"] else None


def _is_query(phrase: Phrase) -> bool:
    return key_at(phrase, 0) in ("SELECT", "WITH", "TABLE", "VALUES", "(")


def _insert(common: Clauses, body: Phrase, dialect: Dialect) -> Clauses:
    body = body[key_at(body, 0) == "INTO" :]
    if not (target := relation_at(body, 0, dialect)):
        raise Unavailable("its table is not understood")
    common, rest = _upsert(replace(common, tables=body[: target.end]), body[target.end :], dialect)
    if key_at(rest, 0) == "(" and not _is_query(rest[1:]):
        end = position(rest, [")"])
        names = [dotted(item, 0, dialect) for item in items_of(rest[1:end])]
        if not all(len(parts) == 1 for parts, _ in names) or len(rest[1:end]) > 2 * len(names):
            raise Unavailable("it fills parts of columns")
        common, rest = replace(common, columns=[parts[0] for parts, _ in names]), rest[end + 1 :]
    if key_at(rest, 0) == "OVERRIDING":
        if key_at(rest, 1) == "USER":
            raise Unavailable("it overrides its own values")
        rest = rest[3:]
    if key_at(rest, 0) == "DEFAULT":
        return replace(common, columns=[], rows=[[]])
    if key_at(rest, 0) == "SET":
        given = _assignments(rest[1 : position(rest, ["AS"])], dialect)
        row = [each.value for each in given]
        return replace(common, columns=[each.name[-1] for each in given], rows=[row])
    if key_at(rest, 0) in ("VALUES", "VALUE"):
        listed = items_of(rest[1 : position(rest, ["AS"])])
        rows = [inside(item[key_at(item, 0) == "ROW" :]) for item in listed]
        if rows and None not in rows:
            values = [[_expression(item) for item in items_of(row or ())] for row in rows]
            return replace(common, rows=values, columns=common.columns if values[0] else [])
    return replace(common, query=rest)


def _upsert(common: Clauses, rest: Phrase, dialect: Dialect) -> tuple[Clauses, Phrase]:
    """Takes ON CONFLICT or ON DUPLICATE KEY off the end."""
    for at, token in outermost(rest):
        if token.key == "ON" and key_at(rest, at + 1) in ("CONFLICT", "DUPLICATE"):
            update = at + position(rest[at:], ["UPDATE"])
            if update == len(rest):
                return replace(common, on_conflict=common.on_conflict or "ignore"), rest[:at]
            changes = rest[update + 1 + (key_at(rest, update + 1) == "SET") :]
            assigned = _assignments(changes[: position(changes, ("WHERE", "ON"))], dialect)
            where = position(changes, ["WHERE"]) < len(changes)
            common = replace(common, on_conflict="update", conflict_where=where)
            return replace(common, assignments=assigned), rest[:at]
    return common, rest
