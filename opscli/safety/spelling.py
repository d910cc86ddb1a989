"""From a request back to the command line that makes it."""

import shlex
from collections.abc import Mapping
from typing import Any

from opscli.safety.command import Command


def spell(command: Command, values: Mapping[str, Any], *, write: bool) -> list[str]:
    """The arguments after `opscli`. `values` holds own and inherited parameters by name."""
    options, arguments = [], []
    by_name = {each.name: each for each in (*command.inherited, *command.parameters)}
    own_first = dict.fromkeys(["env", *(each.name for each in command.parameters), *by_name])
    for name in own_first:
        parameter, value = by_name[name], values.get(name)
        if value is None or (value == parameter.default and not parameter.required):
            continue
        for each in value if parameter.multiple else [value]:
            if parameter.flag is None:
                arguments.append(str(each))
            elif parameter.type is bool:
                options += [parameter.flag] if each else []
            elif str(each).startswith("-"):
                options.append(f"{parameter.flag}={each}")
            else:
                options += [parameter.flag, str(each)]
    if any(each.startswith("-") and each != "-" for each in arguments):
        options.append("--")
    return [*(["--write"] if write else []), *command.words, *options, *arguments]


def command_line(argv: list[str]) -> str:
    return " ".join(["opscli", *map(_quoted, argv)])


def _quoted(word: str) -> str:
    # SQL is full of single quotes, and a person has to read this line before approving it.
    if "'" in word and not any(special in word for special in '"$`\\!'):
        return f'"{word}"'
    return shlex.quote(word)
