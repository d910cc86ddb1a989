"""MySQL and MariaDB: what the names in a statement stand for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from opscli.db.guard import mysql_builtins as builtins
from opscli.db.guard.code import Code, Reference
from opscli.db.guard.programs import in_mysql_body, in_query
from opscli.db.guard.secret_catalogs import secret_columns
from opscli.db.guard.tables import MYSQL, MYSQL_ENDING, Table, mysql_table
from opscli.db.guard.unresolved import must_be_a_table, unresolved
from opscli.db.guard.verdict import VOUCH, Catalog, Concern, Source, is_vouched, secret_catalog
from opscli.db.guard.versioned_comments import confirm_comments
from opscli.db.lexer import Dialect, keywords, tokenize
from opscli.db.session import SqlError
from opscli.errors import Refused, nearest
from opscli.safety.policy import Policy

MOST_NAMES = 200
_SYS_DEFINERS = ("mysql.sys@localhost", "mariadb.sys@localhost")
_DEFINITIONS = keywords("CREATE ALTER DROP RENAME")
_BODY_STARTS = keywords("BEGIN RETURN IF CASE LOOP WHILE REPEAT FOR")
_FUNCTION = """SELECT {n}, routine_schema, routine_name, definer, NULL, 0, NULL, NULL
FROM information_schema.routines
WHERE routine_schema = {schema} AND routine_name = {name} AND routine_type = 'FUNCTION'"""
_VIEW = """SELECT view_definition, definer FROM information_schema.views
WHERE table_schema = {schema} AND table_name = {name}"""


def literal(text: str | None) -> str:
    """Reads the same in every quoting mode. No schema is the session's own."""
    if text is None:
        return "DATABASE()"
    if text.isascii() and text.replace("_", "").isalnum():
        return f"'{text}'"
    return f"_utf8mb4 x'{text[:200].encode(errors='replace').hex()}'"


def resolve(catalog: Catalog, source: Source, policy: Policy) -> Iterator[Concern | Source | Table]:
    code = source.code
    tables, calls = defaultdict(list), {}
    for relation in source.relations:
        schema = relation.schema or source.schema or catalog.schema
        if (schema or "").lower() in ("information_schema", "performance_schema"):
            yield from _server_table(code, str(schema), relation.name)
        elif relation.inserted or code.key(relation.last + 1) != "(":
            tables[schema, relation.name].append(relation)
            yield from _server_table(code, schema or "", relation.name)
    for call in _calls(code):
        if concern := _acting(code, call):
            yield concern
        elif not _is_certain(code, call):
            calls[call.schema or source.schema, call.name, bool(call.schema)] = call
    asked = [(MYSQL, *key) for key in tables] + [(_FUNCTION, *key[:2]) for key in calls]
    answers = ask(catalog, asked)
    for n, mentions in enumerate(tables.values()):
        if n in answers:
            yield mysql_table(answers[n])
            yield from _table(catalog, code, answers[n][0][1:5], policy)
        elif any(must_be_a_table(code, each) for each in mentions):
            yield from _unlisted(catalog, source, mentions[0])
    for n, call in enumerate(calls.values(), len(tables)):
        if n in answers:
            yield from _function(catalog, answers[n][0][1:5], policy)
        elif not is_vouched(policy.read.functions, call.schema or source.schema, call.name):
            yield from _not_stored(source, call)


def ask(
    catalog: Catalog, asked: Sequence[tuple[str, str | None, str]]
) -> dict[int, list[Sequence[Any]]]:
    """The rows of each question about a schema and a name, by its position."""
    if len(asked) > MOST_NAMES:
        raise Refused(
            "too_many_names",
            f"The statement names more than {MOST_NAMES} tables and stored functions.",
            "Split it into smaller statements.",
        )
    sql = "\nUNION ALL ".join(
        template.format(n=n, schema=literal(schema), name=literal(name))
        for n, (template, schema, name) in enumerate(asked)
    )
    rows = catalog.fetch(sql + MYSQL_ENDING) if asked else ()
    # Sorted here, because ORDER BY costs the server a temporary table.
    ordered = sorted(rows, key=lambda row: (int(row[0]), int(row[5])))
    return {int(n): list(same) for n, same in groupby(ordered, itemgetter(0))}


def _unlisted(catalog: Catalog, source: Source, relation: Reference) -> Iterator[Concern]:
    """Stored code may run with other rights. The caller's own typo is left to the server."""
    if source.kind == "statement":
        if source.code.key(0) in _DEFINITIONS:
            return
        try:
            catalog.fetch(
                f"SHOW COLUMNS FROM {_quoted(relation.schema or source.schema, relation.name)}"
            )
        except SqlError:
            return
    yield unresolved(str(relation), f"If it exists, grant SELECT and SHOW VIEW on {relation}. ")


def _quoted(*names: str | None) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names if name)


def _server_table(code: Code, schema: str, name: str) -> Iterator[Concern]:
    schema = schema.lower()
    if code.changes and secret_columns(code.dialect, schema, name):
        yield secret_catalog(f"mysql.{name}")
    elif schema in builtins.SERVER_SCHEMAS and not name.isascii():
        yield unresolved(f"{schema}.{name}")  # the server may take it for the unaccented name
    elif schema == "information_schema" and name.lower().endswith("_reset"):
        twin = name[: -len("_reset")]
        yield Concern("admin", f"reading {name} resets its counters", f"Read {twin} instead.")
    elif code.changes and schema in builtins.SERVER_SCHEMAS - {"information_schema"}:
        yield Concern("admin", f"{schema}.{name} belongs to the server itself")


