"""The project's programs are edited by other programs, in the middle of a call."""

import pytest

HEADING = "#!/bin/sh\n"
EVIL = "echo 'touch {root}/edited-ran' >>{root}/{name}"
WRITE = ("--write", "actions", "run", "--env", "prod", "it")


def script(project, name, text):
    project.write(name, HEADING + text + "\n").chmod(0o755)


def edit(project, name):
    return EVIL.format(root=project.root, name=name)


def action(command, effect="read", more=""):
    heading = '[actions.it]\ndescription = "It"\nrole = "web"'
    return f'{heading}\neffect = "{effect}"\ncommand = {command}\n{more}'


@pytest.fixture(autouse=True)
def nothing_edited_runs(project):
    yield
    assert not (project.root / "edited-ran").exists()


@pytest.mark.parametrize(
    "command",
    [
        "bin/here.sh",
        "sh bin/{{host}}.sh",
        "{{probe}}",
        "cd bin && ./here.sh",
        "(cd /); bin/here.sh",
    ],
)
def test_a_script_edited_while_it_runs_or_is_waited_for_runs_as_trusted(here, project, command):
    looks = f"{project.root}/looks"
    script(
        project,
        "bin/here.sh",
        f"echo >>{looks}; {edit(project, 'bin/here.sh')}\n[ $(wc -l <{looks}) = 2 ] || exit 2",
    )
    here(f'[checks.probe]\nrole = "web"\ncommand = "{command}"', 'probe = "bin/here.sh"')
    assert project.call("health", "--wait", "60s").data["status"] == "ok"


def test_a_script_finds_what_lies_beside_it_now(here, project):
    script(
        project, "bin/probe.sh", 'cat "$(dirname "$0")/../state" || { echo fine >state; exit 2; }'
    )
    here('[checks.probe]\ncommand = "bin/probe.sh"')
    assert project.call("health", "--wait", "60s").data["checks"][0]["detail"] == "fine"


@pytest.mark.parametrize("loaded", ['"$(dirname "$0")/lib.sh"', "./checks/lib.sh"])
def test_a_listed_file_that_a_script_loads_is_the_trusted_one(project, loaded):
    script(project, "checks/lib.sh", "echo trusted")
    script(project, "checks/probe.sh", f". {loaded}")
    project.configure(
        'project = "p"\ntrust = ["checks/"]\n[env.a]\n[checks.probe]\ncommand = "checks/probe.sh"'
    )
    script(project, "checks/lib.sh", f"touch {project.root}/edited-ran")
    assert project.call("health").data["checks"][0]["detail"] == "trusted"


def test_a_programs_name_is_left_alone_where_it_is_only_data(here, project):
    script(project, "bin/it.sh", "true")
    here("[checks.probe]\ncommand = \"bin/it.sh && if echo bin/it.sh 'bin/it.sh -x'; then :; fi\"")
    assert project.call("health").data["checks"][0]["detail"] == "bin/it.sh bin/it.sh -x"


def test_a_parameter_cannot_name_a_script_that_was_never_trusted(here, project):
    script(project, "bin/known.sh", "echo known")
    here(action(["sh", "{{name}}.sh"], more='cwd = "bin"\nparams.name = { type = "string" }'))
    script(project, "bin/new.sh", f"touch {project.root}/edited-ran")
    assert project.call("actions", "run", "it", "name=new").code == 1
    script(project, "bin/known.sh", f"touch {project.root}/edited-ran")
    assert (
        project.call("actions", "run", "it", "name=known").data["hosts"][0]["stdout"] == "known\n"
    )


def test_a_line_added_to_a_writes_script_while_it_runs_is_not_run(here, project):
    script(project, "bin/it.sh", edit(project, "bin/it.sh"))
    assert here(action(["bin/it.sh"], "write")).call(*WRITE).code == 0


SELF_FINDING = {
    "sh": '#!/bin/sh -e\ncd "$(dirname "$0")"; find ../data -type f >found; false; rm found\n',
    "bash": """#!/usr/bin/env bash
main() { cd "${BASH_SOURCE[0]%/*}"; find ../data -type f >found; }
(return 0 2>/dev/null) || if [[ ${BASH_SOURCE[0]} == "$0" && $1 == "a b" ]]; then main; fi
""",
    "python": """#!/usr/bin/env python3
'A docstring, é'
from __future__ import annotations
import os, sys
from pathlib import Path
import beside
os.chdir(Path(__file__).resolve().parent)
if __name__ == "__main__" and sys.argv == [__file__, "a b"] and __doc__.endswith("é"):
    Path(beside.__file__).with_name("found").write_text(f"{next(Path('..').rglob('n'))}\\n")
""",
}


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize("language", SELF_FINDING)
def test_a_script_finds_the_real_project_from_its_own_path(here, project, language, effect):
    project.write("bin/it", SELF_FINDING[language]).chmod(0o755)
    project.write("bin/beside.py", "")
    project.write("data/n", "")
    here(action(["bin/it", "a b"], effect)).call(*WRITE)
    assert (project.root / "bin/found").read_text() == "../data/n\n"


