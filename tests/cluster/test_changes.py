"""`restart`, `scale`, `stop` and `start`, judged by what the API server holds afterwards."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from itertools import dropwhile

import pytest

from tests.support.relay import Relay
from tests.support.waiting import eventually

KINDS = ("deployment", "statefulset", "daemonset")


def write(project, line):
    verb, *words = line.split()
    return project.call("--write", "services", verb, "--env", "prod", *words)


def replicas(cluster, name="api"):
    return cluster.get(f"deployments/{name}")["spec"]["replicas"]


def uids(cluster):
    return {pod["metadata"]["uid"] for pod in cluster.pods("api")}


@pytest.mark.parametrize("kind", KINDS)
def test_restart_replaces_every_pod_and_start_undoes_stop(project, cluster, kind):
    count = 1 if kind == "daemonset" else 3
    cluster.run("api", kind=kind, replicas=count)
    project.configure(cluster.inventory() + cluster.service("api", kind=kind))
    before = uids(cluster)

    assert write(project, "restart api").data["counts"] == {"done": 1}
    assert len(uids(cluster) - before) == len(uids(cluster)) == count
    assert write(project, "stop api").code == 0
    assert not cluster.pods("api")
    assert project.call("services", "status").data["counts"] == {"stopped": 1}
    assert write(project, "stop api").data["counts"] == {"unchanged": 1}
    assert write(project, "start api").code == 0
    assert len(cluster.pods("api")) == count
    assert write(project, "start api").data["counts"] == {"unchanged": 1}


def test_nothing_but_reads_reaches_the_cluster_without_write(project, cluster):
    cluster.run("api", "shop:crash")
    project.configure(cluster.inventory("api"))
    for change in ("restart api", "stop api", "start api", "scale api 4"):
        assert project.call("services", *change.split()).error["code"] == "write_required"
        assert project.call("services", *change.split(), "--explain").code == 0
        assert write(project, f"{change} --dry-run").code == 0
    for read in ("health", "doctor", "services status", "services logs api", "services graph"):
        project.call(*read.split())
    assert {each[:2] for each in cluster.requests()} == {("reader", "get"), ("reader", "list")}
    write(project, "scale api 2")
    assert ("writer", "patch", "deployments", cluster.name) in cluster.requests()


def test_scale_waits_for_the_new_pods_and_zero_remembers_the_count(project, cluster):
    cluster.run("api")
    project.configure(cluster.inventory("api"))
    assert write(project, "scale api 4").data["steps"][0]["detail"] == "4/4 ready"
    assert cluster.get("deployments/api")["status"]["readyReplicas"] == 4
    assert write(project, "scale api 0").code == write(project, "start api").code == 0
    assert replicas(cluster) == 4


def test_a_restart_fails_at_the_first_crash_and_names_it(project, cluster):
    source = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    cluster.create("configmaps", {"metadata": {"name": "settings"}})
    cluster.run("api", replicas=2, container=source)
    cluster.delete("configmaps/settings")
    project.configure(cluster.inventory() + cluster.service("api", 'start_timeout = "1h"'))
    reply = write(project, "restart api")
    assert (reply.code, reply.error["code"]) == (1, "restart_failed")
    assert "the ConfigMap settings does not exist; 0/2 ready, and 2 older pods" in reply.stderr


def test_a_pod_that_does_not_stay_ready_for_settle_fails_it(project, cluster):
    cluster.run("api", "shop:flaky", replicas=0)
    project.configure(cluster.inventory() + cluster.service("api", settle="1h"))
    reply = write(project, "scale api 1")
    assert reply.code == 1
    assert "exit code 3: KeyError" in reply.error["message"]


def test_a_count_that_is_overruled_while_it_is_watched_is_said(project, cluster):
    cluster.run("api", "shop:held", replicas=0)
    project.configure(cluster.inventory("api"))
    with ThreadPoolExecutor() as pool:
        scaling = pool.submit(write, project, "scale api 2")
        eventually(lambda: replicas(cluster) == 2)
        cluster.patch("deployments/api", {"spec": {"replicas": 1}})
        eventually(lambda: len(cluster.pods("api")) == 1)
        cluster.node.release(cluster.name)
    assert "changed the count from 2" in scaling.result().data["steps"][0]["detail"]


def test_a_failing_probe_fails_it_at_start_timeout(project, cluster):
    cluster.run("api", "shop:unready")
    project.configure(cluster.inventory() + cluster.service("api", 'start_timeout = "500ms"'))
    message = write(project, "start api").error["message"]
    assert "readiness probe fails" in message
    assert "not healthy within 0.5s" in message


def test_the_services_own_checks_must_pass_too(project, cluster):
    cluster.run("api")
    keys = 'start_timeout = "1s"\nchecks = [{ command = "exit 2" }]'
    project.configure(cluster.inventory() + cluster.service("api", keys))
    assert "(command: " in write(project, "start api").error["message"]


def test_a_restart_frees_a_statefulset_from_its_crashing_pod(project, cluster):
    cluster.run("api", kind="statefulset", replicas=2)
    cluster.node.play(cluster.name, "api-0", "crash")
    eventually(lambda: cluster.get("statefulsets/api")["status"]["readyReplicas"] == 1)
    project.configure(cluster.inventory() + cluster.service("api", kind="statefulset"))
    assert write(project, "restart api").data["steps"][0]["detail"] == "2/2 ready"


def test_a_change_since_the_plan_makes_it_stale(project, cluster):
    cluster.run("api")
    project.configure(cluster.inventory("api"))

    def planned():
        data = project.call("services", "scale", "api", "3", "--dry-run").data
        return data["changes"], shlex.split(data["command"])[1:]

    changes, command = planned()
    assert changes == {"api": "from 1 pod to 3"}
    cluster.patch("deployments/api", {"spec": {"replicas": 2}})
    assert project.call(*command).error["code"] == "stale_plan"
    assert replicas(cluster) == 2
    assert project.call(*planned()[1]).code == 0


def test_someone_elses_change_meanwhile_is_not_reported_as_done(project, cluster):
    cluster.run("api", "shop:held", replicas=0)
    project.configure(cluster.inventory("api"))
    with ThreadPoolExecutor() as background:
        scaling = background.submit(write, project, "scale api 1")
        eventually(lambda: cluster.pods("api"))
        other = {"spec": {"containers": [{"name": "app", "image": "shop:2"}]}}
        cluster.patch("deployments/api", {"spec": {"template": other}})
    assert scaling.result().code == 7
    assert "someone else changed deployment/api" in scaling.result().error["message"]


def test_an_autoscaler_that_will_overrule_a_count_is_named(project, cluster):
    cluster.run("api", replicas=2)
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5}
    cluster.create("horizontalpodautoscalers", {"metadata": {"name": "load"}, "spec": spec})
    project.configure(cluster.inventory("api"))
    note = "The autoscaler load keeps deployment/api at 2 to 5 pods, and will overrule a count of 1"
    plan = project.call("services", "scale", "api", "1", "--dry-run").data
    assert plan["notes"] == [f"{note} at once."]
    cluster.patch("deployments/api", {"spec": {"replicas": 3}})  # as the autoscaler would
    reply = project.call(*shlex.split(plan["command"])[1:])
    assert (reply.code, replicas(cluster)) == (0, 1)
    assert note in reply.stdout + reply.stderr
    assert "notes" not in write(project, "stop api --dry-run").data
    cluster.create("horizontalpodautoscalers", {"metadata": {"name": "keda-hpa-a"}, "spec": spec})
    assert "will start" in write(project, "stop api --dry-run").data["notes"][0]


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ('extends = "production"', "approve"),
        ('[write]\nallow = ["services.scale"]\nask = ["services.stop"]', "approve"),
        ('[write]\nallow = ["services.*"]', "allow"),
        ('[write]\ndefault = "ask"\ndeny = ["services.stop:api"]', None),
    ],
)
def test_scaling_to_zero_is_judged_as_a_stop(project, cluster, rules, verdict):
    cluster.run("api")
    project.configure(cluster.inventory("api"), f'{rules}\n[read]\nallow = ["*"]')
    assert write(project, "scale api 2 --dry-run").data["policy"] in ("allow", "ask")
    if verdict:
        assert write(project, "scale api 0 --dry-run").data["policy"] == verdict
    assert write(project, "scale api 0").code == (0 if verdict == "allow" else 3)
    assert replicas(cluster) == (0 if verdict == "allow" else 1)


@pytest.mark.parametrize(
    ("kind", "spec", "change", "why"),
    [
        ("deployment", {"paused": True}, "restart api", "paused"),
        ("statefulset", {"updateStrategy": {"type": "OnDelete"}}, "restart api", "OnDelete"),
        (
            "statefulset",
            {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}},
            "stop api",
            "deletes the volumes",
        ),
        ("daemonset", {}, "scale api 2", "no count"),
        ("deployment", {}, "reload api", "no reload"),
    ],
)
def test_what_could_not_work_or_be_undone_is_not_tried(project, cluster, kind, spec, change, why):
    cluster.run("api", kind=kind, spec=spec, wait=False)
    project.configure(cluster.inventory() + cluster.service("api", kind=kind))
    assert why in write(project, change).error["message"]
    assert ("patch", f"{kind}s") not in cluster.changes()


def test_a_missing_right_is_named(project, cluster):
    cluster.run("api")
    project.configure(cluster.inventory("api").replace('"writer"', '"guest"'))
    reply = write(project, "scale api 2")
    assert (reply.code, reply.error["code"], replicas(cluster)) == (4, "forbidden", 1)


ON_A_HOST = """
    [env.prod.hosts]
    here = { local = true, roles = ["jobs"] }
    [services.worker]
    role = "jobs"
    needs = ["api"]
    settle = "0s"
    manager = { kind = "command", start = "touch up", stop = "rm up", status = "test -e up" }
