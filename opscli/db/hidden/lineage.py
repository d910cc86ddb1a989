"""Follows a statement through all that it reaches, and says how to mask what comes back."""

from dataclasses import replace

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.secret_catalogs import refuses_star
from opscli.db.guard.verdict import Catalog, Source, Statement
from opscli.db.hidden import catalogs
from opscli.db.hidden.columns import Guarded, guarded_tables, hidden_by_policy
from opscli.db.hidden.credentials import Trace, trace
from opscli.db.hidden.fields import is_exact, secret_of
from opscli.db.hidden.mask import Mask, hidden_use
from opscli.db.hidden.places import positions
from opscli.db.hidden.reach import Reach
from opscli.db.hidden.samples import Samples, is_read_alone
from opscli.db.hidden.uses import shown_tables
from opscli.errors import Refused
from opscli.safety.hiding import Columns, Hiding, Secrecy, fold, parts_of
from opscli.safety.policy import Policy
from opscli.wording import listed

# Statements that can return rows from code or text that the guard has not read.
_UNTRACEABLE = ("CALL", "DO", "EXECUTE", "BEGIN", "SET", "HANDLER", "FETCH", "COPY", "IF", "FOR")


def masking(session: Catalog, statement: Statement, policy: Policy) -> Mask:
    """Raises `Refused` if the statement uses a hidden column in a way that cannot be masked."""
    reach = Reach(session, policy.read)
    code = statement.sources[0].code
    secret = _password_columns(reach, statement)
    mask = Mask(hidden=secret, positions=positions(code) if secret else frozenset())
    if policy.read.hide:
        mask = _under_hide(reach, statement, mask)
    traced = trace(reach, statement)
    plans = code.key(0) in catalogs.PLANS
    untraceable = statement.effect == "admin" and statement.verb in _UNTRACEABLE
    is_a_setting = statement.verb == "SHOW" and not code.dialect.mysql_family
    return replace(
        mask,
        fields=() if plans else traced.fields,
        samples=_samples_by_row(reach, statement.sources[0], traced),
        by_name=is_a_setting or (untraceable and not secret_of(traced.fields)),
        passwords=statement.effect == "admin"
        or any(catalogs.reads_the_servers_text(reach, source) for source in statement.sources),
        plan=plans and _plan_may_quote_one(session, code, traced),
        withholds_messages=mask.withholds_messages
        or traced.computes
        or (traced.involved and statement.effect != "read"),
        words=frozenset(fold(code.name(at)) for at in range(len(code)) if code.is_name(at)),
        hiding=Hiding(policy.read, _own_tables(reach, statement.sources[0], traced)),
    )


def _plan_may_quote_one(session: Catalog, code: Code, traced: Trace) -> bool:
    if traced.computes or (traced.involved and "NATURAL" in code.keys):
        return True
    return bool(secret_of(traced.fields)) and catalogs.plan_quotes_rows(session, code)


def _own_tables(reach: Reach, own: Source, traced: Trace) -> dict[str, Columns]:
    """With the columns that an INSERT fills by position first."""
    # An alias belongs to no table.
    known: dict[str, Columns] = {"": [(name, Secrecy.CREDENTIAL) for name in traced.names if name]}
    for reference in own.relations:
        found = reach.meant(own, reference)
        if len(found) != 1:
            continue
        (table,) = found
        secrecy = dict.fromkeys(hidden_by_policy(reach.tables, reach.rules, table), Secrecy.HIDDEN)
        secrecy |= dict.fromkeys(reach.credentials_of(table), Secrecy.CREDENTIAL)
        skips_generated = own.code.dialect.engine == "sqlite"
        columns = sorted(
            table.columns,
            key=lambda it: not it.starred or (skips_generated and bool(it.generated_from)),
        )
        names = [fold(column.name) for column in columns]
        usual = dict.fromkeys(traced.names, Secrecy.CREDENTIAL) | secrecy
        known[fold(table.name)] = [(name, usual.get(name, Secrecy.NONE)) for name in names]
    return known


def _samples_by_row(reach: Reach, own: Source, traced: Trace) -> Samples | None:
    if not (is_read_alone(own.code) and own.relations and is_exact(traced.fields)):
        return None
    samples = reach.samples(own, own.relations[0])
    secrets = [each for each in traced.fields if each.secret]
    # MySQL lets an aggregate stand beside any one of its rows' columns.
    mixes_rows = own.code.dialect.mysql_family and not all(each.column for each in secrets)
    only_samples = all(each.secret.startswith(f"{own.relations[0].name}.") for each in secrets)
    return samples if samples and samples.hidden and only_samples and not mixes_rows else None


