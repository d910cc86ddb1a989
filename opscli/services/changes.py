"""Plans `services start`, `stop`, `restart` and `reload`, from the inventory alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opscli.config.dependencies import Graph
from opscli.config.inventory import Environment
from opscli.errors import Invalid, OpsError
from opscli.health.probe import service_probes
from opscli.health.report import STATE
from opscli.health.selection import readable
from opscli.hosts.shell import shell_for
from opscli.managers import manager_for
from opscli.managers.manager import Verb
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result, WritePlan
from opscli.services.narration import explain_change
from opscli.services.preflight import refuse_if_needed
from opscli.services.selection import Place, select
from opscli.services.steps import ServiceStep
from opscli.wording import listed


def plan_change(
    access: ReadAccess,
    verb: Verb,
    names: Sequence[str],
    hosts: Sequence[str],
    *,
    with_dependents: bool,
) -> WritePlan:
    env, graph = access.env, Graph(access.env)
    if not names:
        raise Invalid("usage", f"Name the services to {verb}.", "See: opscli services list")
    places = select(access, names, hosts)
    if with_dependents:
        places = _with_dependents(env, graph, places, hosts)
    order = graph.order(service.name for service, _ in places)
    if verb == "stop":
        order.reverse()
    steps, goal = [], "stopped" if verb == "stop" else "healthy"
    for name in order:
        own = [place for place in places if place[0].name == name]
        why = _why(graph, verb, name, order)
        for service, host in own:
            steps.append(_change_step(access, verb, (service, host), why))
            why = f"It waits until {name} is {goal} on {host.name}."
    if verb != "stop":
        for name in readable(access, _dependents(env, graph, order)):
            service, why = env.services[name], f"{name} needs what changed, so it is checked last."
            steps += [
                ServiceStep(
                    f"Check {name} on {host.name}",
                    host.name,
                    "read",
                    why,
                    service=service,
                    host=host,
                )
                for host in env.hosts_in(service.role)
            ]

    def run(access: WriteAccess) -> Result:
        from opscli.services.rollout import roll_out

        return roll_out(access, verb, steps)

    def preview() -> WritePlan:
        try:
            refuse_if_needed(access, places)
        except OpsError as error:
            access.warn(f"As things stand, this would be refused. {error.message} {error.hint}")
            return replace(plan, details={"refused": error.message})
        return plan

    plan = WritePlan(
        steps=steps,
        targets=order,
        identity={"places": [[step.service.name, step.host.name, step.effect] for step in steps]},
        because=f"this {verb}s {listed(order)}",
        explain=partial(explain_change, access, verb, steps),
        preview=preview if verb == "stop" else None,
        run=run,
    )
    return plan


def _dependents(env: Environment, graph: Graph, names: Sequence[str]) -> list[str]:
    return [name for name in graph.all_dependents(names) if name in env.services]


def _with_dependents(
    env: Environment, graph: Graph, places: Sequence[Place], hosts: Sequence[str]
) -> list[Place]:
    """A dependent is taken on the selected hosts, or everywhere if all of a need is taken."""
    taken = list(places)

    def whole(name: str) -> bool:
        count = sum(service.name == name for service, _ in taken)
        return name in env.services and count == len(env.hosts_in(env.services[name].role))

    named = list({service.name for service, _ in places})
    for name in _dependents(env, graph, named):
        service = env.services[name]
        everywhere = any(map(whole, graph.needs(name)))
        own = env.hosts_in(service.role)
        taken += [(service, host) for host in own if everywhere or host.name in hosts]
    return taken


def _why(graph: Graph, verb: Verb, name: str, order: Sequence[str]) -> str:
    needs = listed(each for each in graph.all_needs([name]) if each in order)
    dependents = [each for each in graph.all_dependents([name]) if each in order]
    before, after = ("after", "before") if verb == "stop" else ("before", "after")
    if needs:
        return f"{name} {verb}s {after} {needs}, which it needs."
    if dependents:
        need = "needs" if len(dependents) == 1 else "need"
        return f"{name} {verb}s {before} {listed(dependents)}, which {need} it."
    return ""


def _change_step(access: ReadAccess, verb: Verb, place: Place, why: str) -> ServiceStep:
    """Whatever is wrong in the inventory is found now, not halfway through the hosts."""
    service, host = place
    for probe in service_probes(access, service, host):
        if probe.broken and (verb != "stop" or probe.check == STATE):
            raise probe.broken
    manager = manager_for(service, shell_for(access, host))
    if manager.change(verb):
        how = manager.shown(verb)
    elif verb == "restart" and manager.change("stop") and manager.change("start"):
        how = f"{manager.shown('stop')}, then {manager.shown('start')}"
    else:
        raise Invalid(
            "cannot_reload",
            f"{service.name} has no reload command.",
            f"Add one to its manager, or: opscli --write services restart --env {access.env.name} "
            f"{service.name}",
        )
    summary = f"{verb.capitalize()} {service.name} on {host.name}: {how}"
    return ServiceStep(summary, host.name, "write", why, service=service, host=host)
