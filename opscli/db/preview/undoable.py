"""Whether a statement can be undone. The preview and the write ask this same question."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opscli.db.guard import Statement
from opscli.db.preview.catalog import Column, Table, Tables
from opscli.db.preview.change import Change, changes_in, only
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.effects import first_cascades
from opscli.db.session import account_of
from opscli.safety.policy import Policy
from opscli.wording import listed

OPPOSITE = {"INSERT": "DELETE", "DELETE": "INSERT", "UPDATE": "UPDATE"}


class Unreadable(Unavailable):
    """An account with more privileges may have another answer."""


@dataclass(frozen=True)
class Undoable:
    change: Change
    key: Sequence[Column]  # by which its rows are found again


def undoable(tables: Tables, policy: Policy, statements: Sequence[Statement]) -> list[Undoable]:
    """Raises Unavailable unless every statement is: half an undo would be a new accident."""
    if not policy.undo.expire:
        raise Unavailable("the policy's undo.expire is 0")
    found = []
    for number, statement in enumerate(statements, start=1):
        try:
            if statement.effect != "rows":
                raise Unavailable("only changes of rows can be undone")
            found.append(_undoable(tables, only(changes_in(statement, tables))))
        except Unavailable as why:
            if len(statements) == 1:
                raise
            raise type(why)(f"in statement {number}, {why}") from why
    return found


def doubts(changes: Sequence[Change]) -> list[str]:
    """What may stand in undo's way, and cannot be settled by reading. Each is a clause."""
    found = {
        "this account cannot see the triggers on {}": _with_unseen_triggers(changes),
        "this account cannot see every foreign key that may refer to {}": _with_unseen_keys(
            changes
        ),
        "a NOT VALID constraint on {} may not take the old rows back": [
            each.table for each in changes if each.table.unvalidated and each.verb != "INSERT"
        ],
    }
    return [
        text.format(listed(sorted({table.label for table in tables})))
        for text, tables in found.items()
        if tables
    ]


def grant_to_see(changes: Sequence[Change]) -> dict[str, str]:
    """Under `grant`, what would show this account the triggers and keys that it cannot see."""
    session = changes[0].session
    rights = [
        f"TRIGGER ON {session.quote(it.schema, it.name)}" for it in _with_unseen_triggers(changes)
    ]
    rights += ["REFERENCES ON *.*"] if _with_unseen_keys(changes) else []
    if not rights:
        return {}
    account = account_of(session)
    return {"grant": "; ".join(f"GRANT {each} TO {account}" for each in dict.fromkeys(rights))}


def _with_unseen_triggers(changes: Sequence[Change]) -> list[Table]:
    return [each.table for each in changes if not each.table.triggers_known]


def _with_unseen_keys(changes: Sequence[Change]) -> list[Table]:
    return [each.table for each in changes if each.table.may_hide_cascade(each.removed)]


def require_rights(change: Change) -> None:
    """For the write account, which will be the one to undo."""
    needed = {OPPOSITE[change.verb]}
    if change.dialect.engine == "postgresql":
        needed.add("UPDATE")  # to lock the rows
    if missing := sorted(needed & change.table.denied - {change.verb}):
        raise Unavailable(f"undoing takes the {listed(missing)} privilege on {change.table.label}")


def require_restorable(table: Table, events: Iterable[str]) -> None:
    if table.is_view:
        raise Unavailable(f"{table.label} is a view")
    if reason := table.unrestorable or table.unpredictable:
        raise Unavailable(reason)
    if not table.readable:
        raise Unreadable(f"this account cannot read every column of {table.label}")
    if not table.transactional:
        raise Unavailable(f"{table.label} is not transactional")
    wanted = set(events)
    if names := [trigger.name for trigger in table.triggers if trigger.events & wanted]:
        triggers = "the trigger" if len(names) == 1 else "the triggers"
        raise Unavailable(f"{table.label} has {triggers} {listed(names)}")


def _undoable(tables: Tables, change: Change) -> Undoable:
    table, conflict = change.table, change.clauses.on_conflict
    require_restorable(table, (change.verb, OPPOSITE[change.verb]))
    if conflict in ("update", "replace"):
        raise Unavailable("the rows that it overwrites are known only when it runs")
    if conflict and (change.dialect.mysql_family or change.verb != "INSERT"):
        raise Unavailable("the server does not say which rows IGNORE left out")
    if children := sorted({each.child.label for each in first_cascades(tables, change)}):
        raise Unavailable(f"it cascades to {listed(children)}")
    keys = [table.named(names) for names in table.keys]
    keys = [key for key in keys if not any(it.generated or it.auto_updated for it in key)]
    if not keys:
        raise Unavailable(f"{table.label} has no primary key, nor a unique key without nulls")
    if change.verb != "INSERT":
        change.require_predictable()
    if any(column.always_identity for column in change.assigned):
        raise Unavailable("it renumbers an identity column")
    # A key that stays as it is comes first.
    keys.sort(key=lambda key: any(column in change.assigned for column in key))
    if key := next((key for key in keys if _is_foreseeable(change, key)), None):
        return Undoable(change, key)
    raise Unavailable("the new keys of its rows are known only to the server")


def _is_foreseeable(change: Change, key: Sequence[Column]) -> bool:
    if change.verb != "INSERT":
        moved = [column for column in key if column in change.assigned]
        return not moved or (not change.joins and all(change.assigned[it] for it in moved))
    if change.dialect.engine != "mysql":
        return True  # RETURNING tells
    if all(column.auto_increment and column not in change.inserted for column in key):
        return True
    if change.chance:
        return False
    for column in key:
        given = []
        if column in change.inserted:
            place = change.inserted.index(column)
            given = [row[place] if place < len(row) else None for row in change.clauses.rows]
        elif not column.auto_increment:
            return False
        if not all(change.repeats(value) if value else column.auto_increment for value in given):
            return False
    return True
