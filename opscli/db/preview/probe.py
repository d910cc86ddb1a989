"""Runs the SELECTs that are cut from a caller's write, under the rules of any other read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from opscli.db.guard import require_read
from opscli.db.hidden import Mask, masking
from opscli.db.preview.catalog import Tables
from opscli.db.preview.clauses import Unavailable
from opscli.db.read import with_masked_errors
from opscli.db.session import Session, SqlError
from opscli.db.values import shown
from opscli.errors import LimitReached, Refused, Unreachable
from opscli.safety.access import ReadAccess
from opscli.wording import shortened

Answer = TypeVar("Answer")

# A script takes several queries a statement, and the whole preview must end too.
_TIMEOUTS_IN_ALL = 3


class Probe:
    """Each failure becomes Unavailable. After a limit is reached, nothing more is asked."""

    def __init__(self, access: ReadAccess, session: Session) -> None:
        self.access, self.session = access, session
        self.tables = Tables(session)
        self._deadline = monotonic() + _TIMEOUTS_IN_ALL * access.limits.timeout
        self._stopped = ""

    def rows(self, sql: str) -> list[list[Any]]:
        """As a result would show them. `sql` has to bound its own rows."""
        return [list(row.values()) for row in self._named_rows(sql, numbered=True)]

    def records(self, sql: str) -> list[dict[Any, Any]]:
        return self._named_rows(sql, numbered=False)

    def number(self, sql: str) -> int:
        return int(self.rows(sql)[0][0])

    def _named_rows(self, sql: str, numbered: bool) -> list[dict[Any, Any]]:
        with self.judged(sql) as mask, self.session.stream(sql) as stream:
            names = [column.name for column in stream.columns]
            cells = [row for batch in stream.batches for row in mask.rows(names, batch)]
        keys = range(len(names)) if numbered else names
        return [dict(zip(keys, row, strict=True)) for row in shown(stream.columns, cells)]

    @contextmanager
    def judged(self, sql: str) -> Iterator[Mask]:
        """For a block that runs `sql`, or queries with the same condition."""
        with self.bounded():
            statement = require_read(self.session, sql, self.access.policy)
            mask = masking(self.session, statement, self.access.policy)
            with with_masked_errors(mask):
                yield mask

    @contextmanager
    def bounded(self) -> Iterator[None]:
        if not self._stopped and monotonic() > self._deadline:
            self._stopped = "the preview ran out of time; raise --timeout"
        if self._stopped:
            raise Unavailable(self._stopped)
        try:
            yield
        except Refused as error:
            raise Unavailable(f"a read may not do this: {_clause(error.message)}") from error
        except SqlError as error:
            raise Unavailable(f"the server answered: {_clause(error.message)}") from error
        except (LimitReached, Unreachable) as error:
            self._stopped = f"the preview was stopped: {_clause(error.message)}"
            raise Unavailable(self._stopped) from error

    def catalog(self, ask: Callable[[], Answer]) -> Answer:
        with self.bounded():
            return ask()


def _clause(message: str) -> str:
    return shortened(message.rstrip("."), 240)
