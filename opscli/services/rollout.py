"""Runs the steps of a change: under the locks, one at a time, halting at the first failure."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from opscli.config.dependencies import Graph
from opscli.config.inventory import Site
from opscli.errors import Failed, Interrupted, OpsError, OutcomeUnknown
from opscli.health.hints import look_into
from opscli.health.probe import check_now, service_probes
from opscli.health.report import HOST, Finding
from opscli.health.selection import readable
from opscli.health.survey import survey
from opscli.hosts.deadline import Deadline
from opscli.safety.access import WriteAccess
from opscli.safety.plan import Result
from opscli.services.logs import tail
from opscli.services.preflight import refuse_if_needed
from opscli.services.runtimes import Runtime, runtime_of
from opscli.services.steps import Change, Outcome, ServiceStep
from opscli.services.transition import wait_until
from opscli.services.watchlist import Watchlist
from opscli.wording import listed

_PAST = {
    "start": "Started",
    "stop": "Stopped",
    "restart": "Restarted",
    "reload": "Reloaded",
    "scale": "Scaled",
}


def roll_out(access: WriteAccess, change: Change, steps: Sequence[ServiceStep]) -> Result:
    return _Rollout(access, change, steps).run()


class _Rollout:
    def __init__(self, access: WriteAccess, change: Change, steps: Sequence[ServiceStep]) -> None:
        self._access = access
        self._change = change
        self._verb = change.verb
        self._steps = steps
        self._changes = [step for step in steps if step.effect == "write"]
        self._checks = [step for step in steps if step.effect == "read"]
        self._outcomes: dict[tuple[str, str], Outcome] = {}
        self._watchlist = Watchlist(access)
        self._names = list(dict.fromkeys(step.service.name for step in self._changes))

    def run(self) -> Result:
        places = [(step.service, self._site(step)) for step in self._changes]
        by_runtime: dict[Runtime, list[ServiceStep]] = {}
        for step in self._changes:
            by_runtime.setdefault(runtime_of(step.service), []).append(step)
        try:
            with ExitStack() as locks:
                runners = {
                    runtime: locks.enter_context(runtime.changing(self._access, own, self._change))
                    for runtime, own in by_runtime.items()
                }
                if self._change.stops:
                    refuse_if_needed(self._access, places)
                already_failing = {(each.name, each.host) for each in self._failing(self._checks)}
                failed = self._apply(runners)
            if failed:
                return self._halted(failed)
            return self._check_dependents(already_failing)
        except KeyboardInterrupt:
            return self._interrupted()

    def _site(self, step: ServiceStep) -> Site:
        return next(at for at in self._access.env.sites_of(step.service) if at.name == step.target)

    def _apply(
        self, runners: Mapping[Runtime, Callable[[ServiceStep], Outcome]]
    ) -> ServiceStep | None:
        """The step that failed."""
        for step in self._changes:
            key = step.service.name, step.target
            self._outcomes[key] = Outcome("unknown", "interrupted while it ran")
            outcome = runners[runtime_of(step.service)](step)
            self._outcomes[key] = outcome
            self._access.display.progress(step.target, f"{key[0]}: {outcome.detail}")
            if not outcome.ok:
                return step
            if not self._change.stops:
                self._watchlist.add(step.service, self._site(step), outcome.instance)
            # The first has only just been proved.
            if step is not self._changes[0] and (relapsed := self._relapsed()):
                return relapsed
        return None

    def _relapsed(self) -> ServiceStep | None:
        relapses = self._watchlist.relapses()
        self._outcomes |= relapses
        steps = (step for step in self._changes if (step.service.name, step.target) in relapses)
        return next(steps, None)

    def _failing(self, steps: Sequence[ServiceStep]) -> list[Finding]:
        probes = [
            p
            for step in steps
            for p in service_probes(self._access, step.service, self._site(step))
        ]
        findings = survey(self._access, probes)
        return [each for each in findings if not each.passing and each.check != HOST]

    def _check_dependents(self, already_failing: set[tuple[str, str | None]]) -> Result:
        """One that was well before the change gets its `start_timeout` to be well again."""

        def broken(failing: Sequence[Finding]) -> list[Finding]:
            return [each for each in failing if (each.name, each.host) not in already_failing]

        patience = Deadline(max((step.service.start_timeout for step in self._checks), default=0))
        failing = wait_until(
            lambda seen: not broken(seen), lambda: self._failing(self._checks), patience
        )
        for step in self._checks:
            key = step.service.name, step.target
            own = [each.detail for each in failing if (each.name, each.host or key[1]) == key]
            self._outcomes[key] = Outcome("failed", own[0]) if own else Outcome("done", "healthy")
        if self._checks and (relapsed := self._relapsed()):
            return self._halted(relapsed)
        done = self._done()
        if hurt := broken(failing):
            message = f"{done} But a dependent that was healthy before now fails: {hurt[0]}."
            hint = look_into(self._access, self._access.env.services[hurt[0].name], hurt[0].host)
            return self._result(Failed("dependent_failed", message, hint))
        if failing:
            still = listed(dict.fromkeys(each.name for each in failing))
            self._access.warn(f"Failing before this change, and failing still: {still}.")
        return self._result(None, headline=done)

    def _halted(self, step: ServiceStep) -> Result:
        name, host, env = step.service.name, step.target, self._access.env.name
        outcome = self._outcomes[name, host]
        left = [each for each in self._changes if self._outcome(each) is None]
        rest = listed((f"{each.service.name} on {each.target}" for each in left), 4)
        ending = f"{outcome.detail.rstrip('.')}.{f' Not touched: {rest}.' if rest else ''}"
        if outcome.error and len(self._outcomes) == 1:  # nothing has changed, so it is a refusal
            return self._result(outcome.error)
        subject = f"The {self._verb} of {name} on {host}"
        if outcome.result == "unknown":
            message = f"{subject} has an unknown outcome: {ending}"
            hint = f"Find out: opscli health check --env {env} {name}"
            return self._result(OutcomeUnknown("outcome_unknown", message, hint))
        hint = look_into(self._access, step.service, host)
        more: dict[str, Any] = {}
        if outcome.touched:
            more["log"] = tail(self._access, step.service, self._site(step), 12)
        if self._verb == "reload" and not outcome.touched:
            restart = f"opscli --write services restart --env {env} {name} --host {host}"
            hint = f"Restart it instead: {restart}"
        elif not self._change.stops:
            needs = readable(self._access, Graph(self._access.env).all_needs([name]))
            if (report := check_now(self._access, needs)).status == "critical":
                hint = (
                    f"First mend what it needs: {report.headline} "
                    f"See: opscli health check --env {env} {name}"
                )
                more["root_causes"] = report.root_causes[:20]
        failure = Failed(f"{self._verb}_failed", f"{subject} failed: {ending}", hint)
        return self._result(failure, **more)

    def _interrupted(self) -> Result:
        hint = f"Find out: opscli health check --env {self._access.env.name} {self._names[0]}"
        for (name, host), outcome in self._outcomes.items():
            if outcome.result == "unknown":
                message = f"Interrupted during the {self._verb} of {name} on {host}."
                return self._result(OutcomeUnknown("interrupted", message, hint))
        done = "`steps` says what was done." if self._outcomes else "Nothing was changed."
        return self._result(Interrupted("interrupted", f"Interrupted. {done}", hint))

    def _outcome(self, step: ServiceStep) -> Outcome | None:
        return self._outcomes.get((step.service.name, step.target))

    def _done(self) -> str:
        changed = [s for s in self._changes if (o := self._outcome(s)) and o.result == "done"]
        if not changed:
            already = "stopped" if self._change.stops else "running"
            return f"Nothing to do: already {already}."
        names = listed(dict.fromkeys(step.service.name for step in changed), 6)
        hosts = listed(dict.fromkeys(step.target for step in changed), 6)
        count = "" if self._change.count is None else f" to {self._change.count}"
        return f"{_PAST[self._verb]} {names} on {hosts}{count}."

    def _result(self, failure: OpsError | None, headline: str | None = None, **more: Any) -> Result:
        rows = []
        for step in self._steps:
            outcome = self._outcome(step)
            rows.append(
                {
                    "service": step.service.name,
                    "host": step.target,
                    "action": self._verb if step.effect == "write" else "check",
                    "result": outcome.result if outcome else "skipped",
                    "detail": outcome.detail if outcome else "",
                }
            )
        counts = dict(Counter(row["result"] for row in rows if row["action"] != "check"))
        return Result(
            {"counts": counts, **more, "steps": rows},
            listing="steps",
            headline=headline,
            failure=failure,
            audit={"steps": counts},
        )
