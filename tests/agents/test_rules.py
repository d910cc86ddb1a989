import json
import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

from opscli.commands.table import all_commands
from opscli.safety.project import shipped_policies
from tests.support.shop import FIX

CODEX = Path.home() / ".cache/opscli-tests/codex/node_modules/.bin/codex"
POLICIES = {
    "open": '[read]\nallow = ["*"]\n[write]\nallow = ["*"]',
    "mixed": '[read]\nallow = ["*"]\n[write]\nallow = ["db.query:main", "services.*"]\n'
    'ask = ["db.admin"]\ndeny = ["services.stop:api"]',
}
ENVIRONMENTS = {name: name for name in (*shipped_policies(), *POLICIES)} | {"open-2": "production"}
STRICTNESS = {"allow": 0, "ask": 1, "approve": 1, "deny": 2}
INSTALL = ("--write", "agent", "install", "--host")
PERSONS = ["init", "policy trust", "approvals grant x", "secrets set x", "secrets delete x"]
PERSONS += ["agent install"]


@pytest.fixture
def fleet(project):
    text = 'project = "p"\n[services.api]\nrole = "web"\ndeploy = { path = "/srv/api" }\n'
    text += 'manager = { kind = "systemd", unit = "api" }\n[actions.go]\ndescription = "Go"\n'
    text += 'effect = "write"\nrole = "web"\ncommand = ["true"]\n'
    for env, policy in ENVIRONMENTS.items():
        text += f'[env.{env}]\npolicy = "{policy}"\nhosts.h = {{ ssh = "h", roles = ["web"] }}\n'
        text += "".join(f'databases.{db}.url = "sqlite:///a.db"\n' for db in ("main", "other"))
    for name, policy in POLICIES.items():
        project.write(f"policies/{name}.toml", policy)
    project.configure(text)
    return project


def claude_verdict(permissions, line):
    """Claude Code's documented matching, written apart from the product's."""
    for verdict in ("deny", "ask", "allow"):
        for rule in permissions[verdict]:
            glob = rule.removeprefix("Bash(").removesuffix(")")
            if re.fullmatch(re.escape(glob).replace(r"\*", ".*"), line) or glob == f"{line} *":
                return verdict
    return None


def writes():
    for command in all_commands().values():
        if command.effect != "read" and command.scope == "environment":
            for env in ENVIRONMENTS:
                yield command, env, f"opscli --write {' '.join(command.words)} --env {env} x"


def test_no_rule_is_looser_than_the_gate_and_every_write_has_one(fleet):
    permissions = fleet.call("agent", "rules", "--host", "claude").json["permissions"]
    seen = set()
    for command, env, line in writes():
        gate = fleet.call("can", command.name, "--env", env).data["write"]
        host = claude_verdict(permissions, line)
        # One rule covers every target, so it asks where only some are denied.
        partly_denied = (env, command.name) == ("mixed", "db.query")
        assert STRICTNESS[host] == STRICTNESS[gate] - partly_denied, line
        if host != "allow":
            assert claude_verdict(permissions, f"uv run {line}") == host
            assert claude_verdict(permissions, f"{line} '-- --env open '") == host
        seen.add(host)
    assert seen == {"allow", "ask", "deny"}
    for command in all_commands().values():
        assert claude_verdict(permissions, f"opscli {' '.join(command.words)}") == "allow"
        if command.effect != "read" and command.scope != "environment":
            line = f"opscli --write {' '.join(command.words)}"
            assert claude_verdict(permissions, line) in ("ask", "deny")
    for words in PERSONS:
        assert claude_verdict(permissions, f"bash -c 'opscli --write {words}'") == "deny"
    assert all(rule.count("*") == 1 and rule.endswith(" *)") for rule in permissions["allow"])


def test_can_agrees_with_a_dry_run(fleet):
    for env in ENVIRONMENTS:
        for verb in ("restart", "stop"):
            said = fleet.call("can", f"services.{verb}", "api", "--env", env).data
            ran = fleet.call("services", verb, "--env", env, "--explain", "api")
            record = fleet.audit_records()[-1]
            assert (said["write"], said["write_rule"]) == (record["decision"], record["rule"])
            assert ran.code == (3 if said["write"] == "deny" else 0)
    mixed = fleet.call("capabilities").data["environments"]["mixed"]["write"]
    assert "db.query:main" in mixed["allow"]
    assert {"db.query:other", "services.stop"} <= set(mixed["deny"])


def test_codex_itself_agrees_with_its_rules(fleet):
    assert fleet.call(*INSTALL, "codex").code == 0
    permissions = fleet.call("agent", "rules", "--host", "claude").json["permissions"]
    lines = [line for command, _, line in writes() if command.name in ("db.query", "deploy.run")]
    lines += ["opscli db query x", "uv run opscli --write init", "python -m opscli --write init"]
    for line in lines:
        rules = fleet.root / ".codex/rules/opscli.rules"
        argv = [CODEX, "execpolicy", "check", "--rules", rules, "--", *line.split()]
        checked = subprocess.run(argv, env=fleet.environ, capture_output=True, check=True)
        names = {"allow": "allow", "ask": "prompt", "deny": "forbidden"}
        assert json.loads(checked.stdout)["decision"] == names[claude_verdict(permissions, line)]
    assert fleet.call("agent", "check").code == 0


