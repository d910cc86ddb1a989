"""Saves a write's rows from inside its transaction, and on disk before its commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opscli.db.guard import Statement
from opscli.db.preview.catalog import Tables
from opscli.db.preview.cells import TOO_LARGE
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.undoable import (
    Undoable,
    doubts,
    grant_to_see,
    require_rights,
    undoable,
)
from opscli.db.session import Outcome, SqlError, WriteSession
from opscli.db.tally import Unseen
from opscli.db.undo.capture import Capture, Room
from opscli.db.undo.obstacles import obstacle
from opscli.db.undo.record import (
    Record,
    Rows,
    cannot_restore,
    cannot_save,
    remove,
    store,
    too_large,
)
from opscli.db.undo.saved import Saved
from opscli.errors import LimitReached
from opscli.safety.access import WriteAccess

_ELSEWHERE = "rows in a schema that this account cannot see, should a foreign key reach any there"


class Recorder:
    """Send each statement through `run`, then `save` just before the commit.

    Word that the wrong rows were read waits for `save`, so that the statement's own error, or a
    guard on its row count, is what the caller hears first.
    """

    def __init__(
        self,
        access: WriteAccess,
        session: WriteSession,
        tables: Tables,
        statements: Sequence[Statement],
    ) -> None:
        self._access, self._session, self._statements = access, session, statements
        self._tables, self._room = tables, Room()
        self._changes: list[Rows] = []
        self._plans: list[Undoable] = []
        self._ruled_out = self._trouble = ""
        try:
            self._plans = undoable(tables, access.policy, statements)
            for plan in self._plans:
                require_rights(plan.change)
        except Unavailable as why:
            self._ruled_out = str(why)

    def run(self, index: int, apply: Callable[[str], Outcome]) -> Outcome:
        sql = self._statements[index].sql
        if self._ruled_out or self._trouble:
            return apply(sql)
        capture = Capture(self._plans[index], self._room)
        with self._noting_trouble():
            capture.prepare(self._access.policy.ceilings.write_rows)
        if self._trouble:
            return apply(sql)
        outcome = apply(capture.extended(sql))
        with self._noting_trouble():
            if outcome.affected > self._access.policy.ceilings.write_rows:
                raise Unavailable("there are more than the policy's write_rows")
            self._changes.append(capture.finish(outcome))
        return capture.as_written(outcome)

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as why:
            self._trouble = str(why)
        except LimitReached as error:
            if error.code not in TOO_LARGE:
                raise
            raise too_large() from error
        except SqlError as error:
            error.hint += " If only the saving of its rows is at fault, add --no-undo."
            raise

    def save(self, unseen: Unseen, *, promised: bool) -> dict[str, Any]:
        """What the write's result says about undo. If this raises, the write must not commit.

        `promised` by a preview, which has seen all the triggers and keys.
        """
        if self._ruled_out:
            return self._without_undo(self._ruled_out, must=promised)
        changes = [plan.change for plan in self._plans]
        if unseen == "did":
            reason = "a trigger or foreign key that this account cannot see changed other rows"
            return self._without_undo(reason, must=promised) | grant_to_see(changes)
        if self._trouble:
            raise cannot_save(self._trouble)
        saved = [
            Saved(rows, change.table, self._tables, self._access.policy)
            for rows, change in zip(self._changes, changes, strict=True)
            if rows.count
        ]
        if reason := obstacle(self._session, saved[::-1]):
            # With nothing in doubt, a dry run would have promised it.
            must = promised or not doubts(changes)
            return self._without_undo(reason, must=must) | grant_to_see(changes)
        caveat = ""
        if unseen == "may have" and not promised:
            caveat = "a foreign key that this account cannot see may reach other rows"
        record = Record.of(self._access, self._session, [each.rows for each in saved], caveat)
        try:
            store(self._access, record)
        except OSError as error:
            raise cannot_save(error.strerror or "the state folder is not writable") from error
        offer = record.offer()
        if unseen == "elsewhere" and not promised:
            offer["not_restored"] = _ELSEWHERE
        return offer | (grant_to_see(changes) if caveat else {})

    def _without_undo(self, reason: str, *, must: bool) -> dict[str, Any]:
        if must:
            raise cannot_restore(reason)
        return {"possible": False, "reason": reason}

    def discard(self) -> None:
        """After a rollback. Not after a commit whose outcome is unknown."""
        remove(self._access, self._access.id)
