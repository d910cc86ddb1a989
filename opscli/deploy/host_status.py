"""What the hosts say for deploy status and deploy history."""

from collections.abc import Sequence
from typing import Any

from opscli.deploy.deployer import Standing
from opscli.deploy.deployment import Deployment, deployment_of
from opscli.deploy.fleet import NO_RELEASE, Fleet, lock_holders, survey_fleet
from opscli.deploy.journal import Run
from opscli.deploy.migration import how_to_resolve
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Step
from opscli.services.lock_holders import MIGRATE, Holder
from opscli.wording import counted, listed


def reading(access: ReadAccess, name: str) -> Step:
    deployment = deployment_of(access, name)
    summary = f"Read {deployment.name}'s releases and lock on {listed(deployment.host_names)}"
    return Step(summary, deployment.name, "read")


def _look(access: ReadAccess, deployment: Deployment) -> tuple[Fleet, list[Holder]]:
    fleet = survey_fleet(access, deployment)
    return fleet, lock_holders(access, deployment, fleet)


def standing(access: ReadAccess, name: str) -> Standing:
    deployment = deployment_of(access, name)
    fleet, holders = _look(access, deployment)
    latest = fleet.history.latest
    live = {survey.current for survey in fleet.surveys.values()}
    holder = max(holders, key=lambda each: bool(each.steps), default=None)
    service = {
        "service": name,
        "release": next(iter(live)) if len(live) == 1 else None,
        "mixed": len(fleet.releases) > 1,
        "lock": holder.facts() if holder else None,
        "last": _row(latest, holders) if latest else None,
    }
    locked = {each.host for each in holders}
    hosts = [
        {"service": name, **fleet.row(host), "locked": host in locked}
        for host in deployment.host_names
    ]
    sentences = _sentences(deployment, fleet, holder, holders)
    return Standing(service, hosts, sentences, list(fleet.errors.values()))


def _sentences(
    deployment: Deployment, fleet: Fleet, holder: Holder | None, holders: Sequence[Holder]
) -> list[str]:
    name, releases, history = deployment.name, fleet.releases, fleet.history
    doubtful = [
        host for host, survey in fleet.surveys.items() if survey.state in ("unfinished", "broken")
    ]
    settled = len(fleet.surveys) - len(doubtful)
    sentences = []
    if len(releases) > 1:
        sentences.append(f"{name} runs mixed releases: {listed(releases)}.")
    elif releases == [NO_RELEASE]:
        sentences.append(f"{name} has no live release.")
    elif settled:
        sentences.append(f"{name} runs {releases[0]} on {counted(settled, 'host')}.")
    if doubtful:
        sentences.append(f"{name} may be out of service on {listed(doubtful, 5)}.")
    if fleet.errors:
        sentences.append(f"{listed(fleet.errors, 5)} could not be read.")
    if holder:
        sentences.append(f"It is locked by {holder}.")
    doubt = history.unknown_migration()
    if run := history.unfinished:
        state = "is unfinished"
        if _result(run, holders) == "interrupted":
            state = "was interrupted" + ": the same command finishes it" * (run is not doubt)
        sentences.append(f"The {run.begin.action} of {run.release} {state}.")
    elif (run := history.latest) and not run.succeeded:
        sentences.append(f"The last {run.begin.action}, of {run.release}, failed.")
    if doubt and _migration(doubt, holders) == "unknown":
        sentences.append(
            f"The migration of {doubt.release} has an unknown outcome. Look at the database, "
            f"then run {how_to_resolve(deployment)}."
        )
    return sentences


def history(access: ReadAccess, name: str) -> list[dict[str, Any]]:
    fleet, holders = _look(access, deployment_of(access, name))
    if not fleet.surveys:
        fleet.whole()
    for error in fleet.errors.values():
        access.warn(f"{error.message} Runs that only it recorded are missing.")
    return [_row(run, holders) for run in reversed(fleet.history.runs)]


def _row(run: Run, holders: Sequence[Holder]) -> dict[str, Any]:
    begin = run.begin
    occasional = {
        "failed_step": run.end.step if run.end else None,
        "migration": _migration(run, holders),
        "resolved_by": run.migration.resolved_by if run.migration else None,
        "commit": begin.commit,
        "reason": begin.reason,
        "skipped": begin.skipped,
        "ignored_checks": begin.ignored,
    }
    return {
        "at": begin.at,
        "by": begin.by,
        "action": begin.action,
        "release": begin.release,
        "result": _result(run, holders),
        "replaces": begin.replaces,
        "id": begin.run,
        **{key: value for key, value in occasional.items() if value},
    }


def _result(run: Run, holders: Sequence[Holder]) -> str:
    if run.end:
        return run.end.result
    # A holder that was killed looks alive until its lease ends, so this claims no more.
    held = any(each.state == "held" for each in _of(run, holders))
    return "unfinished" if held else "interrupted"


def _migration(run: Run, holders: Sequence[Holder]) -> str | None:
    if run.migration is None:
        return None
    steps = [step.name for holder in _of(run, holders) for step in holder.steps]
    running = run.migration.state == "unknown" and MIGRATE in steps
    return "running" if running else run.migration.state


def _of(run: Run, holders: Sequence[Holder]) -> list[Holder]:
    return [holder for holder in holders if holder.record.get("id") == run.begin.run]
