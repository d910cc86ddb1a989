"""--explain for SQL: its tables, what depends on them, and the engine's plan in brief."""

import re
from collections.abc import Iterator, Sequence

from opscli.config.databases import Database
from opscli.db.connect import reader
from opscli.db.guard import Statement
from opscli.db.preview.catalog import Table
from opscli.db.preview.change import changes_in, only
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.definitions import subjects
from opscli.db.preview.effects import all_cascades, named, written
from opscli.db.preview.probe import Probe
from opscli.db.preview.write import undo_prospect
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Explanation
from opscli.wording import counted, listed, shortened

_MOST_STATEMENTS = 10
_MOST_TABLES = 12
_MOST_PLAN_LINES = 6
_ACCESS = {"ALL": "scans all of", "index": "scans an index of", "range": "reads a range of"}


def explain_sql(
    access: ReadAccess, database: Database, statements: Sequence[Statement], *, undo: bool
) -> Explanation:
    sentences: list[str] = []
    affects: dict[str, None] = {}
    with reader(access, database) as session:
        probe = Probe(access, session)
        tables: dict[Table, None] = {}
        try:
            for number, statement in enumerate(statements[:_MOST_STATEMENTS], start=1):
                subject = f"Statement {number}" if statements[1:] else "The statement"
                with probe.bounded():
                    sentences += _describe(probe, statement, subject, tables, affects)
            if more := len(statements[_MOST_STATEMENTS:]):
                sentences.append(f"The script has {counted(more, 'more statement')}.")
            with probe.bounded():
                for table in list(tables)[:_MOST_TABLES]:
                    sentences += _dependents(probe, table)
            if statements[0].effect == "rows":
                sentences.append(_undo(probe, statements, undo))
            sentences += [_plan(probe, statement) for statement in statements[:1]]
        except Unavailable as why:
            sentences.append(f"The rest is unavailable: {why}.")
    services = [name for name, each in access.env.services.items() if database.name in each.needs]
    if services and statements[0].effect != "read":
        sentences.append(f"{database.name} is needed by {listed(services)}.")
    return Explanation(list(filter(None, sentences)), list(affects) or [database.name])


def _describe(
    probe: Probe,
    statement: Statement,
    subject: str,
    tables: dict[Table, None],
    affects: dict[str, None],
) -> Iterator[str]:
    place = f"in {probe.session.database.name} ({probe.session.engine})"
    read = named(probe.tables, statement)
    changed: list[Table] = []
    if statement.effect == "read":
        yield f"{subject} reads {_labels(read) or 'no table'} {place}, and changes nothing."
    else:
        rows = statement.effect == "rows"
        changed = written(probe.tables, statement) if rows else subjects(probe, statement)
        read = [table for table in read if table not in changed]
        yield (
            f"{subject} runs {statement.verb}{f' on {_labels(changed)}' if changed else ''} {place}"
            f"{f', and reads {_labels(read)}' if read else ''}."
        )
    tables |= dict.fromkeys([*changed, *read])
    affects |= dict.fromkeys(table.label for table in changed or read)
    if kept := [table for table in changed if not table.transactional]:
        yield f"{_labels(kept)} is not transactional, so this cannot be rolled back."
    try:
        changes = changes_in(statement, probe.tables)
    except Unavailable:
        return
    for change in changes:
        fired = [it.name for it in change.table.triggers if not it.events.isdisjoint(change.events)]
        if fired:
            yield f"It fires {listed(fired)} on {change.table.label}."
        for cascade in all_cascades(probe.tables, change)[:_MOST_TABLES]:
            affects[cascade.child.label] = None
            does = "deletes" if cascade.deletes else "updates"
            yield f"A foreign key ({cascade.action}) {does} rows of {cascade.child.label} with it."


def _labels(tables: Sequence[Table]) -> str:
    return listed(table.label for table in tables)


def _dependents(probe: Probe, table: Table) -> Iterator[str]:
    children = sorted({key.table for key in probe.tables.children(table)})
    if children:
        yield f"{table.label} is referred to by foreign keys of {listed(children)}."
    if views := probe.tables.catalog.views_on(table):
        yield f"{table.label} is used by the view{'s' if views[1:] else ''} {listed(views)}."


def _undo(probe: Probe, statements: Sequence[Statement], undo: bool) -> str:
    prospect = undo_prospect(probe, statements, undo)
    if prospect["possible"]:
        return f"Its rows are saved, and db undo can put them back for {prospect['kept_for']}."
    opening = "It cannot be undone" if prospect["possible"] is False else "Undo is not certain"
    return f"{opening}: {prospect['reason']}."


def _plan(probe: Probe, statement: Statement) -> str:
    """For a write, the plan of the SELECT that finds its rows: MySQL would refuse its own."""
    try:
        if statement.effect == "read" and statement.verb in ("SELECT", "TABLE", "VALUES"):
            return f"The engine's plan: {_steps(probe, statement.sql)}."
        if statement.effect != "rows":
            return ""
        change = only(changes_in(statement, probe.tables))
        if change.clauses.rows:
            return ""
        if change.verb == "INSERT":
            sql = change.select_source(["1"])
        else:
            last = change.ref(change.table.columns[-1])
            sql = change.select_joined(["1" if probe.access.policy.read.hide else last])
        return f"The engine's plan for finding the rows: {_steps(probe, sql)}."
    except Unavailable as why:
        return f"The engine's plan is unavailable: {why}."


def _steps(probe: Probe, sql: str) -> str:
    if probe.session.engine == "sqlite":
        steps = [row["detail"] for row in probe.records(f"EXPLAIN QUERY PLAN {sql}")]
    elif probe.session.engine == "postgresql":
        lines = (line for (line,) in probe.rows(f"EXPLAIN {sql}"))
        nodes = (re.match(r"[ >-]*(.+?)  \(cost=\S+ rows=(\d+)", line) for line in lines)
        steps = [f"{node[1]} ({_about(node[2])})" for node in nodes if node]
    else:
        steps = [
            f"{_ACCESS.get(row['type'], 'looks up')} {row['table']}"
            + (f" by {row['key']}" if row["key"] else "")
            + f" ({_about(row['rows'] or 0)})"
            if row["table"] and row["type"]
            else str(row["Extra"]).lower()
            for row in probe.records(f"EXPLAIN FORMAT=TRADITIONAL {sql}")
        ]
    if more := len(steps[_MOST_PLAN_LINES:]):
        steps[_MOST_PLAN_LINES:] = [counted(more, "more step")]
    return "; ".join(shortened(step, 160) for step in steps)


def _about(rows: str | int) -> str:
    return f"about {counted(int(rows), 'row')}"
