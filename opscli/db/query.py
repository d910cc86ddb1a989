"""`db query`: a read's plan or a write's, as the guard's verdict has it."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from opscli.config.databases import Database
from opscli.db.connect import reader
from opscli.db.guard import Statement, judge
from opscli.db.params import bind, parse_params
from opscli.db.read import judged_result, mask_for, with_nearest_names
from opscli.db.session import Params
from opscli.db.write import Write
from opscli.errors import Invalid, Refused
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Explanation, Plan, ReadPlan, Result, Step, WritePlan, never_runs
from opscli.safety.policy import ADMIN_VERB
from opscli.safety.redaction import redact_sql
from opscli.wording import counted, shortened

_MOST_STEPS = 20
_PLAIN_WRITE = re.compile(
    r"\s*(?:(?P<rows>insert|update|delete)|create|alter|drop|truncate|grant|revoke)\s", re.I
)


def plan_query(
    access: ReadAccess,
    sql: str,
    db: str | None,
    params: Sequence[str],
    expect_rows: int | None,
    no_undo: bool = False,
) -> Plan:
    database, bound = access.env.database(db), parse_params(params)
    plan = _bound_to_be_refused(access, database, sql) or plan_sql(
        access, database, sql, bound, expect_rows, undo=not no_undo, declared=False
    )
    return replace(plan, targets=[database.name])


def _bound_to_be_refused(access: ReadAccess, database: Database, sql: str) -> WritePlan | None:
    """A plain write that the gate will not let through needs no server, and no password."""
    if not (plain := _PLAIN_WRITE.match(sql)):
        return None
    options, verb = access.options, None if plain["rows"] else ADMIN_VERB
    denied = access.policy.decide_write(verb or "db.query", [database.name]).verdict == "deny"
    if not denied and (options.write or options.dry_run or options.explain):
        return None
    word = plain[0].strip().upper()
    return WritePlan(
        steps=[Step(f"Run {word}", database.name, "write")],
        run=never_runs,
        because=f"{word} changes {'data' if plain['rows'] else 'the database'}",
        verb=verb,
        identity=_identity(access, database),
    )


def _identity(access: ReadAccess, database: Database) -> dict[str, str]:
    """Git worktrees share their trust and their grants, but each has its own SQLite files."""
    if database.engine != "sqlite":
        return {"database": database.name}
    file = os.path.realpath(access.project.root / database.address.database)
    return {"database": database.name, "file": file}


def plan_sql(
    access: ReadAccess,
    database: Database,
    sql: str,
    params: Params,
    expect_rows: int | None = None,
    *,
    undo: bool = True,
    declared: bool = True,
) -> Plan:
    """`declared` SQL comes from the trusted inventory, where a missing WHERE is no slip."""
    with with_nearest_names(access, database, sql), ExitStack() as opened:
        session = opened.enter_context(reader(access, database))
        statements = judge(session, bind(sql, params, session.dialect), access.policy)
        masks = [mask_for(access, session, statement) for statement in statements]
        if any(statement.effect != "read" for statement in statements):
            write = Write(database, session.engine, statements, masks, expect_rows, undo)
            return _write_plan(access, write, declared)
        if expect_rows is not None:
            raise Invalid(
                "not_a_write", "--expect-rows guards a write, and this is a read.", "Leave it out."
            )
        # The read runs in the session that it was judged in, and so in the same quoting mode.
        held = access.resources.closing.enter_context(opened.pop_all())

    def run(access: ReadAccess) -> Result:
        with with_nearest_names(access, database, sql), held:
            return judged_result(access, session, statements[0], masks[0])

    def explain() -> Explanation:
        held.close()
        return _explained(access, database, statements, undo=False)

    step = Step(_summary(access, statements[0]), database.name, "read")
    return ReadPlan(steps=[step], run=run, explain=explain)


def _write_plan(access: ReadAccess, write: Write, declared: bool) -> WritePlan:
    first = write.statements[0]
    if write.expect_rows is not None and write.irreversible:
        raise Refused(
            "cannot_roll_back",
            f"--expect-rows cannot guard {first.verb}: {write.engine} cannot roll it back.",
            "Leave --expect-rows out.",
        )
    unfiltered = any(statement.unfiltered for statement in write.statements)
    if unfiltered and write.expect_rows is None and access.options.applies and not declared:
        raise Refused(
            "expect_rows_required",
            "An UPDATE or DELETE with no WHERE changes every row, and needs --expect-rows.",
            "Add a WHERE, or run it with --dry-run, which prints the command with the count.",
        )
    plan = WritePlan(
        steps=_steps(access, write),
        run=lambda granted: _run(granted, write),
        because=first.reason,
        verb=ADMIN_VERB if first.effect == "admin" else None,
        identity=_identity(access, write.database),
        explain=lambda: _explained(access, write.database, write.statements, undo=write.undo),
    )
    if first.hint and not access.options.applies:
        access.warn(first.hint)

    def preview() -> WritePlan:
        from opscli.db.preview import preview_write
        from opscli.db.undo.record import too_large

        found = preview_write(access, write.database, write.statements, undo=write.undo)
        pinned, refusal = write, None
        if found.affected is not None and first.effect == "rows":
            if write.expect_rows is None:
                pinned = replace(write, expect_rows=found.affected)
            refusal = pinned.refusal(access, found.affected, found.affected + found.cascaded)
        if refusal := refusal or (too_large() if found.too_large_to_save else None):
            if access.options.applies:  # no one should be asked to approve it
                raise refusal
            access.warn(f"As things stand this would be refused. {refusal.message} {refusal.hint}")
        bound = replace(write, bindings=found.bindings, promised_undo=found.promises_undo)
        return replace(
            plan,
            run=lambda granted: _run(granted, bound),
            state={"rows": found.bindings, "undo": found.promises_undo},
            details=found.details,
            pins={} if declared or pinned is write else {"expect_rows": pinned.expect_rows},
            targets=() if declared else [write.database.name],
        )

    return replace(plan, preview=preview)


def _run(access: WriteAccess, write: Write) -> Result:
    script = "\n;".join(statement.sql for statement in write.statements)
    with with_nearest_names(access, write.database, script):
        return write.run(access)


def _steps(access: ReadAccess, write: Write) -> list[Step]:
    name = write.database.name
    summaries = [_summary(access, statement) for statement in write.statements[:_MOST_STEPS]]
    if more := len(write.statements[_MOST_STEPS:]):
        summaries.append(f"Run {counted(more, 'more statement')}")
    if write.irreversible:
        return [Step(f"{summaries[0]} (cannot be rolled back on {write.engine})", name, "write")]
    most = counted(access.policy.ceilings.write_rows, "row")
    commit = f"Commit, or roll back past {most}" if write.counts_rows else "Commit"
    return [Step(summary, name, "write") for summary in [*summaries, commit]]


def _summary(access: ReadAccess, statement: Statement) -> str:
    return f"Run {shortened(redact_sql(statement.sql, hiding=access.hiding), 300)}"


def _explained(
    access: ReadAccess, database: Database, statements: Sequence[Statement], *, undo: bool
) -> Explanation:
    from opscli.db.preview import explain_sql

    return explain_sql(access, database, statements, undo=undo)
