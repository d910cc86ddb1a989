"""Claude Code's permission rules."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

from opscli.agents.rules import HOST_VERDICTS, HostVerdict, Rule
from opscli.errors import Invalid

RULES_FILE = ".claude/settings.json"
SKILL_FILE = ".claude/skills/opscli/SKILL.md"
PROJECT_RULES = (RULES_FILE, ".claude/settings.local.json")

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
# Saved rows and stored plans hold hidden values. The rules are shared through the repository, so
# they name no one's home.
_PRIVATE_FOLDERS = [
    rule
    for folder in ("undo", "ledger")
    for rule in (f"Read(//**/opscli/projects/*/{folder}/**)", f"Bash(*opscli/projects/*/{folder}*)")
]

Permissions = Mapping[HostVerdict, Sequence[str]]


class _Permissions(msgspec.Struct):
    allow: list[str] = []
    ask: list[str] = []
    deny: list[str] = []


class _Settings(msgspec.Struct):
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)


def machine_rules(environ: Mapping[str, str]) -> list[str]:
    names = ("managed-settings.json", "managed-settings.d/*.json")
    managed = [f"{folder}/{name}" for folder in _MANAGED for name in names]
    return [f"{environ.get('CLAUDE_CONFIG_DIR') or '~/.claude'}/settings.json", *managed]


def mcp_settings(environ: Mapping[str, str]) -> list[str]:
    return [".mcp.json", f"{environ.get('CLAUDE_CONFIG_DIR') or '~'}/.claude.json"]


def _spelled(rule: Rule) -> list[str]:
    line = " ".join(["opscli", *rule.prefix])
    if rule.verdict == "allow":  # never a wildcard inside: SQL could supply the rest
        return [f"Bash({line} *)"]
    # The twin catches `uv run`, `python -m` and `bash -c`. After an environment it keeps the
    # space, or `prod` would match `prod-eu`.
    return [f"Bash({line} *)", f"Bash(*{line}{' ' if '--env' in rule.prefix else ''}*)"]


def permissions(rules: Sequence[Rule]) -> dict[HostVerdict, list[str]]:
    spelled = {
        verdict: [text for rule in rules if rule.verdict == verdict for text in _spelled(rule)]
        for verdict in HOST_VERDICTS
    }
    spelled["deny"] += _PRIVATE_FOLDERS
    return spelled


def render(rules: Sequence[Rule]) -> str:
    return json.dumps({"permissions": permissions(rules)}, indent=2, ensure_ascii=False) + "\n"


def parse(text: str, file: str) -> Permissions:
    try:
        found = msgspec.json.decode(text.strip() or "{}", type=_Settings).permissions
    except (msgspec.DecodeError, RecursionError) as error:
        message = f"{file} is not valid, so Claude Code ignores all its rules: {error}."
        raise Invalid("invalid_settings", message, f"Mend {file}.") from error
    return {"allow": found.allow, "ask": found.ask, "deny": found.deny}


def merge(existing: str, rules: Sequence[Rule]) -> str:
    """`existing` with the rules that opscli wrote before replaced, and all else kept."""
    installed, wanted = parse(existing, RULES_FILE), permissions(rules)
    settings: dict[str, Any] = json.loads(existing.strip() or "{}")
    section = settings.setdefault("permissions", {})
    for verdict in HOST_VERDICTS:
        outdated = _generated(installed[verdict], verdict) - set(wanted[verdict])
        kept = [text for text in installed[verdict] if text not in outdated]
        section[verdict] = kept + [text for text in wanted[verdict] if text not in kept]
    if settings == json.loads(existing.strip() or "{}"):
        return existing
    indent = re.search(r"^[ \t]+", existing, re.MULTILINE)
    text = json.dumps(settings, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    return text.replace("\n", "\r\n") if "\r\n" in existing else text


def _generated(texts: Sequence[str], verdict: HostVerdict) -> set[str]:
    """The rules of opscli's own shape. A person's own ask or deny has no twin, so it stays."""
    found: set[str] = set()
    for text in texts:
        if shaped := re.fullmatch(r"Bash\(opscli ([^*]+) \*\)", text):
            rule = Rule(tuple(shaped[1].split()), verdict)
            writes_to_environment = rule.prefix[0] == "--write" and rule.prefix[-2:-1] == ("--env",)
            if set(_spelled(rule)) <= set(texts) and (verdict != "allow" or writes_to_environment):
                found.update(_spelled(rule))
    return found


def is_installed(text: str) -> bool:
    return "opscli --write" in text


def judge(texts: Mapping[str, str], line: str) -> tuple[HostVerdict, str] | None:
    """What the settings files, by name, do with a command line, and the rule that decides."""
    for verdict in reversed(HOST_VERDICTS):
        for file, text in texts.items():
            for rule, pattern in _patterns(text, file, verdict):
                if pattern.fullmatch(line):
                    return verdict, f"{rule} in {file}"
    return None


@cache
def _patterns(text: str, file: str, verdict: HostVerdict) -> list[tuple[str, re.Pattern[str]]]:
    found = []
    for rule in parse(text, file)[verdict]:
        if shaped := re.fullmatch(r"Bash(?:\((.*)\))?", rule, re.DOTALL):
            glob = re.sub(r":\*\Z", " *", shaped[1] or "*")
            bare_too = glob.endswith(" *") and glob.count("*") == 1
            pattern = ".*".join(map(re.escape, (glob[:-2] if bare_too else glob).split("*")))
            found.append((rule, re.compile(pattern + "( .*)?" * bare_too, re.DOTALL)))
    return found


def allowed_lines(text: str, file: str) -> list[str]:
    shaped = (re.fullmatch(r"Bash\((.*)\)", rule) for rule in parse(text, file)["allow"])
    return [re.sub(r":?\*", " x", found[1]).replace("  ", " ") for found in shaped if found]
