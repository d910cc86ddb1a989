"""A service's workload, its container and its pods."""

from collections.abc import Collection

from opscli.cluster.client import Reader
from opscli.cluster.objects import (
    WORKLOADS,
    Container,
    DaemonSet,
    Deployment,
    Pod,
    ReplicaSet,
    Workload,
)
from opscli.config.clusters import Kubernetes
from opscli.errors import Failed, Invalid, suggest

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_REVISION = "deployment.kubernetes.io/revision"


def find_workload(client: Reader, declared: Kubernetes) -> Workload | None:
    return client.get(WORKLOADS[declared.workload_kind], declared.name)


def require_workload(client: Reader, declared: Kubernetes) -> Workload:
    if workload := find_workload(client, declared):
        return workload
    raise Failed(
        "workload_missing",
        f"There is no {declared.workload} in the namespace {client.namespace}.",
        "Correct `workload` in opscli.toml, or create it.",
    )


def find_workloads(client: Reader, wanted: Collection[Kubernetes]) -> dict[str, Workload]:
    """Those that exist, by `workload`, in one request for each kind."""
    found: list[Workload | None] = []
    for kind in {each.workload_kind for each in wanted}:
        first, *others = [each for each in wanted if each.workload_kind == kind]
        found += client.list(WORKLOADS[kind]) if others else [find_workload(client, first)]
    return {str(each): each for each in found if each}


def container_of(workload: Workload, declared: Kubernetes) -> Container:
    """The named container, or the only one, or the one that the template calls its default."""
    template = workload.spec.template
    by_name = {each.name: each for each in template.spec.every_container}
    name = declared.container or template.metadata.annotations.get(_DEFAULT_CONTAINER)
    if name in by_name:
        return by_name[name]
    if declared.container:
        message = f"{workload} has no container {name!r}."
        raise Invalid("unknown_container", message, suggest(declared.container, by_name))
    if len(template.spec.containers) == 1:
        return template.spec.containers[0]
    raise Invalid(
        "container_required",
        f"{workload} has several containers.",
        f'Add container = "NAME" to the service\'s manager. {suggest("", by_name)}',
    )


def pods_of(client: Reader, workload: Workload) -> list[Pod]:
    """Its own. The labels alone may also match another workload's pods, or a Job's."""
    pods = client.list(Pod, labels=str(workload.spec.selector))
    return [pod for pod in pods if _owns(workload, pod)]


def _owns(workload: Workload, pod: Pod) -> bool:
    owners = pod.metadata.owner_references
    if isinstance(workload, Deployment):
        own_set = f"{workload.name}-{pod.metadata.labels.get('pod-template-hash')}"
        return any((each.kind, each.name) == ("ReplicaSet", own_set) for each in owners)
    return any(each.uid == workload.metadata.uid for each in owners)


def current_pods(client: Reader, workload: Workload) -> list[Pod]:
    """Those made from its present template. None until its controller has seen that."""
    if not workload.observed:
        return []
    if isinstance(workload, Deployment):
        revision = workload.metadata.annotations.get(_REVISION)
        newest = [
            each.metadata.labels.get("pod-template-hash")
            for each in client.list(ReplicaSet, labels=str(workload.spec.selector))
            if each.metadata.annotations.get(_REVISION) == revision
            if any(owner.uid == workload.metadata.uid for owner in each.metadata.owner_references)
        ]
        label, value = "pod-template-hash", next(iter(newest), None)
    elif isinstance(workload, DaemonSet):
        label = "pod-template-generation"
        value = workload.metadata.annotations.get("deprecated.daemonset.template.generation")
    else:
        label, value = "controller-revision-hash", workload.status.update_revision
    pods = pods_of(client, workload) if value else []
    return [pod for pod in pods if pod.metadata.labels.get(label) == value]
