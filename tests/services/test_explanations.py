import pytest

SERVICES = """
project = "shop"
default_env = "prod"

[services.worker]
role = "jobs"
manager = { kind = "supervisor", program = "worker" }
needs = ["api", "main"]

[services.api]
role = "web"
manager = { kind = "systemd", unit = "shop-api", sudo = true }
needs = ["main", "cache"]
settle = "10s"
checks = [{ http = "http://127.0.0.1:{{port}}/health" }]

[services.cache]
role = "jobs"
manager = { kind = "command", start = "up", stop = "down", status = "ps" }

[env.prod.databases.main]
url = "sqlite:///shop.db"
"""


@pytest.fixture
def hosts(project, ssh):
    hosts = [*ssh.many(2), ssh.host("jobs1")]
    lines = "".join(host.line([host.name[:-1]], port=80) for host in hosts)
    project.configure(f"{ssh.setting}\n{SERVICES}\n[env.prod.hosts]\n{lines}")
    return hosts


def test_explaining_is_about_this_inventory_and_touches_no_host(project, hosts):
    data = project.call("services", "restart", "--env", "prod", "api", "--explain").data
    text = " ".join(data["explanation"])
    assert (
        "api runs on web1 and web2 as the systemd unit shop-api and needs main and cache." in text
    )
    assert "web1 restarts first and must stay healthy for 10s before web2 is touched." in text
    assert "worker needs api, so it is checked last." in text
    assert {"api", "worker"} <= set(data["affects"])

    for words in (
        "services stop --env prod cache --with-dependents",
        "services stop --env prod cache",
        "services reload --env prod api --host web2",
        "services status",
        "services logs api",
        "services graph",
        "health check",
    ):
        assert "api" in " ".join(project.call(*words.split(), "--explain").data["explanation"])
    assert [host.logins for host in hosts] == [0, 0, 0]


def test_a_dry_run_shows_each_command_in_order(project, hosts):
    data = project.call("services", "restart", "--env", "prod", "api", "cache", "--dry-run").data
    assert [step["summary"] for step in data["steps"]] == [
        "Restart cache on jobs1: down, then up",
        "Restart api on web1: sudo systemctl restart shop-api",
        "Restart api on web2: sudo systemctl restart shop-api",
        "Check worker on jobs1",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("restart --env prod apy", "api"),
        ("restart --env prod api --host wbe1", "web1"),
        ("restart --env prod api --host jobs1", "does not run on jobs1"),
        ("restart --env prod api --host web1 --host jobs1", "jobs1"),
        ("status api cache --host web1", "cache does not run"),
    ],
)
def test_a_mistake_in_the_selection_exits_2(project, hosts, words, cause):
    reply = project.call("services", *words.split())
    assert reply.code == 2
    assert cause in reply.error["message"] + reply.error["hint"]


def test_a_cycle_exits_2_and_is_named(project, hosts):
    text = (project.root / "opscli.toml").read_text()
    project.write("opscli.toml", text.replace('["main", "cache"]', '["worker"]'))
    reply = project.call("--write", "policy", "trust", "--yes")
    assert reply.code == 2
    assert "api needs worker" in reply.error["message"]


def test_the_list_and_the_graph(project, hosts):
    rows = project.call("services", "list").data["services"]
    assert [(row["name"], row["hosts"]) for row in rows] == [
        ("cache", ["jobs1"]),
        ("api", ["web1", "web2"]),
        ("worker", ["jobs1"]),
    ]
    assert (
        "worker (jobs1)\n"
        "├── api (web1 and web2)\n"
        "│   ├── main (database)\n"
        "│   └── cache (jobs1)\n"
        "└── main (database)\n"
    ) in project.call("services", "graph", "--format", "table").stdout
    mermaid = project.call("services", "graph", "--format", "mermaid").stdout
    assert mermaid.startswith("flowchart TD\n")
    assert "  worker --> api\n" in mermaid
    assert mermaid.count("-->") == 4


def test_a_unit_that_differs_by_host_is_named_for_each(project):
    project.configure(
        """
        project = "t"
        [services.api]
        role = "web"
        manager = { kind = "systemd", unit = "api@{{host}}" }
        [env.prod.hosts]
        a = { local = true, roles = ["web"] }
        b = { local = true, roles = ["web"] }
        """
    )
    reply = project.call("services", "restart", "--env", "prod", "api", "--explain")
    assert reply.data["explanation"][0] == (
        "api runs on a as the systemd unit api@a and on b as the systemd unit api@b."
    )
