import json
import shlex
import signal

import pytest

from tests.support.waiting import eventually

RUN = ("actions", "run", "--env", "dev", "it")


@pytest.fixture
def declare(project, ssh):
    hosts = ssh.many(3)

    def configure(effect, *command, more=""):
        project.configure(
            f'project = "t"\n{ssh.setting}\n[env.dev.hosts]\n'
            + "".join(host.line(["web"]) for host in hosts)
            + f'[actions.it]\ndescription = "Try it"\neffect = "{effect}"\nrole = "web"\n'
            + f"command = {json.dumps(command)}\n"
            + f'params = {{ p = {{ type = "string", default = "" }} }}\n{more}'
        )
        return hosts

    return configure


def marked(hosts):
    return [host.name for host in hosts if (host.home / "mark").exists()]


def statuses(reply):
    return {row["host"]: row["status"] for row in reply.data["hosts"]}


@pytest.mark.parametrize(
    "command",
    [("printf", "%s|%s", "{{host}}", "{{p}}"), ("sh", "-ec", "printf '%s|%s' {{host}} '{{p}}'")],
)
def test_a_value_is_one_whole_argument(command, project, declare):
    declare("read", *command)
    value = 'a b\'; echo "$(id)" `id` * {{host}}\n='
    printed = [row["stdout"] for row in project.call(*RUN, f"p={value}").data["hosts"]]
    assert printed == [f"web{number}|{value}" for number in (1, 2, 3)]


def test_a_value_cannot_become_an_option_or_another_programs_code(project, declare):
    hosts = declare("read", "echo", "{{p}}")
    assert project.call(*RUN, "p=--version").error["code"] == "bad_parameter"
    declare("read", "python3", "-c", "print('{{p}}')")
    assert project.call(*RUN, "p=')").error["code"] == "unsafe_variable"
    declare("read", "echo", "{{typo}}")
    assert project.call(*RUN).error["code"] == "unknown_variable"
    assert hosts[0].logins == 0
    declare("read", "echo", "--key={{p}}", "--", "{{p}}")
    assert project.call(*RUN, "p=-x").data["hosts"][0]["stdout"] == "--key=-x -- -x\n"


def test_a_write_runs_only_under_write_and_as_previewed(project, declare):
    hosts = declare("write", "touch", "mark", more='cwd = "{{home}}"')
    assert project.call(*RUN).code == 3
    explained = project.call("--write", *RUN, "--explain").data
    assert explained["affects"] == ["web1", "web2", "web3"]
    printed = project.call("--write", *RUN, "--host", "web2", "--dry-run").data["command"]
    assert (marked(hosts), sum(host.logins for host in hosts)) == ([], 0)
    assert project.call(*shlex.split(printed)[1:], "p=other").error["code"] == "stale_plan"
    assert project.call(*shlex.split(printed)[1:]).code == 0
    assert marked(hosts) == ["web2"]
    assert project.call("--write", *RUN, "--host", "web9").code == 2


def test_a_write_halts_at_the_first_failure_and_says_what_was_done(project, declare):
    hosts = declare("write", "sh", "-c", '[ {{host}} != web2 ] && touch "$HOME/mark"')
    reply = project.call("--write", *RUN)
    assert (reply.code, marked(hosts)) == (1, ["web1"])
    assert statuses(reply) == {"web1": "ok", "web2": "failed", "web3": "skipped"}


def test_a_write_changes_nothing_while_a_host_is_down_and_a_read_goes_on(project, declare):
    hosts = declare("write", "touch", "{{home}}/mark")
    hosts[2].stop()
    assert (project.call("--write", *RUN).code, marked(hosts)) == (6, [])
    declare("read", "true")
    reply = project.call(*RUN)
    assert (reply.code, statuses(reply)) == (6, {"web1": "ok", "web2": "ok", "web3": "failed"})


@pytest.mark.parametrize(("effect", "code"), [("read", 5), ("write", 7)])
def test_a_timeout(effect, code, project, declare):
    declare(effect, "sleep", "60", more='timeout = "1500ms"')
    assert project.call("--write", *RUN, "--host", "web1").code == code


@pytest.mark.parametrize("fault", ["drop", "interrupt"])
def test_a_write_that_is_cut_off_is_unknown(fault, project, declare):
    hosts = declare("write", "sh", "-c", 'touch "$HOME/mark"; sleep 5')
    process = project.start("--write", *RUN)
    eventually(lambda: marked(hosts))
    hosts[0].drop() if fault == "drop" else process.send_signal(signal.SIGINT)
    rows = json.loads(process.communicate()[0])["data"]["hosts"]
    assert (process.returncode, marked(hosts)) == (7, ["web1"])
    assert [row["status"] for row in rows] == ["unknown", "skipped", "skipped"]


def test_too_much_output_fails_a_read_but_not_a_write(project, declare):
    declare("read", "yes")
    reply = project.call(*RUN)
    assert (reply.code, reply.data["truncated"]) == (5, True)
    assert len(reply.stdout + reply.stderr) < 8000
    declare("write", "seq", "100000")
    reply = project.call("--write", *RUN)
    assert (reply.code, reply.data["truncated"]) == (0, True)
    assert len(reply.stdout) <= 24_000
    assert reply.data["hosts"][2]["stdout"].endswith("100000\n")


def test_a_known_secret_is_redacted_from_output(project, declare, tmp_path):
    (tmp_path / "secret").write_text("hunter2-hunter2")
    database = '[env.dev.databases.main]\nurl = "postgresql://u@127.0.0.1:1/x"\n'
    more = f'{database}password = "file:{tmp_path}/secret"'
    declare("read", "cat", str(tmp_path / "secret"), more=more)
    assert project.call(*RUN).data["hosts"][0]["stdout"] == "[redacted]"


def test_a_write_accounts_variable_and_a_urls_password_are_redacted(here):
    project = here(
        """
        [env.prod.databases.main]
        url = "postgresql://reader@127.0.0.1:1/x"
        write = { user = "writer", password = "env:WRITER" }
        [actions.it]
        description = "Show"
        effect = "read"
        role = "web"
        command = ["printenv", "WRITER", "CACHE"]
        """
    )
    project.environ |= {"WRITER": "hunter2-hunter2", "CACHE": "redis://app:swordfish@cache"}
    printed = project.call("actions", "run", "it").data["hosts"][0]["stdout"]
    assert printed == "[redacted]\nredis://app:***@cache\n"


def test_a_local_program_runs_as_it_was_trusted(project):
    project.write("bin/say", '#!/bin/sh\necho trusted "$1"').chmod(0o755)
    project.configure(
        'project = "t"\n[env.dev.hosts]\nhere = { local = true, roles = ["web"] }\n'
        '[actions.it]\ndescription = "Say"\neffect = "read"\nrole = "web"\n'
        'command = ["./bin/say", "{{p}}"]\nparams = { p = { type = "string" } }'
    )
    project.write("bin/say", "#!/bin/sh\necho edited")
    assert project.call(*RUN, "p=./bin/say").data["hosts"][0]["stdout"] == "trusted ./bin/say\n"
