"""What no single table can check: names, and the references between tables."""

import re
from collections.abc import Collection, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from opscli.config.actions import Action
from opscli.config.checks import Check
from opscli.config.databases import has_password
from opscli.config.inventory import Inventory
from opscli.config.secrets import KINDS, is_reference, listed_references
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
    try:
        needs = {name: service.needs for name, service in inventory.services.items()}
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise _invalid(
            f"services.{cycle[0]}.needs",
            f"a dependency cycle: {' needs '.join(cycle)}",
            "Remove one of these needs.",
            code="dependency_cycle",
        ) from error


def secret_references(inventory: Inventory) -> Iterator[tuple[str, SecretReferences, str]]:
    """Each key that holds secret references, its value, and a keyring name that would suit it."""
    for env in inventory.env.values():
        for database in env.databases.values():
            key, name = f"env.{env.name}.databases.{database.name}", f"{env.name}-{database.name}"
            yield f"{key}.password", database.password, name
            if database.write:
                yield f"{key}.write.password", database.write.password, f"{name}-writer"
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
    for env in inventory.env.values():
        yield f"env.{env.name}.policy", env.policy
        yield from ((f"env.{env.name}.hosts.{name}", name) for name in env.hosts)
        yield from ((f"env.{env.name}.databases.{name}", name) for name in env.databases)


def _check_references(inventory: Inventory) -> None:
    def require(key: str, kind: str, names: Iterable[str | None], known: Collection[str]) -> None:
        for name in names:
            if name is not None and name not in known:
                raise _invalid(key, f"there is no {kind} {name!r}", suggest(name, known))

    envs = inventory.env.values()
    databases = {name for env in envs for name in env.databases}
    roles = {role for env in envs for host in env.hosts.values() for role in host.roles}
    needable = databases | inventory.services.keys()

    require("default_env", "environment", [inventory.default_env], inventory.env)
    for section, taken in (("services", databases), ("checks", needable)):
        for name in getattr(inventory, section).keys() & taken:
            raise _invalid(
                f"{section}.{name}",
                "databases, services and checks share one set of names, and this one is taken",
                "Rename one of them.",
            )
    released = {name for name, service in inventory.services.items() if service.deploy}
    for name, service in inventory.services.items():
        key = f"services.{name}"
        require(f"{key}.role", "host with the role", [service.role], roles)
        require(f"{key}.needs", "service or database", service.needs, needable)
        require(f"{key}.checks", "database", [check.db for check in service.checks], databases)
        if service.deploy:
            others = inventory.services.keys() - {name}
            require(f"{key}.deploy.with", "other service", service.deploy.companions, others)
            for companion in released.intersection(service.deploy.companions):
                problem = f"{companion} already runs from another release"
                raise _invalid(f"{key}.deploy.with", problem, "A service has one release.")
            released.update(service.deploy.companions)
    declared: Iterable[tuple[str, Check | Action]] = chain(
        ((f"checks.{name}", check) for name, check in inventory.checks.items()),
        ((f"actions.{name}", action) for name, action in inventory.actions.items()),
    )
    for key, each in declared:
        require(f"{key}.envs", "environment", each.envs, inventory.env)
        require(f"{key}.role", "host with the role", [each.role], roles)
        require(f"{key}.db", "database", [each.db], databases)
        if isinstance(each, Check):
            require(f"{key}.needs", "service or database", each.needs, needable)
