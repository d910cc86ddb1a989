"""The command table. A noun's module is imported only when that noun is needed."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from types import NoneType, UnionType
from typing import Literal, TypeVar, Union, get_args, get_origin

from typer.models import OptionInfo

from opscli.commands.inherited import inherited_by
from opscli.config.inventory import TargetKind
from opscli.safety.command import Command, Parameter, Scope
from opscli.safety.plan import Plan

NOUNS = {
    "db": "Query and inspect databases",
    "health": "Find what is broken, and why",
    "services": "Status, logs, start, stop, restart",
    "deploy": "Deploy, roll back, see what is live",
    "actions": "Run the team's declared steps",
    "capabilities": "What exists here, and what you may do",
    "can": "Ask the policy about one command",
    "approvals": "Grant or deny waiting writes",
    "audit": "Who did what",
    "policy": "Show, compare and trust the project's files",
    "secrets": "Keep passwords in the keyring",
    "doctor": "Test every secret, database and host",
    "init": "Start a project",
    "agent": "Rules and the skill for agent hosts",
    "mcp": "Serve the commands over MCP",
    "login": "Sign in to a team server",
    "logout": "Revoke this machine's login",
    "whoami": "Your name and groups",
    "team": "People and tokens of a team server",
    "broker": "The resident helper",
}
DEFAULT_VERBS = {"health": "check"}

Planner = TypeVar("Planner", bound=Callable[..., Plan])
_table: dict[str, Command] = {}


def command(
    name: str,
    *,
    example: str,
    effect: Literal["read", "write", "either"] = "read",
    scope: Scope = "environment",
    targets: tuple[TargetKind, str | None] | None = None,
    reads_as: str | None = None,
    statement: str | None = None,
    lists: bool = False,
    waits: bool = False,
    administrative: bool = False,
    exports: bool = False,
    extra_formats: tuple[str, ...] = (),
) -> Callable[[Planner], Planner]:
    """Enters a planner in the table. `Command` says what each fact means.

    `lists` adds --limit, and `waits` adds --wait to a read. The docstring is the help.
    """

    def enter(planner: Planner) -> Planner:
        _table[name] = Command(
            name=name,
            planner=planner,
            parameters=tuple(map(_describe, own_signature(planner))),
            inherited=tuple(map(_describe, inherited_by(effect, scope, lists=lists, waits=waits))),
            summary=inspect.cleandoc(planner.__doc__ or "").partition("\n")[0],
            example=example,
            effect=effect,
            scope=scope,
            target_kind=targets[0] if targets else None,
            target_parameter=targets[1] if targets else None,
            reads_as=reads_as or name,
            statement=statement,
            administrative=administrative,
            exports=exports,
            extra_formats=extra_formats,
        )
        return planner

    return enter


def own_signature(planner: Callable[..., Plan]) -> list[inspect.Parameter]:
    return list(inspect.signature(planner).parameters.values())[1:]


@cache
def commands_of(noun: str) -> Mapping[str, Command]:
    import_module(f"opscli.commands.{noun}")
    return {name: entry for name, entry in _table.items() if entry.words[0] == noun}


@cache
def all_commands() -> Mapping[str, Command]:
    return {name: entry for noun in NOUNS for name, entry in commands_of(noun).items()}


@cache
def _describe(declared: inspect.Parameter) -> Parameter:
    kind, info = get_args(declared.annotation)
    if get_origin(kind) in (Union, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    multiple = get_origin(kind) is list
    flag = None
    if isinstance(info, OptionInfo):
        # Inside Annotated, typer keeps an option's first spelling in `default`.
        named = isinstance(info.default, str)
        flag = info.default if named else f"--{declared.name.replace('_', '-')}"
    required = declared.default is inspect.Parameter.empty
    return Parameter(
        name=declared.name,
        flag=flag,
        type=get_args(kind)[0] if multiple else kind,
        multiple=multiple,
        required=required,
        default=None if required else declared.default,
        help=info.help or "",
    )
