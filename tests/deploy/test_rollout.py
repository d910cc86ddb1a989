import hashlib
import json
import os
import subprocess
import sys

import pytest

from tests.support.supervisor import fetch

CACHE = """[services.cache]
role = "web"
manager = { kind = "command", start = ":", stop = ":", status = "test ! -e {{home}}/down" }
"""
WORKER = """[services.worker]
role = "jobs"
manager = { kind = "supervisor", program = "worker", config = "{{conf}}" }
needs = ["api"]
settle = "0s"
"""


def test_all_hosts_are_prepared_then_one_migrates_then_the_canary_goes_first(cluster):
    hosts = cluster.start(3, cluster.hooks + '\nbatch = "100%"')
    reply = cluster.deploy("v1")

    assert reply.code == 0, reply
    assert (
        reply.data["digest"]
        == hashlib.sha256((cluster.project.root / "v1.tar.gz").read_bytes()).hexdigest()
    )
    assert cluster.served() == ["v1"] * 3
    visits = cluster.visits()
    staged = [f"{host.name} {step}" for host in hosts for step in ("lock", "upload", "prepare")]
    assert sorted(visits[:9]) == sorted(staged)
    assert all(visit.endswith("lock") for visit in visits[:3])
    move = ["drain", "switch", "restart", "undrain"]
    assert visits[9:14] == ["web1 migrate", *(f"web1 {step}" for step in move)]
    assert [visit for visit in visits[14:] if "web3" in visit] == [f"web3 {step}" for step in move]


def test_deploying_what_is_live_changes_only_an_unhealthy_host(cluster):
    web1, web2 = cluster.start()
    artifact = cluster.artifact("v1")
    cluster.write("run", "--artifact", artifact)
    pid, journal = web1.daemon.pid("api"), (web1.path / ".opscli/journal").read_text()
    cluster.visits()

    assert cluster.write("run", "--artifact", artifact).data["result"] == "unchanged"
    assert (web1.path / ".opscli/journal").read_text() == journal

    web2.daemon.stop("api")
    assert cluster.write("run", "--artifact", artifact).data["result"] == "deployed"
    assert cluster.visits("upload", "migrate", "restart") == ["web2 restart"]
    assert (web1.daemon.pid("api"), cluster.served()) == (pid, ["v1", "v1"])


def test_good_failed_good_rollback_ends_on_the_first(cluster):
    web1, _ = cluster.start()
    first = cluster.deployed("v1")
    cluster.visits()

    reply = cluster.deploy("v2", crash="")
    assert (reply.code, reply.error["code"]) == (1, "rolled_back")
    assert "Migrations are not reversed" in reply.error["message"]
    assert reply.data["failed"]["step"] == "restart api"
    assert "starting v2" in str(reply.data["failed"]["log"])
    assert {row["release"] for row in reply.data["hosts"]} == {first}
    assert cluster.visits("switch") == ["web1 switch"] * 2
    assert cluster.served() == ["v1", "v1"]

    third = cluster.deployed("v3")
    assert cluster.write("rollback", "--to", reply.data["release"]).code == 3
    assert cluster.write("rollback").data["release"] == first
    assert cluster.served() == ["v1", "v1"]
    assert cluster.write("rollback").error["code"] == "nothing_to_return_to"
    assert [(run["action"], run["result"]) for run in cluster.history()] == [
        ("rollback", "done"),
        ("deploy", "done"),
        ("deploy", "rolled_back"),
        ("deploy", "done"),
    ]
    assert web1.releases == ["v1", "v3"]
    assert cluster.write("rollback", "--to", third).code == 0
    assert cluster.served() == ["v3", "v3"]


def test_a_release_that_dies_while_settling_is_turned_back(cluster):
    cluster.start(1, "")
    cluster.deployed("v1")
    cluster.configure("", service='settle = "2s"')
    assert cluster.deploy("v2", die_after="1").error["code"] == "rolled_back"
    assert cluster.served() == ["v1"]


def test_a_first_deploy_that_fails_says_there_is_nothing_to_return_to(cluster):
    _, web2 = cluster.start()
    reply = cluster.deploy("v1", crash="")
    assert reply.code == 1
    assert "nothing to return to" in reply.error["message"]
    assert not (web2.path / "current").exists()
    assert cluster.visits("undrain") == []
    assert "roll" not in reply.error["hint"]


