"""`[env.NAME.cluster]`, and the manager of a service that runs there."""

import re
from typing import ClassVar
from zlib import crc32

from opscli.config.table import Table

# Where reports name a service's host, and what a database's `via` begins with.
CLUSTER = "cluster"
WORKLOAD_KINDS = ("deployment", "statefulset", "daemonset")

# Kubernetes' own rules for names. They also keep a name from leaving its place in a URL.
LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class Cluster(Table, frozen=True, kw_only=True):
    """One namespace of a Kubernetes cluster."""

    name: ClassVar[str] = CLUSTER
    context: str
    namespace: str
    kubeconfig: str | None = None
    write_context: str | None = None

    def __post_init__(self) -> None:
        for key in ("context", "kubeconfig", "write_context"):
            if (text := getattr(self, key)) is not None and (not text.strip() or "\0" in text):
                raise ValueError(f"{key} is empty")
        if not LABEL.fullmatch(self.namespace):
            raise ValueError("namespace must be the name of one namespace")


class Kubernetes(Table, frozen=True, kw_only=True, tag_field="kind", tag="kubernetes"):
    workload: str
    container: str | None = None

    def __post_init__(self) -> None:
        if self.workload_kind not in WORKLOAD_KINDS or not OBJECT_NAME.fullmatch(self.name):
            raise ValueError("workload must be deployment/NAME, statefulset/NAME or daemonset/NAME")
        if self.container is not None and not LABEL.fullmatch(self.container):
            raise ValueError("container must be the name of one container")

    @property
    def workload_kind(self) -> str:
        return self.workload.partition("/")[0]

    @property
    def name(self) -> str:
        return self.workload.partition("/")[2]

    @property
    def record_name(self) -> str:
        """Of its Lease and its history. Only the workload decides it, so all inventories agree."""
        name = f"opscli-{self.workload_kind}-{self.name}"
        return name if len(name) <= 253 else f"{name[:245]}{crc32(name.encode()):08x}"


def forwarded_service(via: str | None) -> str | None:
    """NAME, of `cluster:service/NAME`. None for a host or an alias. Raises ValueError."""
    place, colon, target = (via or "").partition(":")
    if place != CLUSTER or not colon or target.isdecimal():  # an SSH alias may have a port
        return None
    kind, _, name = target.partition("/")
    if kind != "service" or not LABEL.fullmatch(name):
        raise ValueError('a via through the cluster is "cluster:service/NAME"')
    return name
