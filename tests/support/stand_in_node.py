"""Plays a kubelet for a real control plane. It runs no container, and reports as if it did.

A word in the tag of a container's image says how it behaves, as in `shop:2-crash`:

    crash       prints a traceback and exits 3, again and again (once, in a Job)
    oom         is OOMKilled
    unpullable  its image is not found
    unstartable its program does not exist
    unready     runs, and fails its readiness probe
    unlive      is restarted by its liveness probe
    flaky       is ready for a second, then crashes
    slow        takes two seconds to be ready or, in a Job, to end
    held        runs, unready and in a Job unfinished, until `release(namespace)`
    (any other) is ready or, in a Job, exits 0

A Secret or ConfigMap that a pod refers to is really looked for.
"""

import json
import queue
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from http.client import HTTPException

from tests.support.control_plane import ApiError
from tests.support.kubelet_server import KubeletServer

TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "/app/main.py", line 7, in <module>',
    "    raise KeyError(name)",
    "KeyError: 'PAYMENTS_URL'",
    "shutting down",
]
NO_PROGRAM = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
    'runc create failed: unable to start container process: exec: "/bin/absent": '
    "stat /bin/absent: no such file or directory: unknown"
)


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class StandInNode:
    def __init__(self, plane):
        self._plane = plane
        # By (namespace, pod, container, whether it is the previous run): [(time, line)].
        self.logs = defaultdict(list)
        self.started = defaultdict(list)  # by namespace: each pod that it was given, in order
        self._pods = {}
        self._released = set()
        self._work = queue.SimpleQueue()
        self._server = KubeletServer(plane, self.logs, self._pods)
        self.executed = self._server.executed  # (namespace, pod, container, argv)

    def __enter__(self):
        for job in (self._server.serve_forever, self._watch, self._serve):
            threading.Thread(target=job, daemon=True).start()
        self.add("node-1")
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, *, reserved=False):
        """Only a pod that names a reserved node in `nodeName` runs there."""
        room = {"cpu": "64", "memory": "64Gi", "pods": "5000"}
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "Hostname", "address": "localhost"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
            "conditions": [_condition("Ready", True) | {"lastHeartbeatTime": now()}],
        }
        spec = {"taints": [{"key": "reserved", "effect": "NoSchedule"}]} if reserved else {}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        self._send("POST", "/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": status})

    def fail(self, name):
        """Does at once what the control plane does after some time without a heartbeat."""
        down = _condition("Ready", "Unknown")
        self._send("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": [down]}})
        for pod in self._send("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")["items"]:
            self._warn(pod, "NodeNotReady", "Node is not ready")
            unready = {"conditions": [_condition("Ready", False)]}
            self._send("PATCH", f"{_path(pod)}/status", {"status": unready})

    def say(self, namespace, pod, *lines, container="app", at=None, previous=False):
        at = at or time.time()
        self.logs[namespace, pod, container, previous] += [(at, line) for line in lines]

    def play(self, namespace, pod, behaviour):
        """From now on a running pod behaves so, whatever its image says."""
        self._work.put(lambda: self._report(self._pods[namespace, pod], behaviour))

    def release(self, namespace):
        self._released.add(namespace)
        for pod in list(self.started[namespace]):
            if any(_behaviour(each) == "held" for each in pod["spec"]["containers"]):
                self._work.put(lambda pod=pod: self._report(pod, "good"))

    def _send(self, method, path, body=None):
        return self._plane.request(method, path, body, user="node")

    def _watch(self):
        with suppress(OSError, HTTPException):  # the control plane has ended
            while True:
                path = "/api/v1/pods?watch=true&fieldSelector=spec.nodeName!%3D"
                for line in self._plane.open("GET", path, user="node"):
                    event = json.loads(line)
                    if event["type"] in ("ADDED", "MODIFIED"):
                        self._work.put(lambda pod=event["object"]: self._see(pod))

    def _serve(self):
        while True:
            with suppress(ApiError, OSError, HTTPException):  # the pod has gone meanwhile
                self._work.get()()

    def _see(self, pod):
        metadata = pod["metadata"]
        key = metadata["namespace"], metadata["name"]
        if "deletionTimestamp" in metadata:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self._send("DELETE", _path(pod), options)
        elif key not in self._pods or self._pods[key]["metadata"]["uid"] != metadata["uid"]:
            self._pods[key] = pod
            self.started[key[0]].append(pod)
            self._report(pod)

    def _later(self, seconds, pod, behaviour):
        timer = threading.Timer(seconds, self._work.put, [lambda: self._report(pod, behaviour)])
        timer.daemon = True
        timer.start()

    def _report(self, pod, behaviour=None):
        spec = pod["spec"]
        inits = [self._run(pod, each, None, once=True) for each in spec.get("initContainers", ())]
        if all(each["state"].get("terminated", {}).get("exitCode") == 0 for each in inits):
            once = spec["restartPolicy"] != "Always"
            statuses = [self._run(pod, each, behaviour, once=once) for each in spec["containers"]]
        else:
            waiting = {"waiting": {"reason": "PodInitializing"}}
            statuses = [_status(each, waiting) for each in spec["containers"]]
        ends = [each["state"].get("terminated") for each in statuses]
        if all(ends):
            phase = "Failed" if any(end["exitCode"] for end in ends) else "Succeeded"
        else:
            began = any(each["restartCount"] or "running" in each["state"] for each in statuses)
            phase = "Running" if began else "Pending"
        ready = all(each["ready"] for each in statuses)
        status = {
            "phase": phase,
            "conditions": [
                _condition("PodScheduled", True),
                _condition("ContainersReady", ready),
                _condition("Ready", ready),
            ],
            "initContainerStatuses": inits,
            "containerStatuses": statuses,
        }
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._send("PATCH", f"{_path(pod)}/status", patch)

    def _run(self, pod, container, behaviour, *, once):
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        behaviour, image = behaviour or _behaviour(container), container["image"]
        running = {"running": {"startedAt": now()}}
        if waiting := self._lacks(pod, container):
            return _status(container, {"waiting": waiting})
        if behaviour == "unpullable":
            why = f'Failed to pull image "{image}": failed to resolve "{image}": not found'
            self._warn(pod, "Failed", why)
            waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
            return _status(container, {"waiting": waiting})
        if behaviour == "unstartable":
            end = {"terminated": {"exitCode": 128, "reason": "StartError", "message": NO_PROGRAM}}
            if pod["spec"]["restartPolicy"] == "Never":
                return _status(container, end)
            waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
            return _status(container, waiting, restartCount=1, lastState=end)
        if behaviour in ("crash", "oom", "unlive"):
            return self._die(pod, container, behaviour)
        if not self.logs[namespace, name, container["name"], False]:
            self.say(namespace, name, f"started {image}", container=container["name"])
        if behaviour == "recovered":
            last = {"terminated": {"exitCode": 3, "reason": "Error", "finishedAt": now()}}
            return _status(container, running, ready=True, restartCount=1, lastState=last)
        if behaviour == "unready":
            why = "Readiness probe failed: HTTP probe failed with statuscode: 503"
            self._warn(pod, "Unhealthy", why)
        if behaviour in ("slow", "flaky"):
            self._later(*((2, pod, "good") if behaviour == "slow" else (1, pod, "crash")))
        held = behaviour == "held" and namespace not in self._released
        if held or behaviour in ("slow", "unready"):
            return _status(container, running)
        if once:
            return _status(container, {"terminated": {"exitCode": 0, "reason": "Completed"}})
        return _status(container, running, ready=True)

    def _die(self, pod, container, behaviour):
        metadata, loops = pod["metadata"], pod["spec"]["restartPolicy"] != "Never"
        lines = TRACEBACK if behaviour == "crash" else ["working"]
        for previous in {False, loops}:  # while it backs off, both are the run that ended
            where = {"container": container["name"], "previous": previous}
            key = metadata["namespace"], metadata["name"], container["name"], False
            at = self.logs[key][-1][0] if previous else None
            self.say(metadata["namespace"], metadata["name"], *lines, at=at, **where)
        started = now()
        if behaviour == "unlive":
            why = 'Liveness probe failed: Get "http://10.88.0.7:8080/live": connection refused'
            # A real kubelet rations its events, so the last may be from an earlier run.
            self._warn(pod, "Unhealthy", why, lastTimestamp="2020-01-01T00:00:00Z")
        end = {
            "exitCode": 3 if behaviour == "crash" else 137,
            "reason": "OOMKilled" if behaviour == "oom" else "Error",
            "startedAt": started,
            "finishedAt": now(),
        }
        if not loops:
            return _status(container, {"terminated": end})
        waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
        return _status(container, waiting, restartCount=2, lastState={"terminated": end})

    def _lacks(self, pod, container):
        def absent(kind, name):
            path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/{kind}s/{name}"
            return name and not self._plane.answers(path, user="node")

        for volume in pod["spec"].get("volumes", ()):
            secret, config = volume.get("secret", {}), volume.get("configMap", {})
            for kind, name in (
                ("secret", secret.get("secretName")),
                ("configmap", config.get("name")),
            ):
                if absent(kind, name):
                    why = f'MountVolume.SetUp failed for volume "{volume["name"]}" : '
                    self._warn(pod, "FailedMount", f'{why}{kind} "{name}" not found')
                    return {"reason": "ContainerCreating"}
        sources = [each.get("valueFrom", {}) for each in container.get("env", ())]
        for source in (*sources, *container.get("envFrom", ())):
            for key, reference in source.items():
                kind = key.removesuffix("Ref").removesuffix("Key").lower()
                if kind in ("secret", "configmap") and absent(kind, reference["name"]):
                    message = f'{kind} "{reference["name"]}" not found'
                    return {"reason": "CreateContainerConfigError", "message": message}
        return None

    def _warn(self, pod, reason, message, **more):
        subject = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "metadata": {"generateName": f"{subject['name']}."},
            "involvedObject": {"kind": "Pod", **subject},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "lastTimestamp": now(),
        }
        self._send("POST", f"/api/v1/namespaces/{subject['namespace']}/events", event | more)


def _behaviour(container):
    known = {
        "crash",
        "oom",
        "unpullable",
        "unstartable",
        "unready",
        "unlive",
        "flaky",
        "slow",
        "held",
    }
    tag = container["image"].partition("@")[0].rpartition(":")[2]
    return next((word for word in tag.split("-") if word in known), "good")


def _path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _condition(name, holds):
    return {"type": name, "status": str(holds), "lastTransitionTime": now()}


def _status(container, state, **more):
    named = {"name": container["name"], "image": container["image"], "imageID": ""}
    return named | {"state": state, "ready": False, "restartCount": 0} | more
