"""What kind of statement this is, going by its first words."""

from dataclasses import dataclass

from opscli.db.guard.code import QUERIES, Code
from opscli.db.guard.sqlite import pragma_reads
from opscli.db.guard.verdict import Effect
from opscli.db.lexer import keywords
from opscli.errors import Refused, nearest

_CHANGES = keywords("INSERT UPDATE DELETE REPLACE MERGE")
_TRANSACTIONS = keywords("BEGIN START COMMIT ROLLBACK SAVEPOINT RELEASE END ABORT")
_ADMINISTRATION = {
    "changes the schema or an account": "CREATE ALTER DROP RENAME COMMENT IMPORT SECURITY",
    "empties a table": "TRUNCATE",
    "changes rights": "GRANT REVOKE REASSIGN",
    "changes a setting": "SET RESET USE DISCARD PRAGMA",
    "runs code that may do anything": "CALL DO EXECUTE BEGIN BINLOG IF CASE LOOP WHILE REPEAT FOR",
    "takes or releases locks": "LOCK UNLOCK BACKUP HANDLER CHECK",
    "rewrites storage or statistics": "ANALYZE ANALYSE OPTIMIZE REPAIR VACUUM REINDEX CLUSTER "
    "REFRESH CHECKPOINT",
    "reads or writes outside the database": "COPY LOAD ATTACH DETACH CLONE",
    "ends another session's work": "KILL",
    "keeps state in the session": "PREPARE DEALLOCATE DECLARE FETCH MOVE CLOSE LISTEN UNLISTEN GET",
    "signals others": "NOTIFY SIGNAL RESIGNAL",
    "administers the server": "FLUSH PURGE CHANGE START STOP INSTALL UNINSTALL SHUTDOWN RESTART "
    "CACHE XA COMMIT ROLLBACK",
}
_DOES = {verb: does for does, verbs in _ADMINISTRATION.items() for verb in verbs.split()}
_MYSQL_EXPLAIN_OPTIONS = keywords("ANALYZE EXTENDED PARTITIONS")


@dataclass(frozen=True)
class Shape:
    verb: str
    effect: Effect
    reason: str = ""
    only_plans: bool = False  # EXPLAIN without ANALYZE
    names_only: bool = False  # it describes the tables that it names, and reads none of them
    schema: str | None = None  # EXPLAIN FOR SCHEMA


def shape_of(code: Code) -> Shape:
    verb, engine = code.key(0), code.dialect.engine
    if verb in QUERIES or verb in _CHANGES:
        return _data_statement(code, 0)
    _refuse_transaction_control(code)
    if code.dialect.mysql_family and (shape := _mysql_read(code)):
        return shape
    if verb == "EXPLAIN":
        return _explain(code)
    if verb == "SHOW" or (verb == "PRAGMA" and engine == "sqlite" and pragma_reads(code)):
        return Shape(verb, "read", names_only=True)
    if verb == "COPY" and engine == "postgresql" and _copies_out(code):
        return Shape(verb, "read")
    if verb in _DOES:
        return Shape(verb, "admin", f"{verb} {_DOES[verb]}")
    close = nearest(verb, ["SELECT", "SHOW", "EXPLAIN", "WITH", *_CHANGES, *_DOES])
    raise Refused(
        "unknown_statement",
        f"No SQL statement begins with {code.tokens[0].text[:40] if code.tokens else 'a hint'}.",
        f"Did you mean {close[0]}?"
        if close
        else "A client's own commands do not work here. Try opscli db tables or db describe.",
    )


def _data_statement(code: Code, start: int) -> Shape:
    if not code.changes and code.key(start) not in _CHANGES:
        return Shape(
            code.key(start) if code.key(start) in ("VALUES", "TABLE") else "SELECT", "read"
        )
    outermost = [code.keys[at] for at in code.changes if code.depths[at] == 0]
    verb = code.key(start) if code.key(start) in _CHANGES else next(iter(outermost), "SELECT")
    if code.changes and (code.dialect.engine == "postgresql" and code.depths[code.changes[0]]):
        # The server reports the outer statement's rows alone, so no row guard could hold.
        reason = f"{code.keys[code.changes[0]]} inside WITH changes rows that go uncounted"
        return Shape(verb, "admin", reason)
    before = range(start, code.changes[0] if code.changes else 0)
    if any(code.keys[at] == "SELECT" and not code.depths[at] for at in before):
        return Shape("SELECT", "admin", "INTO stores the result on the server")  # 1 insert INTO t
    return Shape(verb, "rows", f"{verb} changes data")


