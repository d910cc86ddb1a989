"""`health check`: once, until healthy (--wait), or for as long as someone looks (--watch)."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from opscli.config.dependencies import Graph
from opscli.errors import Failed, Invalid, unknown_name
from opscli.health import formats
from opscli.health.hints import look_into
from opscli.health.probe import probes_for
from opscli.health.report import CONNECT, HOST, STATE, Report, trace
from opscli.health.selection import known_hosts, readable
from opscli.health.survey import Probe, look_within, survey
from opscli.hosts.deadline import Deadline, pause
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Explanation, ReadPlan, Result, Step
from opscli.wording import counted, listed, timestamp

_WAIT_PAUSE = 0.5
_WATCH_PAUSE = 2.0


def plan_check(
    access: ReadAccess, names: Sequence[str], hosts: Sequence[str], *, watch: bool
) -> ReadPlan:
    env, graph = access.env, Graph(access.env)
    everything = env.targets("check")
    known_hosts(env, hosts)
    for name in names:
        if name not in everything:
            raise unknown_name("service, database or check", name, everything, env.name)
    asked = graph.order(names or everything)
    probes = probes_for(access, asked, hosts or None)
    if hosts and not names:
        probes = [probe for probe in probes if probe.host or probe.name in env.services]
    covered = dict.fromkeys(probe.name for probe in probes)
    _require_coverage(access, [name for name in names if name not in covered], hosts, probes)
    # What they need is checked at the same time, and reported only where it explains a failure.
    needs = readable(access, graph.all_needs(covered))
    every_probe = probes + probes_for(access, needs)
    if watch:
        _require_screen(access)

    def run(access: ReadAccess) -> Result:
        def look(seconds: float | None = None) -> Report:
            return trace(survey(access, every_probe, seconds), graph, covered if needs else None)

        if watch:
            return _result(access, _watched(access, look))
        return _result(access, _awaited(access, look) if access.options.wait else look())

    def explain() -> Explanation:
        sentences = [_narrated(graph, name, probes) for name in covered]
        if needs:
            sentences.append(f"To explain a failure, it also checks {listed(needs)}.")
        sentences.append(
            f"All {counted(len(every_probe), 'check')} run at once and end within "
            f"{access.limits.timeout}. Nothing changes."
        )
        return Explanation(sentences, [*covered, *needs])

    steps = [Step(f"Check {name}", name, "read") for name in (*covered, *needs)]
    return ReadPlan(steps=steps, targets=list(covered), run=run, explain=explain)


def _require_coverage(
    access: ReadAccess, missed: Sequence[str], hosts: Sequence[str], probes: Sequence[Probe]
) -> None:
    """A report about nothing must not pass for a healthy one."""
    env = access.env.name
    used = {probe.host.name for probe in probes if probe.host}
    hint = f"See where services run: opscli services list --env {env}"
    if missed:
        raise Invalid("no_hosts", f"{listed(missed)} has no check on {listed(hosts)}.", hint)
    if idle := [host for host in hosts if host not in used]:
        raise Invalid("no_hosts", f"None of the selected checks runs on {listed(idle)}.", hint)
    if not probes:
        raise Invalid(
            "nothing_to_check",
            f"{env} has no service, database or check.",
            "Declare one in opscli.toml.",
        )


def _require_screen(access: ReadAccess) -> None:
    options = access.options
    if options.wait or options.format not in (None, "table"):
        raise Invalid("usage", "--watch takes neither --wait nor --format.", "Drop one of them.")
    if not (access.caller.stderr.isatty() or options.dry_run or options.explain):
        raise Invalid(
            "terminal_required",
            "--watch is a live view, and needs a terminal.",
            f"To wait for health: opscli health check --env {access.env.name} --wait 60s",
        )


def _awaited(access: ReadAccess, look: Callable[[float], Report]) -> Report:
    from tenacity import Retrying, retry_if_result, wait_fixed

    deadline = Deadline(access.options.wait or 0)

    def unhealthy(report: Report) -> bool:
        access.display.progress("health", report.headline)
        return not report.healthy and bool(deadline.left)

    return Retrying(
        retry=retry_if_result(unhealthy),
        wait=wait_fixed(_WAIT_PAUSE),
        sleep=lambda seconds: pause(min(seconds, deadline.left)),
    )(lambda: look(look_within(access, deadline)))


def _watched(access: ReadAccess, look: Callable[[], Report]) -> Report:
    """Until Ctrl-C. Then the last report is the result."""
    report = look()
    try:
        while True:
            # The summary is among the data, just below.
            headline = f"{timestamp(time.time())}. Ctrl-C ends."
            shown = replace(_result(access, report), headline=headline, env=access.env.name)
            access.display.live(shown)
            pause(_WATCH_PAUSE)
            report = look()
    except KeyboardInterrupt:
        return report


def _result(access: ReadAccess, report: Report) -> Result:
    result = Result(
        report.data(),
        listing="checks",
        headline=report.headline,
        failure=None if report.healthy else _failure(access, report),
        audit={"status": report.status, "root_causes": report.root_causes[:20]},
    )
    if access.options.format == "nagios":
        text = formats.nagios(report, access.env.name)
        return replace(result, verbatim=text, exit_code=formats.PLUGIN_CODES[report.status])
    if access.options.format == "prometheus":
        text = formats.prometheus(report, access.env.name)
        return replace(result, verbatim=text, exit_code=0 if report.healthy else 1)
    return result


def _failure(access: ReadAccess, report: Report) -> Failed:
    first, env = report.failures[0], access.env
    service = env.services.get(first.name) if first.check != HOST else None
    if service and first.status == "critical":
        hint = first.remedy or look_into(access, service, first.host)
    elif first.error:
        hint = first.error.hint
    else:
        hint = f"Start with {first}"
    waited = f"After {access.options.wait}: " if access.options.wait else ""
    return Failed("unhealthy", waited + report.headline, hint)


def _narrated(graph: Graph, name: str, probes: Sequence[Probe]) -> str:
    own = [probe for probe in probes if probe.name == name]
    words = {STATE: "its manager's state", CONNECT: "logging in"}
    how = listed(dict.fromkeys(words.get(each.check, f"its {each.check} check") for each in own))
    hosts = listed(dict.fromkeys(probe.host.name for probe in own if probe.host))
    where = f"on {hosts}" if hosts else "from this machine"
    needs = graph.needs(name)
    cause = f" If it fails, the cause is sought in {listed(needs)}." if needs else ""
    return f"{name} is judged {where} by {how}.{cause}"
