"""A statement that asks for a setting may get the value that opscli gave its own session."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from opscli.db.session import Row, Session
from opscli.wording import listed

_POSTGRESQL = frozenset(
    """application_name bytea_output client_connection_check_interval client_encoding
    extra_float_digits gin_fuzzy_search_limit idle_in_transaction_session_timeout
    statement_timeout tcp_user_timeout transaction_read_only""".split()  # noqa: SIM905
)
_MYSQL = frozenset(
    """autocommit character_set_client character_set_connection character_set_results
    collation_connection group_concat_max_len innodb_lock_wait_timeout lock_wait_timeout
    max_execution_time max_statement_time net_read_timeout net_write_timeout
    sql_select_limit transaction_read_only tx_read_only wait_timeout""".split()  # noqa: SIM905
)
_ASKS = re.compile(
    r"\bshow\s++(?!global\b|(?:session\s+)?status\b)|@@(?!global\.)|current_setting|pg_settings"
    r"|pg_show_all_settings|session_variables|system_variables|variables_by_thread",
    re.I,
)
_NAME = re.compile(r"(?<!@@global\.)\b\w+")
_LIKE = re.compile(r"like\s+'([\w%]{1,64})'")
_POSTGRESQL_VALUES = """
    SELECT name, CASE name
        WHEN 'transaction_read_only' THEN CASE WHEN pg_catalog.pg_is_in_recovery() THEN 'on'
            ELSE pg_catalog.current_setting('default_transaction_read_only') END
        ELSE pg_catalog.concat_ws(' ', reset_val, unit) END
    FROM pg_catalog.pg_settings WHERE name IN ({}) AND source <> 'client'"""
_MYSQL_VALUES = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ({})"


def asks_for_settings(sql: str) -> bool:
    return bool(_ASKS.search(sql))


def named_in(session: Session, sql: str, rows: Iterable[Row]) -> set[str]:
    """Those of opscli's settings that the statement names or matches, or a row does."""
    words = set(_NAME.findall(sql.lower()))
    words.update(cell.lower() for row in rows for cell in row if isinstance(cell, str))
    patterns = [pattern.replace("%", "*") for pattern in _LIKE.findall(sql.lower())]
    return {
        name
        for name in (_POSTGRESQL if session.engine == "postgresql" else _MYSQL)
        if name in words or any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def servers_values(session: Session, names: Iterable[str]) -> list[str]:
    template = _POSTGRESQL_VALUES if session.engine == "postgresql" else _MYSQL_VALUES
    rows = session.fetch(template.format(", ".join(map(session.literal, names))))
    return [f"{name} = {value}" for name, value in rows]


def warning(names: Iterable[str], values: list[str]) -> str:
    text = f"opscli sets {listed(sorted(names), 20)} for its own session"
    text += ", so what is shown may not be the server's value."
    return f"{text} The server's: {', '.join(values)}." if values else text
