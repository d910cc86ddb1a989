"""Runs probes concurrently under one deadline. Every probe gets a finding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from opscli.config.clusters import Cluster
from opscli.config.hosts import Host
from opscli.errors import Failed, Interrupted, Invalid, LimitReached, OpsError, Unreachable
from opscli.health.batch import run_together
from opscli.health.report import HOST, STATE, Finding, Reading, Status
from opscli.health.secrets import learn_all, learn_variables
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.deadline import Deadline
from opscli.hosts.fanout import fan_out
from opscli.hosts.shell import Shell, shell_for
from opscli.safety.access import ReadAccess
from opscli.safety.foreign_text import redact_foreign
from opscli.wording import shortened

MOST_PROBES = 5000
# A check that hangs holds a thread until the deadline, so these are far above a usual fan-out.
_HOSTS_AT_ONCE = 256
_CALLS_AT_ONCE = 128
_WORKLOADS_AT_ONCE = 8
# Lets work that reached the deadline say so itself, before it is abandoned.
_GRACE = 0.15
_SHORTEST_LOOK = 3.0
_DETAIL = 200


@dataclass(frozen=True, eq=False)
class Probe:
    """One question: a `command` whose output is `read`, a `call`, or a workload's state."""

    name: str
    check: str
    host: Host | Cluster | None = None
    command: HostCommand | None = None
    read: Callable[[Output], Reading] | None = None
    call: Callable[[Deadline], Reading] | None = None
    reads_pods: bool = False  # even if the workload's counts are as they should be
    quotes: bool = False  # its reading repeats what the command printed
    via: str | None = None  # the host that a database is tunnelled through
    broken: OpsError | None = None  # why the inventory's words make no question on this host


def survey(
    access: ReadAccess, probes: Sequence[Probe], seconds: float | None = None
) -> list[Finding]:
    """The probes' findings in order, then further causes, and each host that could not be used."""
    access.require_read()
    learn_variables(access)
    if len(probes) > MOST_PROBES:
        raise Invalid(
            "too_many_checks",
            f"That is {len(probes):,} checks, and one call runs at most {MOST_PROBES:,}.",
            "Name fewer services, or add --host.",
        )
    return _Survey(access, Deadline(seconds or access.limits.timeout)).findings(probes)


def look_within(access: ReadAccess, wait: Deadline) -> float:
    """The time for one look during a wait: a check that hangs must not stretch the wait by much."""
    return min(float(access.limits.timeout), max(wait.left, _SHORTEST_LOOK))


def _quotes_a_program(probe: Probe, answer: Reading | OpsError) -> bool:
    """Whether its detail is a team's program's own words, which could hold any secret."""
    blind = isinstance(answer, Reading) and probe.check == STATE and answer.status == "unknown"
    return probe.quotes or blind


def _further(state: Finding, answer: Reading | OpsError | None) -> list[Finding]:
    causes = answer.further_causes if isinstance(answer, Reading) else ()
    return [
        Finding(state.name, state.host, f"cause-{number}", state.status, text)
        for number, text in enumerate(causes, 2)
    ]


