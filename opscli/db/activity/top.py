"""`db top`: the costliest statements, from the server's own statistics."""

from typing import Any

from opscli.db.activity.snapshot import require_server
from opscli.db.activity.statements import FETCHED_CHARACTERS, shown_statement
from opscli.db.connect import reader
from opscli.db.session import Session, SqlError, account_of
from opscli.errors import Failed, unknown_name
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading

ORDERS = {"total": "total_ms", "mean": "mean_ms", "calls": "calls", "rows": "row_count"}

# Every entry is counted, but only those that can be shown bring their text.
_RANKED = f"""
    SELECT calls, total_ms, mean_ms, max_ms, row_count, examined, CASE
        WHEN ROW_NUMBER() OVER (ORDER BY {{order}} DESC, entry) <= {{most}}
        THEN LEFT(statement, {FETCHED_CHARACTERS}) END
    FROM ({{entries}}) entries ORDER BY {{order}} DESC, entry"""
_DIGESTS = "performance_schema.events_statements_summary_by_digest"
_MYSQL = f"""
    SELECT CONCAT_WS(' ', DIGEST, SCHEMA_NAME) AS entry, COUNT_STAR AS calls,
        SUM_TIMER_WAIT / 1e9 AS total_ms, AVG_TIMER_WAIT / 1e9 AS mean_ms,
        MAX_TIMER_WAIT / 1e9 AS max_ms, SUM_ROWS_SENT + SUM_ROWS_AFFECTED AS row_count,
        SUM_ROWS_EXAMINED AS examined,
        COALESCE(DIGEST_TEXT, '(all that did not fit in the statistics)') AS statement
    FROM {_DIGESTS} WHERE DATABASE() IS NULL OR SCHEMA_NAME IS NULL OR SCHEMA_NAME = DATABASE()"""
_POSTGRESQL = """
    SELECT row_number() OVER () AS entry, calls, total_{time} AS total_ms,
        mean_{time} AS mean_ms, max_{time} AS max_ms, rows AS row_count,
        NULL AS examined, query AS statement
    FROM {schema}.pg_stat_statements
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_EXTENSION = """
    SELECT nspname, pg_has_role('pg_read_all_stats', 'USAGE'), extversion ~ '^1[.][0-7]$'
    FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
    WHERE extname = 'pg_stat_statements'"""
_NOT_PRELOADED = "55000"
_INSTALL = (
    "Add pg_stat_statements to shared_preload_libraries, restart the server, "
    "and run CREATE EXTENSION pg_stat_statements in this database."
)


def plan_top(access: ReadAccess, db: str | None, by: str) -> Plan:
    database = access.env.database(db)
    if by not in ORDERS:
        raise unknown_name("order", by, ORDERS)

    def run(access: ReadAccess) -> Result:
        require_server(database, "statement statistics")
        with reader(access, database) as session:
            entries = _entries(access, session)
            sql = _RANKED.format(order=ORDERS[by], most=access.limits.rows, entries=entries)
            try:
                rows = session.fetch(sql)
            except SqlError as error:
                if error.denied:
                    grant = f"GRANT SELECT ON {_DIGESTS} TO {account_of(session)}"
                    raise _unavailable("this account may not read them", grant) from error
                if error.number == _NOT_PRELOADED:
                    raise _unavailable("pg_stat_statements is not loaded", _INSTALL) from error
                raise
        whole = sum(float(row[1]) for row in rows) or 1
        return Result(
            {"database": database.name, "statements": [_entry(access, r, whole) for r in rows]},
            listing="statements",
            headline=f"Statements in {database.name} by {by}, since the statistics were reset",
        )

    return reading(f"Read the statement statistics of {database.name}", database.name, run)


def _entries(access: ReadAccess, session: Session) -> str:
    if session.engine != "postgresql":
        if not session.fetch("SELECT @@performance_schema")[0][0]:
            hint = "Start the server with performance_schema=ON."
            raise _unavailable("performance_schema is off", hint)
        return _MYSQL
    installed = session.fetch(_EXTENSION)
    if not installed:
        raise _unavailable("pg_stat_statements is not installed", _INSTALL)
    schema, sees_all, old = installed[0]
    if not sees_all:
        grant = f"GRANT pg_read_all_stats TO {account_of(session)}"
        access.warn(f"Cannot see the text of other accounts' statements. To mend it: {grant}")
    # An upgrade of the server leaves the extension, and its column names, as they were.
    return _POSTGRESQL.format(schema=session.quote(schema), time="time" if old else "exec_time")


def _unavailable(reason: str, hint: str) -> Failed:
    return Failed("no_statistics", f"There are no statement statistics to show: {reason}.", hint)


def _entry(access: ReadAccess, row: tuple[Any, ...], whole: float) -> dict[str, Any]:
    calls, total, mean, longest, rows, examined, statement = row
    return {
        "calls": calls,
        "total_ms": round(float(total), 1),
        "percent": round(100 * float(total) / whole, 1),
        "mean_ms": round(float(mean), 2),
        "max_ms": round(float(longest), 2),
        "rows": rows,
        **({} if examined is None else {"rows_examined": examined}),
        "statement": shown_statement(access, statement),
    }
