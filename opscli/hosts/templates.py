"""`{{name}}` in the inventory's values. `{{{{` writes a literal `{{`."""

import re
import shlex
from collections.abc import Callable, Mapping

from opscli.config.hosts import Host
from opscli.config.placeholders import PLACEHOLDER, placeholders
from opscli.errors import Invalid, suggest

Variables = Mapping[str, str | int | float | bool]

SHELLS = r"(?:ba|da|k|z|a)?sh"
_INERT = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")
# Where a shell reads text twice, or quotes follow other rules, a variable reference protects
# nothing or expands to the wrong thing.
_READ_AGAIN = re.compile(
    r"<<|`|\(\(|\$\[|\[\[|\$'|\$\{[^}]*\{\{|\bcase\b"
    rf"|(?<![\w.-])(?:eval|let|trap|ssh|su|runuser|watch|flock|fish|t?csh|{SHELLS})(?![\w./-])"
)


def variables_of(host: Host, **more: str | int) -> Variables:
    """`{{host}}` is the host's name, unless the host has a variable of that name."""
    return {"host": host.name, **host.vars, **more}


def fill(
    text: str, variables: Variables, where: str = "", escape: Callable[[str], str] = str
) -> str:
    """For a value: a path, a URL, one argument. `where` names its owner in the error."""
    return PLACEHOLDER.sub(
        lambda found: escape(_value(found[1], variables, where)) if found[1] else "{{", text
    )


def fill_script(text: str, variables: Variables, where: str = "") -> str:
    """For shell text. The result is a whole script, in which no value is syntax.

    Each placeholder becomes a reference to a shell variable, whose content a shell never parses.
    So misjudging the quotes around one could at worst split it into words.
    """
    if _READ_AGAIN.search(PLACEHOLDER.sub("{{", text)):
        return fill_code(text, variables, where)
    values = {name: _value(name, variables, where) for name in placeholders(text)}
    names = {name: f"opscli_{number}" for number, name in enumerate(values, start=1)}

    def reference(found: re.Match[str]) -> str:
        if not found[1]:
            return "{{"
        around = {"": '"{}"', '"': "{}", "'": "'\"{}\"'"}[_open_quote(text[: found.start()])]
        return around.format(f"${{{names[found[1]]}}}")

    assignments = "".join(f"{names[name]}={shlex.quote(values[name])}; " for name in values)
    return assignments + PLACEHOLDER.sub(reference, text)


def fill_code(text: str, variables: Variables, where: str = "") -> str:
    """For text whose quoting rules are not known. Only values that need no quotes are accepted."""
    for name in placeholders(text):
        if not _INERT.fullmatch(value := _value(name, variables, where)):
            raise Invalid(
                "unsafe_variable",
                f"{{{{{name}}}}}{_of(where)} is {value[:60]!r}, and stands in text that another "
                "program or shell reads as code, where that could become syntax.",
                "Use only letters, digits and _@%+=:,./- in it, or pass it to a script as an "
                "argument of its own.",
            )
    return fill(text, variables, where)


def _open_quote(text: str) -> str:
    """The quote that is open at the end of `text`."""
    stack = [""]  # one entry for each level of parentheses, in which quoting starts afresh
    position = 0
    while position < len(text):
        character, quote = text[position], stack[-1]
        before = text[position - 1] if position else "\n"
        if quote == "'":
            stack[-1] = "" if character == "'" else quote
        elif character == "\\":
            position += 1
        elif character == "(" and (not quote or before == "$"):
            stack.append("")
        elif quote:
            stack[-1] = "" if character == '"' else quote
        elif character in "'\"":
            stack[-1] = character
        elif character == ")" and len(stack) > 1:
            stack.pop()
        elif character == "#" and before in " \t\n;&|(":
            position = (text + "\n").index("\n", position)
        position += 1
    return stack[-1]


def _value(name: str, variables: Variables, where: str) -> str:
    if name not in variables:
        raise Invalid(
            "unknown_variable",
            f"{{{{{name}}}}}{_of(where)} has no value.",
            f"Set it in the host's vars. {suggest(name, variables)} "
            "For literal braces, write {{{{ in place of {{.",
        )
    value = variables[name]
    return str(value).lower() if isinstance(value, bool) else str(value)


def _of(where: str) -> str:
    return f" in {where}" if where else ""
