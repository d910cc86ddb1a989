"""deploy run and deploy rollback: a plan from the inventory alone, which a preview then pins."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from opscli.cluster.client import reader
from opscli.deploy.cluster.course import Course, chart
from opscli.deploy.cluster.job_spec import hooks_of
from opscli.deploy.cluster.narration import explanation_of, notes_on, steps_of
from opscli.deploy.cluster.rollout import carry_out
from opscli.deploy.cluster.scene import survey_scene
from opscli.deploy.deployment import Group, group_of
from opscli.deploy.gating import require_known_checks
from opscli.deploy.narration import NOT_REVERSED
from opscli.deploy.request import Request
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Step, WritePlan
from opscli.services.leases import holder_of
from opscli.wording import listed, shortened

_LONGEST_IMAGE = 512
_WORD = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    r"(?:(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?/)?"
    rf"{_WORD}(?:/{_WORD})*(?::\w[\w.-]{{0,127}})?(?:@(?:sha256:[0-9a-f]{{64}}|sha512:[0-9a-f]{{128}}))?",
    re.ASCII,
)


def plan_change(access: ReadAccess, name: str, request: Request) -> WritePlan:
    group = group_of(access, name)
    group.require_named(name)
    _require_cluster_options(name, request)
    require_known_checks(group, request.ignored)
    request.require_reason(access)
    hooks_of(group)  # a bad variable is found before anything runs
    return replace(_plan(group, request, None), preview=partial(_preview, access, group, request))


def _require_cluster_options(name: str, request: Request) -> None:
    for_hosts = {
        "--artifact": request.artifact,
        "--ref": request.ref,
        "--digest": request.digest,
        "--expect-hosts": request.expect_hosts,
        "--skip-host": request.skip_hosts or None,
    }
    given = [option for option, value in for_hosts.items() if value is not None]
    image = request.image
    if request.action == "deploy" and not image:
        raise Invalid(
            "image_required",
            f"{name} runs in a cluster, so a deploy needs an image.",
            f"Add --image REF{f', and leave out {listed(given)}' if given else ''}.",
        )
    if given:
        message = f"{name} runs in a cluster, and {given[0]} is for hosts."
        raise Invalid("not_for_a_cluster", message, f"Leave out {listed(given)}.")
    if image and not (len(image) <= _LONGEST_IMAGE and _IMAGE.fullmatch(image)):
        raise Invalid(
            "bad_image",
            f"{shortened(image, 80)!r} is not the name of an image.",
            "Write it as in registry.example.com/shop/api:1.4, or with @sha256:DIGEST.",
        )


def _plan(group: Group, request: Request, shown: Course | None) -> WritePlan:
    return WritePlan(
        steps=list(steps_of(group, request, shown)),
        targets=group.service_names,
        explain=partial(explanation_of, group, request, shown),
        run=partial(carry_out, group, request, shown),
        because=f"A {request.action} changes what {listed(group.service_names, 4)} will run",
        state=shown.state if shown else {},
        resumable=True,
        resumes=bool(shown and shown.resumed),
    )


def _preview(access: ReadAccess, group: Group, request: Request) -> WritePlan:
    client = reader(access)
    course = chart(client, group, request, survey_scene(client, group))
    release = course.target.image
    pins: dict[str, Any] = {"replaces": course.replaces}
    pins |= {"to": release} if request.action == "rollback" else {}
    plan = _plan(group, replace(request, **pins), course)
    if course.unchanged:
        summary = f"Nothing to do: {release} is live and healthy"
        plan = replace(plan, steps=[Step(summary, group.name, "read")])
    obstacles = [error.message for error in course.obstacles]
    for service in group.services:
        if (holder := holder_of(client, service)) and holder.state == "held":
            obstacles.append(f"{service.name} is locked by {holder}.")
    for obstacle in obstacles:
        access.warn(obstacle)
    unchecked = ["whether migrate will succeed: a dry run runs no hook"] if course.migrates else []
    unchecked.append(f"whether {release} can be pulled, starts and stays healthy")
    findings = {
        "release": release,
        "replaces": course.replaces,
        "on_failure": None if course.unchanged else course.fallback.image,
        "notes": list(notes_on(course)),
        "ignored_checks": request.ignored,
        "obstacles": obstacles,
        "unchecked": [] if course.unchanged else unchecked,
        "note": f"{NOT_REVERSED}." if group.settings.migrate else None,
    }
    return replace(plan, pins=pins, details={key: each for key, each in findings.items() if each})