"""


def test_needs_reach_from_a_host_into_the_cluster(project, cluster):
    cluster.run("api", replicas=2)
    project.write("up", "")
    project.configure(cluster.inventory("api") + ON_A_HOST)

    for change in ("stop api", "scale api 0"):
        assert write(project, change).error["code"] == "has_dependents"
    assert write(project, "scale worker 2").error["code"] == "cannot_scale"
    stopped = write(project, "stop api --with-dependents").data["steps"]
    assert [(row["service"], row["host"]) for row in stopped] == [
        *(("worker", "here"), ("api", "cluster"))
    ]
    assert project.call("health").data["root_causes"] == ["api"]
    assert write(project, "start api --with-dependents").data["counts"] == {"done": 2}
    assert (replicas(cluster), (project.root / "up").exists()) == (2, True)


def test_a_cut_link_does_not_end_the_watch(project, cluster):
    cluster.run("api", "shop:held", replicas=0)
    config = cluster.plane.kubeconfig_of("guest")
    with Relay(cluster.plane.port) as link, ThreadPoolExecutor() as background:
        project.write("kube", config.read_text().replace(f":{cluster.plane.port}", f":{link.port}"))
        project.configure(cluster.inventory("api").replace(str(config), "kube"))
        scaling = background.submit(write, project, "scale api 1")

        def is_watching():
            """Before that, the cut could take the answer to the change itself."""
            asked = [each[1:3] for each in cluster.requests()]
            return ("list", "pods") in dropwhile(lambda it: it != ("patch", "deployments"), asked)

        eventually(lambda: cluster.pods("api") and is_watching())
        link.cut()
        cluster.node.release(cluster.name)
        assert scaling.result().data["counts"] == {"done": 1}
