"""A namespace of its own for each test, in a real control plane with a stand-in node.

    def test_names_a_crash(project, cluster):
        cluster.run("api", "shop:1-crash", replicas=2)    # see stand_in_node.py for the tags
        project.configure(cluster.inventory("api"))

The contexts `reader` and `writer` hold only the rights in `opscli.cluster.rights`. After each test
the API server's audit log must show that opscli kept to the namespace and asked for no Secret.
"""

import itertools
import json

import pytest

from opscli.cluster.rights import RESOURCES, role
from tests.support.control_plane import ControlPlane
from tests.support.stand_in_node import StandInNode
from tests.support.waiting import eventually

READ_VERBS = {"get", "list", "watch"}
_VERSIONS = {name: each.version for name, each in RESOURCES.items()} | {
    "roles": "rbac.authorization.k8s.io/v1",
    "rolebindings": "rbac.authorization.k8s.io/v1",
    "jobs": "batch/v1",
}
_numbers = itertools.count(1)


class Namespace:
    """Acts as the administrator. `what` is as in `pods` or `deployments/api`."""

    def __init__(self, plane, node=None):
        self.plane, self.node = plane, node
        self.name = f"shop-{next(_numbers)}"
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        own = {name: each for name, each in RESOURCES.items() if each.namespaced}
        self.grant("reader", {name: each.reads for name, each in own.items()})
        self.grant("writer", {name: each.reads + each.writes for name, each in own.items()})
        eventually(lambda: plane.answers(self.path("pods"), user="writer"))
        self._audit_start = plane.audit_log.stat().st_size

    def path(self, what):
        version = _VERSIONS.get(what.partition("/")[0], "v1")
        return f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/{self.name}/{what}"

    def get(self, what):
        return self.plane.request("GET", self.path(what))

    def create(self, resource, manifest):
        return self.plane.request("POST", self.path(resource), manifest)

    def patch(self, what, changes):
        return self.plane.request("PATCH", self.path(what), changes)

    def delete(self, what):
        return self.plane.request("DELETE", self.path(what), {"propagationPolicy": "Background"})

    def grant(self, user, verbs):
        self.bind(user, role(user, self.name, verbs))

    def bind(self, user, manifest):
        name = self.create("roles", manifest)["metadata"]["name"]
        binding = {
            "metadata": {"name": name},
            "roleRef": {"kind": "Role", "name": name},
            "subjects": [{"kind": "User", "name": user}],
        }
        self.create("rolebindings", binding)

    def run(self, name, image="shop:1", *, kind="deployment", replicas=1, wait=True, **parts):
        """`parts`, each a dict, are added to the `metadata`, `spec`, `pod` spec and `container`."""
        container = {"name": "app", "image": image, **parts.get("container", {})}
        template = {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [container], **parts.get("pod", {})},
        }
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        spec |= {} if kind == "daemonset" else {"replicas": replicas}
        metadata = {"name": name, **parts.get("metadata", {})}
        self.create(f"{kind}s", {"metadata": metadata, "spec": spec | parts.get("spec", {})})
        if wait:
            eventually(lambda: self._reported(f"{kind}s/{name}", replicas), 120)

    def _reported(self, what, replicas):
        """The node has spoken of each pod, and the workload's status has caught up."""
        pods = self.pods(what.partition("/")[2])
        statuses = [pod["status"].get("containerStatuses") for pod in pods]
        if len(pods) != replicas or not all(statuses):
            return False
        status = self.get(what)["status"]
        ready = sum(all(each["ready"] for each in containers) for containers in statuses)
        seen = status.get("availableReplicas", status.get("numberAvailable", 0))
        present = status.get("replicas", status.get("currentNumberScheduled", 0))
        return status.get("observedGeneration") and (seen, present) == (ready, replicas)

    def pods(self, name):
        pods = self.plane.request("GET", f"{self.path('pods')}?labelSelector=app%3D{name}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def pod_names(self, name):
        return [pod["metadata"]["name"] for pod in self.pods(name)]

    def table(self, env="prod", context="reader", write_context="writer"):
        return f"""
            [env.{env}.cluster]
            context = "{context}"
            write_context = "{write_context}"
            namespace = "{self.name}"
            kubeconfig = "{self.plane.kubeconfig_of("guest")}"
        """

    def service(self, name, keys="", kind="deployment", settle="0s"):
        return f"""
            [services.{name}]
            manager = {{ kind = "kubernetes", workload = "{kind}/{name}" }}
            settle = "{settle}"
            {keys}
        """

    def inventory(self, *services):
        return 'project = "shop"\n' + self.table() + "".join(map(self.service, services))

    def requests(self):
        """opscli's since this test began, from the audit log: (user, verb, resource, namespace)."""
        with self.plane.audit_log.open("rb") as log:
            log.seek(self._audit_start)
            whole = [line for line in log if line.startswith(b'{"kind"') and line.endswith(b"\n")]
        found = []
        for event in map(json.loads, whole):
            if event.get("userAgent", "").startswith("opscli/"):
                subject = event.get("objectRef", {})
                resource = "/".join(filter(None, map(subject.get, ("resource", "subresource"))))
                user = event["user"].get("username")
                found.append((user, event["verb"], resource, subject.get("namespace")))
        return found

    def changes(self):
        return [each[1:3] for each in self.requests() if each[1] not in READ_VERBS]

    def audit(self):
        for user, verb, resource, where in self.requests():
            assert resource != "secrets"
            assert where == self.name or (verb, resource) in (("get", "nodes"), ("get", ""))
            assert user != "reader" or verb in READ_VERBS


@pytest.fixture(scope="session")
def control_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="session")
def stand_in_node(control_plane):
    with StandInNode(control_plane) as node:
        yield node


@pytest.fixture
def cluster(control_plane, stand_in_node):
    namespace = Namespace(control_plane, stand_in_node)
    yield namespace
    namespace.audit()
