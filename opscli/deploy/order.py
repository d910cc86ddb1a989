"""What the operator asked for, and whether the hosts and the dependencies allow it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from opscli.deploy.archive import Archive, take
from opscli.deploy.deployment import Deployment
from opscli.deploy.fleet import Fleet
from opscli.deploy.gating import (
    counted_needs,
    dependency_down,
    names_in,
    needs_down,
    require_known_checks,
    waived_checks,
)
from opscli.deploy.migration import outcome_unknown
from opscli.deploy.request import Request
from opscli.deploy.schedule import Schedule, replaced_by, rollback_target, schedule_for
from opscli.errors import OpsError, Refused
from opscli.health.probe import check_now
from opscli.health.report import HOST, STATE, Finding
from opscli.safety.access import ReadAccess
from opscli.wording import listed


@dataclass(frozen=True, kw_only=True)
class Order(Request):
    deployment: Deployment

    def archive(self, access: ReadAccess) -> Archive | None:
        if self.action == "rollback":
            return None
        archive = take(access, self.artifact, self.ref)
        if self.digest and self.digest.lower().removeprefix("sha256:") != archive.digest:
            raise stale(f"The artifact's SHA-256 is now {archive.digest}, not {self.digest}")
        return archive

    @property
    def needs(self) -> list[str]:
        """The dependencies whose health counts."""
        return counted_needs(self.deployment, self.ignored)

    def waived(self) -> dict[str, list[str]]:
        return waived_checks(self.deployment, self.ignored)

    def check_names(self) -> None:
        deployment = self.deployment
        require_known_checks(deployment, self.ignored)
        expected = self.expect_hosts
        if expected is not None and set(expected.split(",")) != set(deployment.host_names):
            raise stale(f"The hosts are now {listed(deployment.host_names)}, not {expected}")


@dataclass(frozen=True)
class Assessment:
    schedule: Schedule
    replaces: str
    unchanged: bool
    # By host and service, the checks that do not gate.
    waived: dict[str, dict[str, list[str]]]
    # A run raises the first. A dry run shows them all.
    obstacles: list[OpsError] = field(default_factory=list)
    needs_down: Sequence[str] = ()

    @property
    def waives(self) -> bool:
        return any(any(each.values()) for each in self.waived.values())


def assess(access: ReadAccess, order: Order, archive: Archive | None, fleet: Fleet) -> Assessment:
    deployment, history = order.deployment, fleet.history
    release = archive.release if archive else rollback_target(deployment, fleet, order.to)
    replaces = _replaces(order, release, fleet)
    waived = {name: order.waived() for name in deployment.host_names}
    serving = [name for name, survey in fleet.surveys.items() if survey.serves(release)]
    in_place = set(serving) - {
        each.host
        for each in _own_failures(access, deployment, serving)
        if each.check not in waived[str(each.host)].get(each.name, ())
    }
    schedule = schedule_for(deployment, order.action, release, fleet, in_place)
    recorded = all(fleet.last_good(name) == release for name in fleet.surveys)
    proven = release in history.verified() or any(order.waived().values())
    if recorded and proven and not (schedule.waves or history.unfinished):
        return Assessment(schedule, replaces, True, waived)

    obstacles: list[OpsError] = [
        Refused(
            "current_not_a_link",
            f"`current` in the deploy path on {name} is not a link, so it cannot be switched.",
            "Move it to releases/old there, and link it: ln -s releases/old current",
        )
        for name, survey in fleet.surveys.items()
        if survey.obstructed
    ]
    down = needs_down(access, order.needs, deployment.skipped) if schedule.waves else []
    if order.action == "deploy":
        if unknown := history.unknown_migration():
            host = unknown.begin.migrates_on
            obstacles.append(outcome_unknown(deployment, unknown.release, host))
        if down:
            obstacles.append(dependency_down(deployment, down))
    elif down:
        # A check that fails already says nothing about the older release, and must not block it.
        for each in _own_failures(access, deployment, list(fleet.surveys)):
            if each.check != STATE:
                waived[str(each.host)][each.name].append(each.check)
        access.warn(
            f"The rollback goes ahead without {listed(names_in(down))}, and does not wait for "
            f"checks of {deployment.name} that fail already. It halts at the first host where "
            "the process cannot start."
        )
    return Assessment(schedule, replaces, False, waived, obstacles, names_in(down))


def stale(reason: str) -> Refused:
    return Refused(
        "stale_plan",
        f"{reason}. Nothing changed.",
        "Run --dry-run without --plan, --digest, --expect-hosts and --replaces, and use the "
        "command that it prints.",
    )


def _replaces(order: Order, release: str, fleet: Fleet) -> str:
    found = replaced_by(release, fleet)
    if order.replaces is None or order.replaces == found:
        return found
    if not set(fleet.releases) <= {release, *order.replaces.split(",")}:
        raise stale(f"The hosts now run {listed(fleet.releases)}, not {order.replaces}")
    return order.replaces


def _own_failures(access: ReadAccess, deployment: Deployment, hosts: list[str]) -> list[Finding]:
    if not hosts:
        return []
    failures = check_now(access, deployment.service_names, hosts).failures
    return [each for each in failures if each.check != HOST]
