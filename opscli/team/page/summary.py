"""A request as the page lays it out. What has no place of its own is still shown, under `rest`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opscli.tabular import cell_text
from opscli.team.page.rendering import span
from opscli.units import Duration
from opscli.wording import counted, listed

Facts = Mapping[str, Any]

_PHRASES = {
    "INSERT": "Insert {} into {}",
    "UPDATE": "Update {} in {}",
    "DELETE": "Delete {} from {}",
}
_PLACED = {
    *("command", "targets", "reason", "claimed", "arguments"),
    *("explanation", "steps", "statements", "affected", "undo"),
}
_PLACED_OF_STATEMENT = {"verb", "table", "affected", "sample", "decided_by_write"}
# They pin the plan to what the details already say in words.
_PINS = {"digest", "expect_hosts", "expect_rows", "replaces", "victim"}


@dataclass(frozen=True)
class Cell:
    """`before` and `after` are None where the row does not exist, or the value stays."""

    kept: str | None = None
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Change:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    unseen: int  # rows beyond the sample
    rest: Facts


@dataclass(frozen=True)
class Summary:
    title: str
    targets: Sequence[str]
    undo: tuple[bool | None, str] | None  # whether it can be undone, and that in words
    sql: str | None
    arguments: Facts
    changes: list[Change]
    explanation: Sequence[str]
    steps: Sequence[Facts]
    rest: Facts


def title_of(shown: Facts) -> str:
    statements = shown.get("statements") or []
    if len(statements) == 1 and not shown.get("statements_not_shown"):
        return _title_of_statement(statements[0])
    targets = listed(shown["targets"], 4)
    if statements:
        count = counted(len(statements) + shown.get("statements_not_shown", 0), "statement")
        return f"Change {_rows(shown.get('affected'))} in {targets}, with {count}"
    noun, _, verb = shown["command"].partition(".")
    if "sql" in shown["arguments"]:
        return f"Run a statement on {targets}"
    action = {"deploy.run": "deploy", "deploy.rollback": "roll back"}.get(shown["command"])
    action = action or (verb if noun in ("services", "actions") else f"run {noun} {verb} on")
    return f"{action.capitalize()} {targets}"


def summary_of(shown: Facts) -> Summary:
    arguments = shown["arguments"]
    return Summary(
        title=title_of(shown),
        targets=shown["targets"],
        undo=_undo(shown),
        sql=arguments.get("sql"),
        arguments={
            name: value
            for name, value in arguments.items()
            if name not in (*_PINS, "sql") and value not in (*shown["targets"], shown["targets"])
        },
        changes=list(map(_change, shown.get("statements") or [])),
        explanation=shown["explanation"],
        steps=shown["steps"],
        rest=_besides(shown, _PLACED),
    )


def _undo(shown: Facts) -> tuple[bool | None, str] | None:
    undo = shown.get("undo")
    if not isinstance(undo, Mapping):
        if shown["command"].startswith("deploy.") and shown.get("replaces"):
            return True, f"A rollback can bring back {shown['replaces']}."
        return None, "opscli keeps nothing with which to undo this."
    if undo.get("possible"):
        left = undo.get("not_restored")
        but = f" Not restored: {listed(left) if isinstance(left, list) else left}" if left else ""
        kept = span(Duration.parse(undo["kept_for"]))
        return None if left else True, f"Can be undone for {kept}.{but}"
    if undo.get("possible") is None:
        return None, f"It may not be possible to undo this: {undo.get('reason')}."
    return False, f"Cannot be undone: {undo.get('reason')}."


def _rows(count: int | None) -> str:
    return "an unknown number of rows" if count is None else counted(count, "row")


def _title_of_statement(statement: Facts) -> str:
    phrase = _PHRASES.get(statement["verb"], f"{statement['verb']} on {{}} of {{}}")
    return phrase.format(_rows(statement.get("affected")), statement.get("table") or "a table")


def _change(statement: Facts) -> Change:
    sample = statement.get("sample") or []
    sides = [side for pair in sample for side in (pair["before"], pair["after"]) if side]
    names = [name for side in sides for name in side] + statement.get("decided_by_write", [])
    cells = {name: [_cell(pair, name) for pair in sample] for name in names} if sample else {}
    # The first is usually the key. On a phone, what changes must come before what is scrolled to.
    first, others = list(cells)[:1], list(cells)[1:]
    columns = first + sorted(
        others, key=lambda name: all(it.kept is not None for it in cells[name])
    )
    return Change(
        title=_title_of_statement(statement),
        columns=columns,
        rows=[list(row) for row in zip(*(cells[name] for name in columns), strict=True)],
        unseen=(statement.get("affected") or 0) - len(sample),
        rest=_besides(statement, _PLACED_OF_STATEMENT),
    )


def _cell(pair: Facts, name: str) -> Cell:
    def text(row: Facts | None) -> str | None:
        if row is None:
            return None
        if name not in row:
            return "(set by the write)"
        return "NULL" if row[name] is None else cell_text(row[name]) or "(empty)"

    before, after = pair["before"], pair["after"]
    if before and after and name in after and before.get(name) == after[name]:
        return Cell(kept=text(before))
    return Cell(before=text(before), after=text(after))


def _besides(facts: Facts, placed: set[str]) -> Facts:
    return {key: it for key, it in facts.items() if key not in placed and it not in (None, [], {})}
