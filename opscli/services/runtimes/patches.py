"""What a restart, scale, stop or start comes to for a workload as it stands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from opscli.cluster.objects import NO_NODE, Autoscaler, DaemonSet, StatefulSet, Workload
from opscli.cluster.owners import owner_of_workload
from opscli.services.steps import Change
from opscli.wording import counted

COUNT_BEFORE_STOP = "opscli/replicas-before-stop"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"  # the one that Argo CD and Flux leave alone


@dataclass(frozen=True)
class Patch:
    summary: str
    body: Mapping[str, Any] | None = None  # a merge patch. None if there is nothing to do
    notes: Sequence[str] = ()
    obstacle: str = ""
    state: str = ""  # differs once someone has changed the workload


def patch_for(workload: Workload, autoscaler: Autoscaler | None, change: Change) -> Patch:
    if change.stops:
        patch = _stop(workload, autoscaler)
    elif change.count:
        patch = _scale(workload, change.count, autoscaler)
    elif change.verb == "restart" and not workload.stopped:
        patch = _restart(workload)
    else:
        patch = _start(workload, autoscaler)
    if patch.body and change.verb != "restart" and (owner := owner_of_workload(workload)):
        patch = replace(
            patch, notes=[*patch.notes, f"{workload} belongs to {owner}, which may undo this."]
        )
    metadata = workload.metadata
    # An autoscaler moves the count, and with it the generation, without anyone's doing.
    version = f"{workload.revision} {workload.stopped}" if autoscaler else metadata.generation
    body = patch.body and {
        **patch.body,
        "metadata": {
            **patch.body.get("metadata", {}),
            "resourceVersion": metadata.resource_version,
        },
    }
    return replace(patch, body=body, state=f"{metadata.uid} {version}")


def _stop(workload: Workload, autoscaler: Autoscaler | None) -> Patch:
    if workload.stopped:
        return Patch("already stopped")
    if isinstance(workload, DaemonSet):
        return Patch(f"from {counted(workload.wanted, 'pod')} to 0", _on_no_node("true"))
    patch = _count(workload, 0, remembered=str(workload.wanted))
    # An autoscaler leaves a count of zero alone, unless it scales from zero, as KEDA does.
    if autoscaler and (not autoscaler.spec.min_replicas or autoscaler.name.startswith("keda-hpa-")):
        note = f"The autoscaler {autoscaler.name} will start {workload} again when there is load."
        return replace(patch, notes=[note])
    return patch


def _start(workload: Workload, autoscaler: Autoscaler | None) -> Patch:
    if not workload.stopped:
        return Patch("already running")
    if isinstance(workload, DaemonSet):
        return Patch("from 0 pods to one on each of its nodes", _on_no_node(None))
    remembered = workload.metadata.annotations.get(COUNT_BEFORE_STOP, "")
    if remembered.isdecimal() and len(remembered) < 10 and int(remembered):
        return _scale(workload, int(remembered), autoscaler)
    count = max(autoscaler.spec.min_replicas, 1) if autoscaler else 1
    note = f"opscli did not stop {workload}, so it knows no earlier count, and starts {count}."
    return replace(_count(workload, count), notes=[note])


def _scale(workload: Workload, count: int, autoscaler: Autoscaler | None) -> Patch:
    patch = _count(workload, count) if count != workload.wanted else Patch(f"already at {count}")
    if autoscaler is None:
        return patch
    least, most = autoscaler.spec.min_replicas, autoscaler.spec.max_replicas
    when = "as the load changes" if least <= count <= most else "at once"
    note = (
        f"The autoscaler {autoscaler.name} keeps {workload} at {least} to {most} pods, and will "
        f"overrule a count of {count} {when}."
    )
    return replace(patch, notes=[note])


def _restart(workload: Workload) -> Patch:
    spec, notes = workload.spec, []
    summary = f"replace {counted(workload.wanted, 'pod')}"
    if spec.paused:
        return Patch(summary, obstacle=f"the rollout of {workload} is paused")
    if workload.held_back:
        why = "OnDelete" if spec.update_strategy.type == "OnDelete" else "a partition"
        return Patch(summary, obstacle=f"with {why}, {workload} would not replace all its pods")
    if spec.strategy.type == "Recreate" or (
        isinstance(workload, StatefulSet) and spec.replicas == 1
    ):
        notes.append(f"{workload} ends its pods before it starts new ones, so it will be down.")
    if workload.observed and workload.updated < workload.present:
        notes.append(f"{workload} is partway through a rollout, and a restart completes that.")
    now = datetime.now(UTC).isoformat()
    template = {"metadata": {"annotations": {RESTARTED_AT: now}}}
    return Patch(summary, {"spec": {"template": template}}, notes)


def _count(workload: Workload, count: int, remembered: str | None = None) -> Patch:
    body = {
        "metadata": {"annotations": {COUNT_BEFORE_STOP: remembered}},
        "spec": {"replicas": count},
    }
    if count < workload.wanted and workload.spec.claim_retention.when_scaled == "Delete":
        why = f"{workload} deletes the volumes of the pods that it gives up, with their data"
        return Patch("", obstacle=why)
    return Patch(f"from {counted(workload.wanted, 'pod')} to {count}", body)


def _on_no_node(value: str | None) -> dict[str, Any]:
    """A DaemonSet has no count. It stops by asking for a label that no node has."""
    return {"spec": {"template": {"spec": {"nodeSelector": {NO_NODE: value}}}}}
