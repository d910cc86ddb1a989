"""Makes what Compose and its containers print fit to show."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import yaml

from opscli.config.secrets import Secrets
from opscli.hosts.command import Output
from opscli.hosts.secret_files import settings_in
from opscli.managers.compose_scripts import VARIABLES_MARK
from opscli.safety.variables import naming

_WITHHELD = "Its output is withheld, since the variables to hide in it could not all be read.\n"
# Compose quotes a line of an env_file that it cannot parse, and no container has that value yet.
_QUOTED_SETTING = re.compile(r"(in variable name|unterminated quoted value|nvalid template:) .*")
_ECHO = re.compile(r"^(?:podman |\['podman'|using podman|exit code: |\*\* ).*\n?", re.MULTILINE)


def without_variables(secrets: Secrets, shown_anyway: str, output: Output) -> Output:
    """Takes the variables that a script told off its stderr, and hides them in its stdout."""
    said, marked, told = output.stderr.partition(f"\0{VARIABLES_MARK}\0")
    if not marked and "\0" not in said and not output.stdout:
        return output  # it ended before it came to them
    try:
        compose_file, dotenv, inspected, rest = told.split("\0")
        listed = [each for line in inspected.splitlines() for each in json.loads(line) or ()]
    except ValueError:
        return replace(output, status=output.status or 1, stdout="", stderr=_WITHHELD)
    variables = [*map(_split, listed), *settings_in(dotenv), *_declared(compose_file)]
    named = naming(variables, shown_anyway)

    def shown(text: str) -> str:
        return _QUOTED_SETTING.sub(r"\1 ***", named(secrets.redact(text)))

    return replace(output, stdout=shown(output.stdout), stderr=shown(said + rest))


def without_echoes(output: Output) -> Output:
    """podman-compose prints each command, values and all, and tells of failure only there."""
    failed = re.search(
        r"^podman (?:build|run) (?:(?!^exit code).)*^exit code: ([1-9]\d*)",
        output.stdout,
        re.MULTILINE | re.DOTALL,
    )
    said = output.stdout[: failed.end()] if failed else output.stdout
    status = int(failed[1]) if failed else output.status
    return replace(output, status=status, stdout=_ECHO.sub("", said))


def _split(assignment: str) -> tuple[str, str]:
    name, _, value = assignment.partition("=")
    return name, value


def _declared(compose_file: str) -> Iterator[tuple[str, str]]:
    """Those of a container that could not be made. A file that is no YAML has none to quote."""
    with suppress(yaml.YAMLError, RecursionError):
        yield from _environments(yaml.load(compose_file, yaml.BaseLoader), set())


def _environments(node: object, seen: set[int], inside: bool = False) -> Iterator[tuple[str, str]]:
    if inside and isinstance(node, str):
        yield from _readings(*_split(node))
    if not isinstance(node, dict | list) or (mark := id(node) + inside) in seen:
        return
    seen.add(mark)  # an anchor may be used many times, or within itself
    for key, value in node.items() if isinstance(node, dict) else (("", each) for each in node):
        if inside and key and isinstance(value, str):
            yield from _readings(key, value)
        else:
            yield from _environments(value, seen, inside or key in ("environment", "args"))


def _readings(name: str, written: str) -> Iterator[tuple[str, str]]:
    defaults = re.findall(r"\$\{\w+:?-([^}]+)\}", written)
    return ((name, value) for value in (written, written.replace("$$", "$"), *defaults))
