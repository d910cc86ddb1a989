"""What no single table can check: names, and the references between tables."""

import re
from collections.abc import Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from opscli.config.actions import Action
from opscli.config.checks import Check
from opscli.config.clusters import CLUSTER, forwarded_service
from opscli.config.databases import has_password
from opscli.config.inventory import EnvironmentTable, Inventory
from opscli.config.secrets import KINDS, is_reference, listed_references
from opscli.config.services import Service
from opscli.config.table import SecretReferences
from opscli.errors import Invalid, suggest

# Names go into host rules, policy patterns, commands and paths, where these need no quoting.
NAME = re.compile(r"\w[\w.-]{0,99}")
NAME_HINT = "Use letters, digits, '_', '.' and '-', starting with a letter or a digit."


def validate(inventory: Inventory) -> None:
    for key, name in _names(inventory):
        if not NAME.fullmatch(name):
            raise _invalid(key, f"{name!r} cannot be a name", NAME_HINT)
    for env in inventory.env.values():
        for name in (name for name, each in env.databases.items() if has_password(each.url)):
            raise _invalid(
                f"env.{env.name}.databases.{name}.url",
                "it holds a password, and secrets stay out of this file",
                f"opscli --write secrets set {env.name}-{name}"
                f'  # then take it out, and add password = "keyring:{env.name}-{name}"',
                code="plaintext_secret",
            )
    for key, references, suggested in secret_references(inventory):
        if not all(map(is_reference, listed_references(references))):
            raise _invalid(
                key,
                f"this is not a reference ({', '.join(KINDS)}), and secrets stay out of this file",
                f'opscli --write secrets set {suggested}  # then write "keyring:{suggested}" here',
                code="plaintext_secret",
            )
    _check_references(inventory)
    _check_services(inventory, None)
    for env in inventory.env.values():
        _check_cluster(env)
        if env.services:
            _check_services(inventory, env)


def _check_cluster(env: EnvironmentTable) -> None:
    hint = f"Declare it under [env.{env.name}.cluster]."
    if env.cluster and CLUSTER in env.hosts:
        problem = "reports call the environment's cluster by that name"
        raise _invalid(f"env.{env.name}.hosts.{CLUSTER}", problem, "Rename the host.")
    for name, database in env.databases.items():
        key = f"env.{env.name}.databases.{name}.via"
        try:
            forwarded = forwarded_service(database.via)
        except ValueError as error:
            raise _invalid(key, str(error), "Mend that value.") from error
        if forwarded and not env.cluster:
            raise _invalid(key, f"{env.name} has no cluster", hint)


