"""`db undo`: a write like any other, made of the rows that an earlier write saved."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from opscli.config.databases import Database
from opscli.db.bound_rows import stale
from opscli.db.connect import reader, writer
from opscli.db.preview.binding import fingerprint
from opscli.db.preview.undoable import OPPOSITE
from opscli.db.preview.write import fitted
from opscli.db.session import SqlError, WriteSession
from opscli.db.undo.obstacles import obstacle
from opscli.db.undo.record import Record, Rows, address_of, load, remove, store
from opscli.db.undo.saved import Saved, beside_tables, refused
from opscli.errors import Interrupted, OutcomeUnknown, Refused
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Explanation, Result, Step, WritePlan
from opscli.wording import counted, listed, timestamp

_MOST_STEPS = 20
_UNDOING = {
    "UPDATE": "Put back the old values of {} in {}",
    "DELETE": "Insert the deleted {} into {} again",
    "INSERT": "Delete the inserted {} from {}",
}


def plan_undo(access: ReadAccess, write_id: str, db: str | None) -> WritePlan:
    record = load(access, write_id)
    database = _database(access, record, db)
    if record.count > (most := access.policy.ceilings.write_rows):
        raise Refused(
            "too_many_rows",
            f"Undoing it changes {counted(record.count, 'row')}, "
            f"and the policy's write_rows allows {most:,}.",
            "Ask the person in charge to raise write_rows.",
        )
    summaries = [
        _UNDOING[rows.verb].format(counted(rows.count, "row"), rows.table)
        for rows in reversed(record.changes)
    ]
    if more := len(summaries[_MOST_STEPS:]):
        summaries[_MOST_STEPS:] = [f"Undo {counted(more, 'more statement')}"]
    names = list(dict.fromkeys(rows.table for rows in record.changes))
    check = "Lock the rows, and refuse if any has changed since the write"
    story = [
        f"The write {write_id} changed {counted(record.count, 'row')} of "
        f"{listed(names) or 'no table'} in {database.name} at {timestamp(record.created)}.",
        *(f"{summary}." for summary in summaries),
        "It all happens in one transaction, or not at all if a row has changed since.",
    ]
    plan = WritePlan(
        steps=[
            Step(check, database.name, "read"),
            *(Step(summary, database.name, "write") for summary in [*summaries, "Commit"]),
        ],
        targets=[database.name],
        identity={"database": database.name},
        because="an undo changes data",
        run=lambda granted: _run(granted, database, record),
        explain=lambda: Explanation(story, names),
    )
    return replace(plan, preview=lambda: _previewed(access, database, record, plan))


def _database(access: ReadAccess, record: Record, db: str | None) -> Database:
    database = access.env.database(db or record.database)
    if (database.name, address_of(access, database)) != (record.database, record.address):
        raise refused("wrong_database", f"it was made on {record.database} at {record.address}")
    return database


def _previewed(
    access: ReadAccess, database: Database, record: Record, plan: WritePlan
) -> WritePlan:
    """Raises as the undo would. Rows that a later statement also wrote are checked only then."""
    with reader(access, database) as session:
        changes = beside_tables(session, access.policy, record)
        entries = []
        for index, saved in enumerate(changes):
            later = [each for each in changes[:index] if each.table is saved.table]
            if all(each.key == saved.key for each in later):
                rewritten = {key for each in later for key in each.as_left}
                left = saved.as_left.items()
                saved.require_unchanged({key: row for key, row in left if key not in rewritten})
            saved.require_no_cascade(skipped=[each.table for each in changes[:index]])
            verb, count = OPPOSITE[saved.rows.verb], saved.rows.count
            entries.append(
                {"verb": verb, "table": saved.table.label, "affected": count}
                | ({"sample": saved.sample()} if index < _MOST_STEPS else {})
            )
        rows = fingerprint([saved.visible_rows() for saved in changes]).hex()
    details = fitted(access, {"affected": record.count, "statements": entries, "binds": "rows"})
    if record.caveat:
        details["caveat"] = f"This undo was not promised: {record.caveat}."
    return replace(plan, details=details, state={"rows": rows})


def _run(access: WriteAccess, database: Database, record: Record) -> Result:
    from opscli.db.undo.restore import require_no_unseen_trigger, restore, translated

    if load(access, record.id) != record:  # again, since an approval may have taken its time
        raise stale("The saved rows are not the ones that were shown. Nothing changed")
    with writer(access, database) as session:
        try:
            changes = beside_tables(session, access.policy, record)
            require_no_unseen_trigger(session, changes)
            restore(access, session, changes)
            offer = _keep_opposite(access, session, changes, record.caveat)
            try:
                session.commit()
            except SqlError as error:  # SQLite checks deferred keys only now
                raise translated(error) from None
        except OutcomeUnknown:
            raise
        except BaseException as error:
            remove(access, access.id)
            if isinstance(error, KeyboardInterrupt):
                message = "Interrupted before the commit; nothing changed."
                raise Interrupted("interrupted", message, "Run it again.") from None
            raise
    try:
        store(access, msgspec.structs.replace(record, changes=[], undone_by=access.id))
    except OSError as error:
        access.warn(f"The undo is committed, but its saved rows remain: {error.strerror}.")
    if record.caveat:
        access.warn(f"The saved rows are back, but others may not be: {record.caveat}.")
    facts = {"affected": record.count, "undone": record.id}
    return Result(facts | {"undo": offer}, audit=facts)


def _keep_opposite(
    access: WriteAccess, session: WriteSession, undone: Sequence[Saved], caveat: str
) -> dict[str, object]:
    """What the result says about undoing the undo."""
    changes = [replace(saved, rows=_opposite(saved.rows)) for saved in undone]
    if reason := obstacle(session, changes[::-1]):
        return {"possible": False, "reason": reason}
    redo = Record.of(access, session, [saved.rows for saved in changes], caveat)
    try:
        store(access, redo)
    except OSError as error:
        raise Refused(
            "undo_not_saved",
            f"The rows could not be saved before undoing: {error.strerror}. Nothing was changed.",
            "Make room in opscli's state folder, and try again.",
        ) from error
    return redo.offer()


def _opposite(rows: Rows) -> Rows:
    return msgspec.structs.replace(
        rows, verb=OPPOSITE[rows.verb], before=rows.after[::-1], after=rows.before[::-1], rowids=[]
    )
