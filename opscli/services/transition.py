"""One change to one service on one host, watched until it has proved itself."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from tenacity import Retrying, retry_if_result, wait_exponential

from opscli.config.hosts import Host
from opscli.config.inventory import Site
from opscli.config.services import Service
from opscli.errors import Interrupted, OpsError, OutcomeUnknown
from opscli.health.probe import service_probes, state_in
from opscli.health.report import STATE, Finding
from opscli.health.secrets import learn_all
from opscli.health.survey import Probe, look_within, survey
from opscli.hosts.command import HostCommand
from opscli.hosts.deadline import Deadline, pause
from opscli.hosts.shell import shell_for
from opscli.managers import manager_for
from opscli.managers.manager import State, Verb
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.services.steps import Outcome
from opscli.units import Duration
from opscli.wording import shortened

_LOOK_EVERY = 0.4

Value = TypeVar("Value")


def change(
    access: WriteAccess,
    service: Service,
    host: Host,
    verb: Verb,
    *,
    guard: str = "",
    ignore: Collection[str] = (),
) -> Outcome:
    """Done means stopped, or healthy within `start_timeout` and then for all of `settle`.

    The caller holds the lock, and `guard` is its shell text. `ignore` names checks that do not
    count, as `http` or as `api:http`; the service's own name stands for all. A restart also starts
    what is stopped. Raises no OpsError, and is safe in a fan-out.
    """
    transition: _Transition | None = None
    try:
        transition = _Transition(access, service, host, guard, ignore)
        outcome = transition.apply(verb)
    except OpsError as error:
        sent = bool(transition and transition.sent)
        doubt = isinstance(error, OutcomeUnknown) or (sent and isinstance(error, Interrupted))
        return Outcome("unknown" if doubt else "failed", error.message, touched=sent or doubt)
    return replace(outcome, touched=transition.sent, instance=transition.instance)


def gating_probes(
    access: ReadAccess, service: Service, host: Site, ignore: Collection[str]
) -> list[Probe]:
    """Its state, then the checks that count."""
    return [
        probe
        for probe in service_probes(access, service, host)
        if probe.check == STATE
        or {probe.check, service.name, f"{service.name}:{probe.check}"}.isdisjoint(ignore)
    ]


def obstacle(state: State, verb: Verb) -> str | None:
    """Why `verb` cannot be tried on a service in this state."""
    if state.state == "missing":
        return state.detail
    if state.state == "unknown":
        return f"its state is unknown: {state.detail}"
    if verb == "reload" and state.state != "running":
        return f"it is {state}, so there is nothing to reload"
    if verb == "reload" and not state.reloads:
        return "its unit has no reload command"
    return None


def wait_until(done: Callable[[Value], bool], look: Callable[[], Value], until: Deadline) -> Value:
    """The first look that is `done`, or the one that ends after the deadline."""
    return Retrying(
        retry=retry_if_result(lambda seen: not done(seen) and bool(until.left)),
        wait=wait_exponential(multiplier=0.05, max=_LOOK_EVERY),
        sleep=lambda seconds: pause(min(seconds, until.left)),
    )(look)


@dataclass(frozen=True)
class _Look:
    state: State
    failures: Sequence[Finding]

    def __str__(self) -> str:
        if self.state.state != "running":
            return f"it is {self.state}"
        return "; ".join(f"{each.check}: {each.detail}" for each in self.failures[:3])

    def verdict(self, what: str) -> Outcome:
        blind = self.state.state == "unknown"
        return Outcome("unknown" if blind else "failed", f"{what}: {self}")


class _Transition:
    def __init__(
        self, access: ReadAccess, service: Service, host: Host, guard: str, ignore: Collection[str]
    ) -> None:
        self._access = access
        self._service = service
        self._guard = guard
        self._shell = shell_for(access, host)
        self._manager = manager_for(service, self._shell)
        self._probes = gating_probes(access, service, host, ignore)
        self._stop_timeout = service.stop_timeout or service.start_timeout
        self.instance: str | None = None  # of the process, once it was seen running
        self.sent = False

    def apply(self, verb: Verb) -> Outcome:
        for probe in self._probes:
            if probe.broken and (verb != "stop" or probe.check == STATE):
                raise probe.broken
        before = self._look(checks=False).state
        if why := obstacle(before, verb) or (verb == "reload" and self._reload_risk(before)):
            return Outcome("failed", why)
        if verb == "stop":
            return self._stop(before)
        if verb == "start" and before.state == "running":
            outcome = self.prove(settle=bool(self._look().failures))
            return Outcome("unchanged", "already running") if outcome.ok else outcome
        if verb == "restart" and not self._manager.change(verb):
            if not (stopped := self._stop(before)).ok:
                return stopped
            verb = "start"
        if verb == "reload":
            self.instance = before.instance
        return self._send(verb) or self.prove()

    def prove(self, *, settle: bool = True) -> Outcome:
        service = self._service
        self._show(f"waiting for {service.name} to be healthy")
        deadline = Deadline(service.start_timeout)
        look = wait_until(
            lambda seen: bool(self._ending(seen)) or not seen.failures,
            lambda: self._look(within=deadline),
            deadline,
        )
        if ending := self._ending(look):
            return Outcome("failed", f"{ending} before it was healthy: {look}".removesuffix(": "))
        if look.failures:
            return look.verdict(f"not healthy within {service.start_timeout}")
        settling = Deadline(service.settle if settle else 0)
        # The last look begins after the time is up, so that all of it is covered.
        while settling.left:
            self._show(f"{service.name} is healthy; watching for {math.ceil(settling.left)}s more")
            pause(min(_LOOK_EVERY, settling.left))
            last = not settling.left
            look = self._look()
            if not (last or settling.left or look.failures or self._ending(look)):
                look = self._look()
            after = Duration(round(settling.length - settling.left, 1))
            if ending := self._ending(look):
                detail = f"{ending} after {after} of health: {look}".removesuffix(": ")
                return Outcome("failed", detail)
            if look.failures:
                return look.verdict(f"healthy for only {after} of {service.settle}")
        return Outcome("done", f"healthy for {service.settle}" if service.settle else "healthy")

    def _stop(self, before: State) -> Outcome:
        if before.state == "stopped":
            return Outcome("unchanged", "already stopped")
        if failure := self._send("stop"):
            return failure
        deadline = Deadline(self._stop_timeout)

        def gone(look: _Look) -> bool:
            return not look.state.alive and look.state.state != "unknown"

        look = wait_until(gone, lambda: self._look(checks=False), deadline)
        if gone(look):
            return Outcome("done", "stopped")
        result: Literal["unknown", "failed"] = "failed" if look.state.alive else "unknown"
        return Outcome(result, f"not stopped within {self._stop_timeout}: it is {look.state}")

    def _send(self, verb: Verb) -> Outcome | None:
        """The failure, if the manager's command fails."""
        command = self._manager.change(verb)
        if command is None:
            return Outcome("failed", f"it has no {verb} command")
        self._show(f"{verb} {self._service.name}")
        seconds: float = self._access.limits.timeout
        seconds += self._stop_timeout if verb in ("stop", "restart") else 0
        seconds += self._service.start_timeout if verb != "stop" else 0
        output = self._shell.run(self._guarded(command), seconds)
        self.sent = True
        if output.ok:
            return None
        learn_all(self._access)
        said = " ".join(output.tail(4, 10_000).split())
        return Outcome(
            "failed", shortened(f"{verb} exited {output.status}: {said}", 400).rstrip(": ")
        )

    def _guarded(self, command: HostCommand) -> HostCommand:
        if not self._guard:
            return command
        argv = (
            *(("sudo", "-n", "--") if command.sudo else ()),
            *(("sh", "-c", command.script, "sh") if command.script else ()),
            *command.argv,
        )
        return replace(command, script=f'{self._guard}\n"$@"', argv=argv, sudo=False)

    def _reload_risk(self, state: State) -> str:
        test = self._manager.reload_test(state)
        return "" if test is None or (output := self._shell.run(test)).ok else output.tail(1)

    def _look(self, *, checks: bool = True, within: Deadline | None = None) -> _Look:
        seconds = look_within(self._access, within) if within else None
        findings = survey(self._access, self._probes if checks else self._probes[:1], seconds)
        return _Look(state_in(findings[0]), [each for each in findings if not each.passing])

    def _ending(self, look: _Look) -> str | None:
        """How the process ended, if this look shows that it did."""
        state = look.state
        if state.state == "running":
            if self.instance is None:
                self.instance = state.instance
            return None if state.instance == self.instance else "it died and was started again"
        if state.state == "unknown":
            return None
        if state.cause and state.pids:
            return "it failed"  # a container that still runs, such as one that is unhealthy
        if self.instance is not None:
            return "it died"
        return None if state.state == "starting" or not self._manager.tracks_process else "it died"

    def _show(self, text: str) -> None:
        self._access.display.progress(self._shell.host.name, text)
