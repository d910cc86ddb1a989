"""--explain: sentences about this inventory. Nothing here contacts a host."""

from collections.abc import Sequence

from opscli.config.dependencies import Graph
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Explanation
from opscli.services.runtimes import runtime_of
from opscli.services.steps import Change, ServiceStep
from opscli.wording import listed


def introduction(access: ReadAccess, name: str) -> str:
    service = access.env.services[name]
    needs = f" and needs {listed(needs)}" if (needs := Graph(access.env).needs(name)) else ""
    return f"{name} runs {runtime_of(service).describe(access, service)}{needs}."


def explain_change(access: ReadAccess, change: Change, steps: Sequence[ServiceStep]) -> Explanation:
    graph = Graph(access.env)
    changes: dict[str, list[ServiceStep]] = {}
    for step in steps:
        if step.effect == "write":
            changes.setdefault(step.service.name, []).append(step)
    sentences = []
    for name, own in changes.items():
        sentences.append(introduction(access, name))
        if len(changes) > 1 and own[0].why:
            sentences.append(own[0].why)
        service, sites = own[0].service, [step.target for step in own]
        sentences += runtime_of(service).narrate(access, service, sites, change)
    dependents = graph.all_dependents(changes)
    for name in dependents:
        needed = listed(need for need in graph.needs(name) if need in (*changes, *dependents))
        if name not in access.env.services:
            sentences.append(f"The check {name} needs {needed}, and may fail meanwhile.")
        elif change.stops:
            sentences.append(
                f"{name} needs {needed}. If the stop would leave it running without that, the "
                "stop is refused; --with-dependents stops it first."
            )
        else:
            checked = any(step.service.name == name for step in steps)
            fate = "so it is checked last" if checked else "and is left as it is"
            sentences.append(f"{name} needs {needed}, {fate}.")
    on_hosts = any(own[0].service.role for own in changes.values())
    sentences.append(
        f"Nothing changes until {'every host' if on_hosts else 'the cluster'} has answered and "
        "granted the lock, which keeps other changes and deploys out. The first failure halts the "
        "rest."
    )
    hosts = dict.fromkeys(step.target for own in changes.values() for step in own)
    return Explanation(sentences, [*changes, *dependents, *hosts])
