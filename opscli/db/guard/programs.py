"""The bodies of stored functions: is each statement in them of a kind that only reads?"""

from collections.abc import Iterator

from opscli.db.guard.clauses import in_clauses
from opscli.db.guard.code import QUERIES, Code
from opscli.db.guard.verdict import Concern
from opscli.db.lexer import keywords

# Words that come before a statement, and those whose condition runs up to another word.
_LEADS = keywords("BEGIN ELSE LOOP REPEAT EXCEPTION")
_MYSQL_CONDITIONS = dict.fromkeys(["IF", "ELSEIF", "WHEN", "CASE"], "THEN") | {
    "WHILE": "DO",
    "FOR": "DO",
}
_PLPGSQL_CONDITIONS = dict.fromkeys(["IF", "ELSIF", "ELSEIF", "WHEN", "CASE"], "THEN") | {
    "WHILE": "LOOP",
    "FOR": "LOOP",
    "FOREACH": "LOOP",
}
_SHARED = QUERIES | keywords("; END RETURN OPEN FETCH CLOSE GET")
_MYSQL_READS = _SHARED | keywords("DECLARE LEAVE ITERATE UNTIL SIGNAL RESIGNAL DO")
_PLPGSQL_READS = _SHARED | keywords("RAISE ASSERT PERFORM NULL EXIT CONTINUE MOVE")
_PLPGSQL_COMMANDS = keywords("EXECUTE EXPLAIN CALL CREATE")  # these can follow FOR or RETURN


def in_query(code: Code, *, into_variables: bool = False) -> Iterator[Concern]:
    """For a view, an expression, or any part of a function."""
    for at in code.changes:
        yield _runs(code, at)
    yield from in_clauses(code, into_variables=into_variables)


def in_sql_body(code: Code) -> Iterator[Concern]:
    """For PostgreSQL's LANGUAGE sql."""
    yield from in_query(code)
    for at in _starts(code):
        if code.keys[at : at + 2] == ["BEGIN", "ATOMIC"]:
            at += 2
        if code.key(at) not in QUERIES | {";", "RETURN", "END", "SHOW"}:
            yield _runs(code, at)


def in_plpgsql_body(code: Code) -> Iterator[Concern]:
    yield from in_query(code, into_variables=True)
    yield from (_runs(code, at) for at, key in enumerate(code.keys) if key in _PLPGSQL_COMMANDS)
    declaring = False
    for at in _starts(code):
        while True:
            key = code.key(at)
            if key in ("<<", "#"):  # a label, or an option for the compiler
                at += 3
            elif key in ("DECLARE", "BEGIN"):
                declaring, at = key == "DECLARE", at + 1
            elif declaring or (past := _past_lead(code, at, _PLPGSQL_CONDITIONS)) == at:
                break
            else:
                at = past
        if not (declaring or key in _PLPGSQL_READS or _assigns(code, at)):
            yield _runs(code, at)


def _assigns(code: Code, at: int) -> bool:
    at += 1
    while code.key(at) in (".", "["):
        at = at + 2 if code.key(at) == "." else code.after(at)
    return code.key(at) in (":=", "=")


def in_mysql_body(code: Code, parameters: set[str]) -> Iterator[Concern]:
    yield from in_query(code, into_variables=True)
    variables = set(parameters)
    for at in _starts(code):
        while (past := _past_mysql_lead(code, at)) != at:
            at = past
        key = code.key(at)
        if key == "DECLARE":
            variables.update(code.name(index).lower() for index in _listed(code, at + 1))
        if key == "SET":
            targets = [at + 1, *(i + 1 for i in code.siblings(at) if code.keys[i] == ",")]
            if not all(_sets_one_of(code, target, variables) for target in targets):
                yield Concern("admin", "SET changes a setting or a variable of the session")
        elif key not in _MYSQL_READS:
            yield _runs(code, at)
    for at, key in enumerate(code.keys[:-1]):
        if key == "INTO" and code.tokens[at + 1].kind == "variable":
            yield Concern("admin", "INTO sets a variable of the session")


def _sets_one_of(code: Code, at: int, variables: set[str]) -> bool:
    named = code.is_name(at) and code.name(at).lower() in variables
    return named and code.key(at + 1) in ("=", ":=")


def _listed(code: Code, at: int) -> Iterator[int]:
    while code.is_name(at):
        yield at
        if code.key(at + 1) != ",":
            return
        at += 2


def _past_mysql_lead(code: Code, at: int) -> int:
    if code.key(at + 1) == ":":
        return at + 2
    if code.keys[at : at + 3] == ["BEGIN", "NOT", "ATOMIC"]:
        return at + 3
    if code.key(at) == "DECLARE" and code.key(at + 2) == "HANDLER":
        at += 3
        while code.key(at) in ("FOR", ","):
            long_form = code.key(at + 1) in ("NOT", "SQLSTATE")
            at += 2 + long_form + (long_form and code.key(at + 2) == "VALUE")
        return at
    return _past_lead(code, at, _MYSQL_CONDITIONS)


def _past_lead(code: Code, at: int, conditions: dict[str, str]) -> int:
    if code.key(at) in _LEADS:
        return at + 1
    if ending := conditions.get(code.key(at)):
        cases = 0
        for index in code.siblings(at + 1):
            key = code.keys[index]
            if key == ending and not cases:
                return index + 1
            cases += (key == "CASE") - (key == "END")
    return at


def _starts(code: Code) -> list[int]:
    return [0, *(at + 1 for at, key in enumerate(code.keys) if key == ";")]


def _runs(code: Code, at: int) -> Concern:
    return Concern("admin", f"it runs {code.key(at) or code.tokens[at].text[:40]}")
