import shlex

import pytest

from tests.support.databases import PASSWORD, SERVER_ENGINES
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("engine", SERVER_ENGINES)


@pytest.fixture
def kill(project, database):
    database.run("CREATE TABLE stock (id INT PRIMARY KEY, n INT); INSERT INTO stock VALUES (1, 0)")
    project.configure(database.inventory())
    return lambda *words, write=False: project.call(
        *["--write"] * write, "db", "kill", "--env", "dev", *words
    )


def apply(project, dry_run):
    return project.call(*shlex.split(dry_run.data["command"])[1:])


def test_the_printed_command_cancels_the_statement_and_keeps_the_session(project, kill, outsider):
    victim = outsider().sleep()
    assert kill(victim.id).code == 3
    plan = kill(victim.id, "--dry-run")
    assert "sleep(60)" in plan.data["victim"]["statement"]
    assert "--victim" in plan.data["command"]
    assert "sleep(60)" in kill(victim.id, "--explain").stdout
    assert victim.thread.is_alive()
    assert apply(project, plan).data["stopped"] is True
    assert victim.finished()
    assert victim.run("SELECT 1").fetchone() == (1,)


def test_terminating_an_idle_blocker_rolls_it_back_and_frees_its_waiter(
    project, kill, database, outsider
):
    blocker = outsider()
    blocker.run("BEGIN", "UPDATE stock SET n = n + 100")
    waiter = outsider().start("UPDATE stock SET n = n + 1")
    eventually(lambda: project.call("db", "activity").data["root_blockers"])
    refused = kill(blocker.id, write=True)
    assert (refused.code, refused.error["code"]) == (3, "nothing_to_cancel")
    plan = project.call(*refused.error["hint"].split()[1:])
    assert plan.data["victim"]["blocks"] == 1
    assert apply(project, plan).data["stopped"] is True
    assert waiter.finished()
    assert database.value("SELECT n FROM stock") == 1


@pytest.mark.parametrize("how", [[], ["--terminate"]])
def test_a_session_that_has_moved_on_is_spared(project, kill, database, outsider, how):
    victim = outsider().sleep()
    plan = kill(victim.id, "--dry-run", *how)
    assert kill(victim.id, write=True).code == 0
    assert victim.finished()
    victim.sleep()  # the same text, and yet another statement
    for reply in (
        apply(project, plan),
        kill(victim.id, "--plan", plan.data["plan"], *how, write=True),
    ):
        assert reply.code == 3
    assert victim.thread.is_alive()


def test_one_sessions_pin_does_not_fit_another(kill, outsider):
    shown, other = outsider().sleep(), outsider().sleep()
    pin = shlex.split(kill(shown.id, "--dry-run").data["command"].partition("--victim")[2])[0]
    assert kill(other.id, "--victim", pin, write=True).error["code"] == "victim_changed"
    assert other.thread.is_alive()


def test_an_unknown_session_is_bad_usage(kill):
    reply = kill(2**40, write=True)
    assert (reply.code, reply.error["code"]) == (2, "unknown_session")


def test_an_account_that_cannot_see_or_kill_is_told_the_grant(
    project, kill, database, outsider, plain_reader
):
    postgresql, app = database.engine == "postgresql", f"app_{database.name}"
    database.run(f"CREATE USER {app} {'PASSWORD' if postgresql else 'IDENTIFIED BY'} '{PASSWORD}'")
    database.run(f"GRANT SELECT ON stock TO {app}")
    victim = outsider(user=app).sleep()
    project.configure(database.inventory(user=plain_reader))
    for code in "session_not_visible", "kill_denied":
        reply = kill(victim.id, write=True)
        assert reply.error["code"] == code
        assert victim.thread.is_alive()
        database.run(reply.error["hint"])
    administrator = outsider().sleep()
    if database.engine != "mariadb":  # where the same grant is enough
        hint = kill(administrator.id, write=True).error["hint"]
        assert ("SYSTEM_USER" if database.engine == "mysql" else "superuser") in hint
    assert kill(victim.id, write=True).data["stopped"] is True
    assert victim.finished()
