"""How many rows a transaction touches, with those of the cascades and triggers that it sets off."""

import time
from collections import Counter
from functools import cached_property
from typing import Literal

from opscli.db.guard import Statement
from opscli.db.preview import effects
from opscli.db.preview.catalog import Tables
from opscli.db.preview.change import Change, changes_in
from opscli.db.preview.clauses import Unavailable
from opscli.db.session import Outcome, SqlError, WriteSession, account_of
from opscli.db.unseen import (
    counts_cascades,
    has_unseen_cascade,
    mysql_counters,
    statements_in,
    strays,
)
from opscli.errors import Refused

_POSTGRESQL_CHANGES = """
    SELECT pg_catalog.current_setting('track_counts'), coalesce(pg_catalog.sum(
        pg_catalog.pg_stat_get_xact_tuples_inserted(oid)
        + pg_catalog.pg_stat_get_xact_tuples_updated(oid)
        + pg_catalog.pg_stat_get_xact_tuples_deleted(oid)), 0)
    FROM pg_catalog.pg_class WHERE relkind = 'r' AND oid >= 16384"""
# The table is a snapshot, which is fresh only if it shows this very query.
_LOGGED = """SELECT trx_rows_modified FROM information_schema.innodb_trx
    WHERE trx_mysql_thread_id = CONNECTION_ID() AND trx_query LIKE '%trx_rows_modified%'"""
_SNAPSHOT_SECONDS = 0.12
_SNAPSHOT_TRIES = 8
_CASCADING_KEY = """SELECT referenced_table_name, table_name
    FROM information_schema.referential_constraints
    WHERE delete_rule IN ('CASCADE', 'SET NULL') LIMIT 1"""

# Whether a trigger or key that the account cannot see changed rows. With "elsewhere" nothing
# points to one, but a key from another schema could not be ruled out on a busy server.
Unseen = Literal["did", "may have", "elsewhere"] | None


class Tally:
    """For each statement call `before`, `apply` and `after`; and `total` before the commit."""

    cascaded = 0  # rows that are known, before a statement runs, to go with it
    unseen: Unseen = None

    def __init__(self, session: WriteSession) -> None:
        self._session = session
        self._mark = self._changes()

    def non_transactional(self, statement: Statement) -> list[str]:
        return []

    def before(self, statement: Statement) -> None:
        """PostgreSQL and SQLite count everything themselves."""

    def apply(self, sql: str, *, timeout: float) -> Outcome:
        return self._session.apply(sql, timeout=timeout)

    def after(self, statement: Statement, affected: int, changed: int | None) -> None:
        """As `before`."""

    def total(self, affected: int) -> int:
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
        self._watches = False
        self._counted: Counter[str] = Counter()  # what the counters gained during the statement
        # What triggers and routines did, whose cascades no one has counted.
        self._nested_update = self._nested_delete = False
        self.unseen: Unseen = None
        # The statement's changes that a hidden key may follow, and how far such keys may reach.
        self._exposed: list[Change] = []
        self._uncounted = 0

    def non_transactional(self, statement: Statement) -> list[str]:
        if statement.verb in ("SELECT", "DO"):
            return []
        return [it.label for it in effects.written(self._tables, statement) if not it.transactional]

    def before(self, statement: Statement) -> None:
        self._foreseen = effects.cascaded(self._tables, statement, self._most)
        self.cascaded += self._foreseen
        self._look_for_hidden_keys(statement)
        tables = effects.written(self._tables, statement)
        fires = any(it.triggers or it.is_view or not it.triggers_known for it in tables)
        # Only on MySQL is asking slow enough to be worth avoiding.
        asks = self._session.engine == "mariadb" or statement.effect == "admin"
        self._watches = bool(asks or fires or self._exposed or statement.sources[1:])

    def apply(self, sql: str, *, timeout: float) -> Outcome:
        """Nothing else comes between the two readings, since other sessions move some counters."""
        if not self._watches:
            return self._session.apply(sql, timeout=timeout)
        mark = mysql_counters(self._session)
        outcome = self._session.apply(sql, timeout=timeout)
        self._counted = mysql_counters(self._session) - mark
        return outcome

    def _look_for_hidden_keys(self, statement: Statement) -> None:
        try:
            changes = changes_in(statement, self._tables)
        except Unavailable:
            changes = []
        self._exposed = [each for each in changes if each.table.may_hide_cascade(each.removed)]
        if self._session.engine != "mariadb":
            return
        for change in self._exposed:
            verb = "UPDATE" if change.verb == "UPDATE" else "DELETE"  # which undoes an INSERT
            found = has_unseen_cascade(self._session, self._tables, change.table, verb)
            if found is not False:
                self.unseen = self.unseen or "may have"
            # Which columns such a key follows is not known, and an UPDATE of those is rare.
            if found and change.verb == "DELETE":
                self._uncounted = self._most + 1

    def after(self, statement: Statement, affected: int, changed: int | None) -> None:
        touched = affected + self._foreseen
        if self._watches:
            counted = self._counted - Counter([statement.verb])
            # MySQL's counters take in temporary tables, so they speak only if something else ran.
            if statement.effect == "admin" or statements_in(counted):
                counted -= self._cost_of_asking
                rows = sum(counted[f"Handler_{each}"] for each in ("write", "update", "delete"))
                touched = max(touched, rows if self._counts_cascades else rows + self._foreseen)
                own = Counter({statement.verb: affected})
                self._nested_update |= counted["Handler_update"] > own["UPDATE"]
                self._nested_delete |= counted["Handler_delete"] > own["DELETE"]
                self.unseen = "did"
            elif self._exposed and self._session.engine == "mysql":
                touched += self._strays(counted, affected if changed is None else changed)
        self._touched += touched

    def _strays(self, counted: Counter[str], altered: int) -> int:
        if all(change.events == ["INSERT"] for change in self._exposed):
            return 0  # nothing refers to a new row yet
        found = strays(self._session, counted, altered + self._foreseen)
        self._uncounted += found.likely
        if found.certain:
            self.unseen = "did"
        elif self.unseen != "did" and (found.likely or found.drowned or not self._counts_cascades):
            # A quiet moment proves nothing here, or the same write would get two answers.
            near = all(change.table.near_keys_known for change in self._exposed)
            doubted = found.likely or not near or self.unseen == "may have"
            self.unseen = "may have" if doubted else "elsewhere"
        return found.certain

    def total(self, affected: int) -> int:
        touched = max(affected, self._touched)
        nested = self._nested_update or self._nested_delete
        in_doubt = touched + self._uncounted > self._most
        if touched > self._most or not (in_doubt or (nested and not self._counts_cascades)):
            return touched
        if (logged := self._logged()) is not None:
            return max(touched, logged)
        if in_doubt:
            raise Refused(
                "cannot_count_rows",
                "A foreign key from a table that this account cannot see may cascade to more rows "
                "than the policy's write_rows allows.",
                f"GRANT SELECT ON *.* TO {account_of(self._session)}",
            )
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
        return counts_cascades(self._session)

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
