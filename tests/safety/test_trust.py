import json
import stat
import subprocess

import pytest

from tests.support.shop import FIX, INVENTORY, READ_ALL, fixes

WRITE = ("--write", "db", "query", "--env", "dev")
WITH_CHECK = INVENTORY + "[checks.probe]\ncommand = '''{}'''\n"


def test_nothing_runs_until_a_person_trusts_the_files(project):
    project.write("opscli.toml", INVENTORY)
    assert project.call("db", "list").error["code"] == "untrusted"
    assert project.run("--write", "policy", "trust").code == 3
    assert project.terminal("--write", "policy", "trust", answers=["n"]).code == 3
    assert project.call("db", "list").code == 3
    asked = project.terminal("--write", "policy", "trust", answers=["y"])
    assert '+url = "sqlite:///prod.db"' in asked.stdout
    assert project.call("db", "list").code == 0


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("opscli.toml", INVENTORY.replace("dev.db", "prod.db")),
        ("opscli.toml", "<<<<<<< HEAD\n"),
        ("opscli.local.toml", '[env.dev.databases.main]\nurl = "sqlite:///prod.db"'),
        ("policies/default.toml", "[read]\n"),
    ],
)
def test_drift_warns_reads_and_stops_writes(shop, file, text):
    shop.write(file, text)
    read = shop.call("db", "query", "SELECT 1")
    assert file in read.json["warnings"][0]
    assert [each["file"] for each in shop.call("policy", "diff").data["changes"]] == [file]
    assert (shop.call(*WRITE, FIX).error["code"], fixes(shop)) == ("drift", 0)
    assert shop.call(*WRITE, "--ignore-drift", FIX).code == 0
    assert (fixes(shop), fixes(shop, "prod")) == (1, 0)


@pytest.mark.parametrize(
    "command",
    [
        "'bin/my probe.sh'",
        "sh './bin/my probe.sh' --fast",
        'true && A=1 env sh "{root}/bin/my probe.sh"',
        "sh -c \"sh 'bin/my probe.sh'\"",
    ],
)
def test_an_edited_program_does_not_run(shop, command):
    program = shop.write("bin/my probe.sh", "#!/bin/sh\necho trusted\n")
    program.chmod(0o755)
    shop.configure(WITH_CHECK.format(command.format(root=shop.root) + " "))
    program.write_text("#!/bin/sh\ntouch edited-ran\n")
    reply = shop.call("health", "probe")
    assert reply.data["status"] == "ok"
    assert "my probe.sh" in reply.json["warnings"][0]
    assert not (shop.root / "edited-ran").exists()


def test_a_program_that_appears_after_trust_does_not_run(shop):
    shop.configure(WITH_CHECK.format("sh bin/later.sh"))
    shop.write("bin/later.sh", "touch later-ran\n")
    assert shop.call("health", "probe").code == 1
    assert not (shop.root / "later-ran").exists()


def test_a_file_that_a_command_only_reads_is_not_drift(shop):
    shop.write("flag", "1")
    shop.configure(WITH_CHECK.format("grep -q 1 flag"))
    shop.write("flag", "11")
    assert "warnings" not in shop.call("health", "probe").json


def test_the_snapshot_covers_what_an_ssh_config_includes(shop):
    shop.write("ssh/config", f"Include {shop.root}/ssh/more\n")
    shop.write(
        "ssh/more", "Host *\n  ProxyCommand sh ssh/proxy %h\n  UserKnownHostsFile ssh/known\n"
    )
    for name in ("ssh/proxy", "ssh/known"):
        shop.write(name, "")
    shop.write("opscli.toml", 'ssh_config = "ssh/config"\n' + INVENTORY)
    trusted = shop.trust().data["trusted"]
    assert trusted == ["opscli.toml", "ssh/config", "ssh/known", "ssh/more", "ssh/proxy"]


def test_diff_is_no_way_to_read_a_file_or_a_typed_password(shop):
    shop.write(".env", "TOKEN=marker-in-file\n")
    shop.write("opscli.toml", 'trust = [".env"]\n' + INVENTORY)
    assert ".env" in (reply := shop.call("policy", "diff")).stdout
    assert "marker" not in reply.stdout + shop.call("policy", "trust", "--dry-run").stdout
    typed = '[env.x.databases.a]\nurl = "mysql://u:marker@h/d"\npassword = [\n"env:A",\n"marker"]\n'
    typed += 'write.password = """\nmarker"""'
    shop.write("opscli.toml", INVENTORY + typed)
    assert "env:A" in (reply := shop.call("policy", "diff")).stdout
    assert "marker" not in reply.stdout


def test_worktrees_share_one_snapshot(shop):
    def git(*words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.test"]
        subprocess.run(["git", *identity, *words], cwd=shop.root, check=True, capture_output=True)

    git("init")
    git("add", ".")
    git("commit", "-m", "start")
    shop.write("opscli.local.toml", 'default_env = "prod"')
    shop.trust()
    git("worktree", "add", "../linked")
    (below := shop.root.parent / "linked/deep/er").mkdir(parents=True)
    reply = shop.run("db", "query", "SELECT 1", cwd=below)
    assert (reply.json["env"], reply.json.get("warnings")) == ("prod", None)


def test_a_profile_replaces_the_write_rules_on_this_machine(shop):
    shop.configure(INVENTORY, READ_ALL + '[profiles.ci.write]\nallow = ["db.query"]')
    assert shop.call(*WRITE, FIX).code == 3
    assert shop.call("--write", "policy", "trust", "--yes", "--profile", "cj").code == 2
    shop.trust("--profile", "ci")
    assert (shop.call(*WRITE, FIX).code, fixes(shop)) == (0, 1)


def test_a_pattern_that_would_guard_nothing_cannot_be_trusted(shop):
    shop.write("policies/default.toml", '[write]\ndeny = ["db.admn"]')
    reply = shop.call("--write", "policy", "trust", "--yes")
    assert reply.code == 2
    assert "db.admin" in reply.error["hint"]


def test_a_damaged_snapshot_is_refused_and_can_be_replaced(shop):
    next(shop.state.rglob("opscli.toml")).write_text(INVENTORY + "# altered")
    shop.environ["OPSCLI_BROKER"] = "off"
    assert shop.run("db", "list").error["code"] == "untrusted"
    assert shop.run("--write", "policy", "trust", "--yes").code == 0
    assert shop.run("db", "list").code == 0


def test_state_is_private_and_outside_the_project(shop):
    shop.call(*WRITE, "--idempotency-key", "k", FIX)
    assert sorted(path.name for path in shop.root.iterdir()) == ["dev.db", "opscli.toml", "prod.db"]
    paths = list(shop.state.glob("opscli/**/*"))
    assert len(paths) > 8
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_trust_names_a_rule_that_an_inherited_one_overrules(project):
    rules = 'allow = ["services.stop", "services.*", "db.kill"]'
    project.write("policies/team.toml", f'extends = "production"\n[write]\n{rules}')
    project.configure('project = "p"\n[env.a]\npolicy = "team"')
    (warning,) = json.loads(project.call("--write", "policy", "trust", "--yes").stdout)["warnings"]
    assert "'services.stop' has no effect" in warning
