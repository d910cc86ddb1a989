"""deploy run and deploy rollback: a plan from the inventory alone, which a preview then pins."""

from dataclasses import replace
from functools import partial
from typing import Any

from opscli.deploy.commits import commits_of
from opscli.deploy.deployment import Deployment, deployment_of
from opscli.deploy.fleet import NO_RELEASE, Fleet, lock_holders, survey_fleet
from opscli.deploy.narration import NOT_REVERSED, explanation_of, steps_of
from opscli.deploy.order import Assessment, Order, assess
from opscli.deploy.preview import Preview
from opscli.deploy.request import Request
from opscli.deploy.rollout import carry_out
from opscli.deploy.schedule import Schedule, full_schedule
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Step, WritePlan
from opscli.wording import listed


def plan_change(access: ReadAccess, name: str, request: Request) -> WritePlan:
    deployment = deployment_of(access, name, request.skip_hosts)
    order = Order(deployment=deployment, **vars(request))
    deployment.require_named(name)
    if order.image is not None:
        raise Invalid(
            "artifact_required",
            f"{name} runs on hosts, and --image is for a service in a cluster.",
            "Use --artifact PATH for a tarball or a folder, or --ref REF for a git commit.",
        )
    if order.action == "deploy" and (
        bool(order.artifact) == bool(order.ref) or "" in (order.artifact, order.ref)
    ):
        raise Invalid(
            "artifact_required",
            "A deploy needs exactly one of --artifact and --ref.",
            "Add --artifact PATH for a tarball or a folder, or --ref REF for a git commit.",
        )
    order.check_names()
    order.require_reason(access)
    release = "the new release" if order.action == "deploy" else "the previous healthy release"
    plan = _plan(order, full_schedule(deployment, order.action, order.to or release))
    return replace(plan, preview=partial(_preview, access, order))


def _plan(order: Order, schedule: Schedule, shown: Preview | None = None) -> WritePlan:
    deployment = order.deployment
    return WritePlan(
        steps=list(steps_of(order, schedule)),
        targets=deployment.service_names,
        explain=partial(explanation_of, order, schedule),
        run=partial(carry_out, order, shown),
        because=f"A {order.action} changes what {listed(deployment.host_names, 4)} will run",
        state=shown.state if shown else {},
        resumable=True,
        resumes=bool(shown and shown.resumed_run),
    )


def _preview(access: ReadAccess, order: Order) -> WritePlan:
    deployment, archive = order.deployment, order.archive(access)
    fleet = survey_fleet(access, deployment)
    if not fleet.surveys and not (archive and access.options.dry_run):
        fleet.whole()
    found = assess(access, order, archive, fleet)
    release = found.schedule.release
    pins: dict[str, Any] = {"digest": archive.digest} if archive else {"to": release}
    pins |= {"expect_hosts": ",".join(deployment.host_names), "replaces": found.replaces or None}
    if found.unchanged:
        # A request of its own, so that its id can never pass for an interrupted run's.
        pins["replaces"] = order.replaces or release
    plan = _plan(replace(order, **pins), found.schedule, Preview(fleet, found))
    if found.unchanged:
        summary = f"Nothing to do: {release} is live and healthy on every host"
        plan = replace(plan, steps=[Step(summary, deployment.name, "read")])
    if archive and archive.layout_warning and access.options.dry_run:
        access.warn(archive.layout_warning)
    artifact = {"digest": archive.digest, "bytes": archive.size} if archive else {}
    artifact |= {"commit": archive.commit} if archive and archive.commit else {}
    details: dict[str, Any] = {"release": release, "replaces": found.replaces or None, **artifact}
    if archive and archive.commit and order.ref and not found.unchanged:
        details["commits"] = commits_of(access, archive.commit, found.replaces, fleet.history)
    return replace(plan, pins=pins, details=details | _findings(access, order, fleet, found))


def _findings(access: ReadAccess, order: Order, fleet: Fleet, found: Assessment) -> dict[str, Any]:
    deployment = order.deployment
    holders = lock_holders(access, deployment, fleet)
    obstacles = [error.message for error in (*fleet.errors.values(), *found.obstacles)]
    obstacles += [f"{holder.host} is locked by {holder}." for holder in holders[:1]]
    for obstacle in obstacles[:5]:
        access.warn(obstacle)
    hosts_by_release: dict[str, list[str]] = {}
    for name, survey in fleet.surveys.items():
        hosts_by_release.setdefault(survey.current or NO_RELEASE, []).append(name)
    findings = {
        "live": hosts_by_release,
        "skipped": deployment.skipped,
        "ignored_checks": order.ignored,
        "obstacles": obstacles[:20],
        "unchecked": [] if found.unchanged else _unchecked(deployment, fleet, found.schedule),
        "note": f"{NOT_REVERSED}." if deployment.settings.migrate else None,
    }
    return {key: value for key, value in findings.items() if value}


def _unchecked(deployment: Deployment, fleet: Fleet, schedule: Schedule) -> list[str]:
    settings = deployment.settings
    hooks = {
        "prepare": settings.prepare and schedule.uploads,
        "migrate": schedule.migrates,
        "drain": settings.drain,
        "undrain": settings.undrain,
    }
    unchecked = [f"what {listed(fleet.errors)} runs: it could not be read"] * bool(fleet.errors)
    if due := [stage for stage, runs in hooks.items() if runs]:
        unchecked.append(f"whether {listed(due)} will succeed: a dry run runs no hook")
    if schedule.uploads:
        unchecked.append("whether the hosts have the room and the rights to unpack it")
    return [*unchecked, f"whether {schedule.release} starts and stays healthy"]
