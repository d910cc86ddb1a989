"""How many rows a transaction touches, with those of the cascades and triggers that it sets off."""

from opscli.db.guard import Statement
from opscli.db.lexer import name_of
from opscli.db.session import WriteSession
from opscli.errors import Refused

_POSTGRESQL_CHANGES = """
    SELECT pg_catalog.current_setting('track_counts'), coalesce(pg_catalog.sum(
        pg_catalog.pg_stat_get_xact_tuples_inserted(oid)
        + pg_catalog.pg_stat_get_xact_tuples_updated(oid)
        + pg_catalog.pg_stat_get_xact_tuples_deleted(oid)), 0)
    FROM pg_catalog.pg_class WHERE relkind = 'r' AND oid >= 16384"""
_MYSQL_CHANGES = """SHOW SESSION STATUS
    WHERE Variable_name IN ('Handler_write', 'Handler_update', 'Handler_delete')"""


class Tally:
    """Call `before` and `after` around each statement, and `total` just before the commit."""

    def __init__(self, session: WriteSession, most: int) -> None:
        self._session, self._most = session, most
        self.cascaded = 0  # InnoDB counts no cascade, so those are counted before they happen
        self._measured = 0
        self._mark: int | None = None
        if session.dialect.mysql_family:
            from opscli.db.preview.effects import Effects

            self._effects = Effects(session)
        else:
            self._mark = self._changes()

    def non_transactional(self, statement: Statement) -> list[str]:
        if not self._session.dialect.mysql_family or statement.verb in ("SELECT", "DO"):
            return []
        return self._effects.non_transactional(statement)

    def before(self, statement: Statement) -> None:
        if not self._session.dialect.mysql_family:
            return
        self.cascaded += self._effects.cascaded(statement, self._most)
        if self._session.engine == "mariadb":
            self._mark = self._changes()
        elif statement.effect == "admin" or self._has_triggers(statement):
            # MySQL's counters take in temporary tables too, among them the one that SHOW fills.
            first, second = self._changes(), self._changes()
            self._mark = second + (second - first)

    def after(self) -> None:
        if self._session.dialect.mysql_family and self._mark is not None:
            self._measured += self._changes() - self._mark
            self._mark = None

    def total(self, affected: int) -> int:
        if self._session.engine == "postgresql":
            self._session.execute("SET CONSTRAINTS ALL IMMEDIATE")  # runs the deferred triggers
        if self._mark is not None:
            self._measured = self._changes() - self._mark
        return max(affected, self._measured) + self.cascaded

    def _has_triggers(self, statement: Statement) -> bool:
        session = self._session
        names = {
            session.literal(name_of(token, session.dialect))
            for token in statement.tokens
            if token.kind in ("word", "name")
        }
        return bool(
            session.fetch(
                "SELECT 1 FROM information_schema.triggers "
                f"WHERE event_object_table IN ({', '.join(names)}) LIMIT 1"
            )
        )

    def _changes(self) -> int:
        if self._session.engine == "sqlite":
            return int(self._session.raw.total_changes)
        if self._session.dialect.mysql_family:
            return sum(int(value) for _, value in self._session.fetch(_MYSQL_CHANGES))
        [(tracking, changes)] = self._session.fetch(_POSTGRESQL_CHANGES)
        if tracking != "on":
            raise Refused(
                "cannot_count_rows",
                "The server has track_counts off, so the policy's write_rows cannot be enforced.",
                "Turn track_counts on; autovacuum needs it too.",
            )
        return int(changes)
