"""From SQL to a verdict: by its shape, its clauses, and everything stored that it reaches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from opscli.db.guard import mysql, postgresql, sqlite
from opscli.db.guard.clauses import in_clauses, in_settings
from opscli.db.guard.code import Code
from opscli.db.guard.shape import Shape, lacks_where, shape_of
from opscli.db.guard.tables import Table
from opscli.db.guard.verdict import VOUCH, Catalog, Concern, Source, Statement
from opscli.db.guard.versioned_comments import confirm_comments
from opscli.db.lexer import Dialect, Piece, Token, split
from opscli.errors import Invalid, Refused
from opscli.safety.policy import Policy

MOST_SOURCES = 500
_RESOLVERS: dict[str, Callable[[Catalog, Source, Policy], Iterator[Concern | Source | Table]]] = {
    "mysql": mysql.resolve,
    "mariadb": mysql.resolve,
    "postgresql": postgresql.resolve,
    "sqlite": sqlite.resolve,
}


class _Remembering:
    """A script's statements mostly ask the catalog the same questions."""

    def __init__(self, session: Catalog) -> None:
        self.dialect = session.dialect
        self._session = session
        self._fetch = cache(session.fetch)

    @property
    def schema(self) -> str | None:
        return self._session.schema

    def fetch(self, sql: str, /) -> Sequence[Sequence[Any]]:
        return self._fetch(sql)


def judge(session: Catalog, sql: str, policy: Policy) -> list[Statement]:
    """One statement of any kind, or several that all change rows.

    Raises `Refused` for what does not run even under --write.
    """
    if session.dialect.mysql_family:
        confirm_comments(session, sql)
    pieces = split(sql, session.dialect)
    if not pieces:
        raise Invalid("empty_statement", "The SQL holds no statement.", "Give one, as: SELECT 1")
    shaped = [_shaped(piece, session.dialect) for piece in pieces]
    for _, shape in shaped if len(shaped) > 1 else ():
        _require_row_change(shape.effect, shape.reason or f"{shape.verb} changes no rows")
    catalog = _Remembering(session)
    statements = []
    for piece, (code, shape) in zip(pieces, shaped, strict=True):
        statements.append(statement := _judged(catalog, piece, code, shape, policy))
        if len(pieces) > 1:
            _require_row_change(statement.effect, statement.reason)
    return statements


def require_read(session: Catalog, sql: str, policy: Policy) -> Statement:
    statement = judge(session, sql, policy)[0]
    if statement.effect != "read":
        raise Refused(
            "not_a_read",
            f"Only a read can run here, and {statement.reason}.",
            statement.hint or "Give one SELECT that has no side effects.",
        )
    return statement


def _require_row_change(effect: str, reason: str) -> None:
    if effect != "rows":
        raise Refused(
            "several_statements",
            f"Several statements run together only if each just changes rows, but {reason}.",
            "Send one statement a call.",
        )


def _shaped(piece: Piece, dialect: Dialect) -> tuple[Code, Shape]:
    for token in piece.tokens:
        if token.kind == "broken":
            raise Refused(
                "unreadable_statement",
                f"The SQL cannot be read with certainty from character {token.start + 1} on.",
                "Close the quote or comment there; do not nest executable comments.",
            )
    code = Code(piece.tokens, dialect)
    shape = shape_of(code)
    return (Code(piece.tokens, dialect, query=False) if shape.names_only else code), shape


def _judged(catalog: Catalog, piece: Piece, code: Code, shape: Shape, policy: Policy) -> Statement:
    sources, reached = _look_through(catalog, Source(code, schema=shape.schema), policy)
    concerns = [*in_clauses(code), *in_settings(code, policy.limits.timeout), *reached]
    plans_safely = shape.only_plans and not code.dialect.mysql_family
    if shape.effect == "rows" or plans_safely:
        concerns = [concern for concern in concerns if concern.level != "rows"]
    for concern in concerns:
        if concern.level == "secret":
            raise Refused("secret_catalog", f"This never runs: {concern.reason}.", concern.hint)
    statement = Statement(
        sql=piece.sql,
        tokens=_from_start(piece),
        verb=shape.verb,
        effect=shape.effect,
        reason=shape.reason,
        unfiltered=shape.effect == "rows" and lacks_where(code),
        sources=sources,
        opaque=any(concern.level != "rows" for concern in reached),
    )
    if shape.effect == "admin" or not concerns:
        return statement
    known = next((concern for concern in concerns if concern.level != "unknown"), None)
    if known is None:
        raise Refused("unknown_function", f"Refused: {concerns[0].reason}.", concerns[0].hint)
    return replace(statement, effect="admin", reason=known.reason, hint=known.hint)


def _from_start(piece: Piece) -> Sequence[Token]:
    if not piece.start:
        return piece.tokens
    return [
        Token(kind, text, start - piece.start, end - piece.start, key)
        for kind, text, start, end, key in piece.tokens
    ]


def _look_through(
    catalog: Catalog, own: Source, policy: Policy
) -> tuple[list[Source], list[Concern]]:
    """Every source that the statement reaches, and what is wrong with them."""
    resolve = _RESOLVERS[catalog.dialect.engine]
    paths: list[tuple[Source, tuple[str, ...]]] = [(own, ())]
    seen = set()
    sources, concerns = [], []
    for source, path in paths:
        resolved = list(resolve(catalog, source, policy))
        sources.append(replace(source, tables=[it for it in resolved if isinstance(it, Table)]))
        for found in (*source.concerns, *(it for it in resolved if not isinstance(it, Table))):
            if isinstance(found, Concern):
                if found.level == "secret" or not source.excused:
                    concerns.append(_along(path, found))
                continue
            found = replace(found, excused=found.excused or source.excused)
            place = found.schema, found.scope
            identity = found.name, place, found.excused, tuple(found.code.tokens)
            if identity not in seen:
                seen.add(identity)
                paths.append((found, (*path, found.name)))
        if len(paths) > MOST_SOURCES:
            raise Refused(
                "too_deep",
                f"The statement reaches more than {MOST_SOURCES} views and functions.",
                "Query the tables beneath them.",
            )
    return sources, concerns


def _along(path: tuple[str, ...], concern: Concern) -> Concern:
    if not path:
        return concern
    reason = f"it uses {', which uses '.join(path[:4])}, where {concern.reason}"
    if concern.level == "secret":
        return replace(concern, reason=reason)
    hint = concern.hint if VOUCH in concern.hint else VOUCH
    return Concern("rows" if concern.level == "rows" else "admin", reason, hint)
