"""A team's day, end to end: an agent asks, a colleague approves, CI deploys, one log has it all."""

import json

import pytest

from tests.support.databases import PASSWORD
from tests.support.team import link_in, team_on
from tests.test_artifacts import git

POLICY = """\
extends = "production"
approvals.group = "sre"
profiles.ci.write.allow = ["deploy.run"]
"""
SERVICE = """
[env.prod]
policy = "shop"

[env.prod.hosts]
{}
[services.api]
role = "web"
needs = ["main"]
settle = "10ms"
manager = {{ kind = "command", start = "touch up", stop = "rm -f up", status = "test -e up" }}
deploy.path = "{}"
"""


@pytest.mark.parametrize("engine", ["postgresql"])
def test_an_agent_asks_a_colleague_approves_ci_deploys_and_one_log_names_all_three(
    team_server, browser, database, ssh, real_keyring, tmp_path
):
    database.run("CREATE TABLE orders (id INT PRIMARY KEY, status TEXT)")
    database.run("INSERT INTO orders VALUES (4, 'stuck'), (5, 'stuck'), (6, 'paid')")
    owner, deployed = team_server.project, tmp_path / "srv"
    owner.write("policies/shop.toml", POLICY)
    service = SERVICE.format(ssh.host("web1").line(roles=["web"]), deployed)
    owner.configure(f'project = "shop"\n{ssh.setting}\n{service}{database.table("prod")}')
    with team_on(team_server.start(), browser, tmp_path) as team:
        ana, ben = team.person("backend"), team.person("sre")
        bus = "DBUS_SESSION_BUS_ADDRESS"
        laptop = team.new_laptop(**{bus: real_keyring.variables[bus]})
        with laptop.start("--write", "login", team.url) as login:
            ana.open(link_in(login))
            ana.press("Sign in")
            assert login.wait(120) == 0

        laptop.environ["CLAUDECODE"] = "1"
        sql = "UPDATE orders SET status = 'open' WHERE status = 'stuck'"
        fix = ("--write", "db", "query", "--env", "prod", "--reason", "ticket 7", sql)
        link = laptop.run(*fix).error["approval_url"]
        with laptop.start(*fix, "--wait") as agent:
            ben.open(link)
            assert "Update 2 rows in orders" in ben.text
            ben.press("Approve")
            assert json.loads(agent.communicate(timeout=120)[0])["data"]["affected"] == 2
        assert database.value("SELECT count(*) FROM orders WHERE status = 'open'") == 2

        ci = team_server.laptop(team_server.token("ci", "--profile", "ci"))
        ci.write("build/app.txt", "v1")
        deploy = ("--write", "deploy", "run", "--env", "prod", "api", "--artifact", "build")
        assert ci.run(*deploy).code == 0
        assert (deployed / "current/app.txt").read_text() == "v1"

        def commit(subject):
            laptop.write("app.txt", subject)
            git(laptop.root, "add", "app.txt")
            git(laptop.root, "commit", "-m", subject)

        by_ref = (*deploy[:-2], "--ref", "HEAD")
        git(laptop.root, "init")
        commit("Open the shop")
        commit("Mend the basket")
        ben.open(laptop.run(*by_ref).error["approval_url"])
        assert "Deploy api" in ben.text
        assert "can be rolled back" in ben.text
        ben.press("Approve")
        assert laptop.run(*by_ref).code == 0
        git(laptop.root, "checkout", "HEAD~")
        commit("Add <b>coupons</b>")
        ben.open(laptop.run(*by_ref).error["approval_url"])
        added, removed = ben.text.split("Commits that it takes away")
        assert "Add <b>coupons</b>" in added
        assert "Mend the basket" in removed
        assert "Open the shop" not in ben.text
        stop = ("--write", "services", "stop", "--env", "prod", "api")
        ben.open(laptop.run(*stop).error["approval_url"])
        assert "Stop api" in ben.text

        calls = laptop.run("audit", "list", "--writes", "--env", "prod").data["calls"]
    done = [(it["user"], it.get("approved_by")) for it in calls if it["outcome"] == "done"]
    assert {("ci", None), (ana.name, ben.name)} <= set(done)
    assert owner.call("audit", "verify").code == 0
    files = [
        file for each in (laptop, ci) for file in each.root.parent.rglob("*") if file.is_file()
    ]
    assert [file for file in files if PASSWORD.encode() in file.read_bytes()] == []
