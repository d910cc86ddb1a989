"""typer's part: a command's signature becomes its parser and its help."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import typer
from typer.core import TyperCommand
from typer.main import get_command

from opscli.cli.grammar import Line
from opscli.commands.inherited import BY_NAME
from opscli.commands.table import commands_of, own_signature
from opscli.errors import Invalid, suggest
from opscli.output.formats import FORMATS
from opscli.safety.command import Command, Options, Parameter, Request

TEXT_OPTION_CHARACTERS = 2000


def full_signature(command: Command) -> list[inspect.Parameter]:
    return [*own_signature(command.planner), *(BY_NAME[each.name] for each in command.inherited)]


def add_command(
    app: typer.Typer, command: Command, signature: Sequence[inspect.Parameter], **settings: Any
) -> None:
    def collect(**values: Any) -> dict[str, Any]:
        return values

    keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in signature]
    collect.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    collect.__annotations__ = {each.name: each.annotation for each in signature}
    app.command(command.words[-1], help=command.planner.__doc__, **settings)(collect)


def typer_command(command: Command, signature: Sequence[inspect.Parameter]) -> TyperCommand:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    add_command(app, command, signature, add_help_option=False)
    built = get_command(app)
    assert isinstance(built, TyperCommand)
    return built


@cache
def parser_of(name: str) -> TyperCommand:
    command = commands_of(name.partition(".")[0])[name]
    parser = typer_command(command, full_signature(command))
    declared = {each.name: each for each in (*command.parameters, *command.inherited)}
    for each in parser.params:
        shortcut = partial(_as_given, declared[str(each.name)], each.process_value)
        each.process_value = shortcut  # type: ignore[method-assign]
    return parser


def _as_given(
    parameter: Parameter, convert: Callable[[Any, Any], Any], context: Any, value: Any
) -> Any:
    """Text and defaults need no conversion, for which typer would load pydantic."""
    if not parameter.required and value in (None, (), parameter.default):
        return parameter.default
    if parameter.type is str and value:
        return list(value) if parameter.multiple else value
    return convert(context, value)


def parse(line: Line, command: Command) -> Request:
    parser = parser_of(command.name)
    try:
        with parser.make_context("opscli", [*line.options, "--", *line.arguments]) as context:
            values: dict[str, Any] = parser.invoke(context)
    except typer.TyperException as error:
        message = error.format_message()
        if "unexpected extra argument" in message:  # which may be a secret, so it is not repeated
            quote = " Put the SQL in quotes." if command.statement else ""
            message = f"{' '.join(command.words)} was given too many arguments.{quote}"
        raise Invalid("usage", message, command.example) from error
    inherited = {each.name: values.pop(each.name) for each in command.inherited}
    if inherited.pop("json"):
        if inherited["format"] not in (None, "json"):
            raise Invalid("usage", "--json and --format conflict.", "Give only one of them.")
        inherited["format"] = "json"
    formats = (*FORMATS, *command.extra_formats)
    if inherited["format"] not in (None, *formats):
        message = f"{' '.join(command.words)} has no format {inherited['format']!r}."
        raise Invalid("usage", message, suggest(inherited["format"], formats))
    for name in ("env", "plan", "reason", "idempotency_key"):
        text = inherited.get(name)
        if text is not None and not (text.strip() and len(text) <= TEXT_OPTION_CHARACTERS):
            flag = f"--{name.replace('_', '-')}"
            message = f"{flag} takes from 1 to {TEXT_OPTION_CHARACTERS:,} characters."
            raise Invalid("usage", message, command.example)
    return Request(command, values, Options(write=line.write, **inherited))
