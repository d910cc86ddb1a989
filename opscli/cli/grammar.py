"""The rules that let a host's prefix match be sound. They are checked before typer parses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from opscli.commands.table import DEFAULT_VERBS, NOUNS, commands_of
from opscli.errors import Invalid, suggest
from opscli.safety.command import Command
from opscli.safety.redaction import redact_sql, without_url_passwords
from opscli.safety.spelling import command_line
from opscli.wording import shortened

WRITE = "--write"
HELP = ("--help", "-h")
DEFAULT_WAIT = "10m"
MOST_ARGUMENTS = 10_000
_DURATION = re.compile(r"(?:[\d.]+ ?(?:ms|s|sec|m|min|h|d)?)+")


@dataclass
class Line:
    """A command line, sorted out. Each option is `--name` or `--name=value`."""

    write: bool = False
    version: bool = False
    help: bool = False
    noun: str | None = None
    command: Command | None = None
    options: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)


def read(argv: Sequence[str], line: Line) -> None:
    """Fills `line` as it goes, so that a usage error can still honour --format."""
    _check_words(argv)
    line.write = list(argv[:1]) == [WRITE]
    words = list(argv[line.write :])
    if words[:1] == ["--version"]:
        line.version = True
        return
    if words[:1] in (["--help"], ["-h"], ["help"]):
        line.help, words = True, words[1:]
    if not words:
        line.help = True
        return
    rest = _find_command(words, line)
    if line.command is None:
        return
    _sort(rest, line, line.command)
    if not line.help:
        _check_write(rest, line, line.command)


def _usage(message: str, hint: str, code: str = "usage") -> Invalid:
    return Invalid(code, message, hint)


def _corrected(words: Sequence[str]) -> str:
    if "secrets" in words[:2]:  # whatever follows the name may be the secret
        words = words[: words.index("secrets") + 3]
    return command_line([redact_sql(without_url_passwords(word)) for word in words])


def _check_words(argv: Sequence[str]) -> None:
    if len(argv) > MOST_ARGUMENTS:
        raise _usage(f"There are over {MOST_ARGUMENTS:,} arguments.", "Give fewer at a time.")
    if any(re.search("[\ud800-\udfff]", word) for word in argv if not word.isascii()):
        raise _usage("An argument is not UTF-8 text.", "Give it as UTF-8.", "not_utf8")
    misplaced = [
        word
        for index, word in enumerate(argv)
        if (word == WRITE and index) or re.fullmatch(r"--write=\S*", word)
    ]
    if misplaced:
        rest = [word for word in argv if word != WRITE and word not in misplaced]
        raise _usage(
            "--write is valid only as the first argument, spelled exactly so.",
            _corrected([WRITE, *_env_after_verb(rest)]),
            "misplaced_write",
        )


def _env_after_verb(words: Sequence[str]) -> list[str]:
    """`words` with `--env NAME` where a write must have it."""
    rest, name = list(words), None
    for index, word in enumerate(rest):
        if word.startswith("--env=") or (word == "--env" and index + 1 < len(rest)):
            taken = 1 if "=" in word else 2
            name = rest[index + taken - 1].removeprefix("--env=")
            del rest[index : index + taken]
            break
    table = commands_of(rest[0]) if rest and rest[0] in NOUNS else {}
    length = 1 if rest and rest[0] in table else 2
    if (command := table.get(".".join(rest[:length]))) and _writes_to_environment(command):
        name = name or "NAME"
    return [*rest[:length], *(["--env", name] if name else []), *rest[length:]]


def _find_command(words: list[str], line: Line) -> list[str]:
    noun = words[0]
    if noun.startswith("-"):
        start = next((index for index, word in enumerate(words) if word in NOUNS), None)
        hint = "opscli --help"
        if start is not None:
            length = 1 if words[start] in commands_of(words[start]) else 2
            moved = [*words[start : start + length], *words[:start], *words[start + length :]]
            hint = _corrected([WRITE, *_env_after_verb(moved)] if line.write else moved)
        raise _usage("Only --write, --help and --version may come before the command.", hint)
    if noun not in NOUNS:
        message = f"There is no command {shortened(noun, 40)!r}."
        raise _usage(message, suggest(noun, NOUNS), "unknown_command")
    line.noun, table = noun, commands_of(noun)
    verb = words[1] if len(words) > 1 else None
    if noun in table:
        line.command = table[noun]
        return words[1:]
    if f"{noun}.{verb}" in table:
        line.command = table[f"{noun}.{verb}"]
        return words[2:]
    if noun in DEFAULT_VERBS:
        line.command = table[f"{noun}.{DEFAULT_VERBS[noun]}"]
        return words[1:]
    if line.help or verb in HELP:
        line.help = True
        return []
    verbs = [command.words[1] for command in table.values()]
    if verb is None or verb.startswith("-"):
        raise _usage(f"{noun} needs a verb directly after it.", suggest("", verbs))
    message = f"{noun} has no verb {shortened(redact_sql(verb), 40)!r}."
    raise _usage(message, suggest(verb, verbs), "unknown_command")


def _sort(words: Sequence[str], line: Line, command: Command) -> None:
    flags = {each.flag: each for each in (*command.parameters, *command.inherited) if each.flag}
    seen: set[str] = set()
    faults: list[Invalid] = []
    waiting = list(reversed(words))
    while waiting:
        word = waiting.pop()
        flag, equals, _ = word.partition("=")
        if word == "--":
            line.arguments += reversed(waiting)
            break
        if word in HELP:
            line.help = True
        elif flag not in flags:
            # `-- a comment` starts SQL, and `-` is stdin.
            if re.fullmatch(r"--?[^\W\d][\w-]*", flag) and "\n" not in word:
                hint = suggest(flag, flags)
                faults.append(_usage(f"{' '.join(command.words)} has no option {flag}.", hint))
            else:
                line.arguments.append(word)
        elif flag in seen and not flags[flag].multiple and flags[flag].type is not bool:
            faults.append(_usage(f"{flag} may appear only once.", f"Give one {flag}."))
        elif flags[flag].type is bool or equals:
            line.options.append(word)
        elif flag == "--wait" and not (waiting and _DURATION.fullmatch(waiting[-1][:30])):
            line.options.append(f"--wait={DEFAULT_WAIT}")
        elif not waiting or waiting[-1].startswith("--"):
            hint = f"Give one. If it starts with --, write {flag}=VALUE."
            faults.append(_usage(f"{flag} needs a value.", hint))
        else:
            line.options.append(f"{flag}={waiting.pop()}")
        seen.add(flag)
    if faults:
        raise faults[0]


def _writes_to_environment(command: Command) -> bool:
    return command.scope == "environment" and command.effect != "read"


def _check_write(rest: Sequence[str], line: Line, command: Command) -> None:
    if not line.write:
        return
    if "--read-only" in line.options:
        raise _usage("--read-only and --write conflict.", "Give only one of them.")
    previewing = "--dry-run" in line.options or "--explain" in line.options
    if _writes_to_environment(command) and not previewing and list(rest[:1]) != ["--env"]:
        raise _usage(
            "A write names its environment as --env NAME, directly after the verb.",
            _corrected([WRITE, *_env_after_verb([*command.words, *rest])]),
            "env_required",
        )
