"""The columns of the servers' own tables that hold passwords, their hashes, or samples of them."""

import re

from opscli.db.guard.code import Code
from opscli.db.lexer import Dialect, keywords

_SAMPLES = "stavalues1 stavalues2 stavalues3 stavalues4 stavalues5"
_SPIDER = "password ssl_key"
# In the schema `mysql`.
_MYSQL = {
    "user": "authentication_string password user_attributes",  # the last holds a second password
    "global_priv": "priv",
    "password_history": "password",
    "password_reuse_check_history": "hash",
    "servers": "password options",
    "slave_master_info": "user_password",
    "spider_tables": _SPIDER,
    "spider_link_mon_servers": _SPIDER,
    "spider_xa_member": _SPIDER,
    "spider_xa_failed_log": _SPIDER,
}
_POSTGRESQL = {
    "pg_authid": "rolpassword",
    "pg_shadow": "passwd",
    "pg_user_mapping": "umoptions",
    "pg_user_mappings": "umoptions",
    "_pg_user_mappings": "umoptions",
    "user_mapping_options": "option_value",
    "pg_statistic": _SAMPLES,
    "pg_subscription": "subconninfo",
    "pg_hba_file_rules": "options",
    "pg_file_settings": "setting",
}
# Monitoring scripts select all of these.
_MASKED_IN_A_STAR = keywords("pg_subscription pg_hba_file_rules pg_file_settings")
# What an audit of accounts asks: whether there is a password, and in which format its hash is.
_FORMATS = r"""\* | ! | MD5\$? | SHA(?:1|256|512)\$? | SCRAM(?:-SHA-256\$?)? | BCRYPT(?:_SHA256)?\$?
  | PBKDF2(?:_SHA(?:1|256)\$?)? | \$?(?:SCRYPT|ARGON2(?:ID?)?)\$?
  | \$2 | \$(?:2[ABY]|[156APH])\$?"""
_PRESENCE_TEST = re.compile(
    rf"IS\ (?:NOT\ )?NULL | (?:=|<>|!=)\ '' | (?:NOT\ )?LIKE\ '(?:{_FORMATS})%'", re.VERBOSE
)
LENGTHS = keywords("LENGTH CHAR_LENGTH OCTET_LENGTH")
_BEFORE_A_TEST = keywords("( , SELECT WHERE AND OR NOT WHEN")
_AFTER_A_TEST = keywords(") , ; AND OR THEN AS FROM GROUP ORDER LIMIT UNION")


def secret_columns(dialect: Dialect, schema: str | None, name: str) -> frozenset[str]:
    """In lower case. `schema` is where MySQL finds the name."""
    if dialect.mysql_family and (schema or "").lower() == "mysql":
        return keywords(_MYSQL.get(name.lower(), ""))
    return keywords(_POSTGRESQL.get(name, "") if dialect.engine == "postgresql" else "")


def refuses_star(name: str) -> bool:
    """Whether a `*` on this catalog is refused, rather than shown with its secrets masked."""
    return name not in _MASKED_IN_A_STAR


def tests_presence(code: Code, at: int) -> bool:
    """Whether the column named here is only asked if it holds a password, and of what sort."""
    first = at
    while code.key(first - 1) == ".":
        first -= 2
    called = (
        code.key(first - 2) if code.key(first - 1) == "(" and code.key(first - 3) != "." else ""
    )
    if called in LENGTHS and code.dialect.mysql_family:  # PostgreSQL's can be overloaded
        return code.key(at + 1) == ")"
    if called in ("COALESCE", "IFNULL", "NULLIF") and _text(code, at + 1, 3) == ", '' )":
        first, at = first - 2, at + 3
    # In `x BETWEEN a AND column = ''`, the column is the upper bound.
    if code.key(first - 1) not in _BEFORE_A_TEST or "BETWEEN" in code.keys:
        return False
    return any(
        _PRESENCE_TEST.fullmatch(_text(code, at + 1, size))
        and code.key(at + 1 + size) in _AFTER_A_TEST
        for size in (2, 3)
    )


def _text(code: Code, first: int, count: int) -> str:
    return " ".join(token.text.upper() for token in code.tokens[first : first + count])
