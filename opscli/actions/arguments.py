"""A command action's argument list, in which each value stays data."""

import re
from collections.abc import Sequence
from os.path import basename

from opscli.actions.values import Values, bad_parameter
from opscli.config.actions import Action
from opscli.config.placeholders import PLACEHOLDER, placeholders
from opscli.hosts.templates import SHELLS, Variables, fill, fill_code, fill_script

_SCRIPTING = r"python[\d.]*|perl|ruby|node|php"
_INTERPRETERS = rf"{_SCRIPTING}|su|runuser|flock|psql|mysql|mariadb|fish|t?csh"
_ALL_CODE = r"ssh|watch|eval"  # these join their arguments, and hand them to a shell


def arguments(
    action: Action, words: Sequence[str], variables: Variables, values: Values, where: str
) -> tuple[str, ...]:
    """`variables` are the host's, which like choices come from the inventory."""
    known = {**variables, **values}
    disarmed = known | {name: "x" for name in values if action.params[name].type != "choice"}
    filled = []
    for position, word in enumerate(words):
        before = words[:position]
        if _is_code_for(SHELLS, r"-\w*c\w*", before):
            text = fill_script(word, known, where)
        elif _is_code_for(_INTERPRETERS, r"-\w*[cerE]|--(command|eval|execute)", before) or any(
            re.fullmatch(_ALL_CODE, basename(earlier)) for earlier in before
        ):
            text = fill_code(word, known, where)
        else:
            text = fill(word, known, where)
        if text[:1] == "-" != fill(word, disarmed)[:1] and before[-1:] != ["--"]:
            raise bad_parameter(
                f"{words[0]} would read {text[:60]!r} as an option.",
                'Give a value that does not start with "-", or declare "--" just before it.',
            )
        if _is_script(before) and _chooses_any_file(action, word, values):
            raise bad_parameter(
                f"{words[0]} would run {text[:60]!r}, a file of the caller's choosing.",
                "Declare that parameter as a choice, or with a pattern.",
            )
        filled.append(text)
    return tuple(filled)


def _is_script(before: Sequence[str]) -> bool:
    """Whether the next word is the file in `sh FILE`, or the module in `python -m MODULE`."""
    operands = [word for word in before if not re.fullmatch(r"-(?!\w*[cs])\S*", word)]
    lead = " ".join(basename(word) for word in operands[:-2] if word != "pipefail")
    if re.search(rf"(^| )({SHELLS}) -\w*c\w*$", lead):
        return False  # in `sh -c CODE sh VALUE`, the second `sh` is only a name for $0
    return bool(operands and re.fullmatch(f"{SHELLS}|{_SCRIPTING}", basename(operands[-1])))


def _chooses_any_file(action: Action, word: str, values: Values) -> bool:
    params = {name: action.params[name] for name in placeholders(word) if name in values}
    free = [name for name, each in params.items() if each.type == "string" and not each.pattern]
    return any("/" in str(values[name]) or PLACEHOLDER.fullmatch(word) for name in free)


def _is_code_for(programs: str, flag: str, before: Sequence[str]) -> bool:
    """Whether the next word is what follows `-c` in `sh -c`, wherever in the command that is."""
    operands = [index for index, word in enumerate(before) if not word.startswith("-")]
    options = before[operands[-1] + 1 :] if operands else []
    return any(re.fullmatch(flag, option) for option in options) and any(
        re.fullmatch(programs, basename(word)) for word in before
    )
