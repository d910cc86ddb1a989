"""The handles that the gate gives out. `db/` and `hosts/` open nothing without one."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from opscli.caller import Caller
from opscli.config.inventory import Environment
from opscli.config.location import Location
from opscli.config.secrets import Secrets
from opscli.errors import Refused
from opscli.safety.command import Command, Options
from opscli.safety.hiding import Columns, Hiding
from opscli.safety.limits import Limits, limits_for
from opscli.safety.plan import Result
from opscli.safety.policy import Policy
from opscli.safety.project import Project, untrusted

Resource = TypeVar("Resource")


class Display(Protocol):
    """The caller's stderr while a command runs. Safe to use from any thread."""

    def progress(self, subject: str, text: str) -> None:
        """Sets the live line of `subject`, such as a host. Only a terminal shows it."""

    def live(self, result: Result) -> None:
        """Replaces the live view with `result`. Only a terminal shows it."""

    def ask(self, shown: Result, question: str) -> str:
        """Shows all of `shown` on the terminal, and returns the answer to `question`."""

    def debug(self, event: str, **facts: object) -> None:
        """A diagnostic for --verbose."""


class Program(Protocol):
    """opscli itself, for the commands that describe or serve it."""

    def commands(self) -> Mapping[str, Command]: ...

    def run(self, argv: Sequence[str], caller: Caller) -> int: ...


class Resources:
    """What one call has opened. The gate closes it all, last opened first."""

    def __init__(self) -> None:
        self.closing = ExitStack()
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def once(self, key: Hashable, make: Callable[[], Resource]) -> Resource:
        """One value a key in this call, however many threads ask: one connection a host."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = make()
        value: Resource = self._values[key]
        return value


@dataclass(frozen=True, kw_only=True)
class ReadAccess:
    id: str  # this call's audit id
    command: Command
    options: Options
    caller: Caller
    display: Display
    location: Location
    secrets: Secrets
    policy: Policy
    limits: Limits
    resources: Resources = field(default_factory=Resources)
    warnings: list[str] = field(default_factory=list)
    # The tables that this call's SQL names, once a catalog has said which columns are hidden.
    sql_tables: dict[str, Columns] = field(default_factory=dict)
    trusted: Project | None = None
    environment: Environment | None = None
    read_refusal: Refused | None = None
    _program: Program

    @property
    def project(self) -> Project:
        if self.trusted is None:
            raise untrusted(self.location)
        return self.trusted

    @property
    def env(self) -> Environment:
        if self.environment is None:
            raise RuntimeError(f"{self.command.name} is not declared to run in an environment")
        return self.environment

    @property
    def commands(self) -> Mapping[str, Command]:
        return self._program.commands()

    @property
    def hiding(self) -> Hiding:
        return Hiding(self.policy.read, self.sql_tables)

    def require_read(self) -> None:
        """Called by whatever opens a database, a host or a URL."""
        if self.read_refusal:
            raise self.read_refusal

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def state_folder(self, name: str) -> Path:
        """A folder for this project's records, readable by its owner alone."""
        return self.location.state_folder(name)

    def in_environment(self, name: str) -> "ReadAccess":
        """Access for reading another environment, under that environment's policy."""
        environment = self.project.environment(name)
        policy = self.project.policy_of(environment)
        return replace(
            self._as(ReadAccess),
            environment=environment,
            policy=policy,
            limits=limits_for(policy, self.command, self.options),
            read_refusal=read_refusal(policy, environment, self.command.reads_as, ()),
        )

    def call(self, argv: Sequence[str], caller: Caller) -> int:
        """Runs another command through the whole gate, for a server. Never with more rights."""
        if list(argv[:1]) == ["--write"] and not isinstance(self, WriteAccess):
            raise Refused(
                "write_required",
                "This server was started without --write.",
                f"opscli --write {' '.join(self.command.words)}",
            )
        return self._program.run(argv, caller)

    def _as(self, kind: type["AccessKind"], **changes: Any) -> "AccessKind":
        return kind(**{each.name: getattr(self, each.name) for each in fields(kind)} | changes)


class WriteAccess(ReadAccess):
    """Made by the gate alone, once a write is allowed and its intent is on disk."""


AccessKind = TypeVar("AccessKind", bound=ReadAccess)


def read_refusal(
    policy: Policy, environment: Environment, verb: str, targets: Sequence[str]
) -> Refused | None:
    decision = policy.decide_read(verb, targets)
    if decision.verdict == "allow":
        return None
    return policy_denial(environment, verb, targets, decision.rule)


def policy_denial(
    environment: Environment, verb: str, targets: Sequence[str], rule: str
) -> Refused:
    subject = f"{verb} on {', '.join(targets[:10])}" if targets else verb
    return Refused(
        "policy_denied",
        f"The policy {environment.policy} denies {subject} in {environment.name}: {rule}.",
        f"Tell the person in charge. The rules: opscli policy show --env {environment.name}",
    )