def test_a_release_from_before_opscli_is_returned_to_and_never_pruned(cluster):
    (web1,) = cluster.start(1, "keep = 1")
    old = web1.path / "releases/20240101"
    old.mkdir(parents=True)
    (old / "VERSION").write_text("old")
    (web1.path / "current").symlink_to(old)

    assert cluster.deploy("v1", crash="").error["code"] == "rolled_back"
    assert cluster.served() == ["old"]
    for version in ("v2", "v3", "v4"):
        cluster.deployed(version)
    assert web1.releases == ["old", "v3", "v4"]


def test_hooks_run_in_the_release_with_its_shared_files_and_are_told_where_they_are(cluster):
    told = "echo $OPSCLI_RELEASE $OPSCLI_HOST $OPSCLI_ENV {{port}} $(cat .env) >uploads/told"
    (web1,) = cluster.start(1, f'shared = [".env", "uploads/", "a/b c"]\nprepare = ["{told}"]')
    (web1.path / "shared").mkdir(parents=True)
    (web1.path / "shared/.env").write_text("production")

    reply = cluster.deploy("v1", **{".env": "development"})

    expected = f"{reply.data['release']} web1 prod {web1.port} production\n"
    assert (web1.path / "shared/uploads/told").read_text() == expected
    assert reply.json["warnings"] == ["shared/a/b c does not exist on web1, so its link is broken."]


def test_a_shared_path_is_not_linked_through_a_link_in_the_artifact(cluster, tmp_path):
    cluster.start(1, 'shared = ["log/app"]')
    (tmp_path / "app").write_text("precious")
    folder = cluster.project.write("build/VERSION", "v1").parent
    (folder / "log").symlink_to(tmp_path)
    assert cluster.write("run", "--artifact", "build").data["failed"]["step"] == "upload"
    assert (tmp_path / "app").read_text() == "precious"


def test_bytes_that_were_damaged_on_the_way_are_never_unpacked(cluster):
    (web1,) = cluster.start(1)
    cluster.tool("cat", "#!/bin/sh\n/bin/cat; echo\n")
    assert "SHA-256" in cluster.deploy("v1").data["failed"]["output"][-1]
    assert web1.releases == []
    assert not (web1.path / ".opscli/upload").exists()


def test_a_hook_that_overruns_is_ended_and_its_output_is_reported_without_secrets(cluster):
    cluster.project.environ["DB_PASSWORD"] = "hunter2hunter2"
    database = (
        '[env.prod.databases.main]\nurl = "mysql://u@127.0.0.1/d"\npassword = "env:DB_PASSWORD"'
    )
    cluster.start(1, 'prepare = ["cat leak; sleep 60"]\nhook_timeout = "1s"', more=database)
    reply = cluster.deploy("v1", leak="password is hunter2hunter2\n")
    assert (reply.code, reply.data["failed"]["step"]) == (1, "prepare")
    assert "password is" in reply.stdout
    assert "hunter2" not in reply.stdout + reply.stderr
    assert cluster.status()["services"][0]["lock"] is None


def test_companions_share_the_release_and_restart_after_what_they_need(cluster):
    roles = {"web1": ["jobs"], "web2": ["web", "jobs"]}
    web1, web2 = cluster.start(2, cluster.hooks + '\nwith = ["worker"]', more=WORKER, roles=roles)
    cluster.deployed("v1")

    order = ["web2 migrate", "web2 restart", "web2 restart", "web1 restart"]
    assert cluster.visits("migrate", "restart") == order
    starts = [float(web2.daemon.log(name).split()[-1]) for name in ("api", "worker")]
    assert starts == sorted(starts)
    assert (web1.daemon.state("api"), web1.daemon.state("worker")) == ("STOPPED", "RUNNING")
    alone = cluster.project.call("--write", "deploy", "rollback", "--env", "prod", "worker")
    assert alone.error["code"] == "deployed_with"


def test_a_dependency_that_is_down_blocks_a_deploy_but_no_hotfix_or_rollback(cluster):
    (web1,) = cluster.start(1, "", service='needs = ["cache"]', more=CACHE)
    cluster.deployed("v1")
    (web1.ssh.home / "down").touch()

    assert cluster.deploy("v2").error["code"] == "dependency_down"
    assert web1.releases == ["v1"]
    assert cluster.deploy("v2", "--ignore-check", "cache").error["code"] == "reason_required"
    cluster.deployed("v2", "--ignore-check", "cache", "--reason", "hotfix")
    assert cluster.history()[0]["ignored_checks"] == ["cache"]

    for release in web1.path.glob("releases/*"):  # the outage fails every release's own check
        (release / "sick").touch()
    assert cluster.write("rollback").code == 0
    assert fetch(web1.port) == "v1"


