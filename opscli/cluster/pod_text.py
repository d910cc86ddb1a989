"""What a pod printed or a kubelet said about it, made fit to show."""

import re
from collections.abc import Callable, Iterable

from opscli.cluster.objects import PodSpec
from opscli.config.secrets import SHORTEST_REDACTED
from opscli.safety.access import ReadAccess
from opscli.safety.foreign_text import redact_foreign

_SECRET_NAME = re.compile("pass|pwd|secret|token|key|credential|auth|salt|dsn|private", re.I)
_SHORTEST_OTHER = 8
# Replacing these would garble ordinary sentences, and hide nothing.
_ORDINARY = re.compile(r"true|false|none|null|(en|dis)abled|production|development", re.I)


def redactor(access: ReadAccess, specs: Iterable[PodSpec]) -> Callable[[str], str]:
    """A literal `env` value becomes `${NAME}`, which still says what the line is about."""
    names = {
        line: variable.name
        for spec in specs
        for container in spec.every_container
        for variable in container.env
        for line in map(str.strip, variable.value.splitlines())
        if len(line)
        >= (SHORTEST_REDACTED if _SECRET_NAME.search(variable.name) else _SHORTEST_OTHER)
        if not _ORDINARY.fullmatch(line)
    }
    values = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")

    def redact(text: str) -> str:
        named = values.sub(lambda found: f"${{{names[found[0]]}}}", access.secrets.redact(text))
        return redact_foreign(named, access.secrets)

    return redact
