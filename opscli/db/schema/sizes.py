"""Estimated rows and bytes, without scanning a server's tables or queueing for their locks."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from opscli.db.schema.catalog import Table, about, by_schema
from opscli.db.session import Session, SqlError

# SQLite keeps no estimates unless ANALYZE was run. A file up to this size is simply counted.
_COUNTABLE_BYTES = 128_000_000

_MYSQL = """
    SELECT TABLE_NAME, TABLE_ROWS, DATA_LENGTH + INDEX_LENGTH FROM information_schema.TABLES
    WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME IN ({names})"""
# A partitioned table is the sum of its partitions. pg_total_relation_size would wait behind an
# exclusive lock, so a table that has or awaits one is measured by its last known pages.
# The counters of rows start again after a promotion, a crash or a reset. They are taken only if a
# vacuum or ANALYZE has set them since, or if they saw enough rows written to account for the table.
_POSTGRESQL = """
    WITH RECURSIVE family(name, oid) AS (
        SELECT c.relname, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = {schema} AND c.relname IN ({names})
        UNION ALL
        SELECT name, inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid
    ), locked AS (
        SELECT coalesce(indrelid, relation) AS oid
        FROM pg_locks LEFT JOIN pg_index ON indexrelid = relation WHERE mode = 'AccessExclusiveLock'
    ), facts AS (
        SELECT name, greatest(reltuples, 0)::bigint AS recorded,
            pg_stat_get_live_tuples(c.oid) AS live, pg_stat_get_tuples_inserted(c.oid) AS inserted,
            pg_stat_get_tuples_updated(c.oid) AS updated,
            pg_stat_get_tuples_deleted(c.oid) AS deleted,
            pg_stat_get_vacuum_count(c.oid) + pg_stat_get_autovacuum_count(c.oid)
                + pg_stat_get_analyze_count(c.oid) + pg_stat_get_autoanalyze_count(c.oid) AS visits,
            CASE WHEN c.oid IN (SELECT oid FROM locked) THEN nullif(relpages, 0)
                ELSE pg_relation_size(c.oid) / current_setting('block_size')::int END AS pages,
            CASE WHEN c.oid IN (SELECT oid FROM locked)
                THEN nullif(relpages, 0) * current_setting('block_size')::bigint
                ELSE pg_total_relation_size(c.oid) END AS bytes
        FROM family JOIN pg_class c USING (oid) WHERE relkind IN ('r', 'm')
    ), estimated AS (
        SELECT name, bytes, CASE WHEN pages = 0 THEN 0 WHEN visits > 0 AND live > 0 THEN live
            WHEN inserted < recorded THEN greatest(recorded + inserted - deleted, 0)
            WHEN inserted + updated >= coalesce(pages, 1) THEN live END AS row_count FROM facts
    )
    SELECT name, CASE WHEN every(row_count IS NOT NULL) THEN sum(row_count)::bigint END,
        sum(bytes)::bigint
    FROM estimated GROUP BY name"""
_SQLITE_FILE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_SQLITE_ANALYZED = "SELECT tbl, max(CAST(stat AS INTEGER)) FROM sqlite_stat1 GROUP BY tbl"
_SQLITE_BYTES = """
    SELECT m.tbl_name, sum(s.pgsize) FROM sqlite_master m CROSS JOIN dbstat({schema}, 1) s
    WHERE s.name = m.name AND m.tbl_name IN ({names}) AND m.rootpage > 0 GROUP BY m.tbl_name"""


class Estimate(NamedTuple):
    rows: int | None = None
    bytes: int | None = None  # with its indexes


def estimates(session: Session, tables: Sequence[Table]) -> dict[Table, Estimate]:
    found = dict.fromkeys(tables, Estimate())
    if session.engine == "mysql" and session.version >= (8,):
        session.fetch("SET information_schema_stats_expiry = 0")  # or figures are up to a day old
    for schema, named in by_schema(table for table in tables if table.kind != "view").items():
        if session.engine == "sqlite":
            measured = _sqlite(session, list(named))
        else:
            template = _POSTGRESQL if session.engine == "postgresql" else _MYSQL
            measured = {
                name: Estimate(*(None if figure is None else int(figure) for figure in figures))
                for name, *figures in session.fetch(about(session, template, schema, named))
            }
        found |= {table: measured[name] for name, table in named.items() if name in measured}
    return found


def _sqlite(session: Session, names: Sequence[str]) -> dict[str, Estimate]:
    rows: dict[str, int] = {}
    sizes: dict[str, int] = {}
    if session.fetch(_SQLITE_FILE)[0][0] > _COUNTABLE_BYTES:
        with suppress(SqlError):  # never analyzed
            rows = dict(session.fetch(_SQLITE_ANALYZED))
    else:
        with suppress(SqlError):  # dbstat is left out of some builds
            sizes = dict(session.fetch(about(session, _SQLITE_BYTES, "main", names)))
        for name in names:
            with suppress(SqlError):  # a virtual table whose module is not loaded
                rows[name] = session.fetch(f"SELECT count(*) FROM {session.quote(name)}")[0][0]
    return {name: Estimate(rows.get(name), sizes.get(name)) for name in names}