def test_a_rollback_that_a_dead_dependency_stops_says_so_and_can_be_run_again(cluster):
    web1, web2 = cluster.start(2, "", service='needs = ["cache"]', more=CACHE)
    cluster.deployed("v1")
    second = cluster.deployed("v2")
    outage = [web1.ssh.home / "down", *(each / "crash" for each in web1.path.glob("releases/*"))]
    for file in outage:
        file.touch()

    reply = cluster.write("rollback")
    assert (reply.code, reply.data["result"]) == (1, "failed")
    assert "web1 may be out of service" in reply.error["message"]
    assert reply.error["hint"].startswith("Mend cache")
    assert reply.error["hint"].endswith(f"--to {second}")
    assert fetch(web2.port) == "v2"
    assert "on 1 host. api may be out of service on web1." in cluster.status()["summary"]

    for file in outage:
        file.unlink()
    assert cluster.write("rollback").code == 0
    assert cluster.served() == ["v1", "v1"]


def test_a_rollback_that_was_turned_back_is_not_called_rolled_back(cluster):
    (web1,) = cluster.start(1, "")
    cluster.deployed("v1")
    cluster.deployed("v2")
    web1.trap("restart", "fail")
    reply = cluster.write("rollback")
    assert (reply.data["result"], reply.error["code"]) == ("failed", "deploy_failed")
    assert (cluster.history()[0]["result"], cluster.served()) == ("failed", ["v2"])


def test_a_host_whose_checks_were_ignored_is_not_called_healthy(cluster):
    (web1,) = cluster.start(1, "")
    cluster.deployed("v1")
    (web1.path / "current/sick").touch()
    web1.trap("restart", "fail")
    reply = cluster.deploy("v2", "--ignore-check", "api", "--reason", "hotfix")
    assert reply.error["code"] == "rolled_back"
    assert "healthy" not in reply.error["message"]


def test_an_archive_that_wraps_its_files_in_a_folder_is_pointed_out(cluster):
    cluster.start(1, 'prepare = ["cat VERSION"]')
    cluster.project.write("app-1/VERSION", "v1")
    subprocess.run(["tar", "-czf", "app.tgz", "./app-1"], cwd=cluster.project.root, check=True)
    for options in (["--dry-run"], []):
        reply = cluster.write("run", "--artifact", "app.tgz", *options)
        assert "inside the folder 'app-1'" in reply.json["warnings"][0]
    assert "warnings" not in cluster.write("run", "--artifact", "app-1", "--dry-run").json


def test_a_release_whose_own_check_was_ignored_is_no_rollback_target(cluster):
    cluster.start(1, "")
    cluster.deployed("v1")
    cluster.deployed("v2", "--ignore-check", "api:http", "--reason", "known", sick="")
    cluster.deployed("v3")
    assert cluster.write("rollback").code == 0
    assert cluster.served() == ["v1"]


def test_an_unreachable_host_stops_everything_unless_skipped_and_can_catch_up(cluster):
    web1, web2 = cluster.start()
    cluster.deployed("v1")
    artifact = cluster.artifact("v2")
    web1.ssh.stop()

    assert cluster.write("run", "--artifact", artifact).code == 6
    assert web2.releases == ["v1"]
    assert cluster.status()["hosts"][0]["state"] == "unreachable"
    cluster.visits()
    skip = ["--skip-host", "web1", "--reason", "it is down"]
    assert cluster.write("run", "--artifact", artifact, *skip).code == 0

    web1.ssh.start()
    assert cluster.status()["services"][0]["mixed"]
    assert cluster.write("run", "--artifact", artifact).code == 0
    assert cluster.served() == ["v2", "v2"]
    assert cluster.visits("migrate", "restart") == ["web2 migrate", "web2 restart", "web1 restart"]


def test_a_git_ref_ships_the_commit_and_not_the_working_copy(cluster):
    cluster.start(1, "")
    cluster.project.write("VERSION", "committed")
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init"], ["add", "VERSION"], [*identity, "commit", "-m", "First"]):
        subprocess.run(["git", *words], cwd=cluster.project.root, check=True, capture_output=True)
    cluster.project.trust()
    cluster.project.write("VERSION", "edited")

    assert cluster.write("run", "--ref", "HEAD").code == 0
    assert cluster.served() == ["committed"]
    assert len(cluster.history()[0]["commit"]) == 40


