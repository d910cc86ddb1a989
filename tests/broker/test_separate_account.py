"""The promises of `broker serve`, with real accounts that exist only while these tests run."""

import grp
import hashlib
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.broker import copy_package
from tests.support.databases import PASSWORD
from tests.support.ssh import Fleet
from tests.support.waiting import eventually, readable

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can create accounts")

POLICY = """
[read]
allow = ["*"]
[write]
approve = ["db.*"]
ask = ["deploy.*", "services.*", "actions.*"]
[approvals]
group = "{group}"
"""
HOSTS = """
[services.api]
role = "app"
manager = { kind = "command", start = "true", restart = "true", stop = "true", status = "true" }
settle = "0s"
deploy = { path = "{{home}}/api" }
[env.dev.hosts]
here = { local = true, roles = ["web"] }
[actions.whoami]
description = "Print the account"
effect = "read"
role = "web"
command = ["id"]
"""
# A client that keeps to the protocol, but sends what the real one holds back.
FORWARD_EVERYTHING = """
import os, sys
from opscli.broker import client
path = os.environ["OPSCLI_BROKER"]
sys.exit(client._call(path, sys.argv[1:], os.getcwdb(), dict(os.environb), 30))
"""


class Account:
    def __init__(self, name, site):
        entry = pwd.getpwnam(name)
        self.name, self.uid, self.gid, self.site = name, entry.pw_uid, entry.pw_gid, site
        self.home = site / name
        self.home.mkdir(0o700)
        os.chown(self.home, self.uid, self.gid)
        self.environ = {
            "HOME": str(self.home),
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            "LD_LIBRARY_PATH": str(site / "python/lib"),
            "PYTHONHOME": str(site / "python"),
            "PYTHONPATH": f"{site}/installed:{site}/libraries",
            "OPSCLI_BROKER": str(site / "run/broker.sock"),
        }

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        for each in (path, path.parent):
            os.chown(each, self.uid, self.gid)
        return path

    def start(self, *argv, program=("-m", "opscli"), variables=(), **streams):
        return subprocess.Popen(
            [self.site / "python/bin/python", *program, *map(str, argv)],
            cwd=self.home,
            env=self.environ | dict(variables),
            user=self.uid,
            group=self.gid,
            extra_groups=os.getgrouplist(self.name, self.gid),
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams,
        )

    def run(self, *argv, **settings):
        process = self.start(*argv, **settings)
        stdout, stderr = process.communicate(timeout=90)
        assert PASSWORD not in stdout + stderr
        answer = json.loads(line) if (line := stderr or stdout).startswith("{") else {}
        return SimpleNamespace(
            code=process.returncode,
            text=stdout + stderr,
            data=answer.get("data"),
            error=answer.get("error"),
            id=answer.get("id"),
        )

    def grant(self, request):
        """At a terminal, typing the environment's name."""
        keyboard, terminal = os.openpty()
        process = self.start(
            "--write", "approvals", "grant", request, stdin=terminal, stderr=terminal
        )
        os.write(keyboard, b"dev\n")
        while process.poll() is None:
            if readable(keyboard, seconds=0.05):
                os.read(keyboard, 65536)
        os.close(keyboard)
        os.close(terminal)
        return process.returncode


def install_for_everyone(site):
    """Root's interpreter and libraries may be in a folder that others cannot enter."""

    def link_or_copy(source, target):
        try:
            os.link(source, target)
        except OSError:  # another file system
            shutil.copy2(source, target)

    library = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("site-packages", "test", "config-*", "mypy*", "*.opt-?.pyc")
    copying = {"copy_function": link_or_copy, "ignore": unused, "ignore_dangling_symlinks": True}
    shutil.copytree(library, site / "python" / sys.platlibdir / library.name, **copying)
    shutil.copytree(sysconfig.get_path("purelib"), site / "libraries", **copying)
    for shared in Path(sys.base_prefix, "lib").glob("libpython*.so*"):
        shutil.copy(shared, site / "python/lib")
    (site / "python/bin").mkdir()
    shutil.copy(sys.executable, site / "python/bin/python")
    copy_package(site / "installed")


