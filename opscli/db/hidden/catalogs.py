"""The server's own tables and commands that repeat what tables and statements hold."""

import re
from collections.abc import Callable
from dataclasses import replace

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.mysql_builtins import SERVER_SCHEMAS
from opscli.db.guard.postgresql_builtins import SECRET_COLUMNS
from opscli.db.guard.verdict import Catalog, Source
from opscli.db.hidden.columns import Guarded, fold, guarded_tables
from opscli.db.hidden.mask import hidden_use
from opscli.db.lexer import keywords, plain_text_of
from opscli.safety.policy import Policy, ReadRules

_SAMPLES = {
    "postgresql": re.compile(r"pg_stats(_ext|_ext_exprs)?|pg_statistic_ext_data|pg_qualstats.*"),
    "mysql": re.compile(
        r"column_stat(istic)?s|innodb_ft_index_(table|cache)|optimizer_trace|query_cache_info"
        r"|user_variables.*|error_log"
    ),
    "sqlite": re.compile(r"sqlite_(stat[234]|dbpage|dbdata)"),
}
_STATEMENT_TABLES = {
    "postgresql": re.compile(r"pg_stat_(activity|statements|monitor)"),
    "mysql": re.compile(
        r"(x\$)?(processlist|session|.*lock_waits)|innodb_(trx|locks)|data_locks|threads"
        r"|events_statements_(current|history.*|summary_by_digest)|prepared_statements_instances"
        r"|(general|slow)_log|replication_(applier|connection)_status.*"
    ),
    "sqlite": re.compile("(?!)"),
}
STATEMENT_COLUMNS = keywords("""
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
_SETTINGS = keywords("pg_settings current_setting pg_show_all_settings pg_db_role_setting")
_SAMPLED_PASSWORDS = """SELECT 1 FROM pg_catalog.pg_stats WHERE schemaname = 'pg_catalog'
AND attname IN ('rolpassword', 'umoptions', 'subconninfo')
AND (most_common_vals IS NOT NULL OR histogram_bounds IS NOT NULL)"""
_USE_ACTIVITY = "opscli db activity and opscli db top show statements without their literals."


def _family(code: Code) -> str:
    return "mysql" if code.dialect.mysql_family else code.dialect.engine


def _is_the_servers(session: Catalog, source: Source, table: Reference) -> bool:
    schema = table.schema or source.schema or session.schema or ""
    return not source.code.dialect.mysql_family or fold(schema) in SERVER_SCHEMAS


def _statement_tables(session: Catalog, source: Source) -> list[Reference]:
    pattern = _STATEMENT_TABLES[_family(source.code)]
    return [
        table
        for table in source.code.relations
        if pattern.fullmatch(fold(table.name)) and _is_the_servers(session, source, table)
    ]


def guarded_statement_tables(session: Catalog, source: Source) -> dict[Reference, Guarded]:
    tables = _statement_tables(session, source)
    if source.code.dialect.mysql_family:
        guarded = Guarded(frozenset(), STATEMENT_COLUMNS | VALUE_COLUMNS, statements=True)
        return dict.fromkeys(tables, guarded)
    found = guarded_tables(session, Policy(read=ReadRules(hide=("query",))), tables)
    return {table: replace(guarded, statements=True) for table, guarded in found.items()}


def may_mention_passwords(session: Catalog, source: Source) -> bool:
    code = source.code
    names = {reference.name for reference in (*code.relations, *code.calls)}
    return code.key(0) == "SHOW" or bool(names & _SETTINGS or _statement_tables(session, source))


def password_columns(session: Catalog, source: Source) -> dict[Reference, Guarded]:
    """PostgreSQL's catalogs that can hold a password in one column, and are harmless otherwise."""
    if source.code.dialect.engine != "postgresql":
        return {}
    tables = [table for table in source.code.relations if table.name in SECRET_COLUMNS]
    hide = tuple(map(".".join, SECRET_COLUMNS.items()))
    found = guarded_tables(session, Policy(read=ReadRules(hide=hide)), tables)
    return found | _sampled_passwords(session, source)


def _sampled_passwords(session: Catalog, source: Source) -> dict[Reference, Guarded]:
    """After a database-wide ANALYZE, pg_stats shows a superuser some of pg_authid's hashes."""
    code = source.code
    tables = [table for table in code.relations if table.name == "pg_stats"]
    if not tables or _picks_a_users_table(code):
        return {}
    if not session.fetch(_SAMPLED_PASSWORDS):
        return {}
    hide = ("most_common_vals", "most_common_elems", "histogram_bounds")
    return guarded_tables(session, Policy(read=ReadRules(hide=hide)), tables)


def _picks_a_users_table(code: Code) -> bool:
    """Whether it reads `… FROM pg_stats WHERE tablename = 'literal' [AND …]`, and no more."""
    if len(code.relations) != 1 or "OR" in code.keys:
        return False
    end = code.relations[0].last
    at = next((i for i in range(end, end + 4) if code.key(i) == "WHERE"), len(code))
    at += 3 if code.key(at + 2) == "." else 1
    if at + 2 >= len(code) or code.tokens[at].text.lower() not in ("tablename", "schemaname"):
        return False
    value = plain_text_of(code.tokens[at + 2]) or "pg_"
    ends = code.key(at + 3) in (";", "AND", "ORDER", "LIMIT", "GROUP")
    return code.keys[at + 1] == "=" and ends and not value.startswith("pg_")


def refuse_samples(session: Catalog, source: Source) -> None:
    code = source.code
    for table in code.relations:
        samples = _SAMPLES[_family(code)].fullmatch(fold(table.name))
        if samples and _is_the_servers(session, source, table):
            hint = "For sizes and indexes: opscli db describe TABLE"
            raise hidden_use(f"{table.name} holds samples of any column's values", hint)
    for call in code.calls:
        if fold(call.name) in _RAW_FUNCTIONS:
            raise hidden_use(f"{call.name}() can repeat any column's values", _USE_ACTIVITY)
    if code.dialect.mysql_family and _shows_others_work(code):
        words = " ".join(code.keys[:2])
        raise hidden_use(f"{words} can repeat any column's values", _USE_ACTIVITY)


def _shows_others_work(code: Code) -> bool:
    if code.key(0) == "SHOW":
        dumps = code.key(1) in ("ENGINE", "BINLOG", "RELAYLOG", "EXPLAIN", "ANALYZE")
        return dumps and code.key(2) != "STATUS" and code.key(3) != "MUTEX"
    return code.keys[-3:-1] == ["FOR", "CONNECTION"]


def plan_quotes_rows(session: Catalog, code: Code) -> bool:
    """MySQL's JSON plan quotes a row that it finds by its key, as does MariaDB's EXTENDED."""
    if code.key(0) != "EXPLAIN" or not code.dialect.mysql_family:
        return False
    at = 1 + (code.key(1) == "ANALYZE")
    if code.key(at) == "FORMAT":
        return code.key(at + 2) not in ("TREE", "TRADITIONAL")
    default = session.fetch("SHOW SESSION VARIABLES LIKE 'explain_format'")
    return code.key(at) != "SELECT" or any(value == "JSON" for _, value in default)


def refuse_sqlite_indexes(
    session: Catalog, source: Source, is_guarded: Callable[[str], bool]
) -> None:
    """A virtual table, such as a full-text index, and its shadows copy the columns beneath."""
    virtual = "SELECT name, sql FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'"
    for name, sql in session.fetch(virtual):
        for table in source.code.relations:
            belongs = re.fullmatch(rf"{re.escape(fold(name))}(_[a-z]+)?", fold(table.name))
            if belongs and any(map(is_guarded, [name, *re.findall(r"\w+", sql)])):
                hint = "Query an ordinary table."
                raise hidden_use(f"the virtual table {name} may copy one", hint)
