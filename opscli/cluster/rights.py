"""Everything that opscli may ask of a cluster. The client can name nothing else: no Secret."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Resource:
    version: str  # with its group
    reads: tuple[str, ...] = ("get", "list")
    writes: tuple[str, ...] = ()
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.version.rpartition("/")[0]


RESOURCES = {
    "deployments": Resource("apps/v1", writes=("patch",)),
    "statefulsets": Resource("apps/v1", writes=("patch",)),
    "daemonsets": Resource("apps/v1", writes=("patch",)),
    "replicasets": Resource("apps/v1", ("list",)),
    "pods": Resource("v1", writes=("delete",)),  # only a StatefulSet's pod that holds it up
    "pods/log": Resource("v1", ("get",)),
    "events": Resource("v1", ("list",)),
    "horizontalpodautoscalers": Resource("autoscaling/v2", ("list",)),
    "leases": Resource("coordination.k8s.io/v1", ("get",), ("create", "patch", "delete")),
    "controllerrevisions": Resource("apps/v1", ("list",)),
    "jobs": Resource("batch/v1", ("get",), ("create", "patch", "delete")),
    "configmaps": Resource("v1", ("get",), ("create", "patch")),  # only the history of deploys
    "services": Resource("v1", ("get",)),
    # From Kubernetes 1.35, the `get` that opens either stream also takes the right to `create`.
    "pods/portforward": Resource("v1", ("get", "create")),
    "pods/exec": Resource("v1", ("get", "create")),
    # Only to say that a pod's node is down, and never required.
    "nodes": Resource("v1", ("get",), namespaced=False),
}


def role(name: str, namespace: str, verbs: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    """A Role that grants `verbs`, which is by resource."""
    alike: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for resource, granted in verbs.items():
        alike.setdefault((RESOURCES[resource].group, granted), []).append(resource)
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": {"name": name, "namespace": namespace},
        "rules": [
            {"apiGroups": [group], "resources": resources, "verbs": list(granted)}
            for (group, granted), resources in alike.items()
        ],
    }
