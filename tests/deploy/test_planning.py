import shlex

import pytest

APPROVE = '[read]\nallow = ["*"]\n[write]\napprove = ["deploy.run"]\nallow = ["deploy.unlock"]'
OFFLINE = """project = "shop"
default_env = "prod"
[services.api]
role = "web"
manager = { kind = "systemd", unit = "api" }
settle = "10s"
[services.api.deploy]
path = "/srv/{{host}}/api"
migrate = ["./migrate"]
with = ["worker"]
%s
[services.worker]
role = "jobs"
needs = ["api"]
manager = { kind = "systemd", unit = "worker" }
[env.prod.hosts]
jobs1 = { ssh = "127.0.0.1:1", roles = ["jobs"] }
""" + "".join(f'web{n} = {{ ssh = "127.0.0.1:1", roles = ["web"] }}\n' for n in range(1, 9))


def dry_run(cluster, *words):
    reply = cluster.write(*words, "--dry-run")
    assert reply.code == 0, reply
    return reply.data


def apply(cluster, plan):
    return cluster.project.call(*shlex.split(plan["command"])[1:])


def test_explain_needs_neither_hosts_nor_artifact(project):
    project.configure(OFFLINE % "")
    data = project.call("deploy", "run", "api", "--artifact", "absent", "--explain").data
    waves = [line.partition(":")[0] for line in data["explanation"] if "switch to" in line]
    assert waves == [
        "Canary, web1",
        "Batch 1, web2 and web3",
        "Batch 2, web4 and web5",
        "Batch 3, web6 and web7",
        "Batch 4, web8",
        "Canary, jobs1",
    ]
    assert any("Migrations are not reversed" in line for line in data["explanation"])
    assert data["affects"][:2] == ["api", "worker"]


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("api", "artifact_required"),
        ("api --artifact a --ref b", "artifact_required"),
        ("api --artifact absent", "unreadable_artifact"),
        ("api --artifact opscli.toml", "bad_artifact"),
        ("api --ref main", "bad_ref"),
        ("apy --artifact a", "unknown_name"),
        ("worker --artifact a", "deployed_with"),
        ("api --artifact a --skip-host web1", "reason_required"),
        ("api --artifact a --skip-host web9 --reason r", "unknown_name"),
        ("api --artifact a --ignore-check nope --reason r", "unknown_name"),
    ],
)
def test_bad_usage_exits_2_before_any_host_is_reached(project, words, code):
    project.configure(OFFLINE % "")
    reply = project.call("--write", "deploy", "run", "--env", "prod", *words.split())
    assert (reply.code, reply.error["code"]) == (2, code)


@pytest.mark.parametrize(
    "setting",
    ["batch = 0", 'batch = "150%"', "keep = 0", 'shared = ["../x"]', 'shared = ["a/", "a/b"]'],
)
def test_a_bad_setting_is_named(project, setting):
    project.write("opscli.toml", OFFLINE % setting)
    reply = project.call("--write", "policy", "trust", "--yes")
    assert reply.code == 2
    assert setting.split()[0] in reply.error["message"]


def test_a_policy_that_denies_a_companion_denies_the_deploy(project):
    policy = '[read]\nallow = ["*"]\n[write]\nallow = ["*"]\ndeny = ["deploy.run:worker"]'
    project.configure(OFFLINE % "", policy)
    reply = project.call("--write", "deploy", "run", "--env", "prod", "api", "--artifact", "a")
    assert reply.error["code"] == "policy_denied"


def test_a_dry_run_writes_nothing_and_says_what_it_could_not_check(cluster):
    web1, web2 = cluster.start()
    run = "run", "--artifact", cluster.artifact("v1")
    assert cluster.project.call(*cluster.argv(*run)[1:]).error["code"] == "write_required"
    web2.ssh.stop()
    plan = dry_run(cluster, *run)

    assert not web1.path.exists()
    assert cluster.visits() == []
    assert "web2" in plan["unchecked"][0]
    assert "runs no hook" in plan["unchecked"][1]


