"""What to ask for each service, database and check. `check_now` and `states` ask it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec.structs import asdict

from opscli.config.checks import Check
from opscli.config.clusters import CLUSTER, forwarded_service
from opscli.config.databases import Database
from opscli.config.dependencies import Graph
from opscli.config.hosts import Host
from opscli.config.inventory import Site
from opscli.config.services import Service
from opscli.errors import Invalid, OpsError
from opscli.health import commands, network
from opscli.health.report import CONNECT, STATE, Finding, Reading, Report, Status, trace
from opscli.health.survey import Probe, survey
from opscli.hosts.command import Output
from opscli.hosts.shell import Shell, shell_for
from opscli.hosts.templates import fill, variables_of
from opscli.managers import manager_for
from opscli.managers.manager import State
from opscli.safety.access import ReadAccess

_STATUS_OF_STATE: Mapping[str, Status] = {"running": "ok", "unknown": "unknown"}


def check_now(
    access: ReadAccess, names: Iterable[str], hosts: Collection[str] | None = None
) -> Report:
    """Checks these services, databases and checks once, on all their hosts or the named ones.

    Whatever goes wrong with a host or a secret is a finding, never an error.
    """
    return trace(survey(access, probes_for(access, names, hosts)), Graph(access.env))


def states(
    access: ReadAccess, places: Iterable[tuple[Service, Site]]
) -> dict[tuple[str, str], State]:
    """By (service name, host name). On a host that does not answer, the state is unknown."""
    return {
        (finding.name, str(finding.host)): state_in(finding)
        for finding in survey(access, [state_probe(access, *place) for place in places])
        if finding.check == STATE
    }


def state_in(finding: Finding) -> State:
    return finding.state or State("unknown", finding.detail)


def probes_for(
    access: ReadAccess, names: Iterable[str], hosts: Collection[str] | None = None
) -> list[Probe]:
    env = access.env
    probes: list[Probe] = []

    def playing(role: str) -> list[Host]:
        return [host for host in env.hosts_in(role) if hosts is None or host.name in hosts]

    for name in dict.fromkeys(names):
        if name in env.databases:
            from opscli.health.databases import reachable

            database = env.databases[name]
            call = partial(reachable, access, database)
            probes.append(Probe(name, CONNECT, call=call, via=_way_to(database)))
        if service := env.services.get(name):
            for site in env.sites_of(service):
                if hosts is None or site.name in hosts:
                    probes += service_probes(access, service, site)
        if check := env.checks.get(name):
            places: Sequence[Host | None] = playing(check.role) if check.role else [None]
            probes += [_check_probe(access, name, check.kind, check, host) for host in places]
    return probes


def _way_to(database: Database) -> str | None:
    return CLUSTER if forwarded_service(database.via) else database.via


def service_probes(access: ReadAccess, service: Service, site: Site) -> list[Probe]:
    """Its state, then its checks. Those of a service in a cluster run from this machine."""
    state = state_probe(access, service, site)
    if isinstance(site, Host):
        return [state, *check_probes(access, service, site)]
    return [replace(state, reads_pods=True), *check_probes(access, service, None)]


def check_probes(access: ReadAccess, service: Service, host: Host | None) -> list[Probe]:
    return [
        _check_probe(access, service.name, label, check, host)
        for label, check in labelled_checks(service, access.env.name).items()
    ]


def labelled_checks(service: Service, environment: str) -> dict[str, Check]:
    """A service's checks are named for their kind: http, then http-2, and so on."""
    labelled: dict[str, Check] = {}
    for check in service.checks_in(environment):
        number = 1 + sum(earlier.kind == check.kind for earlier in labelled.values())
        labelled[check.kind if number == 1 else f"{check.kind}-{number}"] = check
    return labelled


def state_probe(access: ReadAccess, service: Service, site: Site) -> Probe:
    probe = Probe(service.name, STATE, site)
    if not isinstance(site, Host):
        return probe
    try:
        manager = manager_for(service, shell_for(access, site))
        command = manager.status()
    except OpsError as error:
        return replace(probe, broken=error)

    def read(output: Output) -> Reading:
        state = manager.state(output)
        status = _STATUS_OF_STATE.get(state.state, "critical")
        return Reading(
            "warning" if status == "ok" and state.cause else status, str(state), state=state
        )

    return replace(probe, command=command, read=read)


def _check_probe(
    access: ReadAccess, name: str, label: str, declared: Check, host: Host | None
) -> Probe:
    probe = Probe(name, label, host)
    try:
        shell = shell_for(access, host)
        check = _filled(declared, name, shell)
        if check.sql:
            from opscli.health.databases import bound, sql

            database = access.env.database(check.db)
            statement, params = bound(check.sql, host, name)
            call = partial(sql, access, database, check, statement, params)
            return replace(probe, call=call, via=None if host else _way_to(database))
        if check.disk:
            command = commands.disk_command(check)
            return replace(probe, command=command, read=partial(commands.disk, check))
        if check.command:
            command = commands.plugin_command(shell, check, name)
            read = partial(commands.plugin, gates=name in access.env.services)
            return replace(probe, command=command, read=read, quotes=True)
    except OpsError as error:
        return replace(probe, broken=error)
    connects = {"http": network.http, "tcp": network.tcp, "tls": network.tls}[check.kind]
    return replace(probe, call=partial(connects, shell, check))


def _filled(check: Check, name: str, shell: Shell) -> Check:
    """Commands and SQL are left alone: there, a value must not be pasted into the text."""
    where = f"{name} on {shell.host.name}"
    changes: dict[str, Any] = {
        key: fill(text, variables_of(shell.host), where)
        for key in ("http", "tcp", "tls", "disk", "contains", "warning", "critical")
        if isinstance(text := getattr(check, key), str) and "{{" in text
    }
    try:
        filled = Check(**asdict(check) | changes) if changes else check
        filled.thresholds()
        if filled.kind in ("http", "tcp", "tls"):
            filled.address()
    except ValueError as error:
        raise Invalid(
            "bad_variable", f"In {where}, {error}.", "Correct the host's vars in opscli.toml."
        ) from error
    return filled
