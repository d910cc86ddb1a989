"""`agent check`: what would let an agent past opscli, or past the person."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Literal

from opscli.agents.install import (
    HOSTS,
    AgentHost,
    host_files,
    read_host_file,
    skill_text,
    trusted_rules,
)
from opscli.agents.rules import Rule, derive_rules
from opscli.config.foreign import mcp_servers, plaintext_keys
from opscli.errors import Failed, Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading
from opscli.safety.project import Snapshot
from opscli.wording import counted, listed

EDITORS_MCP_FILES = (".cursor/mcp.json", ".vscode/mcp.json", "~/.cursor/mcp.json")
WAYS_AROUND = (
    *("mysql", "mariadb", "mysqldump", "mycli", "psql", "pg_dump", "pgcli", "sqlite3"),
    *("ssh", "scp", "sftp", "keyring", "secret-tool", "security"),
    *("kubectl", "helm", "docker", "docker-compose", "podman"),
)
_INSTALL = "opscli --write agent install --host {}"


@dataclass(frozen=True)
class Finding:
    severity: Literal["warning", "critical"]
    subject: str
    problem: str
    mend: str


def plan_check(access: ReadAccess, servers_rules: list[Rule] | None) -> Plan:
    def run(access: ReadAccess) -> Result:
        found = findings(access, servers_rules)
        if access.caller.separate_account:
            access.warn("A broker sees only the usual files in this folder, and none in your home.")
        data = {"findings": list(map(asdict, found)), "total": len(found)}
        if not found:
            return Result(data, listing="findings", headline="Nothing to mend.", text=[])
        message = f"The agent's set-up has {counted(len(found), 'problem')}."
        failure = Failed("agent_check_failed", message, found[0].mend)
        return Result(data, listing="findings", failure=failure)

    return reading("Check the agent hosts' settings", "agent", run)


def findings(access: ReadAccess, servers_rules: list[Rule] | None = None) -> list[Finding]:
    rules = servers_rules or trusted_rules(access)
    in_use = [
        name
        for name, host in HOSTS.items()
        if any(_has(access, file) for file in _project_rules(access, host))
    ]
    found = list(_passwords(access))
    for name, host in HOSTS.items():
        if name in (in_use or ["claude"]):
            found += _installation_findings(access, name, host, rules)
        found += _rule_findings(access, name, host, rules)
    return sorted(found, key=lambda finding: finding.severity)


def stale_installations(access: ReadAccess, snapshot: Snapshot) -> Iterator[str]:
    """The hosts whose installed rules are not those that `snapshot` gives."""
    for name, host in HOSTS.items():
        try:
            text = read_host_file(access, host.RULES_FILE)
            rules = derive_rules(access.commands, snapshot)
            if host.is_installed(text) and host.merge(text, rules) != text:
                yield name
        except Invalid:
            yield name


def _has(access: ReadAccess, file: str) -> bool:
    try:
        return bool(read_host_file(access, file))
    except Invalid:
        return True


def _project_rules(access: ReadAccess, host: AgentHost) -> list[str]:
    """A host may be started anywhere from the working directory up to the repository's top."""
    root, folders = access.location.root, [""]
    if not access.caller.separate_account:
        above = [access.caller.cwd.resolve(), *access.caller.cwd.resolve().parents]
        top = next((folder for folder in above if (folder / ".git").exists()), root)
        inside = [folder for folder in above if folder.is_relative_to(top) and folder != root]
        folders += [f"{os.path.relpath(folder, root)}/" for folder in inside]
    patterns = (f"{folder}{name}" for folder in folders for name in host.PROJECT_RULES)
    return [file for pattern in patterns for file in host_files(access, pattern)]


def _installation_findings(
    access: ReadAccess, name: str, host: AgentHost, rules: Sequence[Rule]
) -> Iterator[Finding]:
    install = _INSTALL.format(name)
    try:
        host.parse(installed := read_host_file(access, host.RULES_FILE), host.RULES_FILE)
    except Invalid:
        installed = ""
    if not host.is_installed(installed):
        yield Finding("warning", host.RULES_FILE, "opscli's rules are missing.", install)
    elif host.merge(installed, rules) != installed:
        problem = "The rules are stale: they are not those of the trusted policy."
        yield Finding("warning", host.RULES_FILE, problem, install)
    elif read_host_file(access, host.SKILL_FILE).replace("\r\n", "\n") != skill_text():
        yield Finding("warning", host.SKILL_FILE, "The skill is missing or stale.", install)


def _rule_findings(
    access: ReadAccess, name: str, host: AgentHost, rules: Sequence[Rule]
) -> Iterator[Finding]:
    install = _INSTALL.format(name)
    patterns = host.machine_rules(access.caller.environ)
    machine = [file for pattern in patterns for file in host_files(access, pattern)]
    texts = {}
    for file in dict.fromkeys([*_project_rules(access, host), *machine]):
        try:
            if text := read_host_file(access, file):
                host.parse(text, file)
                texts[file] = text
        except Invalid as error:
            yield Finding("critical", file, error.message, error.hint)

    own_lines = [line for file, text in texts.items() for line in host.allowed_lines(text, file)]
    launchers = {"", *(line.partition("opscli")[0] for line in own_lines if "opscli" in line)}
    guarded = [rule for rule in rules if rule.prefix[0] == "--write" and rule.verdict != "allow"]
    loose: dict[str, list[str]] = {}
    for launcher, rule in product(sorted(launchers), guarded):
        line = " ".join([f"{launcher}opscli", *rule.prefix])
        if (actual := host.judge(texts, f"{line} x")) and actual[0] == "allow":
            loose.setdefault(actual[1], []).append(line)
    for culprit, lines in loose.items():
        problem = f"This lets writes through unasked, such as: {max(lines, key=len)}"
        yield Finding("critical", culprit, problem, f"Remove that rule, then run: {install}")

    around: dict[str, dict[str, None]] = {}
    for line in (*(f"{program} x" for program in WAYS_AROUND), *own_lines):
        programs = [word for word in map(os.path.basename, line.split()) if word in WAYS_AROUND]
        actual = host.judge(texts, line)
        if programs and actual and actual[0] == "allow" and not line.startswith("opscli "):
            around.setdefault(actual[1], {})[programs[0]] = None
    for culprit, allowed in around.items():
        problem = f"The agent may run {listed(allowed, 4)} unasked, which goes around opscli."
        yield Finding("critical", culprit, problem, "Remove that rule.")


def _passwords(access: ReadAccess) -> Iterator[Finding]:
    files = [file for host in HOSTS.values() for file in host.mcp_settings(access.caller.environ)]
    for file in (*files, *EDITORS_MCP_FILES):
        try:
            servers = mcp_servers(read_host_file(access, file), file)
        except Invalid as error:
            yield Finding("warning", file, error.message, error.hint)
            continue
        for name, server in servers.items():
            if keys := plaintext_keys(server):
                yield Finding(
                    "critical",
                    file,
                    f"The server {name} has a plaintext password in {listed(keys)}.",
                    f"Delete it. If opscli lacks it, first: opscli --write init --from {file}",
                )
