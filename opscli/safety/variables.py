"""Takes a container's variables out of what it printed."""

import re
from collections.abc import Callable, Iterable

from opscli.config.secrets import SHORTEST_REDACTED, spellings
from opscli.safety.foreign_text import secrets_in

_SECRET_NAME = re.compile("pass|pw|secret|token|key|credential|auth|salt|dsn|private", re.I)
_SHORTEST_OTHER = 8
# Replacing these would garble ordinary sentences, and hide nothing.
_ORDINARY = re.compile(r"true|false|none|null|(en|dis)abled|production|development", re.I)


def naming(variables: Iterable[tuple[str, str]], shown_anyway: str) -> Callable[[str], str]:
    """Each value becomes `${NAME}`, which still says what the line is about."""
    names: dict[str, str] = {}
    for name, value in dict.fromkeys(variables):
        parts = [line.strip() for line in value.splitlines()]
        if not _SECRET_NAME.search(name):
            parts = [x for x in parts if len(x) >= _SHORTEST_OTHER and x not in shown_anyway]
        for part in (*parts, *secrets_in(value)):
            if len(part) >= SHORTEST_REDACTED and not _ORDINARY.fullmatch(part):
                names |= dict.fromkeys(spellings(part), name)
    values = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")
    return lambda text: values.sub(lambda found: f"${{{names[found[0]]}}}", text)