class _Survey:
    def __init__(self, access: ReadAccess, deadline: Deadline) -> None:
        self._access = access
        self._deadline = deadline
        self._answers: dict[Probe, Reading | OpsError] = {}
        self._readers: dict[Probe, Callable[[], Reading]] = {}
        self._started: set[Probe] = set()
        self._late = LimitReached(
            "timeout", f"No answer within {deadline.length}.", "Raise --timeout."
        )

    def findings(self, probes: Sequence[Probe]) -> list[Finding]:
        by_host: dict[str | None, list[Probe]] = {}
        for probe in probes:
            if not probe.broken:
                by_host.setdefault(probe.host.name if probe.host else None, []).append(probe)
        visits = fan_out(
            by_host,
            lambda name: self._visit(by_host[name]),
            parallel=_HOSTS_AT_ONCE,
            timeout=self._deadline.left + 2 * _GRACE,
        )
        answers = dict(self._answers)
        if any(_quotes_a_program(probe, answer) for probe, answer in answers.items()):
            # A secret's own program may be slow, and must not stretch the deadline by much.
            fan_out([self._access], learn_all, timeout=max(self._deadline.left, 2 * _GRACE))
            # Read again, since a reading cuts the words that it quotes.
            answers |= {probe: read() for probe, read in self._readers.copy().items()}
        down = {
            name: error
            for visit in visits
            if (name := visit.item) and (error := visit.error)
            if error.code != "timeout" or self._started.isdisjoint(by_host[name])
        }
        found, further = [], []
        for probe in probes:
            host = probe.host.name if probe.host else None
            answer = probe.broken or answers.get(probe)
            if probe.via in down and not isinstance(answer, Reading):
                host, answer = probe.via, None
            if answer is None and host in down:
                detail = f"not checked: {host} cannot be reached"
                finding = Finding(probe.name, host, probe.check, "unknown", detail)
                found.append(replace(finding, host_down=True, error=down[host]))
            elif answer is None and probe not in self._started:
                detail = "not checked: others used up the time"
                found.append(Finding(probe.name, host, probe.check, "unknown", detail))
            else:
                found.append(self._finding(probe.name, host, probe.check, answer or self._late))
                further += _further(found[-1], answer)
        return (
            found
            + further
            + [self._finding(name, name, HOST, error) for name, error in down.items()]
        )

    def _visit(self, probes: Sequence[Probe]) -> None:
        """Raises if the host cannot be used."""
        if isinstance(host := probes[0].host, Cluster):
            self._visit_cluster(probes)
            return
        shell = shell_for(self._access, host)
        # Connecting first keeps a dead host to one thread, and to one finding.
        shell.reach(self._deadline)
        askers: dict[tuple[object, ...], list[Probe]] = {}
        for probe in probes:
            if command := probe.command:
                askers.setdefault((command.sudo, command.script, command.argv), []).append(probe)
        plain = [group for (sudo, *_), group in askers.items() if not sudo]
        tasks = [
            *([partial(self._run, shell, plain)] if plain else []),
            *(partial(self._run, shell, [group]) for (sudo, *_), group in askers.items() if sudo),
            *(partial(self._call, probe, probe.call) for probe in probes if probe.call),
        ]
        self._run_all(tasks, _CALLS_AT_ONCE)

    def _visit_cluster(self, probes: Sequence[Probe]) -> None:
        from opscli.health.workloads import ClusterLook

        services = {probe: self._access.env.services[probe.name] for probe in probes}
        look = ClusterLook(self._access, list(services.values()), self._deadline)
        tasks = []
        for probe, service in services.items():
            if not probe.reads_pods and (reading := look.by_counts(service)):
                self._answers[probe] = reading
            else:
                tasks.append(partial(self._call, probe, partial(look.by_pods, service)))
        self._run_all(tasks, _WORKLOADS_AT_ONCE)

    def _run_all(self, tasks: Sequence[Callable[[], None]], parallel: int) -> None:
        if len(tasks) == 1:  # the usual case, which needs no thread of its own
            tasks[0]()
            return
        seconds = self._deadline.left + _GRACE
        for outcome in fan_out(tasks, lambda task: task(), parallel=parallel, timeout=seconds):
            if outcome.error and outcome.error.code != "timeout":
                raise outcome.error

    def _run(self, shell: Shell, groups: Sequence[Sequence[Probe]]) -> None:
        """The probes of one group share one command."""
        commands = [command for group in groups if (command := group[0].command)]
        self._started.update(probe for group in groups for probe in group)
        outputs: Sequence[Output | None]
        if commands[0].sudo:
            outputs = [shell.run(commands[0], self._deadline.left)]
        else:
            outputs = run_together(shell, commands, self._deadline.left)
        for group, output in zip(groups, outputs, strict=True):
            for probe in group:
                if output and probe.read:
                    self._readers[probe] = partial(probe.read, output)
                    self._answers[probe] = probe.read(output)
                else:
                    self._answers[probe] = self._late

    def _call(self, probe: Probe, call: Callable[[Deadline], Reading]) -> None:
        if not self._deadline.left:
            return
        self._started.add(probe)
        try:
            self._answers[probe] = call(self._deadline)
        except (TimeoutError, LimitReached) as error:
            other = isinstance(error, LimitReached) and error.code != "timeout"
            self._answers[probe] = error if isinstance(error, OpsError) and other else self._late
        except Interrupted:
            raise
        except OpsError as error:
            self._answers[probe] = error

    def _finding(
        self, name: str, host: str | None, check: str, answer: Reading | OpsError
    ) -> Finding:
        def shown(text: str) -> str:
            return shortened(" ".join(redact_foreign(text, self._access.secrets).split()), _DETAIL)

        if isinstance(answer, Reading) and answer.cause:
            found = Finding(name, host, check, answer.status, answer.detail, state=answer.state)
            return replace(found, cause=answer.cause, remedy=answer.remedy)
        if isinstance(answer, Reading):
            state = answer.state and replace(answer.state, detail=shown(answer.state.detail))
            detail = shown(answer.detail)
            return Finding(name, host, check, answer.status, detail, answer.value, state)
        # Silence or a failure shows a fault. Missing rights or a slow manager show nothing.
        faulty = isinstance(answer, Unreachable | Failed) or answer.code == "timeout"
        certain = faulty and check != STATE and answer.code != "forwarding_refused"
        status: Status = "critical" if certain else "unknown"
        return Finding(name, host, check, status, shown(answer.message), error=answer)
