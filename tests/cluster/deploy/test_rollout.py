"""Deploys and rollbacks, judged by what the API server holds afterwards."""

import base64
import json
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.waiting import eventually

KINDS = ("deployment", "statefulset", "daemonset")
NEVER = 'start_timeout = "1h"'  # so only a sign in the pods can end a bad rollout


def password(value):
    return [{"name": "DB_PASSWORD", "value": value}]


@pytest.mark.parametrize("kind", KINDS)
def test_good_bad_good_rollback_ends_on_the_first(api, kind):
    count = 1 if kind == "daemonset" else 2
    api.create(NEVER, kind=kind, replicas=count, image="shop:0")
    first = api.deploy("shop:1").data
    assert (first["result"], first["release"], first["replaces"]) == (
        "deployed",
        "shop:1",
        "shop:0",
    )

    bad = api.deploy("shop:2-crash")
    assert (bad.code, bad.error["code"], bad.data["result"]) == (1, "rolled_back", "rolled_back")
    assert "exit code 3: KeyError" in bad.error["message"]
    assert bad.data["failed"]["log"][-2:] == ["KeyError: 'PAYMENTS_URL'", "shutting down"]
    assert api.running() == [("shop:1", True)] * count

    assert api.deploy("shop:3").code == 0
    assert api.deploy("shop:3").data["result"] == "unchanged"
    assert api.write("rollback").data["release"] == "shop:1"
    assert api.running() == [("shop:1", True)] * count
    assert api.results() == [
        ("shop:1", "done"),
        ("shop:3", "done"),
        ("shop:2-crash", "rolled_back"),
        ("shop:1", "done"),
    ]
    assert api.read("status").data["hosts"][0]["state"] == "serving"
    assert api.write("rollback").data["release"] == "shop:0"
    assert api.write("rollback").error["code"] == "nothing_to_return_to"
    assert api.write("rollback --to shop:2-crash").error["code"] == "release_not_verified"


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_image_is_back_within_30_seconds_of_its_first_pod(api, cluster, kind):
    api.create(NEVER, kind=kind)
    started = cluster.node.started[cluster.name]
    for image, cause in (("shop:crash", "crash loop"), ("shop:unpullable", "cannot pull")):
        with ThreadPoolExecutor() as pool:
            seen, deploy = len(started), pool.submit(api.deploy, image)
            eventually(lambda seen=seen: len(started) > seen)
            first_sign, reply = time.monotonic(), deploy.result()
        seconds = time.monotonic() - first_sign
        print(f"{kind}, {image}: {seconds:.1f} s")
        assert cause in reply.error["message"]
        assert api.running() == [("shop:1", True)]
        assert seconds < 30


def test_a_release_that_dies_while_settling_returns_though_no_revision_is_kept(api):
    api.create(settle="1h", spec={"revisionHistoryLimit": 0})
    assert api.deploy("shop:2-flaky").error["code"] == "rolled_back"
    assert api.running() == [("shop:1", True)]


def test_an_exceeded_progress_deadline_does_not_fail_the_way_back(api, cluster):
    api.create(spec={"progressDeadlineSeconds": 3})
    assert api.deploy("shop:2").code == 0
    api.edit(image="shop:3-unready")
    eventually(lambda: "ProgressDeadlineExceeded" in str(cluster.get(api.what)["status"]))
    assert api.read("status").data["services"][0]["mixed"]
    assert api.write("rollback").data["release"] == "shop:2"
    assert api.running() == [("shop:2", True)]


def test_a_failure_returns_to_the_verified_template_and_not_to_a_broken_edit(api):
    api.create()
    assert api.deploy("shop:2").code == 0
    api.edit(envFrom=[{"secretRef": {"name": "absent"}}])
    reply = api.deploy("shop:3")
    assert "the Secret absent does not exist" in reply.error["message"]
    assert (reply.error["code"], api.running()) == ("rolled_back", [("shop:2", True)])
    assert "envFrom" not in api.container


def test_ready_pods_that_fail_the_services_check_are_never_a_way_back(api, tmp_path):
    broken = tmp_path / "broken"
    api.create(f'start_timeout = "1h"\nchecks = [{{ command = "test ! -e {broken}" }}]')
    assert api.deploy("shop:2").code == 0
    api.edit(image="shop:theirs")
    api.settled()
    assert api.read("run --image shop:3 --dry-run").data["on_failure"] == "shop:theirs"
    broken.touch()
    assert api.read("run --image shop:3 --dry-run").data["on_failure"] == "shop:2"
    assert api.write("run --image shop:3 --ignore-check api --reason hotfix").code == 0
    broken.unlink()
    assert api.deploy("shop:4").code == 0
    assert api.write("rollback").data["release"] == "shop:2"


