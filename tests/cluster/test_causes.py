import pytest

from opscli.cluster.causes import causes_of
from opscli.cluster.client import reader
from opscli.cluster.objects import WORKLOADS
from opscli.cluster.workloads import of_present_template, pods_of
from tests.support.waiting import eventually


@pytest.fixture
def client(project, cluster, open_access):
    project.configure(cluster.inventory())
    return reader(open_access())


def causes(client, kind="deployment", **options):
    workload = client.get(WORKLOADS[kind], "api")
    found = causes_of(client, pods_of(client, workload), workload, **options)
    return [each for each in found if each.kind != "starting"]


LIMITED = {"resources": {"limits": {"memory": "32Mi"}}}
FROM_SECRET = {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}]}
MOUNTED = {"volumes": [{"name": "settings", "configMap": {"name": "api-settings"}}]}
BAD_INIT = {"initContainers": [{"name": "setup", "image": "shop:crash"}]}
CRASH = "is in a crash loop with exit code 3: KeyError: 'PAYMENTS_URL'"


@pytest.mark.parametrize(
    ("image", "parts", "text"),
    [
        ("shop:crash", {}, f"app {CRASH}"),
        ("shop:1", {"pod": BAD_INIT}, f"setup {CRASH}"),
        ("shop:oom", {"container": LIMITED}, "app was OOMKilled at its memory limit of 32Mi"),
        ("shop:unpullable", {}, "cannot pull the image shop:unpullable: not found"),
        (
            "shop:unstartable",
            {},
            'app cannot start: exec: "/bin/absent": stat /bin/absent: no such file or directory: '
            "unknown",
        ),
        ("shop:unready", {}, "its readiness probe fails: HTTP probe failed with statuscode: 503"),
        (
            "shop:unlive",
            {},
            'app is restarted because its liveness probe fails: Get "http://POD:8080/live": '
            "connection refused",
        ),
        ("shop:1", {"container": FROM_SECRET}, "the Secret db does not exist"),
        ("shop:1", {"pod": MOUNTED}, "the ConfigMap api-settings does not exist"),
    ],
)
def test_pods_with_one_cause_are_one_line(cluster, client, image, parts, text):
    cluster.run("api", image, replicas=3, **parts)
    assert list(map(str, causes(client))) == [f"3 pods: {text}"]


def test_the_scheduler_says_why_a_pod_has_no_node(cluster, client):
    cluster.run("api", container={"resources": {"requests": {"cpu": "900"}}}, wait=False)
    (cause,) = eventually(lambda: causes(client))
    assert cause.kind == "unschedulable"
    assert "Insufficient cpu" in cause.text


@pytest.mark.parametrize("kind", ["deployment", "statefulset"])
def test_a_quota_is_named(cluster, client, kind):
    cluster.create("resourcequotas", {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "1"}}})
    eventually(lambda: cluster.get("resourcequotas/few")["status"])
    cluster.run("api", kind=kind, replicas=2, wait=False)
    (cause,) = eventually(lambda: causes(client, kind))
    assert cause.text.startswith("pods cannot be created: exceeded quota: few")


def test_a_node_that_is_not_ready_is_named_without_the_right_to_see_nodes(cluster, client):
    cluster.node.add(cluster.name, reserved=True)
    cluster.run("api", replicas=2, pod={"nodeName": cluster.name})
    cluster.node.fail(cluster.name)
    expected = [f"2 pods: the node {cluster.name} is not ready"]
    eventually(lambda: list(map(str, causes(client))) == expected)


def test_no_log_is_read_where_logs_are_withheld(cluster, client):
    cluster.run("api", "shop:crash")
    assert causes(client, logs=False)[0].text == "app is in a crash loop with exit code 3"
    assert not [each for each in cluster.requests() if each[2] == "pods/log"]


@pytest.mark.parametrize("kind", WORKLOADS)
def test_current_pods_are_those_of_the_present_template(cluster, client, kind):
    cluster.run("api", kind=kind)
    changed = {"spec": {"containers": [{"name": "app", "image": "shop:unready"}]}}
    cluster.patch(f"{kind}s/api", {"spec": {"template": changed}})

    def current():
        workload = client.get(WORKLOADS[kind], "api")
        return of_present_template(client, workload, pods_of(client, workload))

    pods = eventually(current)
    assert [pod.spec.containers[0].image for pod in pods] == ["shop:unready"]
