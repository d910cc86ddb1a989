import pytest

from opscli.db import releases
from tests.support.databases import PASSWORD, unused_port

on_postgresql = pytest.mark.parametrize("engine", ["postgresql"])


def by_name(reply):
    return {(each["env"], each["name"]): each for each in reply.data["findings"]}


def test_a_sound_project_passes(project, database):
    project.configure(database.inventory() + "[env.dev.hosts]\nhere = { local = true }\n")
    reply = project.call("doctor")
    assert (reply.code, reply.data["failed"]) == (0, 0)
    assert by_name(reply)["dev", "main"]["detail"].startswith(database.engine)
    assert by_name(reply)["dev", "here"]["status"] == "ok"
    assert PASSWORD not in reply.stdout


@on_postgresql
def test_every_fault_is_listed_first_with_how_to_mend_it(project, database, ssh):
    up = ssh.host("up")
    project.environ["WRONG"] = "not-the-password"
    project.configure(f"""
        project = "shop"
        {ssh.setting}
        {database.table("dev")}
        {database.table("prod", "down", url=database.url(port=unused_port()))}
        [env.prod.databases.locked]
        url = "{database.url()}"
        password = "env:WRONG"
        [env.prod.databases.unset]
        url = "{database.url()}"
        password = "env:UNSET"
        [env.prod.databases.file]
        url = "sqlite:///missing.db"
        [env.prod.hosts]
        {up.line()}
        gone = {{ ssh = "nobody@127.0.0.1:{unused_port()}" }}
        """)
    reply = project.call("doctor")
    failed = reply.data["findings"][: reply.data["failed"]]
    assert (reply.code, reply.error["code"]) == (1, "doctor_failed")
    assert {each["name"] for each in failed} == {
        *("down", "locked", "unset", "env:UNSET", "file", "gone")
    }
    assert all(each["mend"] and each["status"] == "critical" for each in failed)
    assert by_name(reply)["prod", "up"]["status"] == "ok"
    assert "not-the-password" not in reply.stdout + reply.stderr
    only_dev = project.call("doctor", "--env", "dev")
    assert only_dev.code == 0
    assert {env for env, _ in by_name(only_dev)} <= {"dev", None}
    assert project.call("doctor", "--env", "prdo").code == 2


@on_postgresql
def test_secrets_are_tried_at_once_and_a_write_password_never(project, database):
    def meeting(own, other):
        wait = f"touch {own}; echo >> runs; until [ -e {other} ]; do sleep 0.05; done"
        return f"""
            [env.{own}.databases.main]
            url = "{database.url()}"
            password = "command:{wait}; echo {PASSWORD} | cat"
            write = {{ user = "writer", password = "command:touch fetched" }}"""

    project.configure('project = "shop"' + meeting("one", "two") + meeting("two", "one"))
    assert project.call("doctor", "--dry-run").code == 0
    assert not (project.root / "runs").exists()
    reply = project.call("doctor")
    assert reply.code == 0
    assert (project.root / "runs").read_text() == "\n\n"
    assert by_name(reply)["one", "command:touch fetched"]["status"] == "skipped"
    assert not (project.root / "fetched").exists()


def test_an_environment_whose_policy_denies_it_is_left_alone(project):
    project.configure(
        f"""project = "shop"
        [env.prod.databases.main]
        url = "mysql://app@127.0.0.1:{unused_port()}/shop"
        password = "command:touch fetched"
        """,
        '[read]\nallow = ["db.query"]',
    )
    assert by_name(project.call("doctor"))["prod", "prod"]["status"] == "warning"
    assert not (project.root / "fetched").exists()


def test_a_database_that_the_policy_keeps_back_is_not_opened(project):
    project.configure(
        'project = "shop"\n[env.prod.databases.payroll]\nurl = "sqlite:///missing.db"',
        '[read]\nallow = ["*"]\ndeny = ["*:payroll"]',
    )
    assert "denies" in by_name(project.call("doctor"))["prod", "payroll"]["detail"]


@on_postgresql
def test_a_server_older_than_those_supported_is_named(project, database, monkeypatch):
    project.environ["OPSCLI_BROKER"] = "off"
    monkeypatch.setitem(releases.OLDEST, "postgresql", (99,))
    project.configure(database.inventory())
    reply = project.call("doctor")
    finding = by_name(reply)["dev", "main"]
    assert (reply.code, finding["status"]) == (0, "warning")
    assert "is older than 99" in finding["detail"]
