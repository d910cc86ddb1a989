"""The server's own tables and commands that repeat what tables and statements hold."""

import re

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.secret_catalogs import secret_columns
from opscli.db.guard.verdict import Catalog, Source
from opscli.db.hidden.columns import Guarded, certain_columns, hidden_by_policy
from opscli.db.hidden.mask import hidden_use
from opscli.db.hidden.reach import Reach
from opscli.db.lexer import keywords
from opscli.safety.hiding import fold

# These quote values in any of their columns.
_DUMPS = re.compile(r"pg_qualstats.*|optimizer_trace|query_cache_info|user_variables.*|error_log")
_STATEMENT_TABLES = {
    "postgresql": re.compile(r"pg_stat_(activity|statements|monitor)"),
    "mysql": re.compile(
        r"(x\$)?(processlist|session|.*lock_waits)|innodb_(trx|locks)|data_locks|threads"
        r"|events_statements_(current|history.*|summary_by_digest)|prepared_statements_instances"
        r"|(general|slow)_log|replication_(applier|connection)_status.*"
    ),
    "sqlite": re.compile("(?!)"),
}
_STATEMENT_COLUMNS = keywords("""
    query info info_binary trx_query sql_text query_sample_text processlist_info current_statement
    last_statement waiting_query blocking_query argument message_text
""")
# These quote values in no fixed way.
VALUE_COLUMNS = keywords("""
    lock_data last_error last_sql_error last_error_message
    last_applied_transaction_last_transient_error_message
    applying_transaction_last_transient_error_message
""")
_RAW_FUNCTIONS = keywords("""
    pg_stat_get_activity pg_stat_get_backend_activity pg_stat_statements get_raw_page bt_page_items
    pg_logical_slot_peek_changes pg_logical_slot_get_changes ps_thread_trx_info ps_thread_stack
""")
PLANS = keywords("EXPLAIN DESCRIBE DESC ANALYZE")
_USE_ACTIVITY = "opscli db activity and opscli db top show statements without their literals."


def _family(code: Code) -> str:
    return "mysql" if code.dialect.mysql_family else code.dialect.engine


def guarded_catalogs(reach: Reach, source: Source) -> dict[Reference, Guarded]:
    """Those that can repeat a column under `hide`: in errors and locks, or as samples."""
    guarded = {}
    for table in source.relations:
        columns = certain_columns(reach.meant(source, table))
        if source.code.dialect.mysql_family and _holds_statements(reach, source, table):
            guarded[table] = Guarded(columns, VALUE_COLUMNS)
        elif (samples := reach.samples(source, table)) and samples.by_policy:
            guarded[table] = Guarded(columns, samples.statistics.values, presence_shows=True)
    return guarded


def statement_columns(reach: Reach, source: Source, table: Reference) -> frozenset[str]:
    """Under `hide`, what a query makes of these is masked: it might disguise their literals."""
    if not (reach.rules.hide and _holds_statements(reach, source, table)):
        return frozenset()
    return _STATEMENT_COLUMNS if source.code.dialect.mysql_family else frozenset({"query"})


def _holds_statements(reach: Reach, source: Source, table: Reference) -> bool:
    named = _STATEMENT_TABLES[_family(source.code)].fullmatch(fold(table.name))
    return bool(named) and reach.is_the_servers(source, table)


def reads_the_servers_text(reach: Reach, source: Source) -> bool:
    """Definitions, settings and statements, any of which may mention a password."""
    code = source.code
    return (
        code.key(0) in ("SHOW", "DESCRIBE", "DESC", "PRAGMA")
        or any(call.name.startswith(("pg_", "current_setting")) for call in code.calls)
        or any(reach.is_the_servers(source, table) for table in source.relations)
    )


def password_columns(reach: Reach, source: Source) -> dict[Reference, Guarded]:
    """The catalogs that hold passwords in some columns, and are harmless otherwise."""
    guarded = {}
    for table in source.relations:
        if secret := secret_columns(
            source.code.dialect, reach.schema_of(source, table), table.name
        ):
            columns = certain_columns(reach.meant(source, table))
            guarded[table] = Guarded(columns, secret, presence_shows=True)
    return guarded


def refuse_dumps(reach: Reach, source: Source) -> None:
    code = source.code
    for table in source.relations:
        if _DUMPS.fullmatch(fold(table.name)) and reach.is_the_servers(source, table):
            raise hidden_use(f"{table.name} can repeat any column's values", _USE_ACTIVITY)
    for call in code.calls:
        if fold(call.name) in _RAW_FUNCTIONS:
            raise hidden_use(f"{call.name}() can repeat any column's values", _USE_ACTIVITY)
    if code.dialect.mysql_family and _shows_others_work(code):
        words = " ".join(code.keys[:2])
        raise hidden_use(f"{words} can repeat any column's values", _USE_ACTIVITY)


def _shows_others_work(code: Code) -> bool:
    if code.key(0) == "SHOW":
        return (
            code.key(1) in ("BINLOG", "RELAYLOG", "EXPLAIN", "ANALYZE") and code.key(2) != "STATUS"
        )
    return code.keys[-3:-1] == ["FOR", "CONNECTION"]


def plan_quotes_rows(session: Catalog, code: Code) -> bool:
    """MySQL's JSON plan quotes a row that it finds by its key, as does MariaDB's EXTENDED."""
    if code.key(0) not in PLANS or not code.dialect.mysql_family:
        return False
    at = 1 + (code.key(1) == "ANALYZE")
    if code.key(at) == "FORMAT":
        return code.key(at + 2) not in ("TREE", "TRADITIONAL")
    default = session.fetch("SHOW SESSION VARIABLES LIKE 'explain_format'")
    return code.key(at) != "SELECT" or any(value == "JSON" for _, value in default)


def refuse_sqlite_indexes(reach: Reach, source: Source) -> None:
    """A virtual table, such as a full-text index, and its shadows copy the columns beneath."""
    tables = reach.tables
    for table in source.relations:
        for name, sql in tables.virtual_behind(table.name).items():
            named = (
                it for word in {name, *re.findall(r"\w+", sql)} for it in tables.find(None, word)
            )
            if any(hidden_by_policy(tables, reach.rules, each) for each in named):
                raise hidden_use(
                    f"the virtual table {name} may copy one", "Query an ordinary table."
                )
