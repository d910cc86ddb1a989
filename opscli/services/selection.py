"""From the names and --host options of a command line to services where they run."""

from collections.abc import Sequence

from opscli.config.dependencies import Graph
from opscli.config.inventory import Site
from opscli.config.services import Service
from opscli.errors import Invalid, unknown_name
from opscli.health.selection import known_hosts, readable
from opscli.safety.access import ReadAccess
from opscli.wording import listed

Place = tuple[Service, Site]


def select(access: ReadAccess, names: Sequence[str], hosts: Sequence[str]) -> list[Place]:
    """In dependency order. With no names, every service that the policy lets this command read.

    A named service, or a named host, that would be left out is an error.
    """
    env = access.env
    known_hosts(env, hosts)
    for name in names:
        if name not in env.services:
            raise unknown_name("service", name, env.services, env.name)
    places = []
    for name in Graph(env).order(names or readable(access, env.services)):
        own = env.sites_of(env.services[name])
        chosen = [host for host in own if not hosts or host.name in hosts]
        if names and not chosen:
            raise Invalid(
                "no_hosts",
                f"{name} does not run on {listed(hosts)}, so no host is selected.",
                f"In {env.name} it runs on {listed(host.name for host in own)}.",
            )
        places += [(env.services[name], host) for host in chosen]
    if idle := [name for name in hosts if name not in {host.name for _, host in places}]:
        raise Invalid(
            "no_hosts",
            f"None of the selected services runs on {listed(idle)}.",
            f"See where they run: opscli services list --env {env.name}",
        )
    return places
