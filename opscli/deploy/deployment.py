"""One deployable service in one environment, from the inventory alone."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from opscli.config.dependencies import Graph
from opscli.config.deploys import Deploy, check_shared
from opscli.config.hosts import Host
from opscli.config.services import Service
from opscli.errors import Invalid, suggest, unknown_name
from opscli.hosts.templates import fill, fill_script, variables_of
from opscli.safety.access import ReadAccess
from opscli.services.lock import deploy_path, owner_of

Stage = Literal["prepare", "migrate", "drain", "undrain"]
STAGES: tuple[Stage, ...] = ("prepare", "migrate", "drain", "undrain")


@dataclass(frozen=True, eq=False)
class Site:
    """A host's part of a deployment."""

    host: Host
    path: str
    services: Sequence[Service]  # in dependency order
    shared: tuple[str, ...]
    hooks: Mapping[Stage, Sequence[str]]  # as the inventory has them

    @property
    def name(self) -> str:
        return self.host.name


@dataclass(frozen=True)
class Group:
    """A service and its companions, which run from one release."""

    env: str
    service: Service
    settings: Deploy
    services: Sequence[Service]  # with its companions, in dependency order
    needs: Sequence[str]
    dependents: Sequence[str]

    @property
    def name(self) -> str:
        return self.service.name

    @property
    def service_names(self) -> list[str]:
        return [service.name for service in self.services]

    def command(self, verb: str, *words: str) -> str:
        """For hints."""
        intent = [] if verb in ("status", "history") else ["--write"]
        return shlex.join(["opscli", *intent, "deploy", verb, "--env", self.env, self.name, *words])

    def require_named(self, name: str) -> None:
        if name != self.name:
            raise Invalid(
                "deployed_with",
                f"{name} runs from {self.name}'s release, and changes together with it.",
                f"Name {self.name} instead.",
            )


@dataclass(frozen=True)
class Deployment(Group):
    """A group on its hosts."""

    sites: Sequence[Site]  # in the order of their first service
    skipped: Sequence[str]

    @property
    def host_names(self) -> list[str]:
        return [site.name for site in self.sites]

    @property
    def migrator(self) -> Site:
        return next(site for site in self.sites if "migrate" in site.hooks)


def deployable(access: ReadAccess) -> list[str]:
    owners = (owner_of(access, service) for service in access.env.services.values())
    return list(dict.fromkeys(owner.name for owner in owners if owner.deploy or owner.in_cluster))


def owner_named(access: ReadAccess, name: str) -> Service:
    """The service itself or, for a companion, the one that it is deployed with."""
    if name not in access.env.services and name not in deployable(access):
        raise unknown_name("service", name, access.env.services, access.env.name)
    return owner_of(access, access.project.inventory.services_in(access.env.name)[name])


def group_of(access: ReadAccess, name: str) -> Group:
    env, service = access.env, owner_named(access, name)
    if not (service.deploy or service.in_cluster):
        raise Invalid(
            "not_deployable",
            f"{name} has no deploy section.",
            f"Add [services.{name}.deploy] to opscli.toml. {suggest('', deployable(access))}",
        )
    graph, settings = Graph(env), service.deploy or Deploy()
    names = graph.order({service.name, *settings.companions} & env.services.keys())
    return Group(
        env=env.name,
        service=service,
        settings=settings,
        services=[env.services[each] for each in names],
        needs=graph.all_needs(names),
        dependents=[each for each in graph.all_dependents(names) if each in env.services],
    )


def deployment_of(access: ReadAccess, name: str, skip: Collection[str] = ()) -> Deployment:
    env, group = access.env, group_of(access, name)
    service, services = group.service, group.services
    hosts = {host.name: host for each in services for host in env.hosts_in(each.role)}
    for skipped in skip:
        if skipped not in hosts:
            raise unknown_name("host", skipped, hosts, f"the deploy of {service.name}")
    chosen = [host for host in hosts.values() if host.name not in skip]
    if not chosen:
        raise Invalid("no_hosts", f"Every host of {name} is skipped.", "Skip fewer hosts.")
    # The service's own first host is the likeliest to reach its database.
    migrator = min(chosen, key=lambda host: service.role not in host.roles)
    return Deployment(
        **vars(group),
        sites=[_site(service, services, host, host is migrator) for host in chosen],
        skipped=sorted(set(skip)),
    )


def _site(owner: Service, services: Sequence[Service], host: Host, migrates: bool) -> Site:
    if owner.deploy is None:
        raise ValueError(f"{owner.name} has no deploy section")
    variables, where = variables_of(host), f"services.{owner.name}.deploy on {host.name}"
    path = deploy_path(owner, host)
    shared = tuple(fill(entry, variables, where) for entry in owner.deploy.shared)
    try:
        check_shared(shared)
        if not path.strip("/.~ "):
            raise ValueError(f"path is {path or '/'!r}, which is not a folder of its own")
    except ValueError as error:
        raise Invalid("bad_config", f"In {where}, {error}.", "Check the host's vars.") from error
    hooks = {
        stage: getattr(owner.deploy, stage) for stage in STAGES if stage != "migrate" or migrates
    }
    for stage in hooks:
        for text in hooks[stage]:
            fill_script(text, variables, where)  # a bad variable is found before anything runs
    return Site(host, path, [each for each in services if each.role in host.roles], shared, hooks)
