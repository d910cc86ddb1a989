"""`services status`, `services logs` and `health` for services in a cluster."""

import time

from tests.support.databases import unused_port
from tests.support.waiting import eventually

LIMITED = {"resources": {"limits": {"memory": "64Mi"}}}


def test_status_covers_each_kind_of_workload_and_lists_no_pods_while_all_is_well(project, cluster):
    kinds = {"api": "deployment", "web": "deployment", "db": "statefulset", "agent": "daemonset"}
    for name, kind in kinds.items():
        cluster.run(name, kind=kind, replicas=1 if kind == "daemonset" else 2)
    services = "".join(cluster.service(name, kind=kind) for name, kind in kinds.items())
    project.configure(cluster.inventory() + services)

    rows = project.call("services", "status").data["services"]

    assert rows[0] == {
        "name": "api",
        "host": "cluster",
        "state": "running",
        "detail": "2/2 ready",
        "ready": 2,
        "replicas": 2,
    }
    assert {row["state"] for row in rows} == {"running"}
    assert sorted(each[2] for each in cluster.requests()) == [
        *("daemonsets", "deployments", "statefulsets")
    ]


def test_status_tells_failed_stopped_and_missing_apart(project, cluster):
    cluster.run("api", "shop:crash")
    cluster.run("idle", replicas=0)
    project.configure(cluster.inventory("api", "idle", "gone"))
    reply = project.call("services", "status")
    rows = {row["name"]: row for row in reply.data["services"]}
    assert reply.code == 0
    assert [row["state"] for row in rows.values()] == ["failed", "stopped", "missing"]
    assert "exit code 3" in rows["api"]["detail"]


def test_health_names_the_killed_container_as_the_cause_of_an_outage(project, cluster):
    cluster.run("cache", "shop:oom", replicas=20, container=LIMITED)
    cluster.run("api", "shop:unready")
    project.configure(cluster.inventory("cache") + cluster.service("api", 'needs = ["cache"]'))
    reply = project.call("health")
    assert reply.code == 1
    assert reply.data["root_causes"] == ["cache"]
    assert reply.data["summary"] == (
        "cache is down (app was OOMKilled at its memory limit of 64Mi); api fails because of it."
    )
    assert "20 pods: app was OOMKilled" in reply.data["checks"][0]["detail"]
    hinted = reply.error["hint"].partition("opscli ")[2].split()
    assert project.call(*hinted).data["lines"]


def test_a_workload_that_fails_in_many_ways_is_reported_in_under_2_kb(project, cluster):
    cluster.run("api", f"registry.example.com/{'team/' * 30}shop:1", replicas=6, container=LIMITED)
    pods = cluster.pod_names("api")
    ways = ("crash", "oom", "unpullable", "unready", "unlive")
    for pod, behaviour in zip(pods, ways, strict=False):
        cluster.node.play(cluster.name, pod, behaviour)
    eventually(lambda: cluster.get("deployments/api")["status"]["readyReplicas"] == 1)
    cluster.node.say(cluster.name, pods[0], f"ValueError: {'long ' * 900}", previous=True)
    project.configure(cluster.inventory("api"))

    reply = project.call("health")

    assert reply.data["summary"].startswith("api is failing (")
    assert reply.data["checks"][-1]["detail"].endswith("(and 2 more causes)")
    assert len((reply.stdout + reply.stderr).encode()) < 2000


def test_a_container_that_died_and_is_ready_again_is_a_warning(project, cluster):
    cluster.run("api")
    project.configure(cluster.inventory("api"))
    assert project.call("health").data["status"] == "ok"
    cluster.node.play(cluster.name, *cluster.pod_names("api"), "recovered")
    eventually(lambda: project.call("health").data["status"] == "warning")
    assert "restarted with exit code 3" in project.call("health").data["checks"][0]["detail"]


def test_a_cluster_out_of_reach_is_the_one_root_cause(project, cluster):
    config = cluster.plane.kubeconfig_of("guest")
    project.write("kube", config.read_text().replace(str(cluster.plane.port), str(unused_port())))
    project.configure(cluster.inventory("api", "web").replace(str(config), "kube"))
    assert project.call("health").data["root_causes"] == ["cluster"]
    assert project.call("services", "status").code == 6


def test_another_workloads_pods_with_the_same_labels_do_not_count(project, cluster):
    cluster.run("api")
    stray = {"containers": [{"name": "app", "image": "shop:crash"}]}
    cluster.create("pods", {"metadata": {"name": "stray", "labels": {"app": "api"}}, "spec": stray})
    eventually(lambda: cluster.get("pods/stray")["status"].get("containerStatuses"))
    project.configure(cluster.inventory("api"))
    assert project.call("health").data["status"] == "ok"


