"""A service's workload, its container and its pods."""

from collections.abc import Collection, Sequence

from opscli.cluster.client import Reader
from opscli.cluster.objects import (
    WORKLOADS,
    Autoscaler,
    Container,
    DaemonSet,
    Deployment,
    Pod,
    ReplicaSet,
    Workload,
)
from opscli.config.clusters import Kubernetes
from opscli.config.services import Service
from opscli.errors import BadCredentials, Failed, Invalid, suggest
from opscli.safety.access import ReadAccess

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


def find_workload(client: Reader, declared: Kubernetes) -> Workload | None:
    return client.get(WORKLOADS[declared.workload_kind], declared.name)


def require_workload(client: Reader, declared: Kubernetes) -> Workload:
    if workload := find_workload(client, declared):
        return workload
    raise missing_workload(client, declared)


def missing_workload(client: Reader, declared: Kubernetes) -> Failed:
    return Failed(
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
    name = declared.container or template.metadata.annotations.get(DEFAULT_CONTAINER)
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


def of_present_template(client: Reader, workload: Workload, pods: Sequence[Pod]) -> list[Pod]:
    """Those of its pods. None until its controller has seen that template."""
    if not (workload.observed and pods):
        return []
    if isinstance(workload, Deployment):
        label, values = "pod-template-hash", _hashes_of_present_set(client, workload)
    elif isinstance(workload, DaemonSet):
        label, values = "pod-template-generation", [workload.revision]
    else:
        label, values = "controller-revision-hash", [workload.revision]
    return [pod for pod in pods if pod.metadata.labels.get(label) in values]


def _hashes_of_present_set(client: Reader, deployment: Deployment) -> list[str]:
    return [
        each.metadata.labels.get("pod-template-hash", "")
        for each in client.list(ReplicaSet, labels=str(deployment.spec.selector))
        if each.revision == deployment.revision
        if any(owner.uid == deployment.metadata.uid for owner in each.metadata.owner_references)
    ]


def autoscaler_of(client: Reader, workload: Workload) -> Autoscaler | None:
    try:
        autoscalers = client.list(Autoscaler)
    except BadCredentials as error:
        if error.code != "forbidden":
            raise
        client.access.warn("Autoscalers cannot be listed, so one may overrule a count unnoticed.")
        return None
    for each in autoscalers:
        target = each.spec.scale_target_ref
        if f"{target.kind.lower()}/{target.name}" == str(workload):
            return each
    return None


def may_read_logs(access: ReadAccess, service: Service) -> bool:
    return access.policy.decide_read("services.logs", [service.name]).verdict == "allow"
