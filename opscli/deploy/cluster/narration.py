"""A deploy in a cluster as steps for a dry run, and as sentences for --explain."""

from collections.abc import Iterator

from opscli.cluster.objects import StatefulSet
from opscli.cluster.owners import helm_release_of
from opscli.config.services import Service
from opscli.deploy.cluster.course import Course
from opscli.deploy.deployment import Group
from opscli.deploy.gating import counted_needs
from opscli.deploy.narration import NOT_REVERSED
from opscli.deploy.request import Request
from opscli.safety.plan import Explanation, Step
from opscli.wording import listed, shortened


def steps_of(group: Group, request: Request, course: Course | None) -> Iterator[Step]:
    name = group.name
    yield Step(f"Lock {listed(_workloads(group))}", name, "write", "one change at a time")
    if (needs := counted_needs(group, request.ignored)) and request.action == "deploy":
        yield Step(f"Check {listed(needs)}", name, "read", f"needed by {name}")
    if _migrates(group, request, course):
        summary = f"Migrate once, as a Job from {request.image}: {_hooks(group)}. {NOT_REVERSED}"
        yield Step(summary, name, "write", "before any pod is replaced")
    for service in group.services:
        summary = f"{_change(service, request, course)}, and watch its health for {service.settle}"
        yield Step(summary, service.name, "write")
    yield Step("Record the result, and unlock", name, "write")


def explanation_of(group: Group, request: Request, course: Course | None) -> Explanation:
    sentences = []
    if needs := counted_needs(group, request.ignored):
        sentences.append(
            f"Nothing starts unless {listed(needs)} can be shown healthy."
            if request.action == "deploy"
            else f"A failure of {listed(needs)} does not block the rollback."
        )
    if request.ignored:
        sentences.append(f"The health of {listed(request.ignored)} is ignored.")
    if _migrates(group, request, course):
        sentences.append(f"{_hooks(group)} runs once, as a Job from {request.image}.")
    for service in group.services:
        staying = f", and stay so for {service.settle}" if service.settle else ""
        sentences.append(
            f"{_change(service, request, course)}. The cluster replaces its pods, which must all "
            f"become healthy{staying}."
        )
    back = course.fallback.image if course else "its last verified template"
    sentences.append(
        f"At the first pod that crashes or cannot start, or after {group.service.start_timeout} "
        f"without progress, {group.name} returns to {back}."
    )
    sentences += notes_on(course) if course else []
    if group.settings.migrate:
        sentences.append(f"{NOT_REVERSED}: the older release must work with the migrated database.")
    if dependents := group.dependents:
        sentences.append(
            f"{group.name} is needed by {listed(dependents)}, which will not be restarted."
        )
    return Explanation(sentences, [*group.service_names, *_workloads(group), *group.dependents])


def notes_on(course: Course) -> Iterator[str]:
    """What someone who only looked at the two images would not expect."""
    for member in course.scene.members:
        workload, changes = member.workload, course.also_changes[member.name]
        old, new = member.version.image, course.target.workloads[str(workload)].image
        if old == new and "@" not in new and course.unchanged:
            yield f"If the tag of {new} has moved, deploy its digest: the tag is not pulled again."
        if course.unchanged:
            continue
        if release := helm_release_of(workload):
            yield (
                f"{workload} comes from {release}. Set the image in its values too, or the next "
                "`helm upgrade` may undo this."
            )
        if changes is None:
            yield f"That template of {workload} is no longer kept, so only its image returns."
        elif changes:
            yield f"These settings of {workload} go back too: {listed(changes, 8)}."
        others = [
            each.name
            for each in workload.spec.template.spec.every_container
            if each.image == old != new and each.name != member.container and not changes
        ]
        if others:
            yield f"In {workload}, {listed(others)} will stay on {old}."
        if workload.spec.strategy.type == "Recreate" or (
            isinstance(workload, StatefulSet) and workload.wanted == 1
        ):
            yield f"{workload} ends its pods before it starts new ones, so it will be down."


def _change(service: Service, request: Request, course: Course | None) -> str:
    workload = service.kubernetes.workload
    if course is None:
        return f"Set {workload} to {request.image or request.to or 'the previous healthy release'}"
    old, new = (each.workloads[workload].image for each in (course.scene.present, course.target))
    return f"Keep {workload} on {new}" if old == new else f"Change {workload} from {old} to {new}"


def _migrates(group: Group, request: Request, course: Course | None) -> bool:
    return course.migrates if course else bool(request.image and group.settings.migrate)


def _workloads(group: Group) -> list[str]:
    return [service.kubernetes.workload for service in group.services]


def _hooks(group: Group) -> str:
    return "; ".join(shortened(hook, 200) for hook in group.settings.migrate)
