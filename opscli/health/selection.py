"""What a command that names nothing covers, and the names after --host."""

from collections.abc import Iterable

from opscli.config.inventory import Environment
from opscli.errors import unknown_name
from opscli.safety.access import ReadAccess


def known_hosts(env: Environment, names: Iterable[str]) -> None:
    known = [*env.hosts, *([env.cluster.name] if env.cluster else [])]
    for name in names:
        if name not in known:
            raise unknown_name("host", name, known, env.name)


def readable(access: ReadAccess, names: Iterable[str]) -> list[str]:
    """Those that the policy lets this command read."""
    verb = access.command.reads_as
    return [name for name in names if access.policy.decide_read(verb, [name]).verdict == "allow"]
