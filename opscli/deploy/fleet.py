"""What each host of a deployment runs now. Everything here only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opscli.deploy import journal, scripts
from opscli.deploy.deployment import Deployment, Site
from opscli.deploy.journal import AnyRecord, History, Moving, Serving
from opscli.errors import Failed, OpsError
from opscli.hosts.command import HostCommand
from opscli.hosts.fanout import fan_out
from opscli.hosts.shell import shell_for
from opscli.safety.access import ReadAccess
from opscli.services.lock import place_of
from opscli.services.lock_holders import Holder

NO_RELEASE = "none"
_SURVEY_BYTES = 4_000_000


@dataclass
class Survey:
    current: str | None = None
    dangling: bool = False
    obstructed: bool = False  # `current` is there, and is no link
    ready: set[str] = field(default_factory=set)
    partial: set[str] = field(default_factory=set)
    records: Sequence[AnyRecord] = ()

    @property
    def _last_move(self) -> Moving | Serving | None:
        moves = (each for each in reversed(self.records) if isinstance(each, Moving | Serving))
        return next(moves, None)

    @property
    def mid_move(self) -> bool:
        return isinstance(self._last_move, Moving)

    @property
    def whole_release(self) -> str | None:
        return None if self.dangling else self.current

    def serves(self, release: str | None) -> bool:
        """It was restarted on this release and put back in service, and has not moved since."""
        move = self._last_move
        return isinstance(move, Serving) and move.release == release == self.whole_release

    @property
    def state(self) -> str:
        if self.dangling or self.obstructed:
            return "broken"
        if self.mid_move:
            return "unfinished"
        if self.current is None:
            return "empty"
        return "serving" if self.serves(self.current) else "unverified"


@dataclass(frozen=True)
class Fleet:
    surveys: Mapping[str, Survey]
    errors: Mapping[str, OpsError]  # of the hosts that could not be read
    history: History

    @property
    def releases(self) -> list[str]:
        return sorted({survey.current or NO_RELEASE for survey in self.surveys.values()})

    def last_good(self, host: str) -> str | None:
        return self.history.last_good(host, self.surveys[host].whole_release)

    def whole(self) -> "Fleet":
        for error in self.errors.values():
            raise error
        return self

    def row(self, host: str) -> dict[str, Any]:
        if host in self.errors:
            detail = self.errors[host].message
            return {"host": host, "release": None, "state": "unreachable", "detail": detail}
        survey = self.surveys[host]
        return {"host": host, "release": survey.current, "state": survey.state}


def survey_fleet(access: ReadAccess, deployment: Deployment) -> Fleet:
    outcomes = fan_out(deployment.sites, lambda site: survey_site(access, site))
    surveys = {each.item.name: each.value for each in outcomes if each.value}
    errors = {each.item.name: each.error for each in outcomes if each.error}
    return Fleet(surveys, errors, History({name: each.records for name, each in surveys.items()}))


def survey_site(access: ReadAccess, site: Site) -> Survey:
    command = HostCommand(effect="read", script=scripts.SURVEY, argv=(site.path,))
    output = shell_for(access, site.host).run(command, max_bytes=_SURVEY_BYTES)
    if not output.ok or output.truncated:
        raise Failed(
            "unreadable_deploy",
            f"Cannot read {site.path} on {site.name}: {output.stderr.strip() or 'it is too large'}",
            "The account that opscli logs in as must be able to read it.",
        )
    survey, lines = Survey(), iter(output.stdout.split("\n"))
    for line in lines:
        match line.partition(" "):
            case "current", _, link:
                survey.current = scripts.release_at(link, site.path)
            case "ready", _, release:
                survey.ready.add(release)
            case "partial", _, release:
                survey.partial.add(release)
            case "dangling", _, _:
                survey.dangling = True
            case "obstructed", _, _:
                survey.obstructed = True
            case "journal", _, _:
                survey.records = journal.parse(lines, site.name)
    return survey


def lock_holders(access: ReadAccess, deployment: Deployment, fleet: Fleet) -> list[Holder]:
    """On the hosts that answered."""
    sites = [site for site in deployment.sites if site.name in fleet.surveys]
    places = [place_of(access, deployment.service, site.host) for site in sites]
    found = fan_out(places, lambda place: place.holders(access))
    return [holder for outcome in found for holder in outcome.unwrap()]
