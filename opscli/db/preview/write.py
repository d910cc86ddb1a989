"""The dry run of a write, found by reading alone."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from opscli.config.databases import Database
from opscli.db.connect import reader
from opscli.db.guard import Statement
from opscli.db.hints import nearest_names
from opscli.db.preview import cells, rows
from opscli.db.preview.binding import Binding, Seen, loose_end, seen_cascades, seen_rows
from opscli.db.preview.change import Change, changes_in, only
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.definitions import preview_definition
from opscli.db.preview.effects import Cascade, all_cascades, reach, written
from opscli.db.preview.probe import Probe
from opscli.db.preview.script import Earlier
from opscli.db.preview.undoable import Unreadable, doubts, grant_to_see, require_rights, undoable
from opscli.errors import LimitReached
from opscli.safety.access import ReadAccess
from opscli.wording import listed

_MOST_CASCADED = 100_000
_MOST_STATEMENTS = 20
_SHARE_OF_OUTPUT = 0.6  # the rest is for the steps and the command

Entry = dict[str, Any]


@dataclass(frozen=True)
class Preview:
    affected: int | None  # None where any statement's count is unavailable
    details: dict[str, Any]
    cascaded: int = 0
    too_large_to_save: bool = False
    bindings: Sequence[Binding | None] = ()  # one a statement; None where it was not counted

    @property
    def promises_undo(self) -> bool:
        return self.details["undo"]["possible"] is True


def preview_write(
    access: ReadAccess, database: Database, statements: Sequence[Statement], *, undo: bool = True
) -> Preview:
    with reader(access, database) as session:
        probe = Probe(access, session)
        if statements[0].effect != "rows":
            details = preview_definition(probe, statements[0])
            undone = {"possible": False, "reason": "only changes of rows can be undone"}
            return Preview(None, {"affected": None, **details, "undo": undone})
        # Asked first, since a count that times out ends the preview.
        prospect = undo_prospect(probe, statements, undo)
        earlier = Earlier(probe)
        sampled: list[Change] = []
        found = [
            _entry(probe, statement, earlier, sampled, shown=index < _MOST_STATEMENTS)
            for index, statement in enumerate(statements)
        ]
        entries, bindings = [entry for entry, _ in found], [binding for _, binding in found]
        counts = [entry["affected"] for entry in entries]
        saves = sum(filter(None, counts)) <= access.policy.ceilings.write_rows
        too_large = saves and prospect["possible"] is not False and _overflows(probe, sampled)
    if too_large:
        prospect = _no("its rows are too large to save")
    affected = None if None in counts else sum(counts)
    _warn(access, database, statements, entries)
    cascades = [cascade for entry in entries for cascade in entry.get("cascades", ())]
    cascaded = sum(each["rows"] or each.get("at_least", 0) for each in cascades)
    details = {"affected": affected, "statements": entries, "undo": prospect}
    details |= _bound(entries, access.policy.ceilings.write_rows)
    return Preview(affected, fitted(access, details), cascaded, too_large, bindings)


def _bound(entries: Sequence[Entry], most: int) -> Entry:
    """What a grant or the printed command holds the write to, and in words what it does not."""
    for part, binds, loose in (
        ("affected", "nothing", f"It changes whichever rows it finds, up to {most:,}"),
        ("rows", "count", "It may change other rows than those shown, though no more"),
    ):
        for number, entry in enumerate(entries, start=1):
            if reason := entry.get("unavailable", {}).get(part):
                place = f" in statement {number}" if entries[1:] else ""
                return {"binds": binds, "not_bound": f"{loose}. The cause{place}: {reason}."}
    return {"binds": "rows"}


def _overflows(probe: Probe, changes: Sequence[Change]) -> bool:
    """Whether the rows as they are now are already more than undo can save."""
    session, room = probe.session, cells.MOST_BYTES
    for change in changes:
        columns = [column for column in change.table.columns if not column.generated]
        if change.verb == "UPDATE":  # what it leaves alone is saved before and after
            columns += [column for column in columns if column.name not in change.touched]
        reads = [cells.reading(session, column, change.ref(column)) for column in columns]
        sql = change.select(reads) + change.ending(probe.access.policy.ceilings.write_rows)
        with suppress(Unavailable), probe.judged(change.select(["1"])):
            try:
                with closing(cells.rows_of(session, sql, columns)) as found:
                    for row in found:
                        if (room := room - cells.weight(row)) < 0:
                            return True
            except LimitReached as error:
                if error.code not in cells.TOO_LARGE:
                    raise
                return True
    return False


def undo_prospect(probe: Probe, statements: Sequence[Statement], undo: bool) -> Entry:
    """`possible` is None where reading cannot tell."""
    if not undo:
        return _no("--no-undo was given")
    try:
        with probe.bounded():
            try:
                changes = [
                    it.change for it in undoable(probe.tables, probe.access.policy, statements)
                ]
                if not probe.session.database.write:
                    for change in changes:
                        require_rights(change)
            except Unavailable as why:
                if isinstance(why, Unreadable) and probe.session.database.write:
                    raise
                return _no(str(why))
            if found := doubts(changes):
                reason = f"{'; '.join(found)}. The write tests it, and its result says"
                return {"possible": None, "reason": reason} | grant_to_see(changes)
    except Unavailable as why:
        return {"possible": None, "reason": str(why)}
    return {"possible": True, "kept_for": str(probe.access.policy.undo.expire)}


def _no(reason: str) -> Entry:
    return {"possible": False, "reason": reason}


@contextmanager
def _part(entry: Entry, name: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as why:
        entry["unavailable"][name] = str(why)


def _entry(
    probe: Probe, statement: Statement, earlier: Earlier, sampled: list[Change], shown: bool
) -> tuple[Entry, Binding | None]:
    """Adds to `sampled` an UPDATE or DELETE whose rows are now as it will find them."""
    entry: Entry = {"verb": statement.verb, "table": None, "affected": None, "unavailable": {}}
    change = binding = None
    with _part(entry, "affected"):
        tables = probe.catalog(lambda: written(probe.tables, statement))
        entry["table"] = ", ".join(table.label for table in tables) or None
        entry["non_transactional"] = [table.label for table in tables if not table.transactional]
        changes = changes_in(statement, probe.tables)
        cascades = probe.catalog(lambda: _name_effects(probe, changes, entry))
        change = only(changes)
        earlier.require_same_count(change)
        entry["affected"] = rows.count(probe, change)
    if change and entry["affected"] is not None:
        # Ahead of the sample, so that rows which come in between are not bound unshown.
        binding = Binding(_seen(probe, change, earlier, entry))
        if entry["affected"] and shown:
            with _part(entry, "sample"):
                earlier.require_same_values(change)
                sampled += [change] if change.verb != "INSERT" else []
                found = rows.sample(probe, change, entry["affected"])
                entry["unavailable"] |= found.pop("unavailable", {})
                entry |= found
        if cascades:
            with _part(entry, "cascades"):
                reached = _count_cascades(probe, change, cascades, earlier, entry)
                binding = replace(binding, cascades=reached)
            if entry["affected"] and binding.cascades is None:
                entry["unavailable"].setdefault(
                    "rows", "the rows that it cascades to are not known"
                )
    try:
        earlier.add(change)
    except Unavailable:
        earlier.add(None)
    return {name: value for name, value in entry.items() if value not in ([], {})}, binding


def _seen(probe: Probe, change: Change, earlier: Earlier, entry: Entry) -> Seen:
    seen = Seen(entry["affected"])
    with _part(entry, "rows"):
        if seen.count > probe.access.policy.ceilings.write_rows:
            raise Unavailable("there are more than the policy's write_rows")
        seen = seen_rows(probe, change, seen.count, earlier)
        if reason := loose_end(change, seen):
            raise Unavailable(reason)
    return seen


def _name_effects(probe: Probe, changes: Sequence[Change], entry: Entry) -> list[Cascade]:
    cascades = [each for change in changes for each in all_cascades(probe.tables, change)]
    fired = [(change.table, event) for change in changes for event in change.events]
    if not probe.session.dialect.mysql_family:  # where a cascade fires no trigger
        fired += [(each.child, "DELETE" if each.deletes else "UPDATE") for each in cascades]
    names = [it.name for table, event in fired for it in table.triggers if event in it.events]
    entry["triggers"] = list(dict.fromkeys(names))
    actions: dict[str, set[str]] = {}
    for cascade in cascades:
        actions.setdefault(cascade.child.label, set()).add(cascade.action)
    entry["cascades"] = [
        {"table": label, "action": listed(sorted(found)), "rows": None}
        for label, found in actions.items()
    ]
    if not all(table.triggers_known for table, _ in fired):
        reason = "without the TRIGGER privilege, this account may not see them all"
        entry["unavailable"]["triggers"] = reason
    if any(it.verb != "INSERT" and it.table.may_hide_cascade(it.removed) for it in changes):
        reason = "this account sees no foreign key from a table on which it has no privilege"
        entry["unavailable"]["cascades"] = reason
    return cascades


def _count_cascades(
    probe: Probe, change: Change, cascades: Sequence[Cascade], earlier: Earlier, entry: Entry
) -> dict[str, Seen] | None:
    if any(earlier.touches(each.child) for each in cascades):
        raise Unavailable("they depend on earlier statements")
    rows.require_chosen(probe, change, entry["affected"])
    with probe.judged(change.select(["1"])):
        found = reach(probe.tables, change, _MOST_CASCADED)
    counts = {table.label: len(each) for table, each in found.rows.items()}
    for cascade in entry["cascades"]:
        cascade["rows" if found.whole else "at_least"] = counts.get(cascade["table"], 0)
    # Under row-level security the write account may see other rows.
    if not found.whole or any(each.child.unpredictable for each in cascades):
        return None
    return probe.catalog(lambda: seen_cascades(probe, found))


def _warn(
    access: ReadAccess, database: Database, statements: Sequence[Statement], entries: list[Entry]
) -> None:
    for statement, entry in zip(statements[:_MOST_STATEMENTS], entries, strict=False):
        reason = entry.get("unavailable", {}).get("affected", "")
        if hint := nearest_names(access, database.name, statement.sql, reason):
            access.warn(f"The rows cannot be counted: {reason}. {hint}")
            break
    if kept := sorted({name for entry in entries for name in entry.get("non_transactional", ())}):
        access.warn(f"{listed(kept)} is not transactional: a change to it cannot be rolled back.")


def fitted(access: ReadAccess, details: Entry) -> Entry:
    """Gives up sample rows from the end, then whole statements, and says so."""
    entries = details["statements"]
    total = len(entries)
    del entries[_MOST_STATEMENTS:]
    while len(msgspec.json.encode(details)) > access.limits.bytes * _SHARE_OF_OUTPUT:
        if sampled := [entry for entry in entries if entry.get("sample")]:
            entry = max(reversed(sampled), key=lambda each: len(each["sample"]))
            entry["sample"].pop()
            if not entry["sample"]:
                del entry["sample"]
                entry.setdefault("unavailable", {})["sample"] = "it does not fit in --max-bytes"
        elif len(entries) > 1:
            entries.pop()
        else:
            break
    if total > len(entries):
        details["statements_not_shown"] = total - len(entries)
    return details
