"""What the earlier statements of a script do to the rows that a later one will find."""

from dataclasses import dataclass, field

from opscli.db.preview.catalog import Column, Table
from opscli.db.preview.change import Change
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.effects import all_cascades
from opscli.db.preview.phrases import Phrase, key_at, names_in, relations_in, text_of
from opscli.db.preview.probe import Probe

_MOST_CONDITIONS = 200


@dataclass
class Earlier:
    """A preview sees the tables as they are, not as the script will have left them."""

    probe: Probe
    _changes: dict[Table, list[Change]] = field(default_factory=dict)
    _cascaded: set[Table] = field(default_factory=set)
    _anything: bool = False

    def add(self, change: Change | None) -> None:
        """None is a statement that was not understood."""
        if change is None or change.table.is_view or change.table.unpredictable:
            self._anything = True
            return
        cascades = self.probe.catalog(lambda: all_cascades(self.probe.tables, change))
        self._changes.setdefault(change.table, []).append(change)
        self._cascaded |= {cascade.child for cascade in cascades}
        events = set(change.events)
        self._anything |= any(trigger.events & events for trigger in change.table.triggers)
        self._anything |= any(cascade.child.triggers for cascade in cascades)

    def touches(self, table: Table) -> bool:
        return self._anything or table in self._changes or table in self._cascaded

    def require_same_count(self, change: Change) -> None:
        if change.clauses.rows:
            return
        self._require_untouched(change, change.choosing)
        if change.verb == "INSERT":
            return
        deciding = names_in(change.choosing, change.dialect)
        # A table's own name in a condition may stand for its whole row.
        whole_row = any(
            token.text.strip('"').lower() == change.alias.lower()
            and key_at(change.choosing, at + 1) != "."
            for at, token in enumerate(change.choosing)
        )
        deletes = []
        for each in self._on(change.table):
            if each.verb == "DELETE":
                deletes.append(each)
            elif each.verb == "INSERT" or whole_row or deciding & set(map(str.lower, each.touched)):
                raise _depends(change.table)
        self._require_apart(change, deletes)

    def require_same_values(self, change: Change) -> None:
        given = [value for row in change.clauses.rows for value in row]
        values = [token for each in (*given, *change.assigned.values()) for token in each or ()]
        self._require_untouched(change, values)
        if change.verb != "INSERT":
            self._require_apart(change, self._on(change.table))

    def rewritten(self, change: Change) -> set[Column]:
        """The columns that may hold other values by then, in the rows that `change` finds now."""
        updates = [each for each in self._on(change.table) if each.verb == "UPDATE"]
        return set(change.table.named([name for each in updates for name in each.touched]))

    def _on(self, table: Table) -> list[Change]:
        if self._anything or table in self._cascaded:
            raise _depends(table)
        return self._changes.get(table, [])

    def _require_untouched(self, change: Change, phrase: Phrase) -> None:
        """Nothing else that the phrase reads has changed."""
        if not (self._anything or self._changes):
            return
        dialect, tables = change.dialect, self.probe.tables
        if change.reached_by(phrase):
            raise Unavailable("it uses a view or function, which may read what the script changed")
        relations = relations_in(phrase, dialect)
        if change.joins:
            joined = change.clauses.others or change.clauses.tables
            relations += relations_in(joined, dialect, listing=True)
        for table in self.probe.catalog(lambda: [tables.find(it.parts) for it in relations]):
            if table and (table.is_view or self.touches(table)):
                raise _depends(table)

    def _require_apart(self, change: Change, others: list[Change]) -> None:
        """None of the rows that `change` finds now is one that `others` get to first."""
        if not others:
            return
        if len(others) > _MOST_CONDITIONS:
            raise _depends(change.table)
        conditions = []
        moved: set[str] = set()
        for other in self._changes[change.table]:
            if other in others:
                # Its condition has to mean now what it will mean then.
                where, dialect = other.clauses.where, other.dialect
                plain = where and not other.joins and not relations_in(other.choosing, dialect)
                if not plain or other.alias != change.alias or moved & names_in(where, dialect):
                    raise _depends(change.table)
                other.require_predictable()
                conditions.append(f"({text_of(where)})")
            if other.verb == "UPDATE":
                moved |= set(map(str.lower, other.touched))
        if self.probe.rows(f"{change.select(['1'], ' OR '.join(conditions))} LIMIT 1"):
            raise _depends(change.table)


def _depends(table: Table) -> Unavailable:
    return Unavailable(f"it depends on what earlier statements may do to {table.label}")