def _check_services(inventory: Inventory, env: EnvironmentTable | None) -> None:
    """As declared or, with `env`, as that environment overrides them."""
    services = inventory.services_in(env.name) if env else inventory.services
    databases, roles = _databases(inventory), _roles(inventory)

    def key_of(name: str) -> str:
        own = env and name in env.services
        return f"env.{env.name}.services.{name}" if env and own else f"services.{name}"

    def always_overridden(name: str) -> bool:
        return bool(inventory.env) and all(name in each.services for each in inventory.env.values())

    released = {name for name, service in services.items() if service.deploy}
    for name, service in services.items():
        key = key_of(name)
        if service.in_cluster and not any(each.cluster for each in inventory.env.values()):
            hint = "Declare one under [env.NAME.cluster]."
            raise _invalid(f"{key}.manager", "no environment has a cluster", hint)
        if env or not always_overridden(name):
            _require(f"{key}.role", "host with the role", [service.role or None], roles)
        _require(f"{key}.needs", "service or database", service.needs, databases | services.keys())
        _require(f"{key}.checks", "database", [check.db for check in service.checks], databases)
        if service.deploy:
            others = services.keys() - {name}
            _require(f"{key}.deploy.with", "other service", service.deploy.companions, others)
            for companion in released.intersection(service.deploy.companions):
                problem = f"{companion} already runs from another release"
                raise _invalid(f"{key}.deploy.with", problem, "A service has one release.")
            released.update(service.deploy.companions)
            _check_together(key, [services[each] for each in (name, *service.deploy.companions)])
    try:
        TopologicalSorter({name: service.needs for name, service in services.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        culprit = next((name for name in cycle if env and name in env.services), cycle[0])
        raise _invalid(
            f"{key_of(culprit)}.needs",
            f"a dependency cycle: {' needs '.join(cycle)}",
            "Remove one of these needs.",
            code="dependency_cycle",
        ) from error


def _check_together(key: str, group: list[Service]) -> None:
    workloads = [each.kubernetes.workload for each in group if each.in_cluster]
    if workloads and len(set(workloads)) != len(group):
        hint = "Services that share an image are all in the cluster, each as its own workload."
        raise _invalid(f"{key}.deploy.with", "these cannot run from one release", hint)


def secret_references(inventory: Inventory) -> Iterator[tuple[str, SecretReferences, str]]:
    """Each key that holds secret references, its value, and a keyring name that would suit it."""
    for env in inventory.env.values():
        for database in env.databases.values():
            key, name = f"env.{env.name}.databases.{database.name}", f"{env.name}-{database.name}"
            yield f"{key}.password", database.password, name
            if database.write:
                yield f"{key}.write.password", database.write.password, f"{name}-writer"
    if oidc := inventory.team.oidc:
        yield "team.oidc.client_secret", oidc.client_secret, "oidc-client"
    for action in inventory.actions.values():
        yield f"actions.{action.name}.bearer", action.bearer, f"{action.name}-token"
        for header, references in action.secret_headers.items():
            key = f"actions.{action.name}.secret_headers.{header}"
            yield key, references, f"{action.name}-{header.lower()}"


def _invalid(key: str, problem: str, hint: str, code: str = "invalid_config") -> Invalid:
    return Invalid(code, f": {key}: {problem}.", hint, key=key)


def _names(inventory: Inventory) -> Iterator[tuple[str, str]]:
    if not inventory.project.strip():
        yield "project", inventory.project
    for section in ("services", "checks", "actions", "env"):
        yield from ((f"{section}.{name}", name) for name in getattr(inventory, section))
    yield from ((f"team.workloads.{name}", name) for name in inventory.team.workloads)
    for env in inventory.env.values():
        yield f"env.{env.name}.policy", env.policy
        yield from ((f"env.{env.name}.hosts.{name}", name) for name in env.hosts)
        yield from ((f"env.{env.name}.databases.{name}", name) for name in env.databases)


def _require(key: str, kind: str, names: Iterable[str | None], known: Collection[str]) -> None:
    for name in names:
        if name is not None and name not in known:
            raise _invalid(key, f"there is no {kind} {name!r}", suggest(name, known))


def _databases(inventory: Inventory) -> set[str]:
    return {name for env in inventory.env.values() for name in env.databases}


def _roles(inventory: Inventory) -> set[str]:
    hosts = (host for env in inventory.env.values() for host in env.hosts.values())
    return {role for host in hosts for role in host.roles}


def _check_references(inventory: Inventory) -> None:
    databases, roles = _databases(inventory), _roles(inventory)
    needable = databases | inventory.services.keys()

    _require("default_env", "environment", [inventory.default_env], inventory.env)
    for section, taken in (("services", databases), ("checks", needable)):
        for name in getattr(inventory, section).keys() & taken:
            raise _invalid(
                f"{section}.{name}",
                "databases, services and checks share one set of names, and this one is taken",
                "Rename one of them.",
            )
    for key, service in inventory.declared_services():
        _require(f"{key}.envs", "environment", service.envs, inventory.env)
    in_cluster = {each.name for _, each in inventory.declared_services() if each.in_cluster}
    declared: Iterable[tuple[str, Check | Action]] = chain(
        ((f"checks.{name}", check) for name, check in inventory.checks.items()),
        ((f"actions.{name}", action) for name, action in inventory.actions.items()),
    )
    for key, each in declared:
        _require(f"{key}.envs", "environment", each.envs, inventory.env)
        _require(f"{key}.role", "host with the role", [each.role], roles)
        _require(f"{key}.db", "database", [each.db], databases)
        if isinstance(each, Check):
            _require(f"{key}.needs", "service or database", each.needs, needable)
        else:
            _require(f"{key}.service", "service in a cluster", [each.service], in_cluster)
