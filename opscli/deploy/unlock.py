"""deploy unlock: removes the lock of any service, but never from under a running step."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opscli.deploy.deployment import deployment_of, owner_named
from opscli.deploy.order import stale
from opscli.errors import Failed, OpsError
from opscli.hosts.deadline import Deadline, pause
from opscli.hosts.fanout import fan_out
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result, Step, WritePlan
from opscli.services import lock_scripts
from opscli.services.lock import Place, held, place_of
from opscli.services.lock_holders import MIGRATE, Holder

# A killed client's last short step needs a moment to end.
_LAST_STEP = 3.0

Claim = tuple[Place, Holder]


def plan_unlock(access: ReadAccess, name: str, stop_steps: bool) -> WritePlan:
    owner = owner_named(access, name)
    if owner.deploy:
        deployment = deployment_of(access, name)
        hosts, targets = [site.host for site in deployment.sites], deployment.service_names
    else:
        hosts, targets = access.env.hosts_in(owner.role), [name]
    places = [place_of(access, owner, host) for host in hosts]
    steps = "and kill its steps, unless it migrates" if stop_steps else "unless a step is running"
    why = "its holder, if still alive, stops at its next step"
    plan = WritePlan(
        steps=[
            Step(f"Remove {owner.name}'s lock on {host.name}, {steps}", host.name, "write", why)
            for host in hosts
        ],
        targets=targets,
        run=partial(_unlock, places, stop_steps, None),
        because=f"Unlocking {owner.name} stops whoever holds its lock",
    )

    def preview() -> WritePlan:
        claims, errors = _look(access, places)
        locks, unchecked = [holder.facts() for _, holder in claims], list(map(str, errors))
        removals = [
            Step(
                f"Remove the lock of {holder.who} on {holder.host}, {steps}",
                holder.host,
                "write",
                why,
            )
            for _, holder in claims
        ]
        shown = _stakes(claims, stop_steps)
        return replace(
            plan,
            steps=removals or [Step(f"Nothing to do: no lock of {name} was found", name, "read")],
            state={"locks": sorted(shown)},
            run=partial(_unlock, places, stop_steps, shown),
            details={"locks": locks, "unchecked": unchecked},
        )

    return replace(plan, preview=preview)


def _stakes(claims: Sequence[Claim], stop_steps: bool) -> set[tuple[str, str]]:
    """By host, the claims that would be removed and the processes that would be killed."""
    stakes = {(holder.host, holder.token) for _, holder in claims}
    steps = {(holder.host, step.file) for _, holder in claims for step in holder.steps}
    return stakes | steps if stop_steps else stakes


def _unlock(
    places: Sequence[Place],
    stop_steps: bool,
    shown: set[tuple[str, str]] | None,
    access: WriteAccess,
) -> Result:
    patience = Deadline(access.options.wait or _LAST_STEP)
    while True:
        claims, errors = _look(access, places)
        if shown is not None and (unseen := _stakes(claims, stop_steps) - shown):
            raise stale(f"The lock on {min(unseen)[0]} is no longer as the plan saw it")
        busy = [
            (place, holder)
            for place, holder in claims
            if any(step.name == MIGRATE or not stop_steps for step in holder.steps)
        ]
        if not busy:
            break
        if not patience.left:
            raise held(access, busy[0][0], [busy[0][1]])
        pause(0.2)
    if len(errors) == len(places):
        raise errors[0]
    for error in errors:
        access.warn(f"{error.message} A lock there ends with its lease.")
    outcomes = fan_out(claims, lambda claim: _revoke(access, *claim))
    removed = [each.item[1] for each in outcomes if not each.error]
    failure = next((each.error for each in outcomes if each.error), None)
    return unlocked(places[0].service, removed, failure)


def unlocked(name: str, removed: Sequence[Holder], failure: OpsError | None = None) -> Result:
    return Result(
        {"service": name, "unlocked": [holder.facts() for holder in removed]},
        listing="unlocked",
        headline=f"Unlocked {name}." if removed else f"No lock of {name} was removed.",
        failure=failure,
        audit={"holders": sorted({holder.who for holder in removed})},
    )


def _look(access: ReadAccess, places: Sequence[Place]) -> tuple[list[Claim], list[OpsError]]:
    seen = fan_out(places, lambda place: place.holders(access))
    claims = [(each.item, holder) for each in seen for holder in each.value or ()]
    return claims, [each.error for each in seen if each.error]


def _revoke(access: WriteAccess, place: Place, holder: Holder) -> None:
    # The claim goes first, so that a live holder cannot answer its killed step with another.
    stops = [(lock_scripts.STOP, step.file) for step in holder.steps]
    for script, argument in [(lock_scripts.REVOKE, holder.token), *stops]:
        output = place.run(access, "write", script, argument)
        if not output.ok:
            message = f"Cannot unlock {place.host_name}: {output.tail(2)}"
            raise Failed("lock_failed", message, f"Look at {place.folder}.")
