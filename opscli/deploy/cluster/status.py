"""What the cluster says for deploy status and deploy history."""

from collections.abc import Iterator
from typing import Any

from opscli.cluster.client import Reader, reader
from opscli.cluster.workloads import container_of, pods_of
from opscli.config.clusters import CLUSTER
from opscli.deploy.cluster.history import History, Run
from opscli.deploy.cluster.scene import Scene, survey_scene
from opscli.deploy.cluster.templates import Member
from opscli.deploy.deployer import Standing
from opscli.deploy.deployment import Group, group_of
from opscli.deploy.migration import how_to_resolve
from opscli.errors import BadCredentials, Interrupted, OpsError
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Step
from opscli.services.leases import holder_of
from opscli.services.lock_holders import Holder
from opscli.wording import listed


def reading(access: ReadAccess, name: str) -> Step:
    owner = group_of(access, name).name
    return Step(f"Read {owner}'s image, history and lock in the cluster", owner, "read")


def standing(access: ReadAccess, name: str) -> Standing:
    group = group_of(access, name)
    try:
        return _standing(reader(access), group)
    except Interrupted:
        raise
    except OpsError as error:  # other services are still worth showing
        service = {"service": name, "release": None, "mixed": False, "lock": None, "last": None}
        row = {"service": name, "host": CLUSTER, "release": None, "state": "unreachable"}
        rows = [{**row, "detail": error.message, "locked": False}]
        return Standing(service, rows, [f"{name} could not be read."], [error])


def history(access: ReadAccess, name: str) -> list[dict[str, Any]]:
    client, group = reader(access), group_of(access, name)
    scene, holder = survey_scene(client, group), _holder(client, group)
    return [_run_row(run, scene, holder) for run in reversed(scene.history.runs)]


def row_of(member: Member, history: History) -> dict[str, Any]:
    workload, image = member.workload, member.version.image
    run = history.unfinished
    ours = {each.workloads.get(str(workload)) for each in history.verified().values()}
    if workload.stopped or (workload.observed and not workload.wanted):
        state = "stopped"
    elif not workload.observed or workload.updated < workload.present:
        state = "unfinished"
    elif not member.serves:
        state = "unhealthy"
    elif run and run.release == image:
        state = "unfinished"
    else:
        state = "serving" if any(each and each.image == image for each in ours) else "unverified"
    return {
        "host": CLUSTER,
        "workload": str(workload),
        "release": image,
        "state": state,
        "ready": f"{workload.ready}/{workload.wanted}",
    }


def _standing(client: Reader, group: Group) -> Standing:
    scene, holder = survey_scene(client, group), _holder(client, group)
    images = sorted({image for each in scene.members for image in _images(client, each)})
    latest = scene.history.latest
    service = {
        "service": group.name,
        "release": images[0] if len(images) == 1 else None,
        "mixed": len(images) > 1,
        "lock": holder.facts() if holder else None,
        "last": _run_row(latest, scene, holder) if latest else None,
    }
    rows = [
        {"service": each.name, **row_of(each, scene.history), "locked": holder is not None}
        for each in scene.members
    ]
    runs = "mixed releases: " if len(images) > 1 else ""
    ready = listed(f"{row['ready']} ready" for row in rows)
    sentences = [f"{group.name} runs {runs}{listed(images)}, with {ready}."]
    return Standing(service, rows, [*sentences, *_troubles(group, scene, holder)])


def _images(client: Reader, member: Member) -> set[str]:
    workload = member.workload
    settled = workload.observed and workload.updated >= workload.present
    running = {
        each.image
        for pod in ([] if settled else pods_of(client, workload))
        for each in pod.spec.every_container
        if each.name == member.container and not pod.ended
    }
    return running | {container_of(workload, member.service.kubernetes).image}


def _holder(client: Reader, group: Group) -> Holder | None:
    try:
        return next(filter(None, (holder_of(client, each) for each in group.services)), None)
    except BadCredentials as error:
        if error.code != "forbidden":  # the cluster's own role `view` has no Leases
            raise
        client.access.warn("Leases cannot be read, so a deploy under way shows as interrupted.")
        return None


def _troubles(group: Group, scene: Scene, holder: Holder | None) -> Iterator[str]:
    history = scene.history
    if holder:
        yield f"It is locked by {holder}."
    if run := history.unfinished:
        state = "is unfinished"
        if _result(run, holder) == "interrupted":
            blocked = scene.pending == "unknown" and run.action == "deploy"
            state = (
                "was interrupted" if blocked else "was interrupted: the same command finishes it"
            )
        yield f"The {run.action} of {run.release} {state}."
    elif (run := history.latest) and run.result != "done":
        yield f"The last {run.action}, of {run.release}, failed."
    if (doubt := history.in_doubt) and scene.pending == "unknown":
        yield (
            f"The migration of {doubt.release} has an unknown outcome. Look at the database, "
            f"then run {how_to_resolve(group)}."
        )
    elif doubt and scene.pending == "running":
        yield f"The migration of {doubt.release} is running as job/{doubt.job}."


def _run_row(run: Run, scene: Scene, holder: Holder | None) -> dict[str, Any]:
    occasional = {
        "failed_step": run.step,
        "migration": scene.pending if run.migration == "unknown" else run.migration,
        "job": None if run.migration == "not_started" else run.job,
        "resolved_by": run.resolved_by,
        "reason": run.reason,
        "ignored_checks": run.ignored,
    }
    return {
        "at": run.at,
        "by": run.by,
        "action": run.action,
        "release": run.release,
        "result": _result(run, holder),
        "replaces": run.replaces,
        "id": run.id,
        **{key: value for key, value in occasional.items() if value},
    }


def _result(run: Run, holder: Holder | None) -> str:
    # A holder that was killed looks alive until its lease ends, so this claims no more.
    held = holder and holder.state == "held" and holder.record.get("id") == run.id
    return run.result or ("unfinished" if held else "interrupted")
