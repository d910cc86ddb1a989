"""MySQL hides triggers from an account without the TRIGGER privilege, but counts what they run."""

from collections.abc import Iterable

from opscli.db.preview.catalog import Table
from opscli.db.session import Session

_STATEMENTS = """SHOW SESSION STATUS WHERE Variable_name IN (
    'Com_insert', 'Com_insert_select', 'Com_replace', 'Com_replace_select',
    'Com_update', 'Com_update_multi', 'Com_delete', 'Com_delete_multi')"""


class Witness:
    def __init__(self, session: Session, tables: Iterable[Table]) -> None:
        self._session = session
        self._start = None if all(table.triggers_known for table in tables) else self._writes()

    def _writes(self) -> int:
        return sum(int(value) for _, value in self._session.fetch(_STATEMENTS))

    def saw_more_than(self, sent: int) -> bool:
        return self._start is not None and self._writes() - self._start > sent
