"""`opscli.toml` as a whole, and one environment's view of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from opscli.config.actions import Action
from opscli.config.checks import Check
from opscli.config.clusters import Cluster
from opscli.config.databases import Database
from opscli.config.hosts import Host
from opscli.config.services import Service
from opscli.config.table import NamedTable, Table
from opscli.config.team import Team
from opscli.errors import Invalid, suggest, unknown_name

# What a policy pattern's `:target` names. Health's targets are services, databases and checks.
TargetKind = Literal["database", "service", "action", "check"]
# Where a service runs.
Site = Host | Cluster


class EnvironmentTable(NamedTable, frozen=True, kw_only=True):
    policy: str = "default"
    hosts: dict[str, Host] = msgspec.field(default_factory=dict)
    databases: dict[str, Database] = msgspec.field(default_factory=dict)
    cluster: Cluster | None = None
    # Written as the keys that differ here. The loader completes each from `[services.NAME]`.
    services: dict[str, Service] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Environment:
    """What exists in one environment: what has no host, cluster or database here is left out."""

    name: str
    policy: str
    hosts: Mapping[str, Host]
    databases: Mapping[str, Database]
    services: Mapping[str, Service]
    checks: Mapping[str, Check]
    actions: Mapping[str, Action]
    cluster: Cluster | None = None

    def hosts_in(self, role: str) -> list[Host]:
        return [host for host in self.hosts.values() if role and role in host.roles]

    def sites_of(self, service: Service) -> list[Site]:
        if service.in_cluster and self.cluster:
            return [self.cluster]
        return [*self.hosts_in(service.role)]

    def targets(self, kind: TargetKind) -> list[str]:
        if kind == "check":
            return [*self.databases, *self.services, *self.checks]
        return list(
            {"database": self.databases, "service": self.services, "action": self.actions}[kind]
        )

    def database(self, name: str | None) -> Database:
        """The named database or, with no name, the only one."""
        if name is None and len(self.databases) == 1:
            return next(iter(self.databases.values()))
        if name is None and self.databases:
            raise Invalid(
                "database_required",
                f"{self.name} has several databases.",
                f"Add --db NAME. {suggest('', self.databases)}",
            )
        if name is None:
            raise Invalid(
                "no_database",
                f"{self.name} has no database.",
                f"Declare one under [env.{self.name}.databases.NAME] in opscli.toml.",
            )
        if name not in self.databases:
            raise unknown_name("database", name, self.databases, self.name)
        return self.databases[name]


class Inventory(Table, frozen=True, kw_only=True):
    """The hosts, databases, services, checks and actions of one project."""

    version: Literal[1] = 1
    project: str
    default_env: str | None = None
    ssh_config: str | None = None
    trust: tuple[str, ...] = ()  # further files for the snapshot, such as what a script imports
    services: dict[str, Service] = msgspec.field(default_factory=dict)
    checks: dict[str, Check] = msgspec.field(default_factory=dict)
    actions: dict[str, Action] = msgspec.field(default_factory=dict)
    env: dict[str, EnvironmentTable] = msgspec.field(default_factory=dict)
    team: Team = msgspec.field(default_factory=Team)

    def services_in(self, environment: str) -> dict[str, Service]:
        """With that environment's own values, whether or not they have a place to run there."""
        return self.services | self.env[environment].services

    def owner_of(self, service: Service, environment: str) -> Service:
        """The service whose release this one runs from; otherwise itself."""
        for other in self.services_in(environment).values():
            if other.deploy and service.name in other.deploy.companions:
                return other
        return service

    def declared_services(self) -> Iterator[tuple[str, Service]]:
        """Each service and each environment's variant of one, with its key."""
        yield from ((f"services.{name}", service) for name, service in self.services.items())
        for env in self.env.values():
            for name, service in env.services.items():
                yield f"env.{env.name}.services.{name}", service

    def environment(self, name: str) -> Environment:
        if name not in self.env:
            raise unknown_name("environment", name, self.env)
        table = self.env[name]
        roles = {role for host in table.hosts.values() for role in host.roles}

        def applies(declared: Check | Action) -> bool:
            return (
                (not declared.envs or name in declared.envs)
                and (declared.role is None or declared.role in roles)
                and (declared.db is None or declared.db in table.databases)
                and (declared.sql is None or bool(table.databases))
            )

        services = {
            key: service
            for key, service in self.services_in(name).items()
            if (table.cluster if service.in_cluster else service.role in roles)
            if not service.envs or name in service.envs
        }
        with_pods = {None, *(key for key, service in services.items() if service.in_cluster)}
        return Environment(
            name=name,
            policy=table.policy,
            hosts=table.hosts,
            databases=table.databases,
            cluster=table.cluster,
            services=services,
            checks={key: value for key, value in self.checks.items() if applies(value)},
            actions={
                key: value
                for key, value in self.actions.items()
                if applies(value) and value.service in with_pods
            },
        )
