"""What is looked at before the first change, so that a refusal leaves everything as it was."""

from collections.abc import Sequence

from opscli.config.dependencies import Graph
from opscli.errors import Refused
from opscli.health.probe import states
from opscli.safety.access import ReadAccess
from opscli.services.selection import Place
from opscli.wording import listed


def refuse_if_needed(access: ReadAccess, stopping: Sequence[Place]) -> None:
    """Refuses to take a service from a running dependent: on its own host, or the last one left."""
    env, graph = access.env, Graph(access.env)
    going = {(service.name, host.name) for service, host in stopping}
    names = graph.order(name for name, _ in going)
    dependents = {
        name: [each for each in graph.all_dependents([name]) if each in env.services]
        for name in names
    }
    involved = graph.order(
        each for name, needing in dependents.items() if needing for each in (name, *needing)
    )
    places = [
        (env.services[name], host)
        for name in involved
        for host in env.sites_of(env.services[name])
        if (name, host.name) not in going
    ]
    staying = states(access, places)
    for name in names:
        served = any(key[0] == name and state.state == "running" for key, state in staying.items())
        harmed = {
            (dependent, host): state
            for (dependent, host), state in staying.items()
            if dependent in dependents[name] and (not served or (name, host) in going)
            if state.alive or state.state == "unknown"
        }
        if harmed:
            who = listed(
                f"{dependent} on {host}{'' if state.alive else ' (state unknown)'}"
                for (dependent, host), state in harmed.items()
            )
            needing = list(dict.fromkeys(dependent for dependent, _ in harmed))
            option = "Add" if access.command.name == "services.stop" else "Use services stop"
            raise Refused(
                "has_dependents",
                f"{name} is needed by {who}.",
                f"{option} --with-dependents to stop {listed(needing)} first, or stop "
                f"{'it' if len(needing) == 1 else 'them'} yourself.",
                dependents=needing[:50],
            )
