"""What a pod printed or a kubelet said about it, made fit to show."""

import re
from collections.abc import Callable, Iterable

from opscli.cluster.objects import PodSpec
from opscli.config.secrets import SHORTEST_REDACTED
from opscli.safety.access import ReadAccess
from opscli.safety.foreign_text import Edge, redact_foreign, secrets_in

_SECRET_NAME = re.compile("pass|pwd|secret|token|key|credential|auth|salt|dsn|private", re.I)
_SHORTEST_OTHER = 8
# Replacing these would garble ordinary sentences, and hide nothing.
_ORDINARY = re.compile(r"true|false|none|null|(en|dis)abled|production|development", re.I)


def redactor(
    access: ReadAccess, specs: Iterable[PodSpec], cut: Edge | None = None
) -> Callable[[str], str]:
    """A literal `env` value becomes `${NAME}`, which still says what the line is about."""
    containers = [container for spec in specs for container in spec.every_container]
    names_anyway = " ".join({f"{each.name} {each.image}" for each in containers})
    names = {}
    for variable in dict.fromkeys(variable for each in containers for variable in each.env):
        parts = [line.strip() for line in variable.value.splitlines()]
        if not _SECRET_NAME.search(variable.name):
            parts = [x for x in parts if len(x) >= _SHORTEST_OTHER and x not in names_anyway]
        for part in (*parts, *secrets_in(variable.value)):
            if len(part) >= SHORTEST_REDACTED and not _ORDINARY.fullmatch(part):
                names[part] = variable.name
    values = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)")

    def redact(text: str) -> str:
        named = values.sub(lambda found: f"${{{names[found[0]]}}}", access.secrets.redact(text))
        return redact_foreign(named, access.secrets, cut)

    return redact
