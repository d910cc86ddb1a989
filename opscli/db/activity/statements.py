"""Other sessions' statements, made fit to show."""

from opscli.safety.access import ReadAccess
from opscli.safety.redaction import redact_sql
from opscli.wording import shortened

# Servers are asked for this much of a statement: well past what is shown, and still bounded.
FETCHED_CHARACTERS = 2000
_SHOWN_CHARACTERS = 400


def shown_statement(access: ReadAccess, sql: str | None) -> str | None:
    """One line, with no password and, where the policy hides columns, no literal."""
    if not sql:
        return None
    safe = redact_sql(access.secrets.redact(sql), literals=bool(access.policy.read.hide))
    return shortened(" ".join(safe.split()), _SHOWN_CHARACTERS)
