"""A real kubelet and containerd, in a virtual machine: `make test-containers`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.containers import NODE, UNPULLABLE, in_prod, node_is_ready
from tests.support.databases import series
from tests.support.waiting import eventually

pytestmark = pytest.mark.containers

PATIENCE = 300
GOOD, CRASH = "localhost/shop:1", "localhost/shop:crash"
PASSWORD = "tr0ub4dor-and-3"
SERVING = {"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 2, "timeoutSeconds": 30}}


def shell(script):
    return {"command": ["sh", "-c", script]}


@pytest.fixture
def api(project, pods):
    """Runs the workload `api`, and declares it."""

    def run(image=GOOD, container=(), pod=(), keys="", kind="deployment", replicas=1):
        pod = {"terminationGracePeriodSeconds": 1, "enableServiceLinks": False, **dict(pod)}
        parts = {"container": dict(container), "pod": pod}
        pods.run("api", image, kind=kind, replicas=replicas, wait=False, **parts)
        keys = f'start_timeout = "{PATIENCE}s"\n{keys}'
        project.configure(pods.inventory() + pods.service("api", keys, kind, settle="3s"))

    return run


def health_says(project, words):
    """The first report whose summary has these words."""
    deadline = time.monotonic() + PATIENCE
    while words not in (reply := in_prod(project, "health", "check")).data["summary"]:
        assert time.monotonic() < deadline, reply.stdout
        time.sleep(1)
    print(reply.stdout)
    assert len(reply.stdout) < 2000
    return reply


def healthy(project):
    health_says(project, "The check passes")


def running(pods):
    """The image of each pod that is ready, by the pod's uid."""
    return {
        pod["metadata"]["uid"]: pod["spec"]["containers"][0]["image"]
        for pod in pods.pods("api")
        if any(each["ready"] for each in pod["status"].get("containerStatuses", ()))
    }


def probe(kind, **how):
    return {f"{kind}Probe": {**how, "periodSeconds": 3, "timeoutSeconds": 30}}


HUNGRY = shell("sleep 2; exec dd if=/dev/zero of=/dev/null bs=200M count=1")
ABSENT_PAGE = {"path": "/absent", "port": 8080}
FROM_SECRET = {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}]}
CAUSES = {
    "crash": (
        {"image": CRASH},
        "app is in a crash loop with exit code 3: KeyError: 'PAYMENTS_URL'",
    ),
    "init": (
        {"pod": {"initContainers": [{"name": "setup", "image": CRASH}]}},
        "setup is in a crash loop with exit code 3: KeyError: 'PAYMENTS_URL'",
    ),
    "oom": (
        {"container": HUNGRY | {"resources": {"limits": {"memory": "32Mi"}}}},
        "app was OOMKilled at its memory limit of 32Mi",
    ),
    "no-program": (
        {"container": {"command": ["/bin/absent"]}},
        'cannot start: exec: "/bin/absent"',
    ),
    "image": ({"image": UNPULLABLE}, f"cannot pull the image {UNPULLABLE}: dial tcp"),
    "readiness": (
        {"container": probe("readiness", httpGet=ABSENT_PAGE)},
        "its readiness probe fails: HTTP probe failed with statuscode: 404",
    ),
    "liveness": (
        {"container": probe("liveness", httpGet=ABSENT_PAGE)},
        "app is restarted because its liveness probe fails: HTTP probe failed with statuscode: 404",
    ),
    "unschedulable": (
        {"container": {"resources": {"requests": {"cpu": "900"}}}},
        "cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu",
    ),
    "secret": ({"container": FROM_SECRET}, "the Secret db does not exist"),
    "configmap": (
        {
            "pod": {"volumes": [{"name": "settings", "configMap": {"name": "api-settings"}}]},
            "container": {"volumeMounts": [{"name": "settings", "mountPath": "/settings"}]},
        },
        "the ConfigMap api-settings does not exist",
    ),
}


@pytest.mark.parametrize("case", CAUSES)
def test_health_names_the_cause(project, api, case):
    workload, cause = CAUSES[case]
    api(**workload)
    reply = health_says(project, cause)
    assert (reply.code, reply.data["root_causes"]) == (1, ["api"])


def test_health_names_a_quota(project, pods, api):
    pods.create("resourcequotas", {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "1"}}})
    eventually(lambda: pods.get("resourcequotas/few")["status"])
    api(replicas=2)
    assert health_says(project, "pods cannot be created: exceeded quota: few").code == 1


def test_logs_hold_the_previous_run_and_no_variable(project, pods, api):
    twice = "test -e /state/ran && { echo again $DB_PASSWORD; exec sleep 9999; }"
    container = shell(f"{twice}; touch /state/ran; echo first $DB_PASSWORD; exit 3")
    container["env"] = [{"name": "DB_PASSWORD", "value": PASSWORD}]
    container["volumeMounts"] = [{"name": "state", "mountPath": "/state"}]
    api(container=container, pod={"volumes": [{"name": "state", "emptyDir": {}}]})
    health_says(project, "1 warning from api")

    def lines():
        return [each["text"] for each in in_prod(project, "services", "logs", "api").data["lines"]]

    eventually(lambda: len(lines()) > 1, PATIENCE)
    assert lines() == ["first ${DB_PASSWORD}", "again ${DB_PASSWORD}"]
    assert not pods.changes()


