"""The migration's Job. It outlives opscli, and its outcome is read back, never guessed.

The Job is made suspended, then recorded, then started. So one that the history does not call
`unknown` has never run, and one that it does can be asked.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from opscli.cluster.causes import causes_of
from opscli.cluster.client import Reader, Writer
from opscli.cluster.objects import (
    Conditioned,
    ContainerStatus,
    Event,
    Object,
    Part,
    Phase,
    Pod,
    Template,
)
from opscli.cluster.pod_text import redactor
from opscli.config.clusters import CLUSTER
from opscli.config.services import Service
from opscli.deploy.cluster.history import MigrationOutcome
from opscli.deploy.cluster.job_spec import STAGE, STARTED, WAITING, WITHDRAWN
from opscli.errors import (
    BadCredentials,
    Failed,
    LimitReached,
    OpsError,
    OutcomeUnknown,
    Unreachable,
)
from opscli.hosts.deadline import Deadline, pause
from opscli.wording import shortened

_LAST_ORDINARY_EXIT = 128  # above it, a signal ended the process
_NEVER_SEEN = "ContainerStatusUnknown"  # the kubelet's made-up end of a container that it lacks
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_WITHDRAWAL_SECONDS = 60


class _JobSpec(Part, frozen=True):
    suspend: bool = False
    template: Template = Template()


class Job(Object, frozen=True):
    resource = "jobs"
    spec: _JobSpec = _JobSpec()
    status: Conditioned = Conditioned()

    @property
    def stage(self) -> str:
        return self.metadata.annotations.get(STAGE, "")

    def is_(self, condition: str) -> bool:
        return self.status.condition(condition).status == "True"


@dataclass(frozen=True)
class Sighting:
    outcome: MigrationOutcome
    detail: str = ""
    final: bool = True  # otherwise the Job may yet start it, or end it
    job: Job | None = None
    pods: Sequence[Pod] = ()


def look_at(client: Reader, name: str) -> Sighting:
    job = client.get(Job, name)
    if job is None:
        return Sighting("unknown", "its Job is gone")
    pods = [
        pod
        for pod in client.list(Pod, labels=f"job-name={name}")
        if any(owner.uid == job.metadata.uid for owner in pod.metadata.owner_references)
    ]
    return replace(_judge(job, pods), job=job, pods=pods)


def _judge(job: Job, pods: Sequence[Pod]) -> Sighting:
    if job.is_("Complete") or any(pod.status.phase == "Succeeded" for pod in pods):
        return Sighting("applied")
    # The container comes before a failure or silence of the Job: a sidecar can cause either.
    for pod in pods:
        name = job.spec.template.spec.containers[0].name
        states = [each.state for each in pod.status.container_statuses if each.name == name]
        if states and states[0].running:
            ended = Sighting("unknown", f"its pod ended: {pod.status.reason}")
            return ended if pod.ended else Sighting("running", final=False)
        if states and (end := states[0].terminated):
            if job.stage != WITHDRAWN or end.reason != _NEVER_SEEN:
                return _of_exit(end)
        elif pod.ended and any(map(_failed, pod.status.init_container_statuses)):
            return Sighting("not_started", "an init container failed")
    if job.stage == WITHDRAWN:
        stopped = job.is_("Suspended") or job.is_("Failed")
        return Sighting("not_started", final=stopped and all(pod.ended for pod in pods))
    if job.is_("Failed"):
        return Sighting("unknown", "its pod was lost")
    if job.spec.suspend and job.metadata.generation > 1:
        return Sighting("unknown", "someone suspended its Job")
    return Sighting("not_started", final=False)


def _failed(status: ContainerStatus) -> bool:
    end = status.state.terminated
    return end is not None and end.exit_code != 0 and end.reason != _NEVER_SEEN


def _of_exit(end: Phase) -> Sighting:
    if not end.exit_code:
        return Sighting("applied")
    if end.exit_code > _LAST_ORDINARY_EXIT or end.reason in ("OOMKilled", _NEVER_SEEN):
        return Sighting("unknown", f"it was killed ({end.reason}, exit code {end.exit_code})")
    return Sighting("failed", f"it exited {end.exit_code}")


def start(client: Writer, name: str) -> None:
    """Does nothing to a Job that has been started or withdrawn."""
    job = client.get(Job, name)
    if job and job.stage == WAITING:
        stage = f"/metadata/annotations/{STAGE.replace('/', '~1')}"
        patch = [
            {"op": "test", "path": stage, "value": WAITING},
            {"op": "replace", "path": stage, "value": STARTED},
            {"op": "replace", "path": "/spec/suspend", "value": False},
        ]
        client.patch(Job, name, patch, "json")


def follow(client: Writer, service: Service, name: str, seconds: float) -> Sighting:
    """Until it ends, or shows that it cannot start. After `seconds` it is left running."""
    patience, placing = Deadline(seconds), Deadline(service.start_timeout)
    rest = _SHORTEST_PAUSE
    while True:
        try:
            seen = look_at(client, name)
        except (Unreachable, LimitReached) as error:
            if not patience.left:
                return Sighting("unknown", error.message.rstrip("."), final=False)
        else:
            if seen.final:
                return _explained(client, seen)
            if seen.outcome == "running" and not patience.left:
                return replace(seen, detail=f"it still runs after {patience.length}")
            if seen.outcome == "not_started":
                placed = any(pod.spec.node_name for pod in seen.pods)
                late = not (patience.left and (placed or placing.left))
                hopeless = any(each.hopeless for each in causes_of(client, seen.pods, logs=False))
                if late or hopeless:
                    why = _explained(client, seen).detail
                    end = withdraw(client, name)
                    if end.outcome != "running" or not patience.left:
                        return replace(end, detail=end.detail or why)
        client.access.display.progress(CLUSTER, f"{service.name}: migrating in job/{name}")
        pause(rest)
        rest = min(rest * 1.5, _LONGEST_PAUSE)


def withdraw(client: Writer, name: str) -> Sighting:
    """Keeps a Job that has not started its migration from ever doing so."""
    patience = Deadline(_WITHDRAWAL_SECONDS)
    while True:
        seen = look_at(client, name)
        if seen.final or seen.outcome == "running" or seen.job is None:
            return seen
        if not patience.left:
            return Sighting("unknown", "its pod could not be stopped", final=False)
        if seen.job.stage != WITHDRAWN:
            version = seen.job.metadata.resource_version
            metadata = {"resourceVersion": version, "annotations": {STAGE: WITHDRAWN}}
            try:
                client.patch(Job, name, {"metadata": metadata, "spec": {"suspend": True}})
            except Failed as error:
                if error.code != "conflict":
                    raise
        pause(0.2)


def discard(client: Writer, name: str) -> bool:
    """Whether it is gone. If not, the next deploy tries again."""
    try:
        client.delete(Job, name)
    except (Failed, BadCredentials, OutcomeUnknown) as error:
        return error.code == "not_found"
    return True


def _explained(client: Reader, seen: Sighting) -> Sighting:
    if seen.outcome != "not_started":
        return seen
    causes = [each.text for each in causes_of(client, seen.pods, logs=False)]
    if seen.job and not seen.pods:
        with suppress(OpsError):
            about = f"involvedObject.uid={seen.job.metadata.uid},reason=FailedCreate"
            redact = redactor(client.access, [seen.job.spec.template.spec])
            for event in client.list(Event, fields=about, first=1):
                causes.append(shortened(redact(event.message.rpartition("forbidden: ")[2]), 300))
    why = causes[0] if causes else seen.detail or "its Job made no pod"
    return replace(seen, detail=f"it could not start: {why}")
