"""What a deploy or a rollback comes to as the cluster stands, and what is in its way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opscli.cluster.client import Reader
from opscli.cluster.owners import owner_of_workload
from opscli.cluster.workloads import autoscaler_of
from opscli.deploy.cluster.history import Release, Run, Version
from opscli.deploy.cluster.scene import Scene
from opscli.deploy.cluster.templates import Member
from opscli.deploy.deployment import Group
from opscli.deploy.gating import counted_needs, dependency_down, names_in, needs_down, waived_checks
from opscli.deploy.migration import migration_unknown
from opscli.deploy.order import stale
from opscli.deploy.request import Request
from opscli.deploy.schedule import not_a_target, nothing_to_return_to
from opscli.errors import OpsError, Refused
from opscli.health.probe import check_probes
from opscli.health.survey import survey
from opscli.safety.access import ReadAccess
from opscli.wording import listed


@dataclass(frozen=True, kw_only=True)
class Course:
    scene: Scene
    target: Release
    fallback: Release
    adopts: bool
    replaces: str
    resumed: Run | None  # the interrupted run that this finishes
    migrates: bool
    waived: Mapping[str, Sequence[str]]
    # By service: what else than the image changes, or None if only the image can be brought back.
    also_changes: Mapping[str, Sequence[str] | None]
    fingerprints: Sequence[str]
    unchanged: bool = False
    # A run raises the first. A dry run shows them all.
    obstacles: Sequence[OpsError] = field(default_factory=list)

    @property
    def state(self) -> dict[str, Any]:
        return {
            "unchanged": self.unchanged,
            "migrates": self.migrates,
            "workloads": self.fingerprints,
            "target": self.target,
            "fallback": self.fallback,
            "waived": self.waived,
        }

    def require_as_shown(self, shown: "Course") -> None:
        # The interrupted run's migration or rollout may have gone on since the preview.
        resumes = self.resumed and shown.resumed and self.resumed.id == shown.resumed.id
        if not (self.unchanged or resumes or self.state == shown.state):
            workloads = listed(self.scene.present.workloads)
            raise stale(f"Since the plan was made, {workloads} changed")


def require_unowned(members: Sequence[Member]) -> None:
    for member in members:
        if owner := owner_of_workload(member.workload, member.field_managers):
            raise Refused(
                "owned_elsewhere",
                f"{member.workload} belongs to {owner}, which would undo a change made behind "
                "its back. Nothing changed.",
                f"Change the image in the source of {owner}.",
                owner=owner,
            )


def chart(client: Reader, group: Group, request: Request, scene: Scene) -> Course:
    access, history = client.access, scene.history
    require_unowned(scene.members)
    waived = waived_checks(group, request.ignored)
    failing = {each.name: _failing_checks(access, each) for each in scene.members}
    healthy = scene.serves and not any(failing.values())
    fallback, adopts = _fallback(scene, healthy)
    if request.image:
        versions = scene.present.workloads.items()
        wanted = {name: Version(request.image, each.settings) for name, each in versions}
        asked = Release(request.image, wanted)
    else:
        asked = _rollback_target(group, scene, request.to, healthy)
    target, also_changes = _attainable(client, scene, asked)
    run = scene.open_run
    resumed = run if run and (run.action, run.target) == (request.action, target) else None
    migrated = target.image in (history.migrated(), scene.present.image)
    course = Course(
        scene=scene,
        target=target,
        fallback=_attainable(client, scene, fallback)[0],
        adopts=adopts,
        replaces=_replaces(request, scene, target, resumed),
        resumed=resumed,
        migrates=bool(request.image and group.settings.migrate and not migrated),
        waived=waived,
        also_changes=also_changes,
        # An autoscaler moves the count without anyone's doing.
        fingerprints=[
            each.fingerprint(count=not autoscaler_of(client, each.workload))
            for each in scene.members
        ],
    )
    if _is_live(course, failing):
        return replace(course, unchanged=True)
    obstacles: list[OpsError] = [each for one in scene.members for each in _unfit(group, one)]
    down = needs_down(access, counted_needs(group, request.ignored))
    if request.action == "deploy":
        obstacles += _doubt(group, course)
        obstacles += [dependency_down(group, down)] if down else []
    elif down:
        # A check that fails already says nothing about the older release, and must not block it.
        waived = {name: sorted({*waived[name], *failing[name]}) for name in failing}
        course = replace(course, waived=waived)
        access.warn(
            f"The rollback goes ahead without {listed(names_in(down))}, and does not wait for "
            f"checks of {group.name} that fail already. Its pods must still become ready."
        )
    return replace(course, obstacles=obstacles)


def _fallback(scene: Scene, healthy: bool) -> tuple[Release, bool]:
    """Where a failure returns to, and whether that is verified here and now."""
    history = scene.history
    if run := scene.open_run:
        return run.fallback, False
    latest, line = history.latest, history.line()
    if healthy and not history.distrusts(scene.present.image):
        # Under the name that it was deployed by, should the cluster have rewritten its image.
        known = line and line[-1].workloads == scene.present.workloads
        return (line[-1] if known else scene.present), True
    waved_through = latest and latest.result == "done" and scene.stands_on(latest.target)
    return (scene.present if waved_through or not line else line[-1]), False


def _rollback_target(group: Group, scene: Scene, asked: str | None, healthy: bool) -> Release:
    history, present = scene.history, scene.present
    line, latest = history.line(), history.latest
    if asked is not None:
        if found := history.verified().get(asked):
            return found
        tried = any(run.release == asked for run in history.runs)
        raise not_a_target(group, asked, list(history.verified()), tried=tried)
    if run := scene.open_run:
        # Run again, a rollback that stopped half way must not go a step further.
        if run.action == "rollback":
            return run.target
        if run.fallback.image in history.verified():
            return run.fallback
    if line:
        astray = any(
            name in line[-1].workloads and line[-1].workloads[name].image != version.image
            for name, version in present.workloads.items()
        )
        # What went wrong may be someone's edit, or a way back that was not completed.
        stuck = latest is not None and latest.result == "failed" and latest.discredits
        if astray or not (healthy or (scene.stands_on(line[-1]) and not stuck)):
            return line[-1]
    if len(line) < 2:
        raise nothing_to_return_to(group)
    return line[-2]


def _attainable(
    client: Reader, scene: Scene, wanted: Release
) -> tuple[Release, dict[str, Sequence[str] | None]]:
    """Where a template is no longer kept, its image goes into the present one."""
    versions: dict[str, Version] = {}
    changes: dict[str, Sequence[str] | None] = {}
    for member in scene.members:
        name, settings = str(member.workload), member.version.settings
        version = wanted.workloads.get(name, Version(wanted.image, settings))
        template = member.template_for(client, version)
        versions[name] = version if template else Version(version.image, settings)
        changes[member.name] = member.differences(template) if template else None
    return Release(wanted.image, versions), changes


def _replaces(request: Request, scene: Scene, target: Release, resumed: Run | None) -> str:
    live = scene.present.image
    found = resumed.replaces if resumed else live
    if request.replaces not in (None, found) and live not in (target.image, request.replaces):
        raise stale(f"{scene.main.workload} now runs {live}, not {request.replaces}")
    return request.replaces or found


def _is_live(course: Course, failing: Mapping[str, set[str]]) -> bool:
    scene = course.scene
    if scene.history.unfinished or not scene.stands_on(course.target):
        return False
    if scene.history.distrusts(course.target.image) and not any(course.waived.values()):
        return False
    return all(
        each.serves
        and each.workload.rolled_out
        and failing[each.name] <= set(course.waived[each.name])
        for each in scene.members
    )


def _failing_checks(access: ReadAccess, member: Member) -> set[str]:
    findings = survey(access, check_probes(access, member.service, None))
    return {each.check for each in findings if not each.passing}


def _unfit(group: Group, member: Member) -> Iterator[Refused]:
    workload = member.workload
    if workload.stopped or (workload.observed and not workload.wanted):
        yield Refused(
            "service_stopped",
            f"{workload} has no pods, so a release could not be verified. Nothing changed.",
            f"Start it first: opscli --write services start --env {group.env} {member.name}"
            if workload.stopped
            else "No node suits it. Check its node selector, affinity and tolerations.",
        )
    elif workload.held_back:
        why = "has a partition or the strategy OnDelete"
        yield Refused(
            "rollout_held",
            f"{workload} {'is paused' if workload.spec.paused else why}, so its controller would "
            "not replace all its pods. Nothing changed.",
            "Lift that first, or roll it out by hand.",
        )


def _doubt(group: Group, course: Course) -> list[OpsError]:
    """A Job that has not started can be withdrawn, and this release's own is waited for."""
    run, pending = course.scene.history.in_doubt, course.scene.pending
    if run is None or pending == "not_started":
        return []
    if pending == "running" and run.release == course.target.image and course.migrates:
        return []
    aftermath = "It is still running." if pending == "running" else "Nothing changed."
    return [migration_unknown(group, f"{run.release} in job/{run.job}", aftermath)]
