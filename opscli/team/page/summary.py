"""A request as the page lays it out. What has no place of its own is shown as it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from opscli.tabular import cell_text
from opscli.team.page.rendering import span
from opscli.units import Duration
from opscli.wording import counted, listed

Facts = Mapping[str, Any]
Tone = Literal["good", "warn", "bad"]

_PREPOSITIONS = {"INSERT": "into", "DELETE": "from"}
_ACTIONS = {"deploy.run": "Deploy", "deploy.rollback": "Roll back"}
_PLACED = {
    *("command", "targets", "reason", "claimed", "arguments", "sql"),
    *("explanation", "steps", "commits", "statements", "affected", "undo", "not_bound"),
}
_PLACED_OF_STATEMENT = {"verb", "table", "affected", "sample", "decided_by_write"}
# They hold the plan to what the page already says in words.
_FINE_PRINT = {"binds", "bytes", "digest", "expect_hosts", "expect_rows", "no_undo", "replaces"}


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
    undo: tuple[Tone, str]
    sql: str | None
    facts: list[tuple[str, Any]]  # the arguments, then what the preview found
    commits: Facts | None
    changes: list[Change]
    explanation: Sequence[str]
    steps: Sequence[Facts]
    fine_print: Facts


def title_of(shown: Facts) -> str:
    statements = shown.get("statements") or []
    if len(statements) == 1 and not shown.get("statements_not_shown"):
        return _title_of_statement(statements[0])
    targets = listed(shown["targets"], 4)
    if statements:
        count = counted(len(statements) + shown.get("statements_not_shown", 0), "statement")
        return f"Change {_rows(shown.get('affected'))} in {targets}, with {count}"
    if "sql" in shown["arguments"]:
        return f"Run a statement on {targets}"
    noun, _, verb = shown["command"].partition(".")
    action = verb.capitalize() if noun in ("services", "actions") else f"Run {noun} {verb} on"
    return f"{_ACTIONS.get(shown['command'], action)} {targets}"


def summary_of(shown: Facts) -> Summary:
    arguments, targets = shown["arguments"], shown["targets"]
    given = _besides(arguments, {"sql", *_FINE_PRINT})
    return Summary(
        title=title_of(shown),
        targets=targets,
        undo=_undo(shown),
        sql=arguments.get("sql"),
        facts=[
            *((name, it) for name, it in given.items() if it not in (*targets, targets)),
            *_besides(shown, _PLACED | _FINE_PRINT).items(),
        ],
        commits=shown.get("commits"),
        changes=list(map(_change, shown.get("statements") or [])),
        explanation=shown["explanation"],
        steps=shown["steps"],
        fine_print={name: it for name, it in {**arguments, **shown}.items() if name in _FINE_PRINT},
    )


def _undo(shown: Facts) -> tuple[Tone, str]:
    undo = shown.get("undo")
    if not isinstance(undo, Mapping):
        if shown["command"] not in _ACTIONS or not shown.get("replaces"):
            return "warn", "opscli keeps nothing with which to undo this."
        # A deploy's note says what a rollback will leave, such as a migration.
        tone: Tone = "warn" if shown.get("note") else "good"
        return tone, f"It replaces {shown['replaces']}, and can be rolled back."
    if undo["possible"] is None:
        return "warn", f"It may not be possible to undo this: {undo['reason']}."
    if not undo["possible"]:
        return "bad", f"Cannot be undone: {undo['reason']}."
    kept = f"Can be undone for {span(Duration.parse(undo['kept_for']))}"
    if left := undo.get("not_restored"):
        return "warn", f"{kept}, except: {'; '.join(left) if isinstance(left, list) else left}"
    return "good", f"{kept}."


def _rows(count: int | None) -> str:
    return "an unknown number of rows" if count is None else counted(count, "row")


def _title_of_statement(statement: Facts) -> str:
    verb, rows = statement["verb"], _rows(statement.get("affected"))
    table = statement.get("table") or "a table"
    return f"{verb.capitalize()} {rows} {_PREPOSITIONS.get(verb, 'in')} {table}"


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
