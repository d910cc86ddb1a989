"""Other sessions' statements, made fit to show."""

from opscli.db.hidden.text import without_values
from opscli.safety.access import ReadAccess
from opscli.safety.hiding import Hiding
from opscli.wording import shortened

# Servers are asked for this much of a statement: well past what is shown, and still bounded.
FETCHED_CHARACTERS = 2000
_SHOWN_CHARACTERS = 400


def shown_statement(access: ReadAccess, sql: str | None) -> str | None:
    """One line, without the literals that may be a hidden column's."""
    if not sql:
        return None
    safe = without_values(access.secrets.redact(sql), Hiding(access.policy.read, cautious=True))
    return shortened(" ".join(safe.split()), _SHOWN_CHARACTERS)
