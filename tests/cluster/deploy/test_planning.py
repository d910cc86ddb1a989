"""What a plan shows and pins, and what is refused before anything changes."""

import pytest
import yaml

from tests.agents.test_mcp import YES, call, drive
from tests.cluster.deploy.conftest import MIGRATE
from tests.support.waiting import eventually

OFFLINE = """
project = "shop"
[env.prod.cluster]
context = "nowhere"
namespace = "shop"
kubeconfig = "/dev/null"
[services.api]
manager = { kind = "kubernetes", workload = "deployment/api" }
"""


def test_without_write_the_audit_log_shows_only_reads(api, cluster):
    api.create(MIGRATE)
    for line in ("run --image shop:2", "rollback", "unlock", "resolve --migration applied"):
        assert api.read(line).error["code"] == "write_required"
        assert api.read(f"{line} --explain").code == 0
        api.write(f"{line} --dry-run")
    assert api.read("status").data["services"][0]["release"] == "shop:1"
    assert api.read("history").data["history"] == []
    steps = [step["summary"] for step in api.read("run --image shop:2 --dry-run").data["steps"]]
    assert "Change deployment/api from shop:1 to shop:2" in steps[2]
    assert {each[:2] for each in cluster.requests()} == {("reader", "get"), ("reader", "list")}


def test_a_change_since_the_plan_makes_it_stale(api, project, cluster):
    api.create()
    changes = (
        lambda: api.edit(env=[{"name": "MODE", "value": "new"}]),
        lambda: cluster.patch(api.what, {"spec": {"replicas": 2}}),
        lambda: api.edit(image="shop:theirs"),
    )
    for change in changes:
        command = api.pinned("run --image shop:2")
        change()
        api.settled()
        reply = project.call(*command)
        assert (reply.code, reply.error["code"]) == (3, "stale_plan")
    assert not cluster.changes()
    command = api.pinned("run --image shop:2")
    assert project.call(*command).data["result"] == "deployed"
    assert project.call(*command).data["result"] == "unchanged"
    command = api.pinned("rollback")
    assert project.call(*command).data["release"] == "shop:theirs"
    assert project.call(*command).data["result"] == "unchanged"


def test_an_autoscalers_count_does_not_make_a_plan_stale(api, project, cluster):
    api.create()
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"}
    spec = {"scaleTargetRef": target, "maxReplicas": 5}
    cluster.create("horizontalpodautoscalers", {"metadata": {"name": "api"}, "spec": spec})
    command = api.pinned("run --image shop:2")
    cluster.patch(api.what, {"spec": {"replicas": 3}})
    assert project.call(*command).code == 0
    assert api.running() == [("shop:2", True)] * 3


def test_the_roles_that_doctor_prints_suffice_and_reach_no_other_configmap(api, project, cluster):
    cluster.run("api")
    cluster.create("configmaps", {"metadata": {"name": "settings"}})
    table = cluster.table(context="guest", write_context="guest")
    project.configure(f'project = "shop"\n{table}{cluster.service("api", MIGRATE)}')
    for role in yaml.safe_load_all(project.call("doctor").data["roles"]["prod"]):
        cluster.bind("guest", role)
    eventually(lambda: api.deploy("shop:2").code == 0)
    assert api.write("rollback").code == 0
    assert not cluster.get("leases")["items"]
    assert not cluster.plane.answers(cluster.path("configmaps/settings"), user="guest")


def test_over_mcp_a_person_is_shown_both_images(api, project):
    api.create()
    questions = []

    async def answer(_, asked):
        questions.append(asked.message)
        return YES

    async def scenario(client):
        asked = {"env": "prod", "service": "api"}
        done = await call(client, "deploy_write", verb="run", image="shop:2", **asked)
        assert done["result"] == "deployed"
        runs = await call(client, "deploy", verb="history", **asked)
        assert runs["history"][0]["release"] == "shop:2"

    drive(project, scenario, write=True, answer=answer)
    assert "from shop:1 to shop:2" in questions[0]