def test_logs_of_all_pods_are_merged_by_time(project, cluster):
    cluster.run("api", replicas=2)
    pods, start = cluster.pod_names("api"), time.time() + 1
    for number in range(6):
        cluster.node.say(cluster.name, pods[number % 2], f"line {number}", at=start + number / 10)
    project.configure(cluster.inventory("api"))

    def lines(*options):
        return project.call("services", "logs", "api", *options).data["lines"]

    assert [row["text"] for row in lines("--lines", "2")] == [f"line {n}" for n in range(2, 6)]
    assert [row["source"] for row in lines("--grep", "[14]$", "--lines", "1")] == [
        f"{pods[1]}/app",
        f"{pods[0]}/app",
    ]


def test_logs_leave_out_what_is_older_than_since(project, cluster):
    cluster.run("api")
    cluster.node.say(cluster.name, *cluster.pod_names("api"), "long ago", at=time.time() - 7200)
    project.configure(cluster.inventory("api"))
    assert "long ago" in project.call("services", "logs", "api").stdout
    assert "long ago" not in project.call("services", "logs", "api", "--since", "1h").stdout


def test_logs_show_a_crashed_containers_previous_run_once(project, cluster):
    cluster.run("api", pod={"initContainers": [{"name": "setup", "image": "shop:crash"}]})
    project.configure(cluster.inventory("api"))
    rows = project.call("services", "logs", "api", "--grep", "^KeyError").data["lines"]
    assert [row["source"].partition("/")[2] for row in rows] == ["setup (previous run)"]


def test_a_log_over_the_byte_limit_still_ends_with_its_newest_line(project, cluster):
    cluster.run("api")
    cluster.node.say(cluster.name, *cluster.pod_names("api"), *["x " * 10_000] * 60, "the newest")
    project.configure(cluster.inventory("api"))
    data = project.call("services", "logs", "api").data
    assert (data["lines"][-1]["text"], data["truncated"]) == ("the newest", True)


def test_no_literal_variable_or_credential_is_shown(project, cluster):
    values = {"DB_PASSWORD": "hunter2", "UPSTREAM": "pay.internal.example"}
    env = [{"name": name, "value": value} for name, value in values.items()]
    cluster.run("api", "shop:crash", container={"env": env})
    hidden = [*values.values(), cluster.plane.tokens["reader"], "from-a-secret-9"]
    said = "OSError: {} at {} as {} with token={}".format(*hidden)
    cluster.node.say(cluster.name, *cluster.pod_names("api"), said, previous=True)
    project.configure(cluster.inventory("api"))

    for command in ("health", "services status", "services logs api"):
        reply = project.call(*command.split(), "--verbose")
        assert "OSError: ${DB_PASSWORD} at ${UPSTREAM} as [redacted]" in reply.stdout
        assert not [each for each in hidden if each in reply.stdout + reply.stderr]
    assert not project.call("services", "logs", "api", "--grep", "hunter").data["lines"]


def test_a_literal_variable_is_hidden_also_where_a_log_has_escaped_it(project, cluster):
    cluster.run("api", container={"env": [{"name": "SEED", "value": 'Zq"x/7&é+Wk'}]})
    escaped = (r"Zq\"x/7&\u00e9+Wk", r"Zq\"x/7\u0026é+Wk", "Zq%22x%2F7%26%C3%A9%2BWk")
    cluster.node.say(cluster.name, *cluster.pod_names("api"), *(f"got {x}" for x in escaped))
    project.configure(cluster.inventory("api"))
    rows = project.call("services", "logs", "api", "--grep", "^got").data["lines"]
    assert [row["text"] for row in rows] == ["got ${SEED}"] * 3


def test_where_no_container_has_started_logs_say_so_and_health_sends_no_one_there(project, cluster):
    cluster.run("api", "shop:unpullable")
    project.configure(cluster.inventory("api"))
    assert "No container of deployment/api" in project.call("services", "logs", "api").stdout
    assert project.call("health").error["hint"].startswith("Check the image's name")


def test_a_daemonset_that_suits_no_node_is_not_told_to_start(project, cluster):
    cluster.run("gpu", kind="daemonset", replicas=0, pod={"nodeSelector": {"gpu": "yes"}})
    project.configure(cluster.inventory() + cluster.service("gpu", kind="daemonset"))
    assert "no node suits it" in project.call("health").data["summary"]
    refusal = project.call("--write", "deploy", "run", "--env", "prod", "gpu", "--image", "shop:2")
    assert "No node suits it" in refusal.error["hint"]


def test_deploy_status_of_many_services_names_only_those_in_trouble(project, cluster):
    for name in "abcd":
        cluster.run(name)
    cluster.run("api", "shop:crash")
    project.configure(cluster.inventory(*"abcd", "api"))
    summary = project.call("deploy", "status").data["summary"]
    assert summary == "api runs shop:crash, with 0/1 ready. 4 other services serve."


def test_health_quotes_no_log_that_the_policy_withholds(project, cluster):
    cluster.run("api", "shop:crash")
    project.configure(cluster.inventory("api"), '[read]\nallow = ["*"]\ndeny = ["services.logs"]')
    reply = project.call("health")
    assert "exit code 3" in reply.stdout
    assert "KeyError" not in reply.stdout + reply.stderr