@pytest.mark.parametrize("kind", ["deployment", "statefulset"])
def test_restart_scale_stop_and_start_end_when_the_pods_have(project, pods, api, kind):
    def change(*words):
        reply = in_prod(project, "--write", "services", *words)
        assert reply.code == 0, reply
        return running(pods)

    api(container=SERVING, kind=kind)
    healthy(project)
    before, after = running(pods), change("restart", "api")
    assert len(after) == 1
    assert after.keys().isdisjoint(before)
    assert len(change("scale", "api", "2")) == 2
    change("stop", "api")
    # A kubelet reports that a pod has ended a little before it removes it.
    assert {pod["status"]["phase"] for pod in pods.get("pods")["items"]} <= {"Succeeded", "Failed"}
    assert len(change("start", "api")) == 2


def test_an_action_runs_in_a_pod(project, pods, api):
    def action(name, script):
        declared = 'description = "A test"\neffect = "read"\nservice = "api"\n'
        return f"[actions.{name}]\n{declared}command = {json.dumps(['sh', '-c', script])}\n"

    actions = action("where", "hostname; echo $DB_PASSWORD") + action("fail", "echo no >&2; exit 4")
    api(container={"env": [{"name": "DB_PASSWORD", "value": PASSWORD}]}, keys=actions)
    healthy(project)
    reply = in_prod(project, "actions", "run", "where")
    assert reply.code == 0, reply
    assert reply.data["hosts"][0]["stdout"] == f"{pods.pod_names('api')[0]}\n${{DB_PASSWORD}}\n"
    failed = in_prod(project, "actions", "run", "fail")
    assert (failed.code, failed.data["hosts"][0]["exit"]) == (1, 4)


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_database_is_reached_through_a_pod(project, guest, pods, api, database, engine):
    """The pod relays to a real server outside the guest."""
    port = database.server.port
    api(container=shell(f"nc -ll -p 6001 -e nc 127.0.0.1 {port}"), pod={"hostNetwork": True})
    healthy(project)
    spec = {"selector": {"app": "api"}, "ports": [{"port": 6000, "targetPort": 6001}]}
    pods.create("services", {"metadata": {"name": "sql"}, "spec": spec})
    inventory = database.inventory().replace(f":{port}/", ":6000/")
    inventory = inventory.replace("url =", 'via = "cluster:service/sql"\nurl =')
    project.configure(inventory + pods.table("dev"))
    wide = f"SELECT repeat('x', 80) AS x, n FROM ({series(engine, 5000)}) s"
    limits = ("--limit", "5000", "--max-bytes", "1MB", "--timeout", "60s")
    with guest.vm.reaching(port):
        reply = project.call("db", "query", wide, *limits)
    assert sorted(row[1] for row in reply.data["rows"]) == list(range(1, 5001))
    assert project.call("db", "query", "SELECT 1", *limits).code == 6
    assert not pods.changes()


def deploy(project, image):
    return in_prod(project, "--write", "deploy", "run", "api", "--image", image)


def shows_trouble(pod):
    return any(
        each["restartCount"]
        or "terminated" in each["state"]
        or "Pull" in each["state"].get("waiting", {}).get("reason", "")
        for each in pod["status"].get("containerStatuses", ())
    )


@pytest.mark.parametrize("kind", ["deployment", "statefulset"])
@pytest.mark.parametrize(("image", "cause"), [(CRASH, "exit code 3"), (UNPULLABLE, "cannot pull")])
def test_a_bad_image_is_turned_back(project, pods, api, kind, image, cause):
    def first_sign():
        new = [pod for pod in pods.pods("api") if pod["spec"]["containers"][0]["image"] == image]
        time.sleep(0.2)
        return any(map(shows_trouble, new)) and time.monotonic() - 0.2

    api(container=SERVING, kind=kind)
    healthy(project)
    with ThreadPoolExecutor() as pool:
        sign = pool.submit(eventually, first_sign, PATIENCE)
        reply = deploy(project, image)
        print(f"back {time.monotonic() - sign.result():.1f} s after the first sign")
    assert (reply.error["code"], cause in reply.error["message"]) == ("rolled_back", True), reply
    assert list(running(pods).values()) == [GOOD]
    assert len(pods.pods("api")) == 1


def test_a_migration_runs_once_from_the_new_image_and_a_rollback_returns(project, pods, api):
    api(container=SERVING, keys='deploy = { migrate = ["test $TAG = 2"] }')
    healthy(project)
    for image, migration in ((CRASH, "failed"), (UNPULLABLE, "not_started")):
        reply = deploy(project, image)
        assert (reply.code, reply.data["migration"]) == (1, migration), reply
        assert list(running(pods).values()) == [GOOD]
    reply = deploy(project, "localhost/shop:2")
    assert (reply.code, reply.data["migration"]) == (0, "applied"), reply
    assert list(running(pods).values()) == ["localhost/shop:2"]
    assert deploy(project, "localhost/shop:2").data["result"] == "unchanged"
    assert in_prod(project, "--write", "deploy", "rollback", "api").code == 0
    assert list(running(pods).values()) == [GOOD]
    assert pods.changes().count(("create", "jobs")) == 3


def test_health_names_a_node_that_is_not_ready(project, guest, pods, api):
    api()
    healthy(project)
    guest.vm.ssh("systemctl stop kubelet")
    try:
        assert health_says(project, f"the node {NODE} is not ready").code == 1
    finally:
        guest.vm.ssh("systemctl start kubelet")
        eventually(lambda: node_is_ready(pods.plane), PATIENCE)
