"""The migration's Job, judged by the pods that the node was given."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.cluster.deploy.conftest import MIGRATE
from tests.support.waiting import eventually

IMPATIENT = 'deploy = { migrate = ["./migrate"], hook_timeout = "%s" }'


def is_running(api):
    return "running" in [run.get("migration") for run in api.read("history").data["history"]]


def test_it_runs_once_before_any_pod_as_the_service_but_takes_no_traffic(api, cluster):
    hooks = """['echo "$(echo $OPSCLI_RELEASE)" $MODE', 'test $$ -gt 0 && exit 4', 'echo late']"""
    container = {
        "env": [{"name": "MODE", "value": "live"}],
        "args": ["serve"],
        "livenessProbe": {"httpGet": {"port": 80}},
    }
    api.create(f"deploy = {{ migrate = {hooks} }}", container=container)
    assert api.deploy("shop:2").data["migration"] == "applied"
    assert api.write("rollback").code == 0
    assert api.deploy("shop:2").data["migration"] == "applied_earlier"

    (pod,) = api.migrations()
    assert cluster.node.started[cluster.name].index(pod) == 1
    (run,) = pod["spec"]["containers"]
    assert run["image"] == "shop:2"
    assert not {"args", "livenessProbe"} & run.keys()
    assert "app" not in pod["metadata"]["labels"]
    as_a_kubelet_reads_it = [re.sub(r"\$\$", "$", word) for word in run["command"]]
    variables = {"PATH": os.defpath} | {each["name"]: each["value"] for each in run["env"]}
    done = subprocess.run(as_a_kubelet_reads_it, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (4, "shop:2 live\n")


def test_a_failed_one_replaces_no_pod_and_its_output_is_redacted(api):
    api.create(MIGRATE, container={"env": [{"name": "API_TOKEN", "value": "PAYMENTS_URL"}]})
    reply = api.deploy("shop:2-crash")
    assert (reply.code, reply.data["migration"]) == (1, "failed")
    assert "KeyError: '${API_TOKEN}'" in reply.data["failed"]["output"]
    assert "PAYMENTS_URL" not in str(reply)
    assert (api.container["image"], len(api.migrations())) == ("shop:1", 1)


def test_one_whose_pod_has_succeeded_is_applied_whatever_its_container_last_said(api, cluster):
    api.create(IMPATIENT % "1s")
    assert api.deploy("shop:2-held").code == 7
    (pod,) = api.migrations()
    cluster.patch(f"pods/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
    assert api.read("history").data["history"][0]["migration"] == "applied"


def test_one_that_cannot_start_is_withdrawn_and_blocks_nothing(api, cluster):
    api.create(MIGRATE)
    reply = api.deploy("shop:2-unpullable")
    assert (reply.code, reply.data["migration"]) == (1, "not_started")
    assert "cannot pull the image" in reply.error["message"]
    assert len(cluster.get("pods")["items"]) == 1
    assert not cluster.get("jobs")["items"]
    assert api.deploy("shop:3").code == 0


def test_one_that_a_quota_keeps_out_names_it(api, cluster):
    api.create(f'{MIGRATE}\nstart_timeout = "2s"')
    cluster.create("resourcequotas", {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "1"}}})
    eventually(lambda: cluster.get("resourcequotas/few")["status"].get("used"))
    eventually(lambda: "exceeded quota: few" in api.deploy("shop:2").error["message"])
    assert not api.migrations()


def test_it_leaves_out_other_containers_and_a_statefulsets_own_volumes(api, project, cluster):
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("data", "scratch")]
    app = {"name": "app", "image": "shop:1", "volumeMounts": mounts}
    pod = {
        "containers": [{"name": "proxy", "image": "proxy:1"}, app],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    room = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": room}]}
    cluster.run("api", kind="statefulset", pod=pod, spec=claims, wait=False)
    service = cluster.service("api", 'deploy = { migrate = ["/app/migrate up"] }', "statefulset")
    project.configure(cluster.inventory() + service.replace('/api"', '/api", container = "app"'))
    assert api.deploy("shop:2-crash").data["migration"] == "failed"
    (run,) = api.migrations()[0]["spec"]["containers"]
    assert (run["command"], run["volumeMounts"]) == (["/app/migrate", "up"], mounts[1:])


def test_one_that_was_killed_waits_for_a_person(api):
    api.create(MIGRATE)
    for image in ("shop:2-oom", "shop:2-oom", "shop:3"):
        reply = api.deploy(image)
        assert (reply.code, reply.error["code"]) == (7, "migration_unknown")
    assert len(api.migrations()) == 1
    assert "unknown outcome" in api.read("status").data["summary"]
    assert api.write("resolve --migration not-applied").code == 0
    assert api.write("resolve --migration applied").error["code"] == "nothing_to_resolve"
    assert api.deploy("shop:3").data["migration"] == "applied"


def test_a_slow_one_is_left_running_and_the_next_run_waits_for_it(api, project, cluster):
    api.create(IMPATIENT % "2s")
    eventually(lambda: api.deploy("shop:2-held").code == 7)
    assert is_running(api)
    migrations = len(api.migrations())
    assert api.deploy("shop:3").error["code"] == "migration_unknown"
    assert api.write("resolve --migration not-applied").error["code"] == "migration_running"
    project.configure(cluster.inventory() + cluster.service("api", MIGRATE))
    runs = len(api.results())
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(api.deploy, "shop:2-held")
        eventually(lambda: len(api.results()) > runs)
        cluster.node.release(cluster.name)
    assert deploy.result().data["migration"] == "applied"
    assert len(api.migrations()) == migrations


def test_a_job_that_vanishes_is_not_run_again_until_a_person_says_so(api, cluster):
    api.create(MIGRATE)
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(api.deploy, "shop:2-held")
        eventually(lambda: is_running(api))
        cluster.delete(f"jobs/{cluster.get('jobs')['items'][0]['metadata']['name']}")
    cluster.node.release(cluster.name)
    assert deploy.result().code == api.deploy("shop:2-held").code == 7
    assert api.write("resolve --migration applied").code == 0
    assert api.deploy("shop:2-held").data["migration"] == "applied_earlier"
    assert len(api.migrations()) == 1


def test_an_edit_during_the_migration_is_not_overwritten(api, cluster):
    api.create(MIGRATE)
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(api.deploy, "shop:2-held")
        eventually(lambda: is_running(api))
        api.edit(image="shop:theirs")
        cluster.node.release(cluster.name)
    assert deploy.result().error["code"] == "superseded"
    assert api.container["image"] == "shop:theirs"
