"""What a pod printed or a kubelet said about it, made fit to show."""

from collections.abc import Callable, Iterable

from opscli.cluster.objects import PodSpec
from opscli.safety.access import ReadAccess
from opscli.safety.foreign_text import Edge, redact_foreign
from opscli.safety.variables import naming


def redactor(
    access: ReadAccess, specs: Iterable[PodSpec], cut: Edge | None = None
) -> Callable[[str], str]:
    """A literal `env` value becomes `${NAME}`, which still says what the line is about."""
    containers = [container for spec in specs for container in spec.every_container]
    names_anyway = " ".join({f"{each.name} {each.image}" for each in containers})
    variables = ((each.name, each.value) for container in containers for each in container.env)
    named = naming(variables, names_anyway)
    return lambda text: redact_foreign(named(access.secrets.redact(text)), access.secrets, cut)
