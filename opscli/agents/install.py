"""`agent rules`, `agent skill` and `agent install`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from opscli.agents import claude, codex
from opscli.agents.rules import HostVerdict, Rule, derive_rules
from opscli.caller import as_text
from opscli.errors import Invalid, Refused, unknown_name
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading
from opscli.safety.project import TRUST_COMMAND
from opscli.safety.records import replace_file
from opscli.shipped import shipped

ANY_HOST = "any"
SETTINGS_BYTES = 50_000_000  # ~/.claude.json grows with every conversation


class AgentHost(Protocol):
    RULES_FILE: str
    SKILL_FILE: str

    @property
    def PROJECT_RULES(self) -> Sequence[str]:
        """What it loads from each folder of a repository. A file's own name may be a glob."""

    def machine_rules(self, environ: Mapping[str, str]) -> list[str]:
        """The same, for the user's own rules and an administrator's."""

    def mcp_settings(self, environ: Mapping[str, str]) -> list[str]: ...

    def render(self, rules: Sequence[Rule]) -> str: ...

    def merge(self, existing: str, rules: Sequence[Rule]) -> str: ...

    def parse(self, text: str, file: str) -> object: ...

    def is_installed(self, text: str) -> bool: ...

    def judge(self, texts: Mapping[str, str], line: str) -> tuple[HostVerdict, str] | None: ...

    def allowed_lines(self, text: str, file: str) -> list[str]:
        """A command line that each allow rule is meant for."""


HOSTS: dict[str, AgentHost] = {"claude": claude, "codex": codex}


def _host(name: str) -> AgentHost:
    if name not in HOSTS:
        raise unknown_name("agent host", name, HOSTS)
    return HOSTS[name]


def skill_text() -> str:
    return shipped("skills/SKILL.md").read_text(encoding="utf-8")


def host_files(access: ReadAccess, pattern: str) -> list[str]:
    """The names that `pattern` stands for. A broker's own folders say nothing of the caller's."""
    folder, _, name = pattern.rpartition("/")
    if "*" not in name:
        return [pattern]
    path = None if access.caller.separate_account else _path_of(access, folder)
    return [f"{folder}/{each.name}" for each in sorted(path.glob(name))] if path else []


def _path_of(access: ReadAccess, name: str) -> Path | None:
    caller = access.caller
    if caller.separate_account:
        return None if name.startswith(("~/", "/")) else Path(name)
    if name.startswith("~/"):
        return Path(caller.environ["HOME"], name[2:]) if "HOME" in caller.environ else None
    return access.location.root / name


def read_host_file(access: ReadAccess, name: str) -> str:
    """A file in the project, under `~/` or elsewhere. A missing one is empty."""
    if (path := _path_of(access, name)) is None:
        return ""
    try:
        file = access.caller.open(str(path))
    except Invalid:
        return ""
    with file:
        return as_text(file.read(SETTINGS_BYTES + 1), name, SETTINGS_BYTES)


def plan_skill(access: ReadAccess) -> Plan:
    return reading("Print the skill", "skill", lambda _: Result(verbatim=skill_text()))


def trusted_rules(access: ReadAccess) -> list[Rule]:
    return derive_rules(access.commands, access.project.snapshot)


def _as_json(rules: Sequence[Rule]) -> str:
    return msgspec.json.encode(rules).decode() + "\n"


def plan_rules(access: ReadAccess, name: str) -> Plan:
    render = _as_json if name == ANY_HOST else _host(name).render

    def run(access: ReadAccess) -> Result:
        return Result(verbatim=render(trusted_rules(access)))

    return reading(f"Print the rules for {name}", name, run)


def plan_install(access: ReadAccess, name: str, servers_rules: list[Rule] | None) -> Plan:
    host = _host(name)

    def run(access: WriteAccess) -> Result:
        if not servers_rules and access.project.drifted and not access.options.ignore_drift:
            message = (
                "The project's files changed after they were trusted: the rules would be stale."
            )
            raise Refused("drift", message, TRUST_COMMAND)
        rules = servers_rules or trusted_rules(access)
        wanted = {
            host.RULES_FILE: host.merge(read_host_file(access, host.RULES_FILE), rules),
            host.SKILL_FILE: skill_text(),
        }
        changed = [file for file, text in wanted.items() if text != read_host_file(access, file)]
        for file in changed:
            replace_file(access.location.root / file, wanted[file].encode())
        headline = f"Wrote {' and '.join(changed)}." if changed else "Already up to date."
        data = {"files": list(wanted), "changed": changed}
        return Result(data, headline=headline, text=[], audit=data)

    steps = [
        Step(f"Merge the rules into {host.RULES_FILE}", host.RULES_FILE, "write"),
        Step(f"Write the skill to {host.SKILL_FILE}", host.SKILL_FILE, "write"),
    ]
    return WritePlan(steps=steps, because="This changes what the agent may run", run=run)
