"""Why pods are not well, in the words that an operator needs. Pods with one cause are one Cause."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from opscli.cluster.client import Reader
from opscli.cluster.objects import Container, ContainerStatus, Event, Node, Phase, Pod, Workload
from opscli.cluster.pod_text import redactor
from opscli.errors import BadCredentials, Failed, LimitReached, Unreachable
from opscli.wording import counted, shortened

Kind = Literal[
    "oom", "crash", "image", "config", "quota", "node", "unschedulable", "probe", "starting"
]
# Waiting mends none of these. A node may join or return, a quota free up, a probe come to pass.
_HOPELESS: tuple[Kind, ...] = ("oom", "crash", "image", "config")
_TELLING_FIRST: tuple[Kind, ...] = (
    *_HOPELESS,
    "quota",
    "node",
    "unschedulable",
    "probe",
    "starting",
)

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_MISSING = re.compile(r'(secret|configmap)s? "([^"]+)" not found', re.I)
_MISSING_KEY = re.compile(r"couldn't find key (\S+) in (Secret|ConfigMap) (?:\S+/)?(\S+)")
_NAMES_ONLY = re.compile(r"the (Secret|ConfigMap) \S{1,80} (does not exist|has no key \S{1,80})")
_EXCEPTION = re.compile(r"\w*(Error|Exception)\b|^panic:|panicked at|\b(fatal|error)\b", re.I)
_FRAME = re.compile(r"\s+(at |File |from |raise |throw )")
_ADDRESS = re.compile(r"\b\d{1,3}(\.\d{1,3}){3}(?=:\d)|\[[0-9a-f:]+\](?=:\d)")
_ENDED_ON_REQUEST = (0, 137, 143)
_TEXT = 220
_MOST_EVENTS, _MOST_NODES, _MOST_LOGS = 2000, 10, 3
# A detail that cannot be had must not hide the cause itself.
_OPTIONAL = (BadCredentials, Failed, LimitReached, Unreachable)


@dataclass(frozen=True)
class Cause:
    kind: Kind
    text: str  # redacted
    pods: tuple[str, ...] = ()
    container: str = ""

    @property
    def hopeless(self) -> bool:
        return self.kind in _HOPELESS

    def __str__(self) -> str:
        if not self.pods:
            return self.text
        who = self.pods[0] if len(self.pods) == 1 else counted(len(self.pods), "pod")
        return f"{who}: {self.text}"


def causes_of(
    client: Reader, pods: Sequence[Pod], workload: Workload | None = None, *, logs: bool = True
) -> list[Cause]:
    """Why these pods are not ready, and why `workload` has too few. The most telling is first.

    With `logs`, a crash quotes its last exception: pass False where policy withholds the logs.
    """
    return _Inquiry(client, pods, workload).causes(logs)


def recent_crashes(
    client: Reader, pods: Sequence[Pod], seconds: float, *, logs: bool
) -> list[Cause]:
    """Of pods that are ready again, which is how a crash loop looks between two crashes."""
    inquiry, found = _Inquiry(client, pods, None), []
    for pod in pods:
        for status in pod.status.every_container if pod.ready else ():
            last = status.last_state.terminated
            if last and last.finished_at and last.finished_at.timestamp() > time.time() - seconds:
                found.append((pod, inquiry.death(pod, status, last, "restarted")))
    return inquiry.grouped(found, logs)


class _Inquiry:
    def __init__(self, client: Reader, pods: Sequence[Pod], workload: Workload | None) -> None:
        self._client = client
        self._pods = pods
        self._workload = workload
        self._nodes: dict[str, Node | None] = {}

    def causes(self, logs: bool) -> list[Cause]:
        unwell = [pod for pod in self._pods if not pod.ready and pod.status.phase != "Succeeded"]
        if self._workload:  # its controller has replaced those that ended
            unwell = [pod for pod in unwell if not pod.ended]
        found = [(pod, cause) for pod in unwell if (cause := self._of_pod(pod))]
        causes = self.grouped(found, logs)
        if self._workload and (refused := self._not_created(self._workload)):
            causes.append(replace(refused, text=self._shown(refused.text)))
        return sorted(causes, key=lambda each: (_TELLING_FIRST.index(each.kind), -len(each.pods)))

    def grouped(self, found: Sequence[tuple[Pod, Cause]], logs: bool) -> list[Cause]:
        groups: dict[Cause, list[Pod]] = {}
        for pod, cause in found:
            groups.setdefault(cause, []).append(pod)
        causes = []
        for place, (cause, pods) in enumerate(groups.items()):
            # A variable may well hold the name of the Secret that is missing.
            text = cause.text if _NAMES_ONLY.fullmatch(cause.text) else self._shown(cause.text)
            if cause.kind == "crash" and logs and place < _MOST_LOGS:
                said = self._last_exception(pods[0], cause.container)
                text = f"{text}: {self._shown(said)}" if said else text
            causes.append(replace(cause, text=text, pods=tuple(pod.name for pod in pods)))
        return causes

    def _of_pod(self, pod: Pod) -> Cause | None:
        if pod.leaving:
            gone_by = pod.metadata.deletion_timestamp
            overdue = gone_by is not None and gone_by.timestamp() < time.time()
            return self._node_down(pod) if overdue else None
        scheduled = pod.status.condition("PodScheduled")
        if scheduled.status == "False" and not pod.status.every_container:
            why = scheduled.message.partition(" preemption:")[0].partition(" no new claims")[0]
            return Cause("unschedulable", f"cannot be scheduled: {why or scheduled.reason}")
        if pod.status.phase == "Failed" and pod.status.reason:
            return Cause("crash", f"{pod.status.reason}: {pod.status.message}")
        for status in pod.status.every_container:
            if cause := self._of_container(pod, status):
                return cause
        return self._node_down(pod) or self._of_events(pod) or _still_starting(pod)

    def _of_container(self, pod: Pod, status: ContainerStatus) -> Cause | None:
        waiting = status.state.waiting or Phase()
        if waiting.reason in _PULL_FAILURES:
            image = _container(pod, status.name).image
            said = [
                each.message for each in self._events_of(pod, "Failed") if image in each.message
            ]
            why = _pull_failure([*said, waiting.message]) or waiting.reason
            return Cause("image", f"cannot pull the image {image}: {why}")
        if waiting.reason.endswith("Error"):
            return _missing(waiting.message) or _not_started(status, waiting)
        ended = status.state.terminated
        finishes = pod.ended or status in pod.status.init_container_statuses
        if status.ready or (ended and not ended.exit_code and finishes):
            return None
        last = ended or status.last_state.terminated
        looping = waiting.reason == "CrashLoopBackOff"
        if last is None:
            return Cause("crash", f"{status.name} is in CrashLoopBackOff") if looping else None
        if status.state.running and not _follows_closely(status.state.running, last):
            return None
        if last.reason == "StartError":
            return _not_started(status, last)
        return self.death(pod, status, last, "failed" if pod.ended else "is in a crash loop")

    def death(self, pod: Pod, status: ContainerStatus, last: Phase, what: str) -> Cause:
        # A kubelet soon rations a pod's events to one in five minutes, so the probe's may be old.
        fresh = last.started_at if last.exit_code not in _ENDED_ON_REQUEST else None
        since = fresh.timestamp() if fresh else 0
        killed = last.reason != "OOMKilled" and self._failing_probe(pod, "Liveness|Startup", since)
        if killed:
            return Cause("crash", f"{status.name} is restarted because {killed}")
        return _death(pod, status, last, what)

    def _of_events(self, pod: Pod) -> Cause | None:
        if failing := self._failing_probe(pod, "Readiness|Liveness|Startup"):
            # That is what any pod's probes get until it listens.
            early = "connection refused" in failing or failing.startswith("its startup")
            return Cause("starting" if early else "probe", failing)
        if any(each.state.running for each in pod.status.every_container):
            return None  # whatever held it up is over
        for event in self._events_of(pod, "FailedMount|FailedAttachVolume|FailedCreatePodSandBox"):
            # A volume's first try can fail only because the kubelet has yet to catch up.
            return _missing(event.message) or Cause("starting", event.message)
        return None

    def _failing_probe(self, pod: Pod, kinds: str, since: float = 0) -> str | None:
        for event in self._events_of(pod, "Unhealthy"):
            found = re.match(rf"(?s)({kinds}) probe \w+:?\s*(.*)", event.message)
            if found and event.at >= since:
                return f"its {found[1].lower()} probe fails: {_ADDRESS.sub('POD', found[2])}"
        return None

    def _node_down(self, pod: Pod) -> Cause | None:
        name = pod.spec.node_name
        if name and name not in self._nodes and len(self._nodes) < _MOST_NODES:
            self._nodes[name] = None
            with suppress(*_OPTIONAL):
                self._nodes[name] = self._client.get(Node, name)
        if node := self._nodes.get(name):
            down = node.status.condition("Ready").status in ("False", "Unknown")
        else:  # without the right to see nodes, the pod's own record has to do
            said = self._events_of(pod, "NodeNotReady|Unhealthy")[:1]
            reasons = [pod.status.condition("Ready").reason, *(each.reason for each in said)]
            down = "NodeNotReady" in reasons
        return Cause("node", f"the node {name} is not ready") if down else None

    def _not_created(self, workload: Workload) -> Cause | None:
        failure = workload.status.condition("ReplicaFailure")
        said = failure.message if failure.status == "True" else ""
        # An event outlives its reason, so it counts only while no pod is holding things up.
        if not said and workload.ready == workload.present < workload.wanted:
            said = next((each.message for each in self._events_of(workload, "FailedCreate")), "")
        why = said.rpartition("is forbidden: ")[2]
        if "quota" in why:
            return Cause("quota", f"pods cannot be created: {why}")
        return Cause("config", f"pods cannot be created: {why}") if why else None

    def _events_of(self, subject: Pod | Workload, reasons: str) -> list[Event]:
        """The newest first."""
        return [
            event
            for event in self._warnings.get(subject.name, ())
            if event.involved_object.uid in ("", subject.metadata.uid)
            if event.reason in reasons.split("|")
        ]

    @cached_property
    def _warnings(self) -> dict[str, list[Event]]:
        by_name: dict[str, list[Event]] = {}
        with suppress(*_OPTIONAL):
            events = self._client.list(Event, fields="type=Warning", first=_MOST_EVENTS)
            for event in sorted(events, key=lambda each: -each.at):
                by_name.setdefault(event.involved_object.name, []).append(event)
        return by_name

    def _last_exception(self, pod: Pod, container: str) -> str:
        status = next((each for each in pod.status.every_container if each.name == container), None)
        if status is None:
            return ""
        ended = status.state.terminated
        text = (ended or status.last_state.terminated or Phase()).message
        with suppress(*_OPTIONAL):
            query = {"container": container, "previous": "" if ended else "true"}
            printed = self._client.log(pod.name, {**query, "tailLines": 200, "limitBytes": 10**6})
            if not printed.startswith(b"unable to retrieve container logs"):
                text = printed.decode(errors="replace").strip() or text
        lines = [line for line in self._redact(text).splitlines() if line.strip()]
        telling = [line for line in lines if _EXCEPTION.search(line) and not _FRAME.match(line)]
        return (telling or lines or [""])[-1]

    def _shown(self, text: str) -> str:
        return shortened(" ".join(self._redact(text).split()).rstrip(".:"), _TEXT)

    @cached_property
    def _redact(self) -> Callable[[str], str]:
        specs = [pod.spec for pod in self._pods]
        specs += [self._workload.spec.template.spec] if self._workload else []
        return redactor(self._client.access, specs)


def _container(pod: Pod, name: str) -> Container:
    return next((each for each in pod.spec.every_container if each.name == name), Container())


def _death(pod: Pod, status: ContainerStatus, last: Phase, what: str) -> Cause:
    if last.reason == "OOMKilled":
        limit = _container(pod, status.name).resources.limits.get("memory")
        where = f"at its memory limit of {limit}" if limit else "by its node, and has no limit"
        return Cause("oom", f"{status.name} was OOMKilled {where}", container=status.name)
    text = f"{status.name} {what} with exit code {last.exit_code}"
    return Cause("crash", text, container=status.name)


def _not_started(status: ContainerStatus, said: Phase) -> Cause:
    """The runtime's own reason ends a chain of wrappers that would fill the line."""
    why = re.split(r"(?:start container process|during container init): ", said.message)[-1]
    return Cause("config", f"{status.name} cannot start: {why or said.reason}")


