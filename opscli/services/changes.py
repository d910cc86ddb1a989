"""Plans `services start`, `stop`, `restart`, `reload` and `scale`, from the inventory alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opscli.config.dependencies import Graph
from opscli.config.inventory import Environment
from opscli.errors import Invalid, OpsError
from opscli.health.probe import service_probes
from opscli.health.report import STATE
from opscli.health.selection import readable
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result, WritePlan
from opscli.services.narration import explain_change
from opscli.services.preflight import refuse_if_needed
from opscli.services.runtimes import runtime_of
from opscli.services.selection import Place, select
from opscli.services.steps import Change, ServiceStep
from opscli.wording import listed


def plan_change(
    access: ReadAccess,
    change: Change,
    names: Sequence[str],
    hosts: Sequence[str],
    *,
    with_dependents: bool,
) -> WritePlan:
    env, graph = access.env, Graph(access.env)
    if not names:
        raise Invalid("usage", f"Name the services to {change.verb}.", "See: opscli services list")
    places = select(access, names, hosts)
    if with_dependents:
        places = _with_dependents(env, graph, places, hosts)
    order = graph.order(service.name for service, _ in places)
    if change.stops:
        order.reverse()
    steps, goal = [], "stopped" if change.stops else "healthy"
    for name in order:
        own = [place for place in places if place[0].name == name]
        why = _why(graph, change, name, order)
        for service, site in own:
            steps.append(_change_step(access, change, (service, site), why))
            why = f"It waits until {name} is {goal} on {site.name}."
    if not change.stops:
        for name in readable(access, _dependents(env, graph, order)):
            service, why = env.services[name], f"{name} needs what changed, so it is checked last."
            steps += [
                ServiceStep(f"Check {name} on {site.name}", site.name, "read", why, service=service)
                for site in env.sites_of(service)
            ]

    def preview() -> WritePlan:
        found = _foreseen(access, change, plan, steps)
        try:
            if change.stops:
                refuse_if_needed(access, places)
        except OpsError as error:
            access.warn(f"As things stand, this would be refused. {error.message} {error.hint}")
            return replace(found, details={**found.details, "refused": error.message})
        return found

    looks_ahead = change.stops or any(service.in_cluster for service, _ in places)
    plan = WritePlan(
        steps=steps,
        targets=order,
        identity={"places": [[step.service.name, step.target, step.effect] for step in steps]},
        because=f"this {'stop' if change.stops else change.verb}s {listed(order)}",
        amounts_to="services.stop" if change.count == 0 else None,
        explain=partial(explain_change, access, change, steps),
        preview=preview if looks_ahead else None,
        run=partial(_run, change, steps),
    )
    return plan


def _run(change: Change, steps: Sequence[ServiceStep], access: WriteAccess) -> Result:
    from opscli.services.rollout import roll_out

    return roll_out(access, change, steps)


def _foreseen(
    access: ReadAccess, change: Change, plan: WritePlan, steps: Sequence[ServiceStep]
) -> WritePlan:
    """The plan, bound to what the runtimes see now."""
    changes: dict[str, str] = {}
    notes: list[str] = []
    bound = []
    for step in steps:
        if step.effect == "write":
            forecast = runtime_of(step.service).foresee(access, step.service, change)
            step = replace(step, state=forecast.state)
            changes |= {step.service.name: forecast.summary} if forecast.summary else {}
            notes += forecast.notes
            if forecast.obstacle:
                notes.append(f"As things stand, this would fail: {forecast.obstacle}.")
        bound.append(step)
    return replace(
        plan,
        steps=bound,
        state={step.service.name: step.state for step in bound if step.state},
        details={key: value for key, value in (("changes", changes), ("notes", notes)) if value},
        run=partial(_run, change, bound),
    )


def _dependents(env: Environment, graph: Graph, names: Sequence[str]) -> list[str]:
    return [name for name in graph.all_dependents(names) if name in env.services]


def _with_dependents(
    env: Environment, graph: Graph, places: Sequence[Place], hosts: Sequence[str]
) -> list[Place]:
    """A dependent is taken on the selected hosts, or everywhere if all of a need is taken."""
    taken = list(places)

    def whole(name: str) -> bool:
        count = sum(service.name == name for service, _ in taken)
        return name in env.services and count == len(env.sites_of(env.services[name]))

    named = list({service.name for service, _ in places})
    for name in _dependents(env, graph, named):
        service = env.services[name]
        everywhere = any(map(whole, graph.needs(name)))
        own = env.sites_of(service)
        taken += [(service, host) for host in own if everywhere or host.name in hosts]
    return taken


def _why(graph: Graph, change: Change, name: str, order: Sequence[str]) -> str:
    verb = change.verb
    needs = listed(each for each in graph.all_needs([name]) if each in order)
    dependents = [each for each in graph.all_dependents([name]) if each in order]
    before, after = ("after", "before") if change.stops else ("before", "after")
    if needs:
        return f"{name} {verb}s {after} {needs}, which it needs."
    if dependents:
        need = "needs" if len(dependents) == 1 else "need"
        return f"{name} {verb}s {before} {listed(dependents)}, which {need} it."
    return ""


def _change_step(access: ReadAccess, change: Change, place: Place, why: str) -> ServiceStep:
    """Whatever is wrong in the inventory is found now, not halfway through the hosts."""
    service, site = place
    for probe in service_probes(access, service, site):
        if probe.broken and (not change.stops or probe.check == STATE):
            raise probe.broken
    how = runtime_of(service).command(access, service, site.name, change)
    summary = f"{change.verb.capitalize()} {service.name} on {site.name}: {how}"
    return ServiceStep(summary, site.name, "write", why, service=service)
