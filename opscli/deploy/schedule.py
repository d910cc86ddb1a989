"""What is left to do, in order. A dry run shows this value, and the rollout runs it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from opscli.deploy.deployment import Deployment, Group, Site
from opscli.deploy.fleet import Fleet
from opscli.deploy.journal import Action
from opscli.errors import Invalid, Refused, suggest
from opscli.wording import listed


@dataclass(frozen=True)
class Wave:
    """Hosts that move at the same time."""

    name: str
    sites: Sequence[Site]


@dataclass(frozen=True)
class Schedule:
    action: Action
    release: str
    uploads: Sequence[Site]
    migrates: bool
    waves: Sequence[Wave]

    @property
    def moves(self) -> list[Site]:
        return [site for wave in self.waves for site in wave.sites]


def full_schedule(deployment: Deployment, action: Action, release: str) -> Schedule:
    """With no look at the hosts: all that could be needed."""
    deploys = action == "deploy"
    return Schedule(
        action,
        release,
        uploads=deployment.sites if deploys else (),
        migrates=deploys and bool(deployment.settings.migrate),
        waves=list(waves_of(deployment, deployment.sites)),
    )


def schedule_for(
    deployment: Deployment, action: Action, release: str, fleet: Fleet, in_place: Collection[str]
) -> Schedule:
    """`in_place` names the hosts that already serve the release and are healthy."""
    history, full = fleet.history, full_schedule(deployment, action, release)

    def has_it(site: Site) -> bool:
        survey = fleet.surveys.get(site.name)
        if survey is None:
            return False
        if release == survey.whole_release:
            return True
        # A release that failed is built afresh, since its preparation may have been the fault.
        trusted = release == fleet.last_good(site.name) or not history.failed(release)
        return release in survey.ready and trusted

    migrated = history.has_migrated(release) or history.line_of_releases()[-1:] == [release]
    moving = [site for site in deployment.sites if site.name not in in_place]
    stranded = [name for name, survey in fleet.surveys.items() if survey.mid_move]
    return Schedule(
        action,
        release,
        uploads=[site for site in full.uploads if not has_it(site)],
        migrates=full.migrates and not migrated,
        waves=list(waves_of(deployment, moving, stranded)),
    )


def waves_of(
    deployment: Deployment, moving: Collection[Site], stranded: Collection[str] = ()
) -> Iterator[Wave]:
    """A host moves with the first of its services, and each service has its own canary.

    Hosts that were left out of service go first, so that no more are taken out beside them.
    """
    settings, batches = deployment.settings, 0
    for service in deployment.services:
        group = [site for site in deployment.sites if site.services[0] is service]
        todo = [site for site in group if site in moving]
        todo.sort(key=lambda site: site.name not in stranded)
        size = settings.batch_size(len(group))
        if settings.canary and todo:
            yield Wave("canary", todo[: settings.canary])
        for start in range(settings.canary, len(todo), size):
            batches += 1
            yield Wave(f"batch {batches}", todo[start : start + size])


def replaced_by(release: str, fleet: Fleet) -> str:
    """What `release` replaces. A run that was cut short gives the answer that it began with."""
    latest = fleet.history.latest
    if latest and latest.release == release and (not latest.end or fleet.releases == [release]):
        return latest.begin.replaces
    return ",".join(fleet.releases)


def rollback_target(deployment: Deployment, fleet: Fleet, asked: str | None) -> str:
    verified = fleet.history.verified()
    if asked is None:
        target = _previous(deployment, fleet)
    else:
        matches = [each for each in verified if len(asked) > 3 and each.startswith(asked[:12])]
        if len(matches) != 1:
            tried = any(run.release == asked[:12] for run in fleet.history.runs)
            raise not_a_target(deployment, asked, verified, tried=tried)
        (target,) = matches
    lacking = [name for name, survey in fleet.surveys.items() if target not in survey.ready]
    if lacking:
        raise Refused(
            "release_missing",
            f"Release {target} is not on {listed(lacking)}: it was pruned, or never sent there.",
            "Deploy its artifact again, pick another with --to, or use --skip-host.",
        )
    return target


def _previous(deployment: Deployment, fleet: Fleet) -> str:
    history, latest = fleet.history, fleet.history.latest
    line, verified = history.line_of_releases(), history.verified()
    unsettled = bool(line) and not _stands_on(line[-1], fleet)
    # Run again, a rollback that stopped half way must not end on the release that it was leaving.
    if latest and latest.begin.action == "rollback" and unsettled and not latest.succeeded:
        return latest.release
    # After a deploy that did not leave every host settled, going back means undoing that deploy.
    if unsettled and line[-1] in verified:
        return line[-1]
    for release in history.ways_back(line[:-1]):
        return release
    raise nothing_to_return_to(deployment)


def nothing_to_return_to(deployment: Group) -> Refused:
    return Refused(
        "nothing_to_return_to",
        f"There is nothing to return to: {deployment.name} has no earlier release that was "
        "verified healthy.",
        f"Deploy a good release. What was deployed: {deployment.command('history')}",
    )


def _stands_on(release: str, fleet: Fleet) -> bool:
    latest = fleet.history.latest
    if latest is None or latest.end is None or release not in fleet.releases:
        return False
    return latest.succeeded or all(
        not survey.mid_move and survey.current == fleet.last_good(name)
        for name, survey in fleet.surveys.items()
    )


def not_a_target(
    deployment: Group, asked: str, verified: list[str], *, tried: bool
) -> Refused | Invalid:
    if tried:
        return Refused(
            "release_not_verified",
            f"Release {asked} was never rolled out in full and verified healthy.",
            suggest("", verified),
        )
    message = f"There is no release {asked!r} of {deployment.name} in {deployment.env}."
    return Invalid("unknown_name", message, suggest(asked, verified))


def litter(fleet: Fleet, host: str) -> list[str]:
    """What failed runs left. It goes before an upload, so that failures cannot fill the disk."""
    survey = fleet.surveys[host]
    if survey.mid_move:  # its services may still run from any of them
        return []
    worthy = {run.release for run in fleet.history.runs if run.succeeded}
    return sorted(
        (survey.ready | survey.partial) - worthy - {survey.current, fleet.last_good(host)}
    )


def prunable(fleet: Fleet, host: str, schedule: Schedule, keep: int) -> list[str]:
    """Once `schedule` has succeeded. Only folders that opscli made are ever removed."""
    history, release = fleet.history, schedule.release
    line = history.line_of_releases()
    if schedule.action == "rollback" and release in line:
        del line[line.index(release) :]
    earlier = [each for each in line if each != release]
    way_back = history.ways_back(earlier)[:1]
    survey = fleet.surveys[host]
    by_worth = [release, *way_back, *reversed(earlier), *history.verified()]
    present = dict.fromkeys(each for each in by_worth if each == release or each in survey.ready)
    kept = {*list(present)[:keep], *way_back, *earlier[-1:]}
    return sorted((survey.ready | survey.partial) - kept)