def test_install_keeps_the_rest_and_replaces_its_own_stale_rules(fleet):
    own = {"allow": ["Bash(make *)"], "deny": ["Bash(opscli db export *)"], "defaultMode": "plan"}
    file = fleet.write(".claude/settings.json", json.dumps({"model": "é", "permissions": own}))
    assert fleet.call("agent", "check").code == 1
    fleet.call(*INSTALL, "claude")
    assert fleet.call(*INSTALL, "claude").data["changed"] == []
    assert fleet.call("agent", "check").code == 0
    skill = fleet.root / ".claude/skills/opscli/SKILL.md"
    assert skill.read_text() == fleet.call("agent", "skill").stdout

    fleet.write("policies/open.toml", '[read]\nallow = ["*"]\n[write]\nask = ["*"]')
    assert "stale" in fleet.trust().json["warnings"][0]
    assert fleet.call("agent", "check").data["findings"][0]["severity"] == "critical"
    fleet.call(*INSTALL, "claude")
    assert fleet.call("agent", "check").code == 0
    settings = json.loads(file.read_text())
    wanted = fleet.call("agent", "rules").json["permissions"]
    assert (settings["model"], settings["permissions"]["defaultMode"]) == ("é", "plan")
    for verdict, rules in wanted.items():
        assert set(settings["permissions"][verdict]) == {*rules, *own.get(verdict, [])}


@pytest.mark.parametrize("text", ["{broken", '{"permissions":{"allow":"Bash"}}'])
def test_a_settings_file_that_is_not_valid_is_left_alone(fleet, text):
    file = fleet.write(".claude/settings.json", text)
    assert (fleet.call(*INSTALL, "claude").code, file.read_text()) == (2, text)


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ("Bash(opscli *)", "lets writes through"),
        ("Bash(opscli:*)", "lets writes through"),
        ("Bash(uv run opscli *)", "lets writes through"),
        ("Bash(mysql:*)", "mysql"),
        ("Bash(/usr/bin/psql -h db *)", "psql"),
        ("Bash(ssh web1 *)", "ssh"),
        ("Bash(kubectl get *)", "kubectl"),
        ("Bash(helm:*)", "helm"),
        ("Bash(docker compose *)", "docker"),
        ("Bash", "around opscli"),
    ],
)
def test_check_finds_rules_that_undo_the_guard(fleet, rule, problem):
    fleet.write(".claude/settings.local.json", json.dumps({"permissions": {"allow": [rule]}}))
    found = fleet.call("agent", "check").data["findings"]
    assert any(rule in each["subject"] and problem in each["problem"] for each in found)


@pytest.mark.parametrize(
    ("file", "variable"),
    [
        (".codex/rules/team.rules", None),
        ("../.codex/rules/team.rules", None),
        ("../.claude/settings.json", None),
        ("../home/.codex/rules/mine.rules", None),
        ("../moved/rules/mine.rules", "CODEX_HOME"),
        ("../moved/settings.json", "CLAUDE_CONFIG_DIR"),
    ],
)
def test_check_reads_every_file_that_a_host_loads(fleet, file, variable):
    (fleet.root.parent / ".git").mkdir()
    fleet.environ |= {variable: str(fleet.root.parent / "moved")} if variable else {}
    claude = json.dumps({"permissions": {"allow": ["Bash(psql *)"]}})
    fleet.write(file, claude if file.endswith(".json") else 'prefix_rule(pattern=["psql"])')
    found = fleet.call("agent", "check").data["findings"]
    assert any(Path(file).name in each["subject"] and "psql" in each["problem"] for each in found)


def test_the_rules_deny_reading_saved_rows_and_stored_plans(shop):
    assert shop.call("db", "query", "--dry-run", FIX).code == 0
    assert shop.call("--write", "db", "query", "--env", "dev", FIX).code == 0
    permissions = shop.call("agent", "rules", "--host", "claude").json["permissions"]
    globs = [rule[6:-1] for rule in permissions["deny"] if rule.startswith("Read(//")]
    for folder in ("undo", "ledger"):
        files = [each for each in shop.state.glob(f"*/*/*/{folder}/**/*") if each.is_file()]
        assert files
        for file in files:
            assert any(fnmatch(file, glob) for glob in globs)
            assert claude_verdict(permissions, f"cat {file}") == "deny"


def test_check_finds_plaintext_passwords_without_showing_them(fleet):
    servers = {
        "plain": {"env": {"MYSQL_PASS": "marker"}},
        "dsn": {"args": ["--dsn=postgres://u:marker@h/d"]},
        "fallback": {"env": {"MYSQL_PASS": "${UNSET:-marker}"}},
        "pairs": {"env": {"DSN": "host=db password=marker"}},
        "fine": {"env": {"MYSQL_PASS": "${DB_PASS}"}, "args": ["postgres://u@h/d"]},
    }
    fleet.write(".mcp.json", json.dumps({"mcpServers": servers}))
    reply = fleet.call("agent", "check")
    found = [each["problem"] for each in reply.data["findings"] if each["subject"] == ".mcp.json"]
    assert [problem.split()[2] for problem in found] == ["plain", "dsn", "fallback", "pairs"]
    assert "marker" not in reply.stdout + reply.stderr
