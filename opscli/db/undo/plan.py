"""`db undo`: a write like any other, made of the rows that an earlier write saved."""

from dataclasses import replace
from typing import Any

import msgspec

from opscli.config.databases import Database
from opscli.db.connect import reader, writer
from opscli.db.preview.undoable import OPPOSITE
from opscli.db.preview.write import fitted
from opscli.db.session import SqlError
from opscli.db.undo.record import Record, Rows, address_of, load, remove, store
from opscli.db.undo.saved import beside_tables, refused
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
        run=lambda granted: _run(granted, database, write_id),
        explain=lambda: Explanation(story, names),
    )
    return replace(plan, preview=lambda: replace(plan, details=_preview(access, database, record)))


def _database(access: ReadAccess, record: Record, db: str | None) -> Database:
    database = access.env.database(db or record.database)
    if (database.name, address_of(access, database)) != (record.database, record.address):
        raise refused("wrong_database", f"it was made on {record.database} at {record.address}")
    return database


def _preview(access: ReadAccess, database: Database, record: Record) -> dict[str, Any]:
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
    return fitted(access, {"affected": record.count, "statements": entries})


def _run(access: WriteAccess, database: Database, write_id: str) -> Result:
    from opscli.db.undo.restore import restore, translated

    record = load(access, write_id)  # again, since an approval may have taken its time
    with writer(access, database) as session:
        try:
            restore(access, session, beside_tables(session, access.policy, record))
            opposite = [_opposite(rows) for rows in reversed(record.changes)]
            redo = Record.of(access, session, opposite)
            _keep(access, redo)
            try:
                session.commit()
            except SqlError as error:  # SQLite checks deferred keys only now
                raise translated(access, error) from None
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
    facts = {"affected": record.count, "undone": write_id}
    return Result(facts | {"undo": redo.offer()}, audit=facts)


def _keep(access: WriteAccess, redo: Record) -> None:
    try:
        store(access, redo)
    except OSError as error:
        raise Refused(
            "undo_not_saved",
            f"The rows could not be saved before undoing: {error.strerror}. Nothing was changed.",
            "Make room in opscli's state folder, and try again.",
        ) from error


def _opposite(rows: Rows) -> Rows:
    return msgspec.structs.replace(
        rows, verb=OPPOSITE[rows.verb], before=rows.after[::-1], after=rows.before[::-1], rowids=[]
    )
