"""Fetches the end of each pod's log, and of a crashed container's last run."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from opscli.cluster.client import Reader, reader
from opscli.cluster.objects import Pod, Workload
from opscli.cluster.pod_text import redactor
from opscli.cluster.workloads import container_of, pods_of, require_workload
from opscli.config.clusters import CLUSTER
from opscli.config.services import Service
from opscli.errors import Invalid
from opscli.hosts.deadline import Deadline
from opscli.hosts.fanout import fan_out
from opscli.safety.access import ReadAccess
from opscli.services.log_sources import Fetched, Log, Window

MOST_PODS = 50
_AT_ONCE = 8
_FETCHED_BYTES = 32_000_000
_STAMPED = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8})(?:\.(\d+))?(Z|[+-][\d:]{5}) ?(.*)", re.DOTALL)


@dataclass(frozen=True)
class _Run:
    pod: str
    container: str
    previous: bool

    def __str__(self) -> str:
        return f"{self.pod}/{self.container}{' (previous run)' if self.previous else ''}"


def fetch_pod_logs(access: ReadAccess, service: Service, window: Window) -> Fetched:
    client = reader(access).until(Deadline(access.limits.timeout))
    workload = require_workload(client, service.kubernetes)
    pods = pods_of(client, workload)
    fetched = Fetched()
    if not pods:
        fetched.remarks.append(f"{workload} has no pods, and a pod's log ends with it.")
    if len(pods) > MOST_PODS:
        fetched.remarks.append(
            f"Only {MOST_PODS} of {len(pods):,} pods were read, the unwell ones first."
        )
        fetched.whole = False
    pods = sorted(pods, key=lambda pod: (pod.ended, pod.ready, -pod.restarts))[:MOST_PODS]
    wanted = _containers(workload, service)
    runs = [run for pod in pods for run in _runs(pod, wanted)]
    if pods and not runs:
        see = f"opscli health --env {access.env.name} {service.name}"
        fetched.remarks.append(f"No container of {workload} has started. See why: {see}")
    window = replace(window, size=min(window.size, _FETCHED_BYTES // max(len(runs), 1)))
    redact = redactor(access, [workload.spec.template.spec, *(pod.spec for pod in pods)])
    outcomes = fan_out(runs, lambda run: _fetch(client, run, window, redact), parallel=_AT_ONCE)
    logs = {each.item: each.value for each in outcomes if each.value}
    errors = {each.item: each.error for each in outcomes if each.error}
    for run, error in errors.items():
        if not logs and error.code not in ("cluster_refused", "not_found"):
            raise error
        fetched.problems.append(f"The log of {run} cannot be read. {error.message}")
    for run, log in logs.items():
        earlier = logs.get(replace(run, previous=True))
        # While a container waits to be started again, its log is still that of the previous run.
        if run.previous or not earlier or (log.times, log.lines) != (earlier.times, earlier.lines):
            fetched.logs.append(log)
    return fetched


def _containers(workload: Workload, service: Service) -> set[str]:
    try:
        return {container_of(workload, service.kubernetes).name}
    except Invalid as error:
        if error.code != "container_required":
            raise
        return {each.name for each in workload.spec.template.spec.containers}


def _runs(pod: Pod, wanted: set[str]) -> Iterator[_Run]:
    """Another container's log, such as an init container's, is added when that one has failed."""
    for status in pod.status.every_container:
        ended, died = status.state.terminated, status.last_state.terminated
        waiting = status.state.waiting
        restarted = status.restart_count or (waiting and waiting.reason == "CrashLoopBackOff")
        failed = ended.exit_code if ended else died and not status.ready
        if status.name in wanted or failed:
            if died or restarted:
                yield _Run(pod.name, status.name, previous=True)
            if status.state.running or ended or restarted:
                yield _Run(pod.name, status.name, previous=False)


def _fetch(client: Reader, run: _Run, window: Window, redact: Callable[[str], str]) -> Log:
    lines = window.lines
    while True:
        query = {
            "container": run.container,
            "previous": "true" if run.previous else None,
            "timestamps": "true",
            "sinceSeconds": window.since and math.ceil(window.since),
            "tailLines": lines,
            "limitBytes": window.size,
        }
        content = client.log(run.pod, {key: str(value or "") for key, value in query.items()})
        # The byte limit cuts off the newest lines, so fewer are asked for until they fit.
        cut = len(content) >= window.size
        if not cut or lines == 1:
            break
        lines = max(min(content.count(b"\n"), lines) * 3 // 4, 1)
    times: list[str] = []
    texts = []
    for line in content.decode(errors="replace").removesuffix("\n").split("\n") if content else ():
        found = _STAMPED.fullmatch(line)
        times.append(_in_utc(found) if found else times[-1] if times else "")
        texts.append((found[4] if found else line).removesuffix("\r"))
    shown = redact("\n".join(texts)).split("\n") if texts else []
    if cut and shown:  # half a secret cannot be recognised
        shown[-1] = shown[-1][: len(shown[-1]) // 2]
    clipped = lines < window.lines or cut or len(texts) >= window.lines
    return Log(CLUSTER, str(run), shown, clipped, knows_time=True, times=times)


def _in_utc(stamp: re.Match[str]) -> str:
    """Of one length and zone, so that the text sorts as the time does."""
    clock = stamp[1]
    if stamp[3] != "Z":
        clock = datetime.fromisoformat(clock + stamp[3]).astimezone(UTC).strftime("%FT%T")
    return f"{clock}.{(stamp[2] or '').ljust(6, '0')[:6]}Z"