@pytest.fixture(scope="module")
def team(database_servers):
    with ExitStack() as undo:
        site = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="opscli-", dir="/tmp")))
        site.chmod(0o755)
        install_for_everyone(site)
        prefix = f"opscli{os.getpid()}"
        callers, approvers = f"{prefix}-callers", f"{prefix}-approvers"
        for group in (callers, approvers):
            subprocess.run(["groupadd", group], check=True)
            undo.callback(subprocess.run, ["groupdel", group], check=True)
        both = f"{callers},{approvers}"
        roles = {"broker": callers, "agent": callers, "lead": both, "peer": both, "guest": ""}
        team = SimpleNamespace(site=site, callers=callers)
        for role, groups in roles.items():
            name = f"{prefix}-{role}"
            subprocess.run(["useradd", "-M", "-l", "-G", groups, name], check=True)
            undo.callback(subprocess.run, ["userdel", "-f", name], check=True, capture_output=True)
            setattr(team, role, Account(name, site))
        (site / "run").mkdir()
        os.chown(site / "run", team.broker.uid, team.broker.gid)

        team.database = database_servers.create("postgresql")
        undo.callback(team.database.drop)
        team.database.run("CREATE TABLE t (n INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0)")
        team.secret = team.broker.write("password", PASSWORD)
        inventory = team.database.inventory().replace(
            f'"file:{team.database.password_file}"', f'["env:DB_PASSWORD", "file:{team.secret}"]'
        )
        fleet = undo.enter_context(Fleet())
        team.host = fleet.host("box")
        for name in ("id", "known_hosts", "config"):
            text = (
                (fleet.folder / name).read_text().replace(str(fleet.folder), str(team.broker.home))
            )
            team.broker.write(name, text + f"  User {fleet.user}\n" * (name == "config")).chmod(
                0o600
            )
        hosts = HOSTS.replace("here =", team.host.line(roles=["app"]) + "here =")
        team.broker.write("opscli.toml", f'ssh_config = "config"\n{inventory}{hosts}')
        team.broker.write("policies/default.toml", POLICY.format(group=approvers))
        team.socket = site / "run/broker.sock"
        undo.enter_context(serving(team, team.socket, "--group", callers))
        trusted = team.broker.run("--write", "policy", "trust", "--yes")
        assert trusted.code == 0, trusted.text
        yield team


@contextmanager
def serving(team, socket, *options):
    server = team.broker.start("--write", "broker", "serve", "--socket", socket, *options)
    try:
        assert "Serving" in (line := server.stderr.readline()), line
        yield server
    finally:
        server.terminate()
        server.communicate(timeout=60)


def test_a_caller_reads_without_the_secret_and_is_recorded_by_name(team):
    reply = team.agent.run("db", "query", "SELECT n FROM t", variables={"USER": "root"})
    assert reply.data["rows"] == [[1]]
    assert team.agent.name in team.lead.run("audit", "show", reply.id).text
    assert not list(team.agent.home.glob(".local/state/opscli/projects/*"))


def test_only_the_sockets_group_connects(team):
    assert grp.getgrgid(team.socket.stat().st_gid).gr_name == team.callers
    refused = team.guest.run("db", "query", "SELECT 1")
    assert (refused.code, refused.error["code"]) == (6, "broker_unreachable")


def test_records_are_private_even_in_a_home_that_is_not(team):
    team.agent.run("db", "query", "SELECT 1")
    state = team.broker.home / ".local/state/opscli"
    assert (state.stat().st_uid, state.stat().st_mode & 0o777) == (team.broker.uid, 0o700)


def test_the_callers_files_and_variables_count_for_nothing(team):
    own = team.agent.write("opscli.toml", 'project = "mine"\n[env.dev]\npolicy = "default"\n')
    variables = {"OPSCLI_CONFIG": str(own), "DB_PASSWORD": "wrong", "XDG_STATE_HOME": "/tmp"}
    for program in (("-m", "opscli"), ("-c", FORWARD_EVERYTHING)):
        reply = team.agent.run("db", "query", "SELECT 1", program=program, variables=variables)
        assert reply.data["rows"] == [[1]]


@pytest.mark.parametrize(
    "command",
    ["policy trust --yes", "secrets set main", "secrets delete main", "init", "broker stop"],
)
def test_administration_belongs_to_the_brokers_account(team, command):
    assert team.lead.run("--write", *command.split()).code == 3


def test_a_caller_makes_it_write_no_file_and_open_no_listener(team):
    team.agent.run("--write", "agent", "install", "--host", "claude")
    assert not (team.broker.home / ".claude").exists()
    serve = ("--write", "broker", "serve", "--socket", team.site / "run/second.sock")
    assert team.agent.run(*serve, program=("-c", FORWARD_EVERYTHING)).code == 3


def test_local_hosts_are_refused(team):
    reply = team.agent.run("actions", "run", "whoami")
    assert reply.code in (2, 3)
    assert f"uid={team.broker.uid}" not in reply.text


def test_a_grant_takes_a_second_person_from_the_policys_group(team):
    write = ("--write", "db", "query", "--env", "dev", "UPDATE t SET v = v + 1 WHERE n = 1")
    request = team.lead.run(*write).error["approval"]
    assert team.lead.grant(request) == 3
    assert team.agent.grant(request) == 3
    assert team.lead.run(*write).code == 3
    assert team.peer.grant(request) == 0
    assert team.agent.run(*write).code == 3
    assert team.lead.run(*write).code == 0
    assert team.database.value("SELECT v FROM t") == 1
    assert team.lead.run("audit", "verify").code == 0


def test_an_export_arrives_as_the_callers_own_file(team):
    data = team.agent.run("db", "export", "SELECT generate_series(1, 50000)").data
    path = Path(data["path"])
    assert path.is_relative_to(team.agent.home)
    assert (path.stat().st_uid, path.stat().st_mode & 0o777) == (team.agent.uid, 0o600)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == data["sha256"]
    assert not list(team.broker.home.rglob("*.csv"))