def test_a_workload_with_an_owner_is_refused_and_one_from_helm_is_pointed_out(api, cluster):
    api.create()
    owners = {
        ("annotations", "argocd.argoproj.io/tracking-id"): "Argo CD application shop",
        ("labels", "argocd.argoproj.io/instance"): "Argo CD application shop",
        ("labels", "kustomize.toolkit.fluxcd.io/name"): "Flux Kustomization shop",
        ("labels", "helm.toolkit.fluxcd.io/name"): "Flux HelmRelease shop",
    }
    for (where, key), owner in owners.items():
        value = "shop:apps/Deployment:shop/api" if where == "annotations" else "shop"
        cluster.patch(api.what, {"metadata": {where: {key: value}}})
        for reply in (api.deploy("shop:2"), api.read("rollback --dry-run")):
            assert (reply.code, reply.error["code"]) == (3, "owned_elsewhere")
            assert owner in reply.error["message"]
        cluster.patch(api.what, {"metadata": {where: {key: None}}})
    assert not cluster.changes()
    cluster.patch(api.what, {"metadata": {"annotations": {"meta.helm.sh/release-name": "shop"}}})
    assert "the Helm release shop" in api.read("run --image shop:2 --dry-run").data["notes"][0]


def test_an_owner_is_also_known_by_its_field_manager_or_its_reference(api, cluster):
    api.create()
    owner = cluster.create("configmaps", {"metadata": {"name": "main"}})["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "main", "uid": owner["uid"]}
    cluster.patch(api.what, {"metadata": {"ownerReferences": [reference | {"controller": True}]}})
    assert api.deploy("shop:2").error["owner"] == "the ConfigMap main"
    marked = {"ownerReferences": None, "labels": {"app.kubernetes.io/instance": "shop"}}
    cluster.patch(f"{api.what}?fieldManager=argocd-controller", {"metadata": marked})
    assert api.deploy("shop:2").error["owner"] == "the Argo CD application shop"
    assert not cluster.changes()


def test_a_workload_that_would_not_roll_is_refused(api, cluster):
    api.create()
    for spec, code in (({"paused": True}, "rollout_held"), ({"replicas": 0}, "service_stopped")):
        cluster.patch(api.what, {"spec": spec})
        assert api.deploy("shop:2").error["code"] == code
    assert api.container["image"] == "shop:1"


def test_a_failing_dependency_blocks_a_deploy_but_not_a_rollback(api, project, cluster):
    cluster.run("api")
    cluster.run("cache", "cache:crash")
    project.configure(cluster.inventory("cache") + cluster.service("api", 'needs = ["cache"]'))
    assert api.deploy("shop:2").error["code"] == "dependency_down"
    assert api.write("run --image shop:2 --ignore-check cache --reason hotfix").code == 0
    assert api.write("rollback").data["release"] == "shop:1"


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ([], "image_required"),
        (["--artifact", "api.tar"], "image_required"),
        (["--image", "shop:2", "--skip-host", "web1"], "not_for_a_cluster"),
        (["--image", "shop:2 --privileged"], "bad_image"),
        (["--image", "https://registry.example.com/shop"], "bad_image"),
        (["--image", "shop@sha256:abc"], "bad_image"),
        (["--image", "shop:2", "--ignore-check", "api"], "reason_required"),
    ],
)
def test_bad_usage_exits_2_before_the_cluster_is_reached(project, words, code):
    project.configure(OFFLINE)
    reply = project.call("--write", "deploy", "run", "--env", "prod", "api", *words)
    assert (reply.code, reply.error["code"]) == (2, code)


@pytest.mark.parametrize(
    "image", ["shop", "localhost:5000/a/b_c:v1.2-RC", f"r.example.com/shop:1@sha256:{'a' * 64}"]
)
def test_explain_needs_no_cluster(project, image):
    project.configure(OFFLINE)
    reply = project.call("deploy", "run", "api", "--image", image, "--explain")
    assert f"Set deployment/api to {image}." in reply.data["explanation"][0]


def test_a_setting_for_hosts_is_refused_and_not_ignored(project):
    project.write("opscli.toml", OFFLINE + 'deploy = { prepare = ["make"] }')
    assert (
        "deploy.prepare is for hosts" in project.call("--write", "policy", "trust", "--yes").stderr
    )
