"""A statement that asks for a setting must not pass opscli's own value off as the server's.

One that reads nothing but settings cannot run long, so it runs under the server's values. Any other
keeps opscli's limits, and gets a warning.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile

from opscli.db.lexer import tokenize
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
_MARIADB = _MYSQL | {"max_sort_length", "sort_buffer_size"}
# No read runs without these, or could be understood without them.
_KEPT = re.compile("read_only|autocommit|character_set|collation|encoding|application|select_limit")
_CATALOGS = {"PG_SETTINGS", "SESSION_VARIABLES", "SYSTEM_VARIABLES"}
_SCHEMAS = [[], *([it, "."] for it in ("PG_CATALOG", "INFORMATION_SCHEMA", "PERFORMANCE_SCHEMA"))]
_AFTER_FROM = {"WHERE", "ORDER", "LIMIT", ";"}
_BEFORE_BRACKET = {"CURRENT_SETTING", "VERSION", "IN", "WHERE", "AND", "OR", "NOT"}
_MAY_RUN_LONG = {"SELECT", "JOIN", "TABLE", "VALUES", "SIMILAR", "REGEXP", "RLIKE"}
_ASKS = re.compile(
    r"\bshow\s++(?!global\b|(?:session\s+)?status\b)|@@(?!global\.)|current_setting|pg_settings"
    r"|pg_show_all_settings|session_variables|system_variables|variables_by_thread",
    re.I,
)
_NAME = re.compile(r'(?<!@@global\.)(?<! as ")\b\w+')
_LIKE = re.compile(r"like\s+'([\w%]{1,64})'")
_SHOWS_READ_ONLY = re.compile(r"\s*show\s+transaction_read_only[\s;]*", re.I)
_READ_ONLY = """CASE WHEN pg_catalog.pg_is_in_recovery() THEN 'on'
    ELSE pg_catalog.current_setting('default_transaction_read_only') END"""
_POSTGRESQL_VALUES = f"""
    SELECT name, CASE name WHEN 'transaction_read_only' THEN {_READ_ONLY}
        ELSE pg_catalog.concat_ws(' ', reset_val, unit) END
    FROM pg_catalog.pg_settings WHERE name IN ({{}}) AND source <> 'client'"""
_MYSQL_VALUES = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ({})"


def asks_for_settings(sql: str) -> bool:
    return bool(_ASKS.search(sql))


def about_the_server(session: Session, sql: str) -> str:
    """The usual way to ask PostgreSQL whether it is a replica would always say that it is."""
    if session.engine == "postgresql" and _SHOWS_READ_ONLY.fullmatch(sql):
        return f'SELECT {_READ_ONLY} AS "transaction_read_only"'
    return sql


def _own(session: Session) -> frozenset[str]:
    return {"postgresql": _POSTGRESQL, "mariadb": _MARIADB}.get(session.engine, _MYSQL)


def liftable(session: Session, sql: str) -> set[str]:
    """The settings that the statement can do without, if it reads nothing but settings."""
    if (
        session.engine == "sqlite"
        or not asks_for_settings(sql)
        or not _reads_only_settings(session, sql)
    ):
        return set()
    names = {name for name in _own(session) if not _KEPT.search(name)}
    if session.engine == "postgresql" and session.version < (14,):
        names.remove("client_connection_check_interval")
    return names


def _reads_only_settings(session: Session, sql: str) -> bool:
    keys = [token.key or token.text.upper() for token in tokenize(sql, session.dialect)]
    if keys[0] == "SHOW":
        if session.engine != "postgresql" and "VARIABLES" not in keys[1:3]:
            return False
    elif keys[0] != "SELECT":
        return False
    elif "FROM" in keys:
        source = list(takewhile(lambda key: key not in _AFTER_FROM, keys[keys.index("FROM") + 1 :]))
        if not source or source[-1] not in _CATALOGS or source[:-1] not in _SCHEMAS:
            return False
    return not any(
        key in _MAY_RUN_LONG
        or key.lstrip("!").startswith("~")
        or (key == "(" and before not in _BEFORE_BRACKET)
        for before, key in pairwise(keys)
    )


def named_in(session: Session, sql: str, rows: Iterable[Row]) -> set[str]:
    """Those of opscli's settings that the statement names or matches, or a row does."""
    words = set(_NAME.findall(sql.lower()))
    words.update(cell.lower() for row in rows for cell in row if isinstance(cell, str))
    patterns = [pattern.replace("%", "*") for pattern in _LIKE.findall(sql.lower())]
    return {
        name
        for name in _own(session)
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