def _follows_closely(running: Phase, last: Phase) -> bool:
    """A container that has run for long is not unready because of a crash before that."""
    started = running.started_at or last.finished_at
    return started is None or time.time() - started.timestamp() < 600


def _missing(message: str) -> Cause | None:
    if found := _MISSING.search(message):
        kind = "Secret" if found[1].lower() == "secret" else "ConfigMap"
        return Cause("config", f"the {kind} {found[2]} does not exist")
    if found := _MISSING_KEY.search(message):
        return Cause("config", f"the {found[2]} {found[3]} has no key {found[1]}")
    return None


def _pull_failure(messages: Sequence[str]) -> str:
    """The registry's own reason, which ends a long chain of wrappers."""
    for message in messages:
        if ": " in message or (message and not message.startswith("Back-off")):
            return message.rpartition('": ')[2]
    return ""


def _still_starting(pod: Pod) -> Cause:
    for status in pod.status.container_statuses:
        probe = _container(pod, status.name).readiness_probe
        if status.state.running and not status.ready and probe:
            asked = probe.http_get
            what = f" (GET {asked.path.partition('?')[0]} on port {asked.port})" if asked else ""
            return Cause("starting", f"the readiness probe of {status.name}{what} has not passed")
        if status.state.running and not status.ready:
            return Cause("starting", f"{status.name} runs, but is not ready")
    for status in pod.status.init_container_statuses:
        if status.state.running and not status.ready:
            return Cause("starting", f"the init container {status.name} is still running")
    placed = pod.spec.node_name or pod.status.every_container
    return Cause("starting", "not ready yet" if placed else "waiting for a node")
