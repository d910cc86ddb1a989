"""Codex's execution policy: `prefix_rule` over the words of a command."""

import ast
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from opscli.agents.rules import HOST_VERDICTS, HostVerdict, Rule
from opscli.errors import Invalid

RULES_FILE = ".codex/rules/opscli.rules"
SKILL_FILE = ".agents/skills/opscli/SKILL.md"
PROJECT_RULES = (RULES_FILE, ".codex/rules/default.rules", ".codex/rules/*.rules")

_DECISIONS: dict[HostVerdict, str] = {"allow": "allow", "ask": "prompt", "deny": "forbidden"}
_BEGIN, _END = "# opscli: begin", "# opscli: end"
# Codex has no wildcards, so the usual other ways of starting opscli are spelled out.
_LAUNCHERS: list[list[object]] = [[["python", "python3"], "-m"], [["uv", "poetry", "pipx"], "run"]]

_Pattern = list[list[str]]  # for each word, its alternatives


def machine_rules(environ: Mapping[str, str]) -> list[str]:
    return [f"{folder}/rules/*.rules" for folder in (_home(environ), "/etc/codex")]


def mcp_settings(environ: Mapping[str, str]) -> list[str]:
    return [".codex/config.toml", f"{_home(environ)}/config.toml"]


def _home(environ: Mapping[str, str]) -> str:
    return environ.get("CODEX_HOME") or "~/.codex"


def render(rules: Sequence[Rule]) -> str:
    lines = [_BEGIN + ". `opscli --write agent install --host codex` rewrites this block."]
    for rule in rules:
        for launcher in [[], *_LAUNCHERS][: 1 if rule.verdict == "allow" else None]:
            pattern = json.dumps([*launcher, "opscli", *rule.prefix], ensure_ascii=False)
            lines.append(f'prefix_rule(pattern={pattern}, decision="{_DECISIONS[rule.verdict]}")')
    return "\n".join([*lines, _END, ""])


def merge(existing: str, rules: Sequence[Rule]) -> str:
    before, _, rest = existing.replace("\r\n", "\n").partition(_BEGIN)
    before += "\n" if before and not before.endswith("\n") else ""
    text = before + render(rules) + rest.partition(_END)[2].removeprefix("\n")
    return text.replace("\n", "\r\n") if "\r\n" in existing else text


def is_installed(text: str) -> bool:
    return _BEGIN in text


@cache
def parse(text: str, file: str) -> list[tuple[_Pattern, str]]:
    """The rules that are written as plain values. Starlark's syntax is Python's."""
    try:
        calls = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError) as error:
        message = f"{file} is not valid: {error}."
        raise Invalid("invalid_settings", message, f"Mend {file}.") from error
    return list(_rules(calls))


def _rules(calls: Sequence[ast.Call]) -> Iterator[tuple[_Pattern, str]]:
    for call in calls:
        try:
            named = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
            pattern = named.get("pattern") or ast.literal_eval(call.args[0])
        except (ValueError, IndexError):
            continue
        if ast.unparse(call.func) == "prefix_rule":
            words = [[word] if isinstance(word, str) else word for word in pattern]
            yield words, named.get("decision", "allow")


def judge(texts: Mapping[str, str], line: str) -> tuple[HostVerdict, str] | None:
    words = line.split()
    for verdict in reversed(HOST_VERDICTS):
        for file, text in texts.items():
            for pattern, decision in parse(text, file):
                fits = len(pattern) <= len(words) and all(map(list.__contains__, pattern, words))
                if fits and decision == _DECISIONS[verdict]:
                    return verdict, f"the rule for `{' '.join(words[: len(pattern)])}` in {file}"
    return None


def allowed_lines(text: str, file: str) -> list[str]:
    allowed = (pattern for pattern, decision in parse(text, file) if decision == "allow")
    return [" ".join(word[0] for word in pattern if word) for pattern in allowed]
