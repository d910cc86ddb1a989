"""--explain: sentences about this inventory. Nothing here contacts a host."""

from collections.abc import Sequence

from opscli.config.dependencies import Graph
from opscli.config.services import Service
from opscli.health.probe import labelled_checks
from opscli.hosts.shell import shell_for
from opscli.managers import manager_for
from opscli.managers.manager import Verb
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Explanation
from opscli.services.steps import ServiceStep
from opscli.wording import listed


def introduction(access: ReadAccess, name: str) -> str:
    service = access.env.services[name]
    hosts = access.env.hosts_in(service.role)
    by_manager: dict[str, list[str]] = {}
    for host in hosts:
        manager = manager_for(service, shell_for(access, host)).description
        by_manager.setdefault(manager, []).append(host.name)
    places = listed(f"on {listed(names)} {manager}" for manager, names in by_manager.items())
    needs = f" and needs {listed(needs)}" if (needs := Graph(access.env).needs(name)) else ""
    return f"{name} runs {places}{needs}."


def explain_change(access: ReadAccess, verb: Verb, steps: Sequence[ServiceStep]) -> Explanation:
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
        sentences += _rollout(access, verb, own[0].service, [step.host.name for step in own])
    dependents = graph.all_dependents(changes)
    for name in dependents:
        needed = listed(need for need in graph.needs(name) if need in (*changes, *dependents))
        if name not in access.env.services:
            sentences.append(f"The check {name} needs {needed}, and may fail meanwhile.")
        elif verb == "stop":
            sentences.append(
                f"{name} needs {needed}. If the stop would leave it running without that, the "
                "stop is refused; --with-dependents stops it first."
            )
        else:
            checked = any(step.service.name == name for step in steps)
            fate = "so it is checked last" if checked else "and is left as it is"
            sentences.append(f"{name} needs {needed}, {fate}.")
    sentences.append(
        "Nothing changes until every host has answered and granted the lock, which keeps other "
        "changes and deploys out. The first failure halts the rest."
    )
    hosts = dict.fromkeys(step.host.name for own in changes.values() for step in own)
    return Explanation(sentences, [*changes, *dependents, *hosts])


def _rollout(access: ReadAccess, verb: Verb, service: Service, hosts: Sequence[str]) -> list[str]:
    first, *others = hosts
    name = service.name
    if verb == "stop":
        then = f", then on {listed(others)}, one at a time" if others else ""
        sentences = [f"{name} stops on {first}{then}."]
    else:
        proof = f"stay healthy for {service.settle}" if service.settle else "be healthy"
        if others:
            turn = "; each does the same in turn" if len(others) > 1 else ""
            order = f"{first} {verb}s first and must {proof} before {others[0]} is touched{turn}."
        else:
            order = f"It {verb}s on {first} and must {proof}."
        checks = list(labelled_checks(service, access.env.name))
        passing = f" and passes its {listed(checks)} check{'s' * (len(checks) > 1)}" * bool(checks)
        sentences = [
            order,
            f"Healthy means that {name} runs{passing}, within {service.start_timeout}.",
        ]
    every = [host.name for host in access.env.hosts_in(service.role)]
    if spared := [host for host in every if host not in hosts]:
        sentences.append(f"On {listed(spared)} it is left as it is.")
    elif verb == "restart" and not others:
        sentences.append(f"No other host runs {name}, so it is unavailable while it restarts.")
    return sentences
