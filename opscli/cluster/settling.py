"""Watching a changed workload until it has proved itself, or shown that it cannot."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from opscli.cluster.causes import Cause, causes_of, recent_crashes
from opscli.cluster.client import Reader, Writer
from opscli.cluster.objects import Pod, StatefulSet, Workload
from opscli.cluster.workloads import may_read_logs, of_present_template, pods_of
from opscli.config.clusters import CLUSTER
from opscli.config.services import Service
from opscli.errors import Failed, LimitReached, OpsError, Unreachable
from opscli.hosts.deadline import Deadline, pause
from opscli.units import Duration
from opscli.wording import counted

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
# Each pause is at least this many times the last look, which bounds the load on the API server.
_REST = 3
# A refusal to create pods may be about the template before, or pass once old pods have gone.
_REFUSAL_SECONDS = 10


@dataclass(frozen=True)
class Verdict:
    """`superseded`: someone else changed the template, or deleted it, while it was watched."""

    result: Literal["done", "failed", "unknown", "superseded"]
    detail: str
    causes: Sequence[Cause] = ()


def await_ready(
    client: Writer,
    service: Service,
    changed: Workload,
    failing_checks: Callable[[], str] = str,
    *,
    settle: bool = True,
    replaces: bool = True,
) -> Verdict:
    """`changed` is what the patch returned. `start_timeout` starts anew with each pod's progress.

    `failing_checks` is asked once the pods are ready, and returns what fails, or "".
    `replaces` says that the change is to replace every pod, so that one in the way may be deleted.
    """
    return _Watch(client, service, changed, replaces).until_settled(failing_checks, settle)


def await_stopped(client: Writer, service: Service, changed: Workload) -> Verdict:
    return _Watch(client, service, changed, replaces=False).until_gone()


@dataclass(frozen=True)
class _Look:
    workload: Workload
    pods: Sequence[Pod]
    current: Sequence[Pod]  # of the present template, and not on their way out

    @property
    def ready(self) -> bool:
        ready = sum(pod.ready for pod in self.pods)
        return self.workload.rolled_out and ready == self.workload.wanted

    @property
    def draining(self) -> bool:
        """A pod is within its grace period."""
        ends = (pod.metadata.deletion_timestamp for pod in self.pods)
        return any(end and end.timestamp() > time.time() for end in ends)

    def __str__(self) -> str:
        if not self.workload.observed:
            return "its controller has not seen the change"
        ready = sum(pod.ready for pod in self.current)
        older = sum(pod.ready for pod in self.pods) - ready
        rest = f", and {counted(older, 'older pod')}" if older else ""
        return f"{ready}/{self.workload.wanted} ready{rest}"


class _Ended(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class _Watch:
    def __init__(self, client: Writer, service: Service, changed: Workload, replaces: bool) -> None:
        self._replaces = replaces
        self._deleted: set[str] = set()
        self._client = client
        self._service = service
        self._changed = changed
        self._logs = may_read_logs(client.access, service)
        self._revision: str | None = None
        self._restarts: dict[str, int] | None = None
        self._refused: Deadline | None = None
        self._pause = _SHORTEST_PAUSE
        self._took = 0.0

    def until_settled(self, failing_checks: Callable[[], str], settle: bool) -> Verdict:
        service = self._service
        try:
            look = self._until_ready(failing_checks)
            settling = Deadline(service.settle if settle else 0)
            while settling.left:
                self._show(f"{look}; watching for {math.ceil(settling.left)}s more")
                self._rest(settling)
                last = not settling.left  # the last look begins after the time is up
                look = self._look(Deadline(service.start_timeout))
                if not (last or settling.left):
                    look = self._look(Deadline(service.start_timeout))
                self._require_still_well(look, failing_checks(), settling)
        except _Ended as ended:
            return ended.verdict
        proof = f" for {service.settle}" if settle and service.settle else ""
        if look.workload.spec.replicas != (ours := self._changed.spec.replicas):
            proof += f"; something else has changed the count from {ours} meanwhile"
        return Verdict("done", f"{look}{proof}")

    def until_gone(self) -> Verdict:
        seconds = self._service.stop_timeout or self._service.start_timeout
        patience, fewest = Deadline(seconds), math.inf
        try:
            while True:
                look = self._look(patience)
                left = sum(not pod.ended for pod in look.pods)
                if look.workload.observed and not left:
                    return Verdict("done", "stopped")
                if left < fewest or look.draining:
                    patience, fewest = Deadline(seconds), left
                what = f"{counted(left, 'pod')} left" if look.workload.observed else str(look)
                if not patience.left:
                    return self._failure(look, f"not stopped within {seconds}: {what}")
                self._show(what)
                self._rest(patience)
        except _Ended as ended:
            return ended.verdict

    def _until_ready(self, failing_checks: Callable[[], str]) -> _Look:
        seconds = self._service.start_timeout + self._changed.spec.min_ready_seconds
        patience, most, drained = Deadline(seconds), 0, False
        while True:
            look = self._look(patience)
            self._require_hope(look)
            failing = failing_checks() if look.ready else str(look)
            if not failing:
                return look
            ready = sum(pod.ready for pod in look.current)
            if ready > most or (drained and not look.draining):
                patience, most = Deadline(seconds), max(ready, most)
            # A StatefulSet or Recreate makes the new pod only once the old one has gone.
            drained = look.draining and len(look.current) == ready < look.workload.wanted
            if not (patience.left or drained):
                timeout = self._service.start_timeout
                raise _Ended(self._failure(look, f"not healthy within {timeout} ({failing})"))
            if self._replaces:
                self._free_stuck_pod(look)
            self._show(failing)
            self._rest()

    def _require_hope(self, look: _Look) -> None:
        self._require_no_restart(look)
        if look.ready or not look.workload.observed:
            return
        causes = causes_of(self._client, look.current, look.workload, logs=False)
        if any(each.hopeless and each.pods for each in causes):
            raise _Ended(self._failure(look, str(look)))
        if look.draining or all(each.pods for each in causes):
            self._refused = None
        elif self._refused is None:
            self._refused = Deadline(_REFUSAL_SECONDS)
        elif not self._refused.left:
            raise _Ended(self._failure(look, str(look)))

    def _require_no_restart(self, look: _Look) -> None:
        """A crash between two looks shows only in the count."""
        if self._restarts is None:
            self._restarts = {pod.metadata.uid: pod.restarts for pod in look.pods}
        before = self._restarts
        if died := [pod for pod in look.current if pod.restarts > before.get(pod.metadata.uid, 0)]:
            again = recent_crashes(self._client, died, math.inf, logs=self._logs)
            raise _Ended(self._failure(look, str(look), again))

    def _require_still_well(self, look: _Look, failing: str, settling: Deadline) -> None:
        self._require_no_restart(look)
        # An autoscaler may add pods meanwhile, and those are not yet expected to be ready.
        enough = min(look.workload.wanted, self._changed.wanted or look.workload.wanted)
        if failing or sum(pod.ready for pod in look.pods) < enough:
            after = Duration(round(settling.length - settling.left, 1))
            what = f"healthy for only {after} of {self._service.settle} ({failing or look})"
            raise _Ended(self._failure(look, what))

    def _free_stuck_pod(self, look: _Look) -> None:
        """A StatefulSet waits for ever for an unready pod of an old template, unless it goes."""
        workload = look.workload
        if not isinstance(workload, StatefulSet) or workload.held_back or not workload.observed:
            return
        if any(pod.leaving for pod in look.pods) or not all(pod.ready for pod in look.current):
            return  # one at a time, as the controller itself goes
        stuck = (pod for pod in look.pods if not pod.ready and pod.name not in self._deleted)
        if pod := next(stuck, None):
            self._deleted.add(pod.name)
            try:
                self._client.delete(Pod, pod.name, uid=pod.metadata.uid)
            except OpsError as error:
                if error.code not in ("not_found", "conflict"):
                    self._client.access.warn(f"{pod.name} holds up {workload}. {error.message}")

    def _failure(self, look: _Look, what: str, known: Sequence[Cause] = ()) -> Verdict:
        pods = look.current if look.workload.wanted else look.pods
        causes = [*known, *causes_of(self._client, pods, look.workload, logs=self._logs)]
        telling = [each for each in causes if each.kind != "starting"] or causes
        return Verdict("failed", "; ".join([*map(str, telling[:2]), what]), causes)

    def _look(self, patience: Deadline) -> _Look:
        """A cluster that does not answer is asked again, since it goes on without opscli."""
        while True:
            began = time.monotonic()
            try:
                look = self._read(self._client)
            except (Unreachable, LimitReached, Failed) as error:
                if not patience.left:
                    raise _Ended(Verdict("unknown", error.message)) from error
                self._rest()
            except OpsError as error:
                raise _Ended(Verdict("unknown", error.message)) from error
            else:
                self._took = time.monotonic() - began
                return look

    def _read(self, client: Reader) -> _Look:
        workload = client.get(type(self._changed), self._changed.name)
        if workload is None or workload.metadata.uid != self._changed.metadata.uid:
            raise _Ended(Verdict("superseded", f"someone deleted {self._changed} meanwhile"))
        if workload.metadata.generation != self._changed.metadata.generation:
            self._require_ours(workload)
        elif workload.observed:
            self._revision = workload.revision
        pods = pods_of(client, workload)
        current = of_present_template(client, workload, pods)
        return _Look(workload, pods, [pod for pod in current if not pod.leaving])

    def _require_ours(self, workload: Workload) -> None:
        """Another count is fine, as an autoscaler sets one, unless it stops or starts it."""
        ours = self._changed
        revised = workload.observed and self._revision not in (None, workload.revision)
        if (
            revised
            or workload.spec.template != ours.spec.template
            or workload.stopped != ours.stopped
        ):
            raise _Ended(Verdict("superseded", f"someone else changed {workload} meanwhile"))

    def _rest(self, within: Deadline | None = None) -> None:
        seconds = max(self._pause, _REST * self._took)
        pause(min(seconds, within.left) if within else seconds)
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)

    def _show(self, text: str) -> None:
        self._client.access.display.progress(CLUSTER, f"{self._service.name}: {text}")
