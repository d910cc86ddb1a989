"""Whether saved rows will go back, settled inside the transaction that changed them."""

from collections.abc import Sequence

from opscli.db.preview.undoable import OPPOSITE
from opscli.db.session import WriteSession
from opscli.db.undo.saved import Saved
from opscli.db.unseen import unseen_triggers

UNSEEN_TRIGGER = "a trigger that this account cannot see uses other tables"


def obstacle(session: WriteSession, changes: Sequence[Saved]) -> str:
    """Why undoing these, in this order, would fail. What the catalog cannot show is tried."""
    uncertain = any(saved.may_not_fit for saved in changes)
    if events := {
        (saved.table, verb)
        for saved in changes
        for verb in (saved.rows.verb, OPPOSITE[saved.rows.verb])
        if not saved.table.triggers_known
    }:
        triggers = unseen_triggers(session, events)
        # Such a trigger is never tried: what it writes to may not roll back.
        if triggers.use_tables:
            return UNSEEN_TRIGGER
        uncertain |= not triggers.absent
    if not uncertain:
        return ""
    from opscli.db.undo.restore import rehearse  # which loads SQLAlchemy

    return rehearse(session, changes)