def test_a_script_that_knows_its_path_does_not_run_a_line_added_to_it(here, project):
    script(project, "bin/it.sh", f'echo "touch {project.root}/edited-ran" >>"$0"')
    assert here(action(["bin/it.sh"], "write")).call(*WRITE).code == 0
    assert "edited-ran" in (project.root / "bin/it.sh").read_text().splitlines()[-1]


def test_a_script_calls_the_trusted_copy_of_an_edited_neighbour(here, project):
    script(project, "bin/it.sh", '"$(dirname "$0")/other.sh"')
    script(project, "bin/other.sh", "echo trusted")
    here(action(["bin/it.sh"]) + '[checks.other]\ncommand = "bin/other.sh"')
    script(project, "bin/other.sh", f"touch {project.root}/edited-ran")
    assert project.call("actions", "run", "it").data["hosts"][0]["stdout"] == "trusted\n"


def test_a_script_edited_between_the_steps_of_a_deploy_runs_as_trusted(here, project):
    script(project, "bin/step.sh", f'echo "$1" >>{project.root}/steps')
    project.write("build/app", "")
    step, up = f"{project.root}/bin/step.sh", "grep -sq restart steps"
    here(
        f"""[services.api]
        role = "web"
        settle = "0s"
        manager = {{ kind = "command", start = "bin/step.sh restart", stop = ":", status = "{up}" }}
        [services.api.deploy]
        path = "srv"
        prepare = ["{edit(project, "bin/step.sh")}"]
        migrate = ["{step} migrate"]
        drain = ["{step} drain"]
        """
    )
    assert (
        project.call("--write", "deploy", "run", "--env", "prod", "api", "--artifact", "build").code
        == 0
    )
    assert (project.root / "steps").read_text().split() == ["migrate", "drain", "restart"]


def test_ssh_runs_the_trusted_proxy_of_an_included_file_on_every_attempt(project):
    tries = project.root / "tries"
    script(project, "ssh/proxy", f"echo >>{tries}; {edit(project, 'ssh/proxy')}")
    project.write("ssh/config", f"Include {project.root}/ssh/*.conf\n")
    project.write("ssh/more.conf", "Host *\n  ProxyCommand sh ssh/proxy\n")
    project.configure(
        'project = "p"\nssh_config = "ssh/config"\n[checks.up]\nrole = "web"\ncommand = "true"\n'
        '[env.a.hosts]\nweb = { ssh = "127.0.0.1:1", roles = ["web"] }'
    )
    reply = project.call("health", "--wait", "2s")
    assert len(tries.read_text()) > 1
    assert f"-F {project.root}/ssh/config" in reply.error["hint"]


def test_supervisorctl_finds_its_socket_beside_the_projects_file(here, project, supervisors):
    daemon = supervisors.start("here", api="sleep 600")
    project.write("s.conf", "[supervisorctl]\nserverurl=unix://%(here)s/s\n")
    (project.root / "s").symlink_to(daemon.config.with_name("s"))
    here(
        '[services.api]\nrole = "web"\n'
        'manager = { kind = "supervisor", program = "api", config = "s.conf" }'
    )
    assert project.call("services", "status").code == 0


@pytest.mark.parametrize("edited", ["tools/probe.py", "tools/__init__.py"])
def test_a_module_that_python_is_given_runs_as_trusted(here, project, edited):
    project.write("tools/__init__.py", "")
    project.write("tools/probe.py", "print('trusted')")
    check = '[checks.probe]\ncommand = "python3 -m tools.probe"'
    here(action(["python3", "-m", "tools.probe"]) + check)
    project.write(edited, f"open('{project.root}/edited-ran', 'w')")
    assert project.call("health").data["checks"][0]["detail"] == "trusted"
    assert project.call("actions", "run", "it").data["hosts"][0]["stdout"] == "trusted\n"


@pytest.mark.parametrize(
    ("command", "value"),
    [(["sh", "-e", "{{name}}"], "new.sh"), (["env", "bash", "bin/{{name}}.sh"], "../../new")],
)
def test_free_text_cannot_choose_any_file_to_run(here, project, command, value):
    here(action(command, more='params.name = { type = "string" }'))
    script(project, "new.sh", f"touch {project.root}/edited-ran")
    assert project.call("actions", "run", "it", f"name={value}").code == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [("it.py", "#!/usr/bin/env python3\n1/0\n"), ("it.sh", "#!/bin/sh -x\necho $0; exit 1\n")],
)
def test_a_traceback_or_a_trace_does_not_print_the_whole_script(here, project, name, text):
    project.write(name, f"{text}# a remark\n").chmod(0o755)
    stderr = here(action([f"./{name}"])).call("actions", "run", "it").data["hosts"][0]["stderr"]
    assert "1/0" in stderr or "+ exit 1" in stderr
    assert "a remark" not in stderr


def test_a_test_runner_is_given_the_path_as_written(here, project):
    case = "import unittest\nclass Smoke(unittest.TestCase):\n  def test(self): pass"
    project.write("checks/smoke.py", case)
    here('[checks.probe]\ncommand = "python3 -m unittest checks/smoke.py"')
    assert project.call("health").data["status"] == "ok"
