"""--help, kept short: agents pay for every byte of it."""

import textwrap
from functools import cache

import typer

from opscli.cli.parser import typer_command
from opscli.commands.table import NOUNS, commands_of, own_signature
from opscli.safety.command import Command

WIDTH = 79

_TOP = """\
Usage: opscli [--write] NOUN [VERB] [--env ENV] [options] [arguments]

Guard-railed operations. Nothing changes unless --write comes first.

{nouns}

Every command takes --dry-run, --explain, --timeout, --format and --help.

Examples:
  opscli --write init --demo
  opscli db query --env prod 'SELECT count(*) FROM orders'
  opscli --write services restart --env prod api

Exit: 0 done, 1 failed, 2 usage, 3 refused, 4 credentials, 5 a limit,
6 unreachable, 7 a write's outcome is unknown.
"""


def _columns(rows: dict[str, str]) -> str:
    width = max(map(len, rows)) + 4
    return "\n".join(
        textwrap.fill(
            text, WIDTH, initial_indent=f"  {name}".ljust(width), subsequent_indent=" " * width
        )
        for name, text in rows.items()
    )


@cache
def help_for(noun: str | None, name: str | None) -> str:
    if noun is None:
        return _TOP.format(nouns=_columns(NOUNS))
    table = commands_of(noun)
    if name is not None:
        return _command_help(table[name])
    verbs = {
        command.words[1]: command.summary + " Needs --write." * (command.effect == "write")
        for command in table.values()
    }
    example = next(iter(table.values())).example
    return (
        f"Usage: opscli [--write] {noun} VERB [--env ENV] [options] [arguments]\n\n"
        f"{NOUNS[noun]}.\n\n{_columns(verbs)}\n\nExample:\n  {example}\n"
    )


def _command_help(command: Command) -> str:
    own = typer_command(command, own_signature(command.planner))
    write = {"read": "", "write": "--write ", "either": "[--write] "}[command.effect]
    context = typer.Context(
        own, info_name=f"opscli {write}{' '.join(command.words)}", terminal_width=WIDTH
    )
    values = {"env": " NAME", "timeout": " TIME", "max_bytes": " SIZE", "limit": " N"}
    values |= {"plan": " ID", "reason": " TEXT", "idempotency_key": " KEY", "wait": " [TIME]"}
    values["format"] = " " + "|".join(["json", "jsonl", "csv", "table", *command.extra_formats])
    flags = [
        f"{each.flag}{values.get(each.name, '')}".replace(" ", "\0") for each in command.inherited
    ]
    inherited = textwrap.fill(
        ", ".join(flags), WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    ).replace("\0", " ")
    return f"{own.get_help(context)}\n\nInherited:\n{inherited}\n\nExample:\n  {command.example}\n"
