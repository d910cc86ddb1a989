"""The server's own text, such as definitions and others' statements, without secrets."""

import re

from opscli.safety.hiding import Hiding
from opscli.safety.redaction import redact_assignments, redact_sql

_HASH = re.compile(
    r"\*[0-9A-F]{40}\b|\bmd5[0-9a-f]{32}\b|SCRAM-SHA-256\$[\w+/=:$]++"
    r"|(?:(?<= AS )|(?<= USING ))0x[0-9A-Fa-f]{16,}+"
)
_SETS_A_PASSWORD = re.compile(
    r"\bidentified\s+(?:by|via|with)\b|\bpassword\s*(?:for\b|[(=]|e?['\"$]\w)", re.IGNORECASE
)
_DUPLICATE = re.compile(r"(?<=Duplicate entry ').{0,300}(?=' for key)")
_MAY_HOLD_VALUES = re.compile(r"['\"$]|0x|\b(?:select|insert|update|delete)\s", re.IGNORECASE)
# SHOW ENGINE INNODB STATUS dumps locked rows, and quotes each transaction's statement.
_INNODB_FIELD = re.compile(r"(?<=; hex )([0-9a-f]*+); asc .*")
_INNODB_STATEMENT = re.compile(
    r"(^(?:MySQL|MariaDB) thread id .*\n)"
    r"((?:(?!\*\*\* |---|Trx read view|Foreign key const).*\n)*+)",
    re.MULTILINE,
)
# MySQL's sys schema keeps as much of a long statement's end as of its start.
_ELISION = " ... "


def without_values(statement: str, hiding: Hiding) -> str:
    """Another session's statement, without the literals that may be a hidden column's."""
    half = (len(statement) - len(_ELISION)) // 2
    if half < 1 or not statement.startswith(_ELISION, half):
        return redact_sql(statement, hiding=hiding)
    # The end may begin inside a literal, and the name of its column may be gone.
    start, end = statement[:half], statement[half + len(_ELISION) :]
    end = re.sub(r"(?s).*['\"]", "'***'", end)
    return redact_sql(start, hiding=hiding) + _ELISION + redact_sql(end, bool(hiding.rules.hide))


def without_passwords(text: str, hiding: Hiding) -> str:
    """This goes by the look of the text: it stops accidents, and not a query that encodes it."""
    if "INNODB MONITOR OUTPUT" in text[:200]:
        longest = 0 if hiding.rules.hide else 16  # what fits a number is no credential
        text = _INNODB_FIELD.sub(lambda it: it[0] if len(it[1]) <= longest else "***", text)
        return _INNODB_STATEMENT.sub(lambda it: it[1] + without_values(it[2], hiding), text)
    if _MAY_HOLD_VALUES.search(text):
        text = without_values(_DUPLICATE.sub("***", text), hiding)
    return _HASH.sub("***", redact_assignments(text))


def message_without_passwords(text: str) -> str:
    """A complaint may quote the statement. Its other quotes hold names."""
    if _SETS_A_PASSWORD.search(text):
        text = redact_sql(text)
    return _HASH.sub("***", redact_assignments(text))


def without_quoted(text: str) -> str:
    return re.sub(r"'.*'|\b0x[0-9A-Fa-f]+", "'***'", text)
