"""What the checks found, and which failures explain the others."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from opscli.config.dependencies import Graph
from opscli.errors import OpsError
from opscli.managers.manager import State
from opscli.wording import counted, listed

Status = Literal["ok", "warning", "unknown", "critical"]
WORST_FIRST: tuple[Status, ...] = ("critical", "unknown", "warning", "ok")

# The labels of the findings that no declared check stands behind.
STATE, CONNECT, HOST = "state", "connect", "host"

_MOST_ROOT_CAUSES = 30


@dataclass(frozen=True)
class Reading:
    status: Status
    detail: str
    value: float | None = None  # what a threshold was held against
    state: State | None = None
    # In a cluster, already redacted and bounded: why it is not well, and what else is wrong.
    cause: str = ""
    further_causes: tuple[str, ...] = ()
    remedy: str = ""  # where its log would not help


@dataclass(frozen=True)
class Finding:
    name: str  # of the service, database, check or host
    host: str | None
    check: str
    status: Status
    detail: str
    value: float | None = None
    state: State | None = None
    host_down: bool = False  # the check never ran
    error: OpsError | None = None  # why there is no reading
    cause: str = ""
    remedy: str = ""

    @property
    def passing(self) -> bool:
        return self.status in ("ok", "warning")

    def __str__(self) -> str:
        place = f" on {self.host}" if self.host and self.check != HOST else ""
        check = "" if self.check in (STATE, CONNECT, HOST) else f"{self.check}: "
        return f"{self.name}{place}: {check}{self.detail}"


@dataclass(frozen=True)
class Report:
    findings: Sequence[Finding]  # root causes, then what they break, then the rest
    causes: Mapping[str, Sequence[str]]  # each failing name's root causes; a root lists itself

    @property
    def status(self) -> Status:
        return worst(finding.status for finding in self.findings)

    @property
    def healthy(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.passing]

    @property
    def root_causes(self) -> list[str]:
        return [name for name, roots in self.causes.items() if name in roots]

    @property
    def counts(self) -> dict[Status, int]:
        counts = Counter(finding.status for finding in self.findings)
        return {status: counts[status] for status in WORST_FIRST}

    @property
    def headline(self) -> str:
        if not self.healthy:
            return self._diagnosis()
        if warned := [each.name for each in self.findings if each.status == "warning"]:
            warnings = counted(len(warned), "warning")
            return f"Nothing is down; {warnings} from {listed(dict.fromkeys(warned), 6)}."
        total = len(self.findings)
        return "The check passes." if total == 1 else f"All {total:,} checks pass."

    def data(self) -> dict[str, Any]:
        roots = self.root_causes
        return {
            "status": self.status,
            "summary": self.headline,
            "root_causes": roots[:_MOST_ROOT_CAUSES],
            **({"root_causes_total": len(roots)} if len(roots) > _MOST_ROOT_CAUSES else {}),
            "counts": self.counts,
            "checks": [self._row(finding) for finding in self.findings],
        }

    def because(self, finding: Finding) -> list[str]:
        if finding.passing or finding.check == HOST:
            return []
        if finding.host_down:
            return [str(finding.host)]
        down = {each.name for each in self.findings if each.check == HOST}
        return [root for root in self.causes[finding.name] if root not in {finding.name, *down}]

    def _row(self, finding: Finding) -> dict[str, Any]:
        because = self.because(finding)
        return {
            "name": finding.name,
            "host": finding.host,
            "check": finding.check,
            "status": finding.status,
            "detail": finding.detail,
            **({"because": because[:5]} if because else {}),
        }

    def _diagnosis(self) -> str:
        sentences, alone = [], []
        for root in self.root_causes:
            broken = [name for name, roots in self.causes.items() if root in roots and name != root]
            if broken:
                verb = "fails" if len(broken) == 1 else "fail"
                sentences.append(f"{self._fault(root)}; {listed(broken, 6)} {verb} because of it.")
            else:
                alone.append(root)
        if len(alone) > 3:
            sentences.append(f"{listed(alone, 6)} fail.")
        else:
            sentences += [f"{self._fault(root)}." for root in alone]
        rest = f" And {len(sentences) - 4} more." if len(sentences) > 4 else ""
        return " ".join(sentences[:4]) + rest

    def _fault(self, root: str) -> str:
        own = [each for each in self.findings if each.name == root and not each.host_down]
        failed = [each for each in own if not each.passing]
        critical = {each.check for each in failed if each.status == "critical"}
        if HOST in critical:
            return f"{root} is unreachable"
        hosts = list(dict.fromkeys(each.host for each in failed if each.host))
        some = len(hosts) < len({each.host for each in own if each.host})
        place = f" on {listed(hosts, 4)}" if some and hosts else ""
        for each in failed:
            if each.cause and each.state and each.state.replicas:
                return f"{root} is {'failing' if each.state.replicas[0] else 'down'} ({each.cause})"
        if critical & {STATE, CONNECT}:
            causes = [
                f" ({each.state.cause})" for each in failed if each.state and each.state.cause
            ]
            return f"{root} is down{place}{''.join(causes[:1])}"
        return f"{root} {'is failing' if critical else 'cannot be checked'}{place}"


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=WORST_FIRST.index, default="ok")


def trace(
    findings: Sequence[Finding], graph: Graph, asked: Collection[str] | None = None
) -> Report:
    """Follows failures through `needs`. With `asked`, other names stay only as their causes."""
    by_name: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.check != HOST:
            by_name.setdefault(finding.name, []).append(finding)
    hosts = {each.name: each for each in findings if each.check == HOST}
    causes: dict[str, list[str]] = {name: [name] for name in hosts}
    down = {each.name for each in findings if each.status == "critical"}
    # What each name hands on to those that need it.
    upstream: dict[str, list[str]] = {}
    for name in graph.order([*by_name, *graph.all_needs(by_name)]):
        own = by_name.get(name, [])
        inherited = [root for need in graph.needs(name) for root in upstream[need]]
        if failed := [each for each in own if not each.passing]:
            roots = [str(each.host) for each in failed if each.host_down]
            if len(roots) < len(failed):
                # What merely could not be checked does not explain a real failure.
                blamed = [root for root in inherited if root in down or name not in down]
                roots += blamed or [name]
            upstream[name] = causes[name] = list(dict.fromkeys(roots))
        else:
            # A check that passes shows that the fault stops here. A live process shows nothing.
            proven = any(each.check != STATE for each in own)
            upstream[name] = [] if proven else list(dict.fromkeys(inherited))
    if asked is not None:
        relevant = {root for name in asked for root in causes.get(name, ())}
        causes = {
            name: roots for name, roots in causes.items() if name in asked or set(roots) <= relevant
        }
        findings = [
            each
            for each in findings
            if each.name in asked or (each.name in causes and not each.passing)
        ]

    def rank(finding: Finding) -> tuple[bool, bool, int]:
        root = not (finding.passing or finding.host_down) and finding.name in causes[finding.name]
        return finding.passing, not root, WORST_FIRST.index(finding.status)

    return Report(sorted(findings, key=rank), causes)
