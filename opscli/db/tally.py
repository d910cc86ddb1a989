"""How many rows a transaction touches, with those of the cascades and triggers that it sets off."""

import time
from collections import Counter
from functools import cached_property

from opscli.db.guard import Statement
from opscli.db.preview import effects
from opscli.db.preview.catalog import Tables
from opscli.db.session import SqlError, WriteSession, account_of
from opscli.errors import Refused

_POSTGRESQL_CHANGES = """
    SELECT pg_catalog.current_setting('track_counts'), coalesce(pg_catalog.sum(
        pg_catalog.pg_stat_get_xact_tuples_inserted(oid)
        + pg_catalog.pg_stat_get_xact_tuples_updated(oid)
        + pg_catalog.pg_stat_get_xact_tuples_deleted(oid)), 0)
    FROM pg_catalog.pg_class WHERE relkind = 'r' AND oid >= 16384"""
_COUNTERS = """SHOW SESSION STATUS WHERE Variable_name IN (
    'Handler_write', 'Handler_update', 'Handler_delete',
    'Com_insert', 'Com_insert_select', 'Com_replace', 'Com_replace_select',
    'Com_update', 'Com_update_multi', 'Com_delete', 'Com_delete_multi')"""
# The table is a snapshot, which is fresh only if it shows this very query.
_LOGGED = """SELECT trx_rows_modified FROM information_schema.innodb_trx
    WHERE trx_mysql_thread_id = CONNECTION_ID() AND trx_query LIKE '%trx_rows_modified%'"""
_SNAPSHOT_SECONDS = 0.12
_SNAPSHOT_TRIES = 8
_CASCADING_KEY = """SELECT referenced_table_name, table_name
    FROM information_schema.referential_constraints
    WHERE delete_rule IN ('CASCADE', 'SET NULL') LIMIT 1"""
_VERBS = ("INSERT", "REPLACE", "UPDATE", "DELETE")


def mysql_counters(session: WriteSession) -> Counter[str]:
    """The session's statements by verb, those of triggers included, and its `Handler_` rows."""
    counters: Counter[str] = Counter()
    for name, value in session.fetch(_COUNTERS):
        counters[name.split("_")[1].upper() if name.startswith("Com") else name] += int(value)
    return counters


def statements_in(counters: Counter[str]) -> int:
    return sum(counters[verb] for verb in _VERBS)


class Tally:
    """Call `before` and `after` around each statement, and `total` just before the commit."""

    cascaded = 0  # rows that are known, before a statement runs, to go with it

    def __init__(self, session: WriteSession) -> None:
        self._session = session
        self._mark = self._changes()

    def non_transactional(self, statement: Statement) -> list[str]:
        return []

    def before(self, statement: Statement) -> None:
        """PostgreSQL and SQLite count everything themselves."""

    def after(self, statement: Statement, affected: int) -> None:
        """As `before`."""

    def total(self, affected: int) -> int:
        if self._session.engine == "postgresql":
            self._session.execute("SET CONSTRAINTS ALL IMMEDIATE")  # runs the deferred triggers
        return max(affected, self._changes() - self._mark)

    def _changes(self) -> int:
        if self._session.engine == "sqlite":
            return int(self._session.raw.total_changes)
        [(tracking, changes)] = self._session.fetch(_POSTGRESQL_CHANGES)
        if tracking != "on":
            raise Refused(
                "cannot_count_rows",
                "The server has track_counts off, so the policy's write_rows cannot be enforced.",
                "Turn track_counts on; autovacuum needs it too.",
            )
        return int(changes)


class MysqlTally:
    """`Tally` for MySQL and MariaDB, whose counters may leave out InnoDB's cascades."""

    def __init__(self, session: WriteSession, tables: Tables, most: int) -> None:
        self._session, self._tables, self._most = session, tables, most
        self.cascaded = self._foreseen = self._touched = 0
        self._mark: Counter[str] | None = None
        # What triggers and routines did, whose cascades no one has counted.
        self._nested_update = self._nested_delete = False

    def non_transactional(self, statement: Statement) -> list[str]:
        if statement.verb in ("SELECT", "DO"):
            return []
        return [it.label for it in effects.written(self._tables, statement) if not it.transactional]

    def before(self, statement: Statement) -> None:
        self._foreseen = effects.cascaded(self._tables, statement, self._most)
        self.cascaded += self._foreseen
        self._mark = None
        tables = effects.written(self._tables, statement)
        fires = any(it.triggers or it.is_view or not it.triggers_known for it in tables)
        # Only on MySQL is asking slow enough to be worth avoiding.
        asks = self._session.engine == "mariadb" or statement.effect == "admin"
        if asks or fires or statement.sources[1:]:
            self._mark = self._cost_of_asking + mysql_counters(self._session)

    def after(self, statement: Statement, affected: int) -> None:
        touched = affected + self._foreseen
        if self._mark is not None:
            counted = mysql_counters(self._session) - self._mark - Counter([statement.verb])
            # MySQL's counters take in temporary tables, so they speak only if something else ran.
            if statement.effect == "admin" or statements_in(counted):
                rows = sum(counted[f"Handler_{each}"] for each in ("write", "update", "delete"))
                touched = max(touched, rows if self._counts_cascades else rows + self._foreseen)
                own = Counter({statement.verb: affected})
                self._nested_update |= counted["Handler_update"] > own["UPDATE"]
                self._nested_delete |= counted["Handler_delete"] > own["DELETE"]
        self._touched += touched

    def total(self, affected: int) -> int:
        touched = max(affected, self._touched)
        nested = self._nested_update or self._nested_delete
        if not nested or touched > self._most or self._counts_cascades:
            return touched
        if (logged := self._logged()) is not None:
            return max(touched, logged)
        if self._nested_delete and (keys := self._session.fetch(_CASCADING_KEY)):
            raise Refused(
                "cannot_count_rows",
                "A trigger or routine deleted rows, which may cascade (as from {} to {}). "
                "Counting those takes a fresh look at innodb_trx, and so PROCESS.".format(*keys[0]),
                f"GRANT PROCESS ON *.* TO {account_of(self._session)}",
            )
        return touched

    @cached_property
    def _cost_of_asking(self) -> Counter[str]:
        """MySQL counts the rows of the temporary table that SHOW fills."""
        first = mysql_counters(self._session)
        return mysql_counters(self._session) - first

    @cached_property
    def _counts_cascades(self) -> bool:
        """From MySQL 9.6 the server follows foreign keys itself, in sight of its counters."""
        setting = self._session.fetch("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")
        return any(value == "OFF" for _, value in setting)

    def _logged(self) -> int | None:
        """The rows in InnoDB's undo log, cascades included. A changed primary key counts twice."""
        for _ in range(_SNAPSHOT_TRIES):
            try:
                if rows := self._session.fetch(_LOGGED):
                    return int(rows[0][0])
            except SqlError as error:
                if not error.denied:
                    raise
                break
            time.sleep(_SNAPSHOT_SECONDS)
        return None