def test_an_artifact_is_read_with_the_callers_rights(team):
    deploy = ("--write", "deploy", "run", "--env", "dev", "api", "--artifact")
    refused = team.agent.run(*deploy, team.broker.home)
    assert (refused.code, refused.error["code"]) == (2, "unreadable_artifact")
    team.agent.write("build/VERSION", "from a folder that the broker cannot enter")
    shipped = team.agent.run(*deploy, "build")
    assert shipped.code == 0, shipped.text
    assert "cannot enter" in (team.host.home / "api/current/VERSION").read_text()


def test_callers_never_share_a_worker(team):
    def session(account):
        return account.run("db", "query", "SELECT pg_backend_pid()").data["rows"]

    assert session(team.agent) == session(team.agent) != session(team.lead)


def send(session, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=session.stdin, flush=True)


def mcp_query(account, sql, **settings):
    """An MCP session that has been sent the query."""
    session = account.start("mcp", "serve", **settings)
    client = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    send(session, id=1, method="initialize", params={"protocolVersion": "2025-11-25", **client})
    session.stdout.readline()
    send(session, method="notifications/initialized")
    query = {"name": "db", "arguments": {"verb": "query", "sql": sql}}
    send(session, id=2, method="tools/call", params=query)
    return session


def test_mcp_works_through_it(team):
    session = mcp_query(team.agent, "SELECT 41 + 1")
    assert "[[42]]" in session.stdout.readline()
    session.communicate(timeout=30)
    assert session.returncode == 0


def test_a_stop_ends_an_mcp_session_once_its_tool_call_has_run(team):
    path = team.site / "run/stopping.sock"
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with serving(team, path) as server:
        session = mcp_query(
            team.agent, "SELECT pg_sleep(4)", variables={"OPSCLI_BROKER": str(path)}
        )
        eventually(lambda: team.database.value(f"{sleeping} AND datname = current_database()"))
        server.terminate()
        assert server.wait(30) == 0
        assert session.wait(30) == 0
        session.communicate()
    calls = team.agent.run("audit", "list", "--limit", "5").data["calls"]
    assert [each["outcome"] for each in calls if "pg_sleep" in each["command"]] == ["done"]


def test_a_removed_working_directory_gets_one_clear_error(team):
    lose_it = (
        "import os, opscli.entry; os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); "
        "opscli.entry.main()"
    )
    reply = team.agent.run("db", "export", "SELECT 1", program=("-c", lose_it))
    assert (reply.code, reply.error["code"]) == (2, "no_working_directory")


def test_it_takes_up_new_code_and_survives_its_supervisor(team):
    def supervisor():
        return team.agent.run("broker", "status").data["pid"]

    first = supervisor()
    (team.site / "installed/opscli/__init__.py").write_text('__version__ = "99.1"\n')
    assert "99.1" in team.agent.run("--version").text
    second = supervisor()
    assert second != first
    os.kill(second, signal.SIGKILL)
    assert supervisor() != second


def test_it_takes_over_only_a_dead_socket_and_removes_its_own(team):
    serve = ("--write", "broker", "serve", "--socket")
    assert team.broker.run(*serve, team.socket).error["code"] == "socket_in_use"
    assert team.broker.run(*serve, team.secret).error["code"] == "cannot_listen"
    assert team.secret.read_text() == PASSWORD
    path = team.site / "run/other.sock"
    with serving(team, path) as killed:
        killed.kill()
    assert path.exists()
    with serving(team, path) as server:
        there = {"OPSCLI_BROKER": str(path)}
        assert team.guest.run("db", "query", "SELECT 1", variables=there).code == 0
        assert team.broker.run("--write", "broker", "stop", variables=there).code == 0
        assert server.wait(60) == 0
    assert not path.exists()


def test_one_account_cannot_take_all_the_room(team):
    hold = (
        "import socket, sys, os\n"
        "held = [socket.socket(socket.AF_UNIX) for _ in range(64)]\n"
        "[each.connect(os.environ['OPSCLI_BROKER']) for each in held]\n"
        "print(flush=True); sys.stdin.read()"
    )
    holder = team.agent.start(program=("-c", hold))
    holder.stdout.readline()
    assert team.agent.run("--version").error["code"] == "broker_busy"
    assert team.lead.run("--version").code == 0
    holder.communicate()
    eventually(lambda: team.agent.run("--version").code == 0)


def test_a_per_user_helper_serves_no_one_else(team):
    own = {"OPSCLI_BROKER": "auto", "XDG_RUNTIME_DIR": str(team.lead.home)}
    team.lead.run("--version", variables=own)
    try:
        (path,) = eventually(lambda: list(team.lead.home.glob("opscli-*/*.sock")), 90)
        for each in (team.lead.home, path.parent, path):
            each.chmod(0o777)
        refused = team.agent.run("--version", variables={"OPSCLI_BROKER": str(path)})
        assert (refused.code, refused.error["code"]) == (6, "broker_unreachable")
        assert "Permission" not in refused.text
    finally:
        for folder in team.lead.home.glob("opscli-*"):
            folder.chmod(0o700)
        assert team.lead.run("--write", "broker", "stop", variables=own).data["stopped"]
