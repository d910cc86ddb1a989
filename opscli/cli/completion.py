"""Shell completion: commands and options, and the trusted project's own names."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, get_args

import typer
from typer._click.shell_completion import get_completion_class
from typer._completion_classes import completion_init
from typer.main import get_command

from opscli.caller import Caller
from opscli.cli.parser import add_command, full_signature
from opscli.commands.table import NOUNS, all_commands, commands_of
from opscli.config.location import Location
from opscli.errors import Invalid, OpsError
from opscli.output.formats import FORMATS
from opscli.safety.command import Command
from opscli.safety.project import load_project

VARIABLE = "_OPSCLI_COMPLETE"


def complete(caller: Caller) -> str:
    """Answers `_OPSCLI_COMPLETE=source_SHELL` with the script, which then asks for the rest."""
    action, _, shell = caller.environ[VARIABLE].partition("_")
    completion_init()
    completer_class = get_completion_class(shell)
    if completer_class is None or action not in ("source", "complete"):
        hint = f"Set {VARIABLE} to source_bash, source_zsh or source_fish."
        raise Invalid("usage", "opscli cannot complete for that shell.", hint)
    completer = completer_class(get_command(_whole_program(caller)), {}, "opscli", VARIABLE)
    try:
        return (completer.source() if action == "source" else completer.complete()) + "\n"
    except SystemExit as answer:  # fish asks whether there are any, and reads the exit status
        if answer.code:
            raise Invalid("usage", "There is nothing to complete.", "opscli --help") from None
        return ""


def _whole_program(caller: Caller) -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)

    @app.callback()
    def top(
        write: Annotated[bool, typer.Option("--write", help="Allow a change.")] = False,
    ) -> None:
        pass

    for noun, summary in NOUNS.items():
        table = commands_of(noun)
        parent = app
        if noun not in table:
            parent = typer.Typer(help=summary, rich_markup_mode=None)
            app.add_typer(parent, name=noun)
        for command in table.values():
            signature = [_offering(each, command, caller) for each in full_signature(command)]
            add_command(parent, command, signature)
    return app


def _offering(parameter: inspect.Parameter, command: Command, caller: Caller) -> inspect.Parameter:
    kind = {"env": "env", "db": "database"}.get(parameter.name)
    if parameter.name == command.target_parameter:
        kind = command.target_kind
    if parameter.name in ("host", "hosts", "skip_host") and command.scope == "environment":
        kind = "host"
    words = {"format": [*FORMATS, *command.extra_formats], "command": list(all_commands())}
    if kind is None and parameter.name not in words:
        return parameter
    annotation, info = get_args(parameter.annotation)
    info = copy.copy(info)
    info.autocompletion = _names(kind, caller) if kind else lambda: words[parameter.name]
    return parameter.replace(annotation=Annotated[annotation, info])


def _names(kind: str, caller: Caller) -> Callable[[typer.Context], list[str]]:
    def offer(ctx: typer.Context) -> list[str]:
        with suppress(OpsError):
            if project := load_project(Location.find(caller)):
                if kind == "env":
                    return list(project.inventory.env)
                chosen = [ctx.params["env"]] if ctx.params.get("env") else project.inventory.env
                return sorted(
                    {
                        name
                        for env in map(project.environment, chosen)
                        for name in (env.hosts if kind == "host" else env.targets(kind))  # type: ignore[arg-type]
                    }
                )
        return []

    return offer
