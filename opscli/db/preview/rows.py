"""How many rows one statement changes, and a few of them before and after."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opscli.db.hidden import MASK, hidden_in
from opscli.db.preview.catalog import Column, Table
from opscli.db.preview.change import Change, as_stored
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.excerpts import CHARACTERS, Values, look_alike, pair
from opscli.db.preview.phrases import text_of
from opscli.db.preview.probe import Probe
from opscli.db.preview.volatility import has_unordered_limit
from opscli.db.session import Session
from opscli.safety.policy import Policy

SAMPLE_ROWS = 3
# How much of a row's long values is searched for a difference. It must fit a read's largest row.
_SEARCHED = 900_000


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
    return _count_up_to(probe, change, clauses.limit)


def _count_up_to(probe: Probe, change: Change, most: int) -> int:
    limited = f"{change.select(['1 AS one'])} LIMIT {most}"
    return probe.number(f"SELECT count(*) FROM ({limited}) AS opscli_limited")


def require_chosen(probe: Probe, change: Change, affected: int) -> None:
    """A LIMIT that is there as a safeguard, and leaves no row out, leaves the server no choice."""
    may_choose = change.clauses.limit == affected != 0 and not change.is_ordered
    if may_choose and _count_up_to(probe, change, affected + 1) > affected:
        raise Unavailable("with LIMIT and no ORDER BY over a key, the server picks the rows")


def sample(probe: Probe, change: Change, affected: int) -> dict[str, Any]:
    """`sample`, and under `decided_by_write` the columns that its `after` has to leave out."""
    table = change.table
    hidden = probe.catalog(lambda: hidden_of(probe.session, probe.access.policy, table))
    if change.verb == "INSERT":
        return _inserted(probe, change, hidden)
    require_chosen(probe, change, affected)
    visible = [column for column in table.columns if column not in hidden]
    reads = [_start(column, change.ref(column)) for column in visible] or ["1"]
    ending = change.ending(SAMPLE_ROWS)
    if change.verb == "DELETE":
        deleted = probe.rows(change.select(reads) + ending)
        return {"sample": [pair(_row(table, visible, row), None) for row in deleted]}
    known = {
        column: as_stored(column, text_of(value))
        for column, value in change.assigned.items()
        if value and column not in hidden and column.stored and not change.is_rewritten
    }
    rows: list[tuple[Values, Values]] = []
    unavailable: dict[str, str] = {}
    try:
        if known and change.joins and probe.number(change.select_joined(["count(*)"])) != affected:
            raise Unavailable("a row has several matches, and may take its values from any")
        if known:
            rows, unavailable = _updated(probe, change, visible, known)
    except Unavailable as why:
        unavailable["after"] = str(why)
    if not rows:
        known = {}
        rows = [
            (_row(table, visible, row), {}) for row in probe.rows(change.select(reads) + ending)
        ]
    open_ended = table.columns if change.is_rewritten else table.named(list(change.touched))
    unknown = _names(table, set(open_ended) - known.keys() - hidden)
    pairs = [pair(before, _without(before | new, unknown)) for before, new in rows]
    return {"sample": pairs, "decided_by_write": unknown, "unavailable": unavailable}


def _updated(
    probe: Probe, change: Change, visible: Sequence[Column], known: Mapping[Column, str]
) -> tuple[list[tuple[Values, Values]], dict[str, str]]:
    """Rows and their new values. Those that start as the old ones do are read further."""

    def read(widths: Mapping[Column, int]) -> list[tuple[Values, Values]]:
        values = [*((column, change.ref(column)) for column in visible), *known.items()]
        reads = [_start(it, value, widths.get(it, CHARACTERS + 1)) for it, value in values]
        return [
            (_row(change.table, visible, row), _values(list(known), row[len(visible) :]))
            for row in probe.rows(change.select_joined(reads) + change.ending(SAMPLE_ROWS))
        ]

    rows = read({})
    alike = [it for it in known if any(look_alike(old[it.name], new[it.name]) for old, new in rows)]
    if not alike:
        return rows, {}
    width = _SEARCHED // len(alike)
    rows = read(dict.fromkeys(alike, width))
    for name in (column.name for column in alike):
        if any(old[name] == new[name] and len(str(old[name])) >= width for old, new in rows):
            return rows, {"after": f"{name} may change past its first {width:,} characters"}
    return rows, {}


def _inserted(probe: Probe, change: Change, hidden: set[Column]) -> dict[str, Any]:
    table, clauses = change.table, change.clauses
    if change.is_rewritten:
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
        "sample": [pair(None, row) for row in rows],
        "decided_by_write": [
            column.name for column in table.columns if any(column.name not in row for row in rows)
        ],
    }


def hidden_of(session: Session, policy: Policy, table: Table) -> set[Column]:
    names = [column.name for column in table.columns]
    return set(table.named(hidden_in(session, policy, table.name, names, table.schema)))


def _start(column: Column, expression: str, characters: int = CHARACTERS + 1) -> str:
    return column.start.replace("{n}", str(characters)).replace("{}", expression)


def _values(columns: Sequence[Column], row: Sequence[Any]) -> Values:
    return {column.name: value for column, value in zip(columns, row, strict=False)}


def _row(table: Table, visible: Sequence[Column], row: Sequence[Any]) -> Values:
    return {column.name: MASK for column in table.columns} | _values(visible, row)


def _names(table: Table, columns: Iterable[Column]) -> list[str]:
    return [column.name for column in sorted(columns, key=table.columns.index)]


def _without(row: Mapping[str, Any], names: Sequence[str]) -> Values:
    return {name: value for name, value in row.items() if name not in names}