@pytest.mark.parametrize("problem", ["shared_deploy_path", "current_not_a_link"])
def test_a_layout_that_cannot_be_switched_safely_is_refused(cluster, problem):
    web1, web2 = cluster.start()
    (web1.path / ("current" if problem == "current_not_a_link" else "")).mkdir(parents=True)
    if problem == "shared_deploy_path":
        web2.path.symlink_to(web1.path)
    assert cluster.deploy("v1").error["code"] == problem
    assert cluster.visits("upload") == []


def test_failed_releases_neither_pile_up_nor_block_a_deploy(cluster):
    (web1,) = cluster.start(1, 'prepare = ["test ! -e broken"]')
    cluster.deployed("v1")
    for version in ("v2", "v3"):
        assert cluster.deploy(version, broken="").code == 1
    assert web1.releases == ["v1", "v3"]

    web1.trap("prune", "fail")
    assert "could not be removed" in cluster.deploy("v4").json["warnings"][0]


@pytest.mark.soak
def test_a_500_mb_artifact_streams_in_under_200_mb_of_memory(cluster):
    hosts = cluster.start(2, "")
    blob = cluster.project.write("build/VERSION", "big").with_name("blob")
    with blob.open("wb") as file:
        file.truncate(500 * 10**6)
    cluster.project.environ["OPSCLI_BROKER"] = "off"
    with cluster.project.start(*cluster.argv("run", "--artifact", "build")) as client:
        _, status, usage = os.wait4(client.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory: {peak / 10**6:.0f} MB")

    assert (status, peak < 200 * 10**6) == (0, True)
    assert [(host.path / "current/blob").stat().st_size for host in hosts] == [500 * 10**6] * 2


def test_no_path_or_variable_becomes_shell_syntax_on_a_local_host(project):
    odd = "-a b'$(touch made)\"*"
    project.configure(
        f"""project = "shop"
        [services.api]
        role = "web"
        settle = "0s"
        manager = {{ kind = "command", start = ":", stop = ":", restart = ":", status = ":" }}
        [services.api.deploy]
        path = "{{{{odd}}}}"
        shared = ["{{{{odd}}}}/"]
        migrate = ["printf %s {{{{odd}}}} >migrated"]
        [env.dev.hosts]
        here = {{ local = true, roles = ["web"], vars = {{ odd = {json.dumps(odd)} }} }}"""
    )
    deploy = "--write", "deploy", "run", "--env", "dev", "api", "--artifact", "build"
    for version in ("v1", "v2"):
        project.write("build/VERSION", version)
        reply = project.call(*deploy)
        assert reply.code == 0, reply

    assert (project.root / odd / "current/migrated").read_text() == odd
    assert (project.root / odd / "current" / odd).resolve() == project.root / odd / "shared" / odd
    assert not list(project.root.rglob("made"))


@pytest.mark.parametrize(("fault", "hosts"), [("dies", 3), ("is replaced", 2), ("sickens", 2)])
def test_a_canary_that_fails_after_its_turn_turns_the_rollout_back(cluster, fault, hosts):
    web1, web2, *_ = cluster.start(hosts, 'undrain = ["point undrain"]')
    cluster.deployed("v1")
    cluster.visits()
    web2.trap("undrain", "hold")
    client = cluster.project.start(*cluster.argv("run", "--artifact", cluster.artifact("v2")))
    web2.held()
    if fault == "sickens":
        (web1.path / "current/sick").touch()
    else:
        web1.daemon.stop("api")
    if fault == "is replaced":
        web1.daemon.start("api")
    web2.let_go()
    data = json.loads(client.communicate(timeout=120)[0])["data"]

    assert (client.returncode, data["result"]) == (1, "rolled_back")
    assert (data["failed"]["host"], data["failed"]["step"]) == ("web1", "recheck api")
    assert cluster.served() == ["v1"] * hosts
    assert "web3 undrain" not in cluster.visits()


def test_a_hook_cannot_pass_for_a_lost_lock_but_a_lost_lock_is_noticed(cluster):
    claim = "echo 'opscli: the lock was taken over or removed' >&2; exit 75"
    steal = "rm ../../.opscli/lock/claim.*"
    (web1,) = cluster.start(
        1,
        f'undrain = ["test ! -e claim || {{ {claim}; }}"]\ndrain = ["test ! -e steal || {steal}"]',
    )
    cluster.deployed("v1")
    assert cluster.deploy("v2", claim="").error["code"] == "rolled_back"
    assert cluster.served() == ["v1"]
    assert cluster.deploy("v3", steal="").error["code"] == "lock_lost"
    assert web1.version == "v1"
