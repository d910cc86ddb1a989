"""MySQL hides triggers from an account without the TRIGGER privilege, but counts what they run."""

from collections.abc import Iterable

from opscli.db.preview.catalog import Table
from opscli.db.session import WriteSession
from opscli.db.tally import mysql_counters, statements_in


class Witness:
    def __init__(self, session: WriteSession, tables: Iterable[Table]) -> None:
        self._session = session
        self._start = None if all(table.triggers_known for table in tables) else self._writes()

    def _writes(self) -> int:
        return statements_in(mysql_counters(self._session))

    def saw_more_than(self, sent: int) -> bool:
        return self._start is not None and self._writes() - self._start > sent
