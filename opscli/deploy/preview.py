"""What a preview saw and showed. Under the lock, a run does that or nothing."""

from dataclasses import dataclass
from typing import Any

from opscli.deploy.fleet import Fleet
from opscli.deploy.order import Assessment, stale
from opscli.wording import listed


@dataclass(frozen=True)
class Preview:
    fleet: Fleet
    found: Assessment

    @property
    def state(self) -> dict[str, Any]:
        """Holds no time and no run's number: only what decides the steps, and the way back."""
        schedule = self.found.schedule
        return {
            "unchanged": self.found.unchanged,
            "migrates": schedule.migrates,
            "waves": [[site.name for site in wave.sites] for wave in schedule.waves],
            "hosts": {name: self._state_of(name) for name in self.fleet.surveys},
        }

    @property
    def resumed_run(self) -> str | None:
        """The interrupted run that this finishes, with no step that it had not set out to do."""
        run, schedule = self.fleet.history.unfinished, self.found.schedule
        if run is None:
            return None
        begin = run.begin
        asked = schedule.action, schedule.release, self.found.replaces
        within = all(
            planned is None or {site.name for site in left} <= set(planned)
            for planned, left in ((begin.uploads, schedule.uploads), (begin.moves, schedule.moves))
        )
        same = (begin.action, begin.release, begin.replaces) == asked
        return (
            begin.run if same and within and (begin.migrates_on or not schedule.migrates) else None
        )

    def confirmed(self, now: "Preview") -> Assessment:
        """What to run, given what the hosts say under the lock. Raises `stale_plan`."""
        if now.state == self.state:
            return self.found
        # A step that the interrupted run had left running may have ended since the preview.
        if now.found.unchanged or (self.resumed_run and now.resumed_run == self.resumed_run):
            return now.found
        before = self.state["hosts"]
        changed = [name for name, state in now.state["hosts"].items() if state != before.get(name)]
        raise stale(f"Since the plan was made, {listed(changed, 5) or 'the hosts'} changed")

    def _state_of(self, host: str) -> dict[str, Any]:
        survey, schedule = self.fleet.surveys[host], self.found.schedule
        return {
            "release": survey.current,
            "state": survey.state,
            "last_good": self.fleet.last_good(host),
            "uploads": any(site.name == host for site in schedule.uploads),
            "moves": any(site.name == host for site in schedule.moves),
            "waived": self.found.waived[host],
        }
