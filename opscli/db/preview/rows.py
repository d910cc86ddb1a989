"""How many rows one statement changes, and a few of them before and after."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opscli.db.hidden import MASK, hidden_in
from opscli.db.preview.catalog import Column, Table
from opscli.db.preview.catalog.table import SAMPLE_CHARACTERS
from opscli.db.preview.change import Change, as_stored
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.phrases import text_of
from opscli.db.preview.probe import Probe
from opscli.db.preview.volatility import has_unordered_limit
from opscli.db.session import Session
from opscli.safety.policy import Policy
from opscli.wording import shortened

SAMPLE_ROWS = 3

Values = dict[str, Any]


def count(probe: Probe, change: Change) -> int:
    clauses = change.clauses
    change.require_predictable()
    change.require_columns()
    if clauses.on_conflict:
        raise Unavailable("which rows conflict is known only when it runs")
    for trigger in change.table.triggers:
        if trigger.may_skip and change.verb in trigger.events:
            raise Unavailable(f"the trigger {trigger.name} may leave rows out")
    if change.verb == "INSERT":
        if clauses.query:
            return probe.number(change.select_source(["count(*)"]))
        return len(clauses.rows)
    if has_unordered_limit(change.choosing):
        raise Unavailable("a subquery has a LIMIT and no ORDER BY, so the server picks its rows")
    if clauses.limit is None:
        return probe.number(change.select(["count(*)"]))
    limited = f"{change.select(['1 AS one'])} LIMIT {clauses.limit}"
    return probe.number(f"SELECT count(*) FROM ({limited}) AS opscli_limited")


def sample(probe: Probe, change: Change, affected: int) -> dict[str, Any]:
    """`sample`, and under `decided_by_write` the columns that its `after` has to leave out."""
    table, limit = change.table, change.clauses.limit
    hidden = probe.catalog(lambda: hidden_of(probe.session, probe.access.policy, table))
    if change.verb == "INSERT":
        return _inserted(probe, change, hidden)
    if limit == affected and not change.is_ordered:
        raise Unavailable("with LIMIT and no ORDER BY over a key, the server picks the rows")
    visible = [column for column in table.columns if column not in hidden]
    reads = [_start(column, change.ref(column)) for column in visible] or ["1"]
    ending = change.ending(SAMPLE_ROWS)
    if change.verb == "DELETE":
        rows = probe.rows(change.select(reads) + ending)
        return {"sample": [{"before": _row(table, visible, row), "after": None} for row in rows]}
    if _is_rewritten(change):
        known, open_ended = {}, set(table.columns)
    else:
        known = {
            column: _start(column, as_stored(column, text_of(value)))
            for column, value in change.assigned.items()
            if value and column not in hidden and column.stored
        }
        open_ended = set(table.named(list(change.touched))) - known.keys()
    unavailable = {}
    rows = []
    try:
        if known and change.joins and probe.number(change.select_joined(["count(*)"])) != affected:
            raise Unavailable("a row has several matches, and may take its values from any")
        if known:
            rows = probe.rows(change.select_joined([*reads, *known.values()]) + ending)
    except Unavailable as why:
        unavailable["after"] = str(why)
    if not rows:
        open_ended, known = open_ended | known.keys(), {}
        rows = probe.rows(change.select(reads) + ending)
    unknown = _names(table, open_ended - hidden)
    pairs = []
    for row in rows:
        before = _row(table, visible, row)
        after = before | _values(list(known), row[len(reads) :])
        pairs.append({"before": before, "after": _without(after, unknown)})
    return {"sample": pairs, "decided_by_write": unknown, "unavailable": unavailable}


def _is_rewritten(change: Change) -> bool:
    return any(each.before and change.verb in each.events for each in change.table.triggers)


def _inserted(probe: Probe, change: Change, hidden: set[Column]) -> dict[str, Any]:
    table, clauses = change.table, change.clauses
    if _is_rewritten(change):
        raise Unavailable("a trigger may change the rows before they are stored")
    wanted = [column for column in change.inserted if column not in hidden and column.stored]
    wanted = [column for column in wanted if not column.generated]
    rows: list[Values] = []
    if clauses.query:
        if not change.repeats(change.choosing) or has_unordered_limit(change.choosing):
            raise Unavailable("its query may give other values when it runs")
        reads = [_start(column, as_stored(column, change.source_ref(column))) for column in wanted]
        sql = f"{change.select_source(reads or ['1'])} LIMIT {SAMPLE_ROWS}"
        rows = [_values(wanted, row) for row in probe.rows(sql)]
    for given in clauses.rows[:SAMPLE_ROWS]:
        if len(given) != len(change.inserted):
            raise Unavailable("it has more or fewer values than columns")
        known = {
            column: _start(column, as_stored(column, text_of(value)))
            for column, value in zip(change.inserted, given, strict=True)
            if value and column in wanted and change.repeats(value)
        }
        found = probe.rows(change.select_values([*known.values(), "1"]))
        rows.append(_values(list(known), found[0]))
    masks = dict.fromkeys(_names(table, hidden), MASK)
    numbered = [column.name for column in table.columns if column.auto_increment]
    rows = [_without(row, [it for it in numbered if not row.get(it)]) | masks for row in rows]
    return {
        "sample": [{"before": None, "after": row} for row in rows],
        "decided_by_write": [
            column.name for column in table.columns if any(column.name not in row for row in rows)
        ],
    }


def hidden_of(session: Session, policy: Policy, table: Table) -> set[Column]:
    names = [column.name for column in table.columns]
    return set(table.named(hidden_in(session, policy, table.name, names, table.schema)))


def brief(value: Any) -> Any:
    return shortened(value, SAMPLE_CHARACTERS) if isinstance(value, str) else value


def _start(column: Column, expression: str) -> str:
    return column.start.replace("{}", expression)


def _values(columns: Sequence[Column], row: Sequence[Any]) -> Values:
    return {column.name: brief(value) for column, value in zip(columns, row, strict=False)}


def _row(table: Table, visible: Sequence[Column], row: Sequence[Any]) -> Values:
    return {column.name: MASK for column in table.columns} | _values(visible, row)


def _names(table: Table, columns: Iterable[Column]) -> list[str]:
    return [column.name for column in sorted(columns, key=table.columns.index)]


def _without(row: Mapping[str, Any], names: Sequence[str]) -> Values:
    return {name: value for name, value in row.items() if name not in names}
