"""deploy resolve: a person says what became of a migration whose outcome is unknown."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opscli.deploy.deployment import Deployment, Group, deployment_of
from opscli.deploy.fleet import Fleet, survey_fleet
from opscli.deploy.journal import Migration, MigrationState, Run
from opscli.deploy.migration import how_to_resolve
from opscli.deploy.order import stale
from opscli.deploy.worksite import Worksite
from opscli.errors import Invalid, Refused
from opscli.hosts.fanout import fan_out
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result, Step, WritePlan
from opscli.services.lock import locked, signature
from opscli.wording import listed

VERDICTS: dict[str, MigrationState] = {"applied": "applied", "not-applied": "failed"}


def plan_resolve(
    access: ReadAccess, name: str, verdict: str | None, run_id: str | None, skip: Sequence[str]
) -> WritePlan:
    deployment = deployment_of(access, name, skip)
    verdict, consequence = require_verdict(deployment, verdict)
    summary = f"Record on {listed(deployment.host_names)} that the migration was {verdict}"
    plan = WritePlan(
        steps=[Step(summary, deployment.name, "write", consequence)],
        targets=deployment.service_names,
        run=partial(_resolve, deployment, verdict, run_id),
        because="Resolving a migration decides whether it runs again",
    )

    def preview() -> WritePlan:
        begin = _in_doubt(deployment, survey_fleet(access, deployment).whole(), run_id).begin
        return replace(
            plan,
            run=partial(_resolve, deployment, verdict, begin.run),
            pins={"run": begin.run},
            details={"release": begin.release, "host": begin.migrates_on, "at": begin.at},
        )

    return replace(plan, preview=preview)


def _resolve(
    deployment: Deployment, verdict: str, run_id: str | None, access: WriteAccess
) -> Result:
    places = [(deployment.service, site.host) for site in deployment.sites]
    with locked(access, places, "resolve") as lock:
        run = _in_doubt(deployment, survey_fleet(access, deployment).whole(), run_id)
        by = signature(access)["by"]
        record = Migration(run=run.begin.run, state=VERDICTS[verdict], resolved_by=by)
        works = [Worksite(access, lock, deployment, site, None) for site in deployment.sites]
        outcomes = fan_out(works, lambda work: work.note(record))
    if all(outcome.error for outcome in outcomes):
        outcomes[0].unwrap()
    for outcome in outcomes:
        if outcome.error:
            access.warn(outcome.error.message)
    return recorded(deployment, run.release, verdict)


def recorded(group: Group, release: str, verdict: str) -> Result:
    data = {"service": group.name, "release": release, "migration": verdict}
    return Result(data, headline="Recorded. Run the deploy again to finish it.", audit=data)


def _in_doubt(deployment: Deployment, fleet: Fleet, run_id: str | None) -> Run:
    run = fleet.history.unknown_migration()
    if run is None:
        raise nothing_to_resolve(deployment)
    require_same_run(run.begin.run, run_id)
    return run


def require_verdict(group: Group, verdict: str | None) -> tuple[str, str]:
    """It, and what follows from it."""
    if verdict not in VERDICTS:
        raise Invalid(
            "verdict_required",
            "Say what became of the migration, after looking at the database.",
            f"Run {how_to_resolve(group)}.",
        )
    consequence = "goes on without it" if verdict == "applied" else "runs it again"
    return verdict, f"the next deploy {consequence}"


def nothing_to_resolve(group: Group) -> Refused:
    return Refused(
        "nothing_to_resolve",
        f"No migration of {group.name} has an unknown outcome.",
        f"Run the deploy again, or see: {group.command('status')}",
    )


def require_same_run(in_doubt: str, pinned: str | None) -> None:
    if pinned not in (None, in_doubt):
        raise stale(f"The migration in doubt is that of the run {in_doubt}, not {pinned}")
