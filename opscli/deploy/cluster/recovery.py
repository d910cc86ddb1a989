"""deploy unlock and deploy resolve: what a person does after a deploy was cut short."""

import dataclasses
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from opscli.cluster.client import Reader, reader, writer
from opscli.config.clusters import CLUSTER
from opscli.config.services import Service
from opscli.deploy.cluster.history import Run
from opscli.deploy.cluster.scene import Scene, survey_scene
from opscli.deploy.deployment import Group, group_of
from opscli.deploy.order import stale
from opscli.deploy.resolve import (
    VERDICTS,
    nothing_to_resolve,
    recorded,
    require_same_run,
    require_verdict,
)
from opscli.deploy.unlock import unlocked
from opscli.errors import Refused, unknown_name
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result, Step, WritePlan
from opscli.services.leases import holder_of, leased, revoke
from opscli.services.lock import signature
from opscli.services.lock_holders import Holder


def plan_unlock(access: ReadAccess, name: str, stop_steps: bool) -> WritePlan:
    """There is no step to stop: only a migration runs by itself, and that is never killed."""
    group = group_of(access, name)
    why = "its holder, if still alive, stops at its next step"
    plan = WritePlan(
        steps=[Step(f"Remove {group.name}'s lock in the cluster", CLUSTER, "write", why)],
        targets=group.service_names,
        run=partial(_unlock, group, None),
        because=f"Unlocking {group.name} stops whoever holds its lock",
    )

    def preview() -> WritePlan:
        claims = _claims(reader(access), group)
        removals = [
            Step(f"Remove the lock of {holder.who} on {service.name}", CLUSTER, "write", why)
            for service, holder in claims
        ]
        shown = {holder.token for _, holder in claims}
        return dataclasses.replace(
            plan,
            steps=removals or [Step(f"Nothing to do: no lock of {name} was found", name, "read")],
            state={"locks": sorted(shown)},
            run=partial(_unlock, group, shown),
            details={"locks": [holder.facts() for _, holder in claims], "unchecked": []},
        )

    return dataclasses.replace(plan, preview=preview)


def _claims(client: Reader, group: Group) -> list[tuple[Service, Holder]]:
    return [(each, holder) for each in group.services if (holder := holder_of(client, each))]


def _unlock(group: Group, shown: set[str] | None, access: WriteAccess) -> Result:
    client = writer(access)
    claims = _claims(client, group)
    if shown is not None and any(holder.token not in shown for _, holder in claims):
        raise stale(f"The lock of {group.name} is no longer as the plan saw it")
    removed = [holder for service, holder in claims if revoke(client, service, holder.token)]
    return unlocked(group.name, removed)


def plan_resolve(
    access: ReadAccess, name: str, verdict: str | None, run_id: str | None, skip: Sequence[str]
) -> WritePlan:
    group = group_of(access, name)
    for host in skip:
        raise unknown_name("host", host, (), f"the deploy of {group.name}")
    verdict, consequence = require_verdict(group, verdict)
    summary = f"Record in the cluster that the migration was {verdict}"
    plan = WritePlan(
        steps=[Step(summary, group.name, "write", consequence)],
        targets=group.service_names,
        run=partial(_resolve, group, verdict, run_id),
        because="Resolving a migration decides whether it runs again",
    )

    def preview() -> WritePlan:
        run = _in_doubt(group, survey_scene(reader(access), group), run_id)
        return dataclasses.replace(
            plan,
            run=partial(_resolve, group, verdict, run.id),
            pins={"run": run.id},
            details={"release": run.release, "host": CLUSTER, "job": run.job, "at": run.at},
        )

    return dataclasses.replace(plan, preview=preview)


def _resolve(group: Group, verdict: str, run_id: str | None, access: WriteAccess) -> Result:
    client = writer(access)
    with leased(client, group.services, "resolve"):
        scene = survey_scene(client, group)
        run = _in_doubt(group, scene, run_id)
        settled = replace(run, migration=VERDICTS[verdict], resolved_by=signature(access)["by"])
        scene.history.with_run(settled).saved(client)
    return recorded(group, run.release, verdict)


def _in_doubt(group: Group, scene: Scene, run_id: str | None) -> Run:
    run = scene.history.in_doubt
    if run is None or scene.pending == "not_started":
        raise nothing_to_resolve(group)
    if scene.pending == "running":
        raise Refused(
            "migration_running",
            f"The migration of {run.release} is still running, as job/{run.job}.",
            "Run the deploy again to wait for it. If it hangs, delete that Job, then resolve it.",
        )
    require_same_run(run.id, run_id)
    return run
