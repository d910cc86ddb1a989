"""`services logs`, and the tail that a failed change shows."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby

import msgspec

from opscli.config.inventory import Site
from opscli.config.services import Service
from opscli.errors import Failed, Invalid, OpsError, Refused
from opscli.health.secrets import learn_all
from opscli.hosts.deadline import Deadline
from opscli.hosts.fanout import fan_out
from opscli.safety.access import ReadAccess
from opscli.safety.limits import FAILURE_BYTES
from opscli.safety.plan import Explanation, ReadPlan, Result, Step
from opscli.services.log_search import matching
from opscli.services.log_sources import Log, Window
from opscli.services.runtimes import runtime_of
from opscli.services.selection import select
from opscli.units import Duration, Size
from opscli.wording import listed, shortened

LINE_CHARACTERS = 2000
# What one call fetches in all, and from one log at the least and at the most.
_FETCHED_BYTES, _LEAST, _MOST = 32_000_000, 256_000, 8_000_000
_SEARCHED_LINES = 100_000
_ENVELOPE_BYTES = 400


def plan_logs(
    access: ReadAccess,
    name: str,
    hosts: Sequence[str],
    lines: int,
    since: str | None,
    grep: str | None,
) -> ReadPlan:
    places = select(access, [name], hosts)
    service = places[0][0]
    if not service.has_logs:
        raise Invalid(
            "no_logs",
            f"{name} declares no logs.",
            f'Add logs = ["PATH"] to [services.{name}], or a logs command to its manager.',
        )
    if lines > (ceiling := access.policy.ceilings.rows):
        raise Refused(
            "over_ceiling",
            f"--lines {lines} is over the policy's ceiling of {ceiling}.",
            f"Use --lines {ceiling} or less.",
        )
    seconds = None if since is None else _seconds_ago(since)
    if grep is None:
        window = Window(lines + 1, min(max(lines * LINE_CHARACTERS, _LEAST), _MOST), seconds)
    else:
        matching(grep, [], Deadline(access.limits.timeout))
        size = min(max(_FETCHED_BYTES // len(places), _LEAST), _MOST)
        window = Window(_SEARCHED_LINES, size, seconds)

    def run(access: ReadAccess) -> Result:
        learn_all(access)
        runtime = runtime_of(service)
        outcomes = fan_out(places, lambda at: runtime.logs(access, service, at[1].name, window))
        errors = [each.error for each in outcomes if each.error]
        if len(errors) == len(outcomes):
            raise errors[0]
        fetched = [each.value for each in outcomes if each.value]
        search = Deadline(access.limits.timeout)
        logs = [_chosen(access, log, lines, grep, search) for each in fetched for log in each.logs]
        problems = [*(each.message for each in errors), *(p for f in fetched for p in f.problems)]
        for remark in [*problems, *(remark for each in fetched for remark in each.remarks)][:8]:
            access.warn(remark)
        if problems and not errors and not any(log.lines for each in fetched for log in each.logs):
            hint = "Give the SSH account the right to read it. For systemd: group systemd-journal."
            if service.in_cluster:
                hint = f"See how its pods are: opscli health check --env {access.env.name} {name}"
            raise Failed("logs_unreadable", problems[0], hint)
        size = min(access.limits.bytes, Size(FAILURE_BYTES)) if errors else access.limits.bytes
        result = _result(
            access, name, logs, size, whole=not problems and all(f.whole for f in fetched)
        )
        return replace(result, failure=errors[0]) if errors else result

    def explain() -> Explanation:
        where = listed(host.name for _, host in places)
        files = f" and of {listed(service.logs)}" if service.logs else ""
        return Explanation(
            [
                f"Reads the last {lines} lines of the log that {name}'s manager keeps{files}, "
                f"on {where}. Known secrets are redacted, and nothing changes."
            ],
            [name],
        )

    steps = [Step(f"Read the logs of {name}", host.name, "read") for _, host in places]
    return ReadPlan(steps=steps, run=run, explain=explain)


def tail(access: ReadAccess, service: Service, site: Site, lines: int = 20) -> list[str]:
    """The last lines of all its logs, redacted. Empty if policy or the host withholds them."""
    if access.policy.decide_read("services.logs", [service.name]).verdict != "allow":
        return []
    learn_all(access)
    try:
        fetched = runtime_of(service).logs(access, service, site.name, Window(lines, _LEAST))
    except OpsError:
        return []
    # Pods that crash alike have logs that are alike.
    logs = list({tuple(log.lines): log for log in fetched.logs if log.lines}.values())
    share = max(lines // max(len(logs), 1), 3)
    return [shortened(line, 200) for log in logs for line in log.lines[-share:]][:lines]


def _seconds_ago(since: str) -> float:
    try:
        seconds: float = Duration.parse(since)
    except ValueError:
        try:
            moment = datetime.fromisoformat(since)
            seconds = time.time() - moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            seconds = 0
    if not 0 < seconds < time.time():
        raise Invalid(
            "bad_since",
            f"--since {shortened(since, 60)!r} is neither a duration nor a time in the past.",
            "Use --since 15m, or --since 2026-01-31T08:00:00Z.",
        )
    return seconds


def _chosen(access: ReadAccess, log: Log, lines: int, grep: str | None, search: Deadline) -> Log:
    """`clipped` now says that fewer lines than asked are there because the window ended."""
    # Again, with the secrets of the hosts that answered after this one.
    kept = access.secrets.redact("\n".join(log.lines)).split("\n") if log.lines else []
    times = log.times
    if grep is not None:
        every, kept = kept, matching(grep, kept, search)
        matched = set(kept)
        times = times and [at for at, line in zip(times, every, strict=False) if line in matched]
    short = log.clipped and len(kept) < lines
    if short:
        access.warn(f"Only the last {len(log.lines):,} lines of {log.source} were looked at.")
    return replace(log, lines=kept[-lines:], times=times and times[-lines:], clipped=short)


def _row(log: Log, index: int) -> dict[str, str]:
    row = {"host": log.host, "source": log.source}
    row |= {"at": log.times[index]} if log.times else {}
    return row | {"text": shortened(log.lines[index], LINE_CHARACTERS)}


def _result(
    access: ReadAccess, name: str, logs: Sequence[Log], size: Size, *, whole: bool
) -> Result:
    """Cuts here, from the oldest lines of every log alike: the gate would cut the newest."""
    limits = access.limits
    room = size - _ENVELOPE_BYTES - sum(map(len, access.warnings))
    most = limits.rows if limits.rows_requested else access.policy.ceilings.rows
    kept: list[list[dict[str, str]]] = [[] for _ in logs]
    newest_first = (
        (rows, _row(log, -age))
        for age in range(1, 1 + max((len(log.lines) for log in logs), default=0))
        for log, rows in zip(logs, kept, strict=True)
        if age <= len(log.lines)
    )
    for count, (rows, row) in enumerate(newest_first):
        room -= len(msgspec.json.encode(row)) + 1
        if room < 0 or count == most:
            break
        rows.append(row)
    shown = [row for rows in kept for row in reversed(rows)]
    total = sum(len(log.lines) for log in logs)
    if len(shown) < total and not (limits.rows_requested and len(shown) == most):
        access.warn(
            f"Only the newest {len(shown):,} of {total:,} lines fit in {size}. "
            "Raise --max-bytes, or narrow with --host, --since or --grep."
        )
    if any(log.times for log in logs):
        shown.sort(key=lambda row: row["at"])
        text = [f"{row['at'][11:19]} {row['source']}  {row['text']}" for row in shown]
    else:
        text = []
        for (host, source), rows_of_log in groupby(shown, lambda row: (row["host"], row["source"])):
            text += [f"==> {host}: {source} <==", *(row["text"] for row in rows_of_log)]
    truncated = not whole or len(shown) < total or any(log.clipped for log in logs)
    return Result(
        {"service": name, "lines": shown, "total": total, "truncated": truncated},
        listing="lines",
        headline=f"Logs of {name}" if shown else f"The logs of {name} have no lines to show.",
        text=text,
        audit={"lines": len(shown)},
    )