def lacks_where(code: Code) -> bool:
    return any(
        all(code.keys[index] != "WHERE" for index in code.siblings(at))
        for at in code.changes[:100]
        if code.keys[at] in ("UPDATE", "DELETE")
    )


def _refuse_transaction_control(code: Code) -> None:
    verb, second = code.key(0), code.key(1)
    other_meaning = (
        second == "PREPARED"
        or (verb == "START" and second != "TRANSACTION")
        or (verb, second, code.key(2)) == ("BEGIN", "NOT", "ATOMIC")
    )
    if (verb in _TRANSACTIONS and not other_meaning) or (verb, second) in (
        ("PREPARE", "TRANSACTION"),
        ("XA", "START"),
        ("XA", "BEGIN"),
    ):
        raise Refused(
            "transaction_control",
            f"{verb} controls the transaction, which opscli opens and ends itself.",
            "Leave it out: a script of row changes already runs in one transaction.",
        )


def _mysql_read(code: Code) -> Shape | None:
    verb, second = code.key(0), code.key(1)
    if verb == "HELP" or (verb, second) == ("XA", "RECOVER"):
        return Shape(verb, "read", names_only=True)
    if (verb, second) == ("SET", "STATEMENT") and not code.changes:
        start = next((at + 1 for at in code.siblings(2) if code.keys[at] == "FOR"), 0)
        return Shape("SELECT", "read") if code.key(start) in QUERIES else None
    if verb == "CHECKSUM":
        return Shape(verb, "read")
    explained = QUERIES - {"TABLE"} | _CHANGES | {"FORMAT"}
    if verb in ("DESC", "DESCRIBE") or (verb == "ANALYZE" and second in explained):
        return _explain(code)
    return None


def _explain(code: Code) -> Shape:
    start, runs = _explained(code)
    mysql, key = code.dialect.mysql_family, code.key(start)
    if code.dialect.engine == "postgresql" and key in ("CREATE", "DECLARE") and not runs:
        return Shape("EXPLAIN", "read", only_plans=True)
    schema = None
    if mysql and key == "FOR" and code.key(start + 1) in ("SCHEMA", "DATABASE"):
        schema = code.name(start + 2) if code.is_name(start + 2) else None
        start += 3 if schema else 0
        key = code.key(start)
    if key not in QUERIES and key not in _CHANGES:
        describes = start == 1 and len(code) <= 5 and key != "FOR"
        if mysql and (describes or code.keys[start:-1] == ["FOR", "CONNECTION"]):
            return Shape("DESCRIBE" if describes else "EXPLAIN", "read", names_only=True)
        return Shape("EXPLAIN", "admin", f"EXPLAIN of {key or 'this'} can take effect")
    inner = _data_statement(code, start)
    if inner.effect == "read":
        return Shape("EXPLAIN", "read", only_plans=not runs, schema=schema)
    if runs:
        return Shape("EXPLAIN", "admin", "ANALYZE runs the change that it explains")
    if mysql:
        raise Refused(
            "explain_of_write",
            f"This server explains {inner.verb} only where it may also write.",
            f"Preview it instead: opscli db query --dry-run '{inner.verb} …'",
        )
    return Shape("EXPLAIN", "read", only_plans=True)


def _explained(code: Code) -> tuple[int, bool]:
    """Where the explained statement begins, and whether it is run."""
    if code.dialect.engine == "sqlite":
        return (3 if code.key(1) == "QUERY" else 1), False
    at = 1
    if code.dialect.mysql_family:
        while code.key(at) in _MYSQL_EXPLAIN_OPTIONS or code.keys[at : at + 2] == ["FORMAT", "="]:
            at += 3 if code.key(at) == "FORMAT" else 1
        return at, "ANALYZE" in code.keys[:at]
    if code.key(1) == "(" and code.key(2) not in QUERIES:
        at = code.after(1)
    while code.key(at) in ("ANALYZE", "ANALYSE", "VERBOSE"):
        at += 1
    switched_on = (
        code.tokens[index + 1].text.lower().strip("'") not in ("false", "off", "0")
        for index in range(1, min(at, len(code) - 1))
        if code.is_name(index) and code.name(index) in ("analyze", "analyse")
    )
    return at, any(switched_on)


def _copies_out(code: Code) -> bool:
    direction = next((at for at in code.siblings(1) if code.keys[at] in ("TO", "FROM")), 0)
    to_client = code.keys[direction : direction + 2] == ["TO", "STDOUT"]
    return to_client and not code.changes and code.key(1) != "BINARY"
