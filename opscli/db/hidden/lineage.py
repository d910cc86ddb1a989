"""Follows a statement through all that it reaches, and says how to mask what comes back."""

from opscli.db.guard.code import Reference
from opscli.db.guard.verdict import Catalog, Source, Statement
from opscli.db.hidden import catalogs
from opscli.db.hidden.columns import Guarded, guarded_tables
from opscli.db.hidden.mask import Mask, hidden_use
from opscli.db.hidden.places import positions
from opscli.db.hidden.uses import renamed_statements, shown_tables
from opscli.errors import Refused
from opscli.safety.policy import Policy

# Statements that can return rows from code or text that the guard has not read.
_UNTRACEABLE = ("CALL", "DO", "EXECUTE", "BEGIN", "SET", "HANDLER", "FETCH", "COPY", "IF", "FOR")


def masking(session: Catalog, statement: Statement, policy: Policy) -> Mask:
    """Raises `Refused` if the statement uses a hidden column in a way that cannot be masked."""
    passwords = statement.effect == "admin" or any(
        catalogs.may_mention_passwords(session, source) for source in statement.sources
    )
    secret = _password_columns(session, statement)
    own, *reached = statement.sources
    if not policy.read.hide:
        sorted_by = positions(own.code) if secret else frozenset()
        return Mask(hidden=secret, passwords=passwords, positions=sorted_by)
    for source in reached:
        try:
            # A table's own rules show nothing, and that view is guarded as a table.
            if source.kind != "rule" and source.name != "the view pg_stat_statements":
                _shown(session, source, policy)
        except Refused as refusal:
            reason = f"{source.name} reads one"
            raise hidden_use(reason, "Query the tables beneath it instead.") from refusal
    shown = _shown(session, own, policy)
    hidden = {name for table in shown for name in table.hidden}
    statements = catalogs.STATEMENT_COLUMNS & {
        name for table in shown if table.statements for name in table.hidden
    }
    statements -= {name for table in shown if not table.statements for name in table.hidden}
    if any(table.statements for table in shown):
        statements |= set(renamed_statements(own.code).values()) - hidden
    if statement.verb == "SHOW":
        hidden, statements = set(catalogs.VALUE_COLUMNS), frozenset({"info", "query"})
    untraceable = statement.effect == "admin" and statement.verb in _UNTRACEABLE
    return Mask(
        hidden=secret | (hidden - statements),
        statements=statements,
        everything=statement.opaque or untraceable,
        passwords=passwords,
        positions=positions(own.code) if shown or secret else frozenset(),
        # A constraint or a trigger can quote any row, even one of another table.
        withholds_messages=statement.effect != "read",
    )


def _password_columns(session: Catalog, statement: Statement) -> frozenset[str]:
    shown = []
    for source in statement.sources:
        if guarded := catalogs.password_columns(session, source):
            try:
                shown += shown_tables(session, source, guarded)
            except Refused as refusal:
                table, found = next(iter(guarded.items()))
                hint = "Name only its other columns, or use a plain SELECT *."
                if table.name == "pg_stats":
                    hint = "Name the table first: … FROM pg_stats WHERE tablename = 'orders' AND …"
                raise Refused(
                    "secret_catalog",
                    f"{table.name} can hold passwords or their hashes, "
                    f"in {', '.join(sorted(found.hidden))}.",
                    hint,
                ) from refusal
    return frozenset(name for table in shown for name in table.hidden)


def _unlisted(source: Source) -> list[str]:
    """MySQL lists only the columns that an account may read, but a view reads as its definer."""
    code = source.code
    if not code.dialect.mysql_family or source.kind == "statement":
        return []
    tables = {table.last for table in code.relations}
    return [
        code.name(at)
        for at in range(len(code))
        if code.is_name(at) and code.key(at - 1) == "." != code.key(at + 1) and at not in tables
    ]


def _shown(session: Catalog, source: Source, policy: Policy) -> list[Guarded]:
    code = source.code
    catalogs.refuse_samples(session, source)
    if code.dialect.engine == "postgresql" and any(
        code.is_name(at) and len(code.name(at).encode(errors="replace")) > 63
        for at in range(len(code))
    ):
        raise hidden_use("the server would cut a long name short", "Keep names to 63 bytes.")
    if code.dialect.engine == "sqlite":
        catalogs.refuse_sqlite_indexes(
            session,
            source,
            lambda name: bool(guarded_tables(session, policy, [Reference(None, name, 0, 0)])),
        )
    guarded = catalogs.guarded_statement_tables(session, source)
    guarded |= guarded_tables(session, policy, code.relations, source.schema, _unlisted(source))
    if not guarded:
        return []
    if code.key(0) in ("ALTER", "RENAME") and any(
        key == "RENAME" and code.key(at + 1) in ("TO", "AS", "TABLE")
        for at, key in enumerate(code.keys)
    ):
        hint = "Have a person change `hide` in the policy first."
        raise hidden_use("a new name could take a table out of its reach", hint)
    return shown_tables(session, source, guarded)