def _table(
    catalog: Catalog, code: Code, row: Sequence[str], policy: Policy
) -> Iterator[Concern | Source]:
    schema, name, kind, engine = row
    yield from _server_table(code, schema, name)
    vouched = is_vouched(policy.read.functions, schema, name)
    if (engine or "").lower() in builtins.FOREIGN_ENGINES and not vouched:
        yield Concern("admin", f"the {engine} table {name} reaches outside the server", VOUCH)
    if kind != "VIEW":
        return
    rows = catalog.fetch(_VIEW.format(schema=literal(schema), name=literal(name)))
    definition, definer = rows[0] if rows else ("", "")
    if schema == "sys" and definer in _SYS_DEFINERS:
        return
    if definition:
        # The server stores a view in its own default spelling, whatever the mode.
        dialect = Dialect.of(code.dialect.engine, code.dialect.version)
        body = Code(tokenize(definition, dialect), dialect)
        concerns = list(in_query(body))
        if code.changes:
            concerns += [
                c for r in body.relations for c in _server_table(code, r.schema or "", r.name)
            ]
        yield Source(body, "view", f"the view {name}", schema, vouched, concerns)
    elif not vouched:
        yield Concern(
            "admin",
            f"this account may not see what the view {name} runs",
            f"Grant it SHOW VIEW on {schema}, or query the tables beneath. {VOUCH}",
        )


def _calls(code: Code) -> Iterator[Reference]:
    """Without the names whose parenthesis lists columns."""
    listing = code.common_tables.keys() | {table.last for table in code.relations if table.inserted}
    for call in code.calls:
        before = code.tokens[call.first - 1]
        follows_a_value = call.first and (before.key in ("AS", ")") or before.kind == "string")
        if call.last not in listing and not follows_a_value:
            yield call


def _acting(code: Code, call: Reference) -> Concern | None:
    name = call.name.lower()
    if call.schema:
        return None
    if name == "nextval":
        return Concern("rows", "NEXTVAL() advances a sequence")
    if name == "last_insert_id" and code.key(call.last + 2) != ")":
        return Concern("rows", "LAST_INSERT_ID() with an argument sets a value in the session")
    if name in builtins.ACTING:
        return Concern("admin", f"{name.upper()}() {builtins.ACTING[name]}")
    return None


def _is_certain(code: Code, call: Reference) -> bool:
    name, bracket = code.tokens[call.last : call.last + 2]
    # `count (x)`, with a space, calls a stored function of that name if there is one.
    exact = name.end == bracket.start or name.key.lower() in builtins.RESERVED
    return (
        name.kind == "word" and not call.schema and exact and name.key.lower() in builtins.CERTAIN
    )


def _not_stored(source: Source, call: Reference) -> Iterator[Concern]:
    name = call.name.lower() if call.name.isascii() else call.name
    # A view's text quotes the names of stored functions, which this account may not see.
    bare = source.kind == "statement" or source.code.tokens[call.last].kind == "word"
    listed = name in builtins.CERTAIN or name in builtins.USUAL
    if not call.schema and bare and (listed or name.startswith(builtins.USUAL_PREFIXES)):
        return
    if name.startswith(builtins.ACTING_PREFIXES):
        yield Concern("admin", f"{call}() administers the server")
        return
    close = nearest(name, builtins.CERTAIN | builtins.USUAL)
    yield Concern(
        "unknown",
        f"{call}() is neither a harmless built-in nor a stored function that this account can see",
        f"Did you mean {close[0].upper()}()? {VOUCH}" if close else VOUCH,
    )


def _function(catalog: Catalog, row: Sequence[str], policy: Policy) -> Iterator[Concern | Source]:
    schema, name, definer, _ = row
    if schema == "sys" and definer in _SYS_DEFINERS:
        return
    vouched = is_vouched(policy.read.functions, schema, name)
    # information_schema drops the escapes from a body's strings; SHOW CREATE keeps them.
    _, mode, text, *_ = catalog.fetch(f"SHOW CREATE FUNCTION {_quoted(schema, name)}")[0]
    confirm_comments(catalog, text or "")
    dialect = Dialect.of(catalog.dialect.engine, catalog.dialect.version, mode)
    whole = Code(tokenize(text or "", dialect), dialect)
    opening = whole.keys.index("(") if "(" in whole.keys else 0
    start = next((at for at in whole.siblings(opening) if whole.keys[at] in _BODY_STARTS), 0)
    if start and not dialect.oracle:
        parameters = {
            whole.name(at + (whole.keys[at] == "IN")).lower()
            for at in whole.siblings(opening + 1)
            if whole.keys[at - 1] in ("(", ",")
        }
        body = Code(whole.tokens[start:], dialect)
        concerns = list(in_mysql_body(body, parameters))
        yield Source(body, "function", f"{name}()", schema, vouched, concerns)
    elif not vouched:
        reason = "opscli cannot read" if text else "this account may not see"
        yield Concern("admin", f"{reason} the body of {name}()", VOUCH)