def _under_hide(reach: Reach, statement: Statement, mask: Mask) -> Mask:
    own, *reached = statement.sources
    for source in reached:
        try:
            # A table's own rules show nothing, and that view is guarded as a table.
            if source.kind != "rule" and source.name != "the view pg_stat_statements":
                _shown(reach, source)
        except Refused as refusal:
            reason = f"{source.name} reads one"
            raise hidden_use(reason, "Query the tables beneath it instead.") from refusal
    _refuse_moves(reach, own.code)
    shown = _shown(reach, own)
    hidden = {name for table in shown for name in table.hidden}
    statements = frozenset[str]()
    if statement.verb == "SHOW":
        hidden, statements = set(catalogs.VALUE_COLUMNS), frozenset({"info", "query"})
    untraceable = statement.effect == "admin" and statement.verb in _UNTRACEABLE
    # A rule or a generated column computes with hidden values, even where none is selected.
    columns = (it for table in own.tables for it in table.columns)
    generates = any(column.generated_from for column in columns)
    computes = bool(reached or generates) and any(_guarded(reach, it) for it in statement.sources)
    return Mask(
        hidden=mask.hidden | hidden,
        statements=statements,
        everything=statement.opaque or untraceable,
        positions=positions(own.code) if shown else mask.positions,
        # A constraint or a trigger can quote any row, even one of another table.
        withholds_messages=statement.effect != "read" or computes,
    )


def _password_columns(reach: Reach, statement: Statement) -> frozenset[str]:
    shown = []
    for source in statement.sources:
        # MariaDB's mysql.user is a view, and is guarded as a table.
        is_shipped = (source.name, source.schema) == ("the view user", "mysql")
        if is_shipped or not (guarded := catalogs.password_columns(reach, source)):
            continue
        table, found = next(iter(guarded.items()))
        refusal = Refused(
            "secret_catalog",
            f"{table.name} can hold passwords or their hashes, in {listed(sorted(found.hidden))}.",
            "Name only its other columns.",
        )
        try:
            starred = shown_tables(reach.session, source, guarded)
        except Refused as cause:
            raise refusal from cause
        if any(refuses_star(it.name) and guarded[it] in starred for it in guarded):
            raise refusal
        shown += starred
    return frozenset(name for table in shown for name in table.hidden)


def _guarded(reach: Reach, source: Source) -> dict[Reference, Guarded]:
    meant = [(table, reach.meant(source, table)) for table in source.relations]
    return guarded_tables(reach.tables, reach.rules, meant, reach.unlisted(source))


def _shown(reach: Reach, source: Source) -> list[Guarded]:
    code = source.code
    catalogs.refuse_dumps(reach, source)
    if code.dialect.engine == "postgresql" and any(
        code.is_name(at) and len(code.name(at).encode(errors="replace")) > 63
        for at in range(len(code))
    ):
        raise hidden_use("the server would cut a long name short", "Keep names to 63 bytes.")
    if code.dialect.engine == "sqlite":
        catalogs.refuse_sqlite_indexes(reach, source)
    guarded = catalogs.guarded_catalogs(reach, source) | _guarded(reach, source)
    return shown_tables(reach.session, source, guarded) if guarded else []


def _refuse_moves(reach: Reach, code: Code) -> None:
    """Patterns go by names, so the rows must keep the name that they are hidden under."""
    if code.key(0) not in ("ALTER", "RENAME") or not any(
        _moves(code, at) for at in range(len(code))
    ):
        return
    names = [at for at in range(len(code)) if code.may_be_name(at)]
    references = [
        Reference(code.name(at - 2) if code.key(at - 1) == "." else None, code.name(at), at, at)
        for at in names
    ]
    reach.tables.load(references)
    meant = [(each, reach.tables.named(each)) for each in references]
    schemas = {parts_of(pattern)[0] for pattern in reach.rules.hide}
    renames_schema = code.key(1) == "SCHEMA" and schemas != {"*"}
    if renames_schema or guarded_tables(reach.tables, reach.rules, meant):
        hint = "Have a person change `hide` in the policy first."
        raise hidden_use("a new name could take a table out of its reach", hint)


def _moves(code: Code, at: int) -> bool:
    key, following = code.keys[at], code.key(at + 1)
    if key == "RENAME":
        is_a_part = following in ("COLUMN", "INDEX", "KEY", "CONSTRAINT")
        return not at or not (is_a_part or code.key(at + 2) == "TO")
    parts = (("SET", "SCHEMA"), ("NO", "INHERIT"), ("CONVERT", "TABLE"))
    return (key, following) in parts or (
        key in ("EXCHANGE", "DETACH", "CONVERT") and following == "PARTITION"
    )