def test_dropping_old_runs_keeps_the_way_back_and_the_last_migration(api, cluster):
    api.create('deploy = { migrate = ["./migrate"] }')
    assert api.deploy("shop:2").code == 0
    what = "configmaps/opscli-deployment-api"
    document = json.loads(cluster.get(what)["data"]["app.json"])
    idle = document["runs"][0] | {"adopts": False, "migration": None, "result": "failed"}
    document["runs"] += [idle | {"id": str(number)} for number in range(100)]
    cluster.patch(what, {"data": {"app.json": json.dumps(document)}})
    assert api.write("rollback").data["release"] == "shop:1"
    assert len(json.loads(cluster.get(what)["data"]["app.json"])["runs"]) == 100
    assert api.deploy("shop:2").data["migration"] == "applied_earlier"


def test_with_nothing_healthy_to_return_to_it_says_so(api):
    api.create(image="shop:1-crash")
    reply = api.deploy("shop:2-oom")
    assert (reply.code, reply.data["result"]) == (1, "failed")
    assert "not healthy either" in reply.data["not_returned"]["api"]
    assert api.deploy("shop:3").code == 0
    assert api.write("rollback").error["code"] == "nothing_to_return_to"


@pytest.mark.parametrize("kind", KINDS[:2])
def test_rollback_restores_the_template_and_no_value_is_shown_or_stored(api, cluster, kind):
    api.create(kind=kind, container={"env": password("first-hunter2")})
    replies = [api.deploy("shop:2")]
    api.edit(env=password("second-hunter2"))
    api.settled()
    replies += [api.read("rollback --dry-run"), api.write("rollback")]
    assert "containers.app.env.DB_PASSWORD" in replies[1].data["notes"][0]
    assert (api.container["image"], api.container["env"]) == ("shop:1", password("first-hunter2"))
    replies += [api.read("status"), api.read("history")]
    assert "hunter2" not in str([replies, cluster.get("configmaps"), api.project.audit_records()])


def test_an_edit_during_the_rollout_is_left_alone(api):
    api.create(NEVER)
    with ThreadPoolExecutor() as pool:
        deploy = pool.submit(api.deploy, "shop:2-held")
        eventually(lambda: api.container["image"] == "shop:2-held")
        api.edit(image="shop:theirs")
    assert (deploy.result().code, deploy.result().error["code"]) == (1, "superseded")
    assert api.container["image"] == "shop:theirs"


def test_companions_move_together_and_return_together(api, project, cluster):
    cluster.run("api")
    cluster.run("worker")
    own = cluster.service("api", 'deploy = { with = ["worker"], migrate = ["./migrate"] }')
    project.configure(cluster.inventory() + own + cluster.service("worker", 'needs = ["api"]'))
    assert api.deploy("shop:2").code == 0
    assert api.running() == api.running("worker") == [("shop:2", True)]
    assert len(api.migrations()) == 1

    container = {"name": "app", "image": "shop:2", "envFrom": [{"configMapRef": {"name": "own"}}]}
    cluster.create("configmaps", {"metadata": {"name": "own"}})
    template = {"spec": {"containers": [container]}}
    cluster.patch("deployments/worker", {"spec": {"template": template}})
    assert project.call("--write", "services", "restart", "--env", "prod", "worker").code == 0
    cluster.delete("configmaps/own")
    reply = api.deploy("shop:3")
    assert (reply.error["code"], reply.data["failed"]["step"]) == ("rolled_back", "roll out worker")
    assert api.running() == api.running("worker") == [("shop:2", True)]


def test_a_history_of_another_version_is_refused(api, cluster):
    api.create()
    data = {"app.json": json.dumps({"v": 2, "runs": "elsewhere"})}
    cluster.create("configmaps", {"metadata": {"name": "opscli-deployment-api"}, "data": data})
    assert api.deploy("shop:2").error["code"] == "newer_format"
    assert api.container["image"] == "shop:1"


class _Mirroring(BaseHTTPRequestHandler):
    """An admission webhook that sends each image through a mirror."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        image = request["object"]["spec"]["template"]["spec"]["containers"][0]["image"]
        value = f"mirror.test/{image.removeprefix('mirror.test/')}"
        patch = [
            {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": value}
        ]
        review["response"] = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        review["response"]["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def mirroring(cluster):
    plane, tls = cluster.plane, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.ca, plane.key)
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mirroring) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]}
        hook = {
            "name": "mirror.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.name}},
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(plane.ca.read_bytes()).decode(),
            },
        }
        plane.request("POST", path, {"metadata": {"name": cluster.name}, "webhooks": [hook]})
        yield
        plane.request("DELETE", f"{path}/{cluster.name}")
        server.shutdown()


def test_an_image_that_admission_rewrites_is_still_turned_and_rolled_back(api, mirroring):
    api.create(NEVER, image="shop:0")
    eventually(lambda: api.edit() or api.container["image"] == "mirror.test/shop:0")
    api.settled()
    assert "rewrote the image" in api.deploy("shop:1").stdout
    assert api.deploy("shop:2-crash").data["result"] == "rolled_back"
    assert api.container["image"] == "mirror.test/shop:1"
    assert api.deploy("shop:3").code == 0
    for tag in "10":
        assert api.write("rollback").code == 0
        assert api.container["image"] == f"mirror.test/shop:{tag}"