def test_the_printed_command_pins_the_bytes_the_hosts_and_the_release_replaced(cluster):
    (web1,) = cluster.start(1, "")
    first = cluster.deployed("v1")
    artifact = cluster.artifact("v2")
    approved = artifact.read_bytes()
    plan = dry_run(cluster, "run", "--artifact", artifact)
    assert f"--digest {plan['digest']} --expect-hosts web1 --replaces {first}" in plan["command"]

    cluster.artifact("v2", extra="unseen")
    assert apply(cluster, plan).error["code"] == "stale_plan"
    artifact.write_bytes(approved)
    assert cluster.deploy("v3", "--expect-hosts", "web1,web2").error["code"] == "stale_plan"
    cluster.deployed("v3")
    assert apply(cluster, plan).error["code"] == "stale_plan"
    assert web1.releases == ["v1", "v3"]

    assert apply(cluster, dry_run(cluster, "rollback")).code == 0
    assert apply(cluster, plan).data["result"] == "deployed"
    assert apply(cluster, plan).data["result"] == "unchanged"


def test_one_grant_and_one_plan_id_cover_a_deploy_and_its_resumption(cluster):
    _, web2 = cluster.start()
    cluster.deployed("v1")
    cluster.configure(policy=APPROVE)
    run = "run", "--artifact", cluster.artifact("v2")
    plan = dry_run(cluster, *run)
    request = cluster.write(*run).error["approval"]
    grant = cluster.project.terminal("--write", "approvals", "grant", request, answers=["prod"])
    assert grant.code == 0, grant

    web2.trap("restart", "hold")
    client = cluster.project.start(*cluster.argv(*run))
    web2.held()
    client.kill()
    client.communicate()
    web2.let_go()
    assert cluster.write("unlock", "--wait", "30s").code == 0

    resumed = dry_run(cluster, *run)
    assert resumed["steps"] != plan["steps"]
    assert {step["target"] for step in resumed["steps"]} == {"api", "web2"}
    assert apply(cluster, plan).code == 0
    assert cluster.served() == ["v2", "v2"]
    assert cluster.write(*run).code == 3


def test_a_terminal_shows_each_host_as_it_goes(cluster):
    cluster.start(2, 'prepare = [":"]')
    reply = cluster.project.terminal(*cluster.argv("run", "--artifact", cluster.artifact("v1")))
    assert reply.code == 0
    shown = reply.stdout.splitlines()
    for state in ("web1  prepare", "web2  prepare", "web2  ready", "web2  serving"):
        assert any(state in line for line in shown)

    bad = cluster.artifact("v2", crash="")
    reply = cluster.project.terminal(*cluster.argv("run", "--artifact", bad))
    assert "failed, and was rolled back." in reply.stdout


def test_a_plan_that_had_nothing_to_do_never_restarts_anything(cluster):
    (web1,) = cluster.start(1, "")
    cluster.deployed("v1")
    plan = dry_run(cluster, "run", "--artifact", "v1.tar.gz")
    assert plan["steps"][0]["summary"].startswith("Nothing to do")
    assert apply(cluster, plan).data["result"] == "unchanged"
    web1.daemon.stop("api")
    assert apply(cluster, plan).error["code"] == "stale_plan"
    assert web1.daemon.state("api") == "STOPPED"


def test_a_host_that_changes_between_the_preview_and_the_lock_makes_the_plan_stale(cluster):
    web1, web2 = cluster.start(2, "")
    cluster.deployed("v1")
    web1.daemon.stop("api")
    plan = dry_run(cluster, "run", "--artifact", "v1.tar.gz")
    web1.trap("lock", "hold")
    client = cluster.project.start(*shlex.split(plan["command"])[1:])
    web1.held()
    web2.daemon.stop("api")
    web1.let_go()
    assert "web2 changed" in client.communicate(timeout=120)[1]
    assert client.returncode == 3
    assert {host.daemon.state("api") for host in cluster.hosts} == {"STOPPED"}


@pytest.mark.usefixtures("no_broker")
def test_a_resumption_and_an_unlock_take_no_step_that_their_plan_lacked(cluster):
    web1, web2 = cluster.start(2, 'drain = ["point drain"]')
    cluster.deployed("v1")
    web1.daemon.stop("api")
    plan = dry_run(cluster, "run", "--artifact", "v1.tar.gz")

    def killed_while_draining():
        web1.trap("drain", "hold")
        client = cluster.project.start(*shlex.split(plan["command"])[1:])
        web1.held()
        client.kill()
        client.communicate()
        web1.let_go()
        return dry_run(cluster, "unlock", "--wait", "30s")

    first = killed_while_draining()
    assert apply(cluster, first).code == 0
    second = killed_while_draining()
    assert apply(cluster, first).error["code"] == "stale_plan"
    assert apply(cluster, second).code == 0

    web2.daemon.stop("api")
    assert apply(cluster, plan).error["code"] == "stale_plan"
    assert web2.daemon.state("api") == "STOPPED"
