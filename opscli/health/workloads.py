"""The state of the services in a cluster, and the cause of one that is not well."""

import time
from collections.abc import Mapping, Sequence

from opscli.cluster.causes import Cause, causes_of, recent_crashes
from opscli.cluster.client import Reader, reader
from opscli.cluster.objects import Pod, Workload
from opscli.cluster.workloads import find_workloads, may_read_logs, pods_of
from opscli.config.services import Service
from opscli.health.report import Reading, Status
from opscli.health.secrets import learn_all
from opscli.hosts.deadline import Deadline
from opscli.managers.manager import Phase, State
from opscli.safety.access import ReadAccess
from opscli.wording import counted, shortened

# A container that died this lately is a warning. Twice, and within the shorter time, it is a loop.
_LATELY, _LOOPING = 600, 60
_MOST_CAUSES = 3
_FIRST_CAUSE, _OTHER_CAUSE = 260, 180
# Such a pod has no log to read.
_REMEDIES = {
    "image": "Check the image's name and the pull secret, or deploy an image that exists.",
    "config": "Supply or correct what is named. The cluster then tries again by itself.",
    "quota": "Raise the quota, or scale something down. The cluster then tries again by itself.",
    "node": "Have whoever runs the cluster look at that node.",
    "unschedulable": "Add a node that suits it, or ease what its pods ask for.",
}


class ClusterLook:
    """Fetches the services' workloads together. Raises if the cluster cannot be used."""

    def __init__(self, access: ReadAccess, services: Sequence[Service], deadline: Deadline) -> None:
        self._client = reader(access).until(deadline)
        declared = {service.kubernetes for service in services}
        self._workloads: Mapping[str, Workload] = find_workloads(self._client, declared)

    def by_counts(self, service: Service) -> Reading | None:
        """None if its counts do not tell. With many pods, not listing them is most of the speed."""
        workload = self._workloads.get(service.kubernetes.workload)
        if workload and workload.rolled_out and workload.wanted:
            return _reading("ok", "running", workload, workload.ready)
        return None

    def by_pods(self, service: Service, deadline: Deadline) -> Reading:
        client, name = self._client.until(deadline), service.kubernetes.workload
        if (workload := self._workloads.get(name)) is None:
            detail = f"there is no {name} in the namespace {client.namespace}"
            return Reading("critical", f"missing ({detail})", state=State("missing", detail))
        pods = [pod for pod in pods_of(client, workload) if not pod.ended]
        ready = sum(pod.ready for pod in pods)
        if workload.stopped or (workload.observed and not workload.wanted):
            why = [] if workload.stopped else [Cause("unschedulable", "no node suits it")]
            return _reading("critical", "stopping" if pods else "stopped", workload, ready, why)
        logs = may_read_logs(client.access, service)
        if logs and any(pod.restarts or not pod.ready for pod in pods):
            learn_all(client.access)
        causes = causes_of(client, pods, workload, logs=logs)
        if any(each.kind != "starting" for each in causes) or _overdue(pods, service):
            return _reading("critical", "failed", workload, ready, causes)
        if ready < workload.wanted or not workload.observed:
            status: Status = "warning" if ready else "critical"
            return _reading(status, "starting", workload, ready, causes)
        return _lately(client, workload, pods, ready, logs)


def _overdue(pods: Sequence[Pod], service: Service) -> bool:
    unready = (pod for pod in pods if not (pod.ready or pod.leaving))
    made = (pod.metadata.creation_timestamp for pod in unready)
    return any(at and time.time() - at.timestamp() > service.start_timeout for at in made)


def _lately(
    client: Reader, workload: Workload, pods: Sequence[Pod], ready: int, logs: bool
) -> Reading:
    repeating = [pod for pod in pods if pod.restarts > 1]
    if looping := recent_crashes(client, repeating, _LOOPING, logs=logs):
        return _reading("critical", "failed", workload, ready, looping)
    crashes = recent_crashes(client, pods, _LATELY, logs=logs)
    return _reading("warning" if crashes else "ok", "running", workload, ready, crashes)


def _reading(
    status: Status, phase: Phase, workload: Workload, ready: int, causes: Sequence[Cause] = ()
) -> Reading:
    first, *others = [*map(str, causes[:_MOST_CAUSES])] or [""]
    lines = [shortened(each, _OTHER_CAUSE) for each in others]
    if unsaid := causes[_MOST_CAUSES:]:
        lines[-1] += f" (and {counted(len(unsaid), 'more cause')})"
    counts = f"{ready}/{workload.wanted} ready"
    detail = "; ".join(filter(None, [counts, shortened(first, _FIRST_CAUSE)]))
    state = State(phase, detail, lingers=phase == "failed", replicas=(ready, workload.wanted))
    cause = shortened(causes[0].text, _OTHER_CAUSE) if causes else ""
    remedy = _REMEDIES.get(causes[0].kind, "") if causes else ""
    return Reading(
        status, str(state), state=state, cause=cause, further_causes=tuple(lines), remedy=remedy
    )
