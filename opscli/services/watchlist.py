"""What a rollout has already proved healthy, which must still be so before it goes on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from opscli.config.inventory import Site
from opscli.config.services import Service
from opscli.health.probe import state_in
from opscli.health.report import Finding
from opscli.health.survey import Probe, survey
from opscli.hosts.deadline import Deadline
from opscli.safety.access import ReadAccess
from opscli.services.steps import Outcome
from opscli.services.transition import gating_probes, wait_until

# One failed look, as when the next host's traffic arrives, must not turn a whole rollout back.
_RECOVERY_SECONDS = 3

Key = tuple[str, str]  # a service's name, and a host's


class Watchlist:
    """Different hosts may be added from different threads."""

    def __init__(self, access: ReadAccess) -> None:
        self._access = access
        self._watched: dict[Key, _Watched] = {}

    def add(
        self, service: Service, host: Site, instance: str | None, ignore: Collection[str] = ()
    ) -> None:
        """`instance` is the process that was proved or, if None, the next one seen."""
        for (_, name), earlier in self._watched.copy().items():
            if name == host.name:  # its manager may have restarted it along with this one
                earlier.instance = None
        probes = gating_probes(self._access, service, host, ignore)
        self._watched[service.name, host.name] = _Watched(probes, instance)

    def clear(self) -> None:
        self._watched.clear()

    def relapses(self) -> dict[Key, Outcome]:
        """Looks at all of them at once, and gives those that are no longer healthy."""
        if not self._watched:
            return {}

        def decided(found: dict[Key, Outcome]) -> bool:
            return not found or any(self._watched[key].died for key in found)

        return wait_until(decided, self._look, Deadline(_RECOVERY_SECONDS))

    def _look(self) -> dict[Key, Outcome]:
        probes = [probe for each in self._watched.values() for probe in each.probes]
        findings = iter(survey(self._access, probes))
        outcomes = {
            key: watched.relapse([next(findings) for _ in watched.probes])
            for key, watched in self._watched.items()
        }
        return {key: outcome for key, outcome in outcomes.items() if outcome}


@dataclass
class _Watched:
    probes: Sequence[Probe]  # its state first
    instance: str | None
    died: bool = False

    def relapse(self, findings: Sequence[Finding]) -> Outcome | None:
        state = state_in(findings[0])
        if state.state == "unknown":
            return Outcome("unknown", f"it was healthy, but can no longer be checked: {state}")
        if self.instance is None:
            self.instance = state.instance
        # An autoscaler's new pods make a workload "starting", and that is no relapse.
        runs = state.state == "running" or (state.replicas and findings[0].passing)
        if not runs or state.instance != self.instance:
            self.died = True
            now = "and was started again" if state.state == "running" else f"and is {state}"
            return Outcome("failed", f"it was healthy, but has since died {now}")
        failing = [f"{each.check}: {each.detail}" for each in findings if not each.passing]
        return Outcome("failed", f"it was healthy, but now fails {failing[0]}") if failing else None
