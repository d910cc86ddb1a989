"""A hint is pasted as it is printed, so each is run here."""

import shlex
import subprocess

SERVICE = """
[services.job]
role = "web"
start_timeout = "0.3s"
manager = { kind = "command", start = "true", stop = "true", status = "false" }
"""


def pasted(hint, program):
    return shlex.split(hint[hint.index(f": {program} ") + 2 :])


def test_a_service_without_logs_is_not_sent_to_them(here):
    project = here(SERVICE)
    for command in ("health", "--write services start --env prod job"):
        hint = project.call(*command.split()).error["hint"]
        assert project.call(*pasted(hint, "opscli")[1:]).code == 0


def test_a_reload_that_would_end_the_process_points_to_restart(here, supervisors):
    daemon = supervisors.start("here", job="sleep 600")
    manager = f'kind = "supervisor", program = "job", config = "{daemon.config}"'
    project = here(f'[services.job]\nrole = "web"\nsettle = "0s"\nmanager = {{ {manager} }}')
    assert project.call("health", "--wait", "20s").code == 0
    before = daemon.pid("job")
    hint = project.call("--write", "services", "reload", "--env", "prod", "job").error["hint"]
    assert project.call(*pasted(hint, "opscli")[1:]).code == 0
    assert daemon.pid("job") != before


def test_ssh_in_a_hint_uses_the_projects_configuration(project, ssh):
    web = ssh.host("web")
    project.configure(f'project = "t"\n{ssh.setting}\n[env.prod.hosts]\n{web.line()}')
    known = ssh.known_hosts.read_text()
    ssh.known_hosts.write_text("")
    hints = [project.call("doctor").error["hint"]]
    ssh.known_hosts.write_text(known)
    web.stop()
    hints.append(project.call("doctor").error["hint"])
    web.start()
    for hint in hints:
        command = [*pasted(hint, "ssh"), "echo $TEST_HOST"]
        assert subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=30) == b"web\n"
