"""The runtime of services on hosts: opscli itself goes from one host to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from opscli.config.services import Service
from opscli.errors import Invalid
from opscli.health.probe import labelled_checks, state_in, state_probe
from opscli.health.survey import survey
from opscli.hosts.shell import shell_for
from opscli.managers import manager_for
from opscli.managers.manager import Verb
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.services.log_sources import Fetched, Window, fetch
from opscli.services.steps import Change, Forecast, Outcome, ServiceStep, impossible
from opscli.wording import listed


def describe(access: ReadAccess, service: Service) -> str:
    by_manager: dict[str, list[str]] = {}
    for host in access.env.hosts_in(service.role):
        manager = manager_for(service, shell_for(access, host)).description
        by_manager.setdefault(manager, []).append(host.name)
    return listed(f"on {listed(names)} {manager}" for manager, names in by_manager.items())


def command(access: ReadAccess, service: Service, site: str, change: Change) -> str:
    verb = _verb(service, change)
    manager = manager_for(service, shell_for(access, access.env.hosts[site]))
    if manager.change(verb):
        return manager.shown(verb)
    if verb == "restart" and manager.change("stop") and manager.change("start"):
        return f"{manager.shown('stop')}, then {manager.shown('start')}"
    raise Invalid(
        "cannot_reload",
        f"{service.name} has no reload command.",
        f"Add one to its manager, or: opscli --write services restart --env {access.env.name} "
        f"{service.name}",
    )


def narrate(
    access: ReadAccess, service: Service, sites: Sequence[str], change: Change
) -> list[str]:
    first, *others = sites
    name, verb = service.name, change.verb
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
    if spared := [host for host in every if host not in sites]:
        sentences.append(f"On {listed(spared)} it is left as it is.")
    elif verb == "restart" and not others:
        sentences.append(f"No other host runs {name}, so it is unavailable while it restarts.")
    return sentences


def foresee(access: ReadAccess, service: Service, change: Change) -> Forecast:
    """What a manager will be told depends on the inventory alone."""
    return Forecast()


def logs(access: ReadAccess, service: Service, site: str, window: Window) -> Fetched:
    return fetch(access, service, access.env.hosts[site], window)


@contextmanager
def changing(
    access: WriteAccess, steps: Sequence[ServiceStep], change: Change
) -> Iterator[Callable[[ServiceStep], Outcome]]:
    from opscli.services import transition
    from opscli.services.lock import locked

    verb, hosts = _verb(steps[0].service, change), access.env.hosts
    places = [(step.service, hosts[step.target]) for step in steps]

    def run(step: ServiceStep) -> Outcome:
        service, host = step.service, hosts[step.target]
        return transition.change(access, service, host, verb, guard=lock.guard(service, host, verb))

    with locked(access, places, f"services {verb}") as lock:
        for finding in survey(access, [state_probe(access, *place) for place in places]):
            if finding.error:
                raise finding.error
            if why := transition.obstacle(state_in(finding), verb):
                raise impossible(access, change, finding.name, str(finding.host), why)
        yield run


def _verb(service: Service, change: Change) -> Verb:
    if change.verb == "scale":
        raise Invalid(
            "cannot_scale",
            f"{service.name} runs once on each host of its role, and has no count to set.",
            "Stop or start it on some of them with --host.",
        )
    return change.verb
