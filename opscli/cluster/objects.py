"""What opscli decodes of the cluster's objects. The rest of an answer is skipped unread."""

from datetime import datetime
from typing import Any, ClassVar

import msgspec

# A stopped DaemonSet asks for this label, which no node has.
NO_NODE = "opscli/stopped"
REVISION = "deployment.kubernetes.io/revision"


class Part(msgspec.Struct, frozen=True, kw_only=True, rename="camel", gc=False):
    def __repr__(self) -> str:
        return type(self).__name__  # a container's variables must not reach a message


def empty() -> Any:
    return msgspec.field(default_factory=dict)


class Owner(Part, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Part, frozen=True):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = empty()
    annotations: dict[str, str] = empty()
    owner_references: tuple[Owner, ...] = ()


class Object(Part, frozen=True):
    """A subclass says which resource it is decoded from."""

    resource: ClassVar[str]
    metadata: Metadata = Metadata()

    @property
    def name(self) -> str:
        return self.metadata.name


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Conditioned(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, name: str) -> Condition:
        return next((each for each in self.conditions if each.type == name), Condition())


class Variable(Part, frozen=True):
    name: str = ""
    value: str = ""  # decoded only so that it can be kept out of what is shown


class ContainerPort(Part, frozen=True):
    name: str = ""
    container_port: int = 0


class Resources(Part, frozen=True):
    limits: dict[str, str] = empty()


class HttpProbe(Part, frozen=True):
    path: str = "/"
    port: int | str = ""


class Probe(Part, frozen=True):
    http_get: HttpProbe | None = None


class Container(Part, frozen=True):
    name: str = ""
    image: str = ""
    env: tuple[Variable, ...] = ()
    ports: tuple[ContainerPort, ...] = ()
    resources: Resources = Resources()
    readiness_probe: Probe | None = None


class PodSpec(Part, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = empty()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()

    @property
    def every_container(self) -> tuple[Container, ...]:
        return (*self.init_containers, *self.containers)


class Phase(Part, frozen=True):
    """A container's waiting, running or terminated state."""

    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Part, frozen=True):
    waiting: Phase | None = None
    running: Phase | None = None
    terminated: Phase | None = None


class ContainerStatus(Part, frozen=True):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Conditioned, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    @property
    def every_container(self) -> tuple[ContainerStatus, ...]:
        return (*self.init_container_statuses, *self.container_statuses)


class Pod(Object, frozen=True):
    resource = "pods"
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def ready(self) -> bool:
        return self.status.condition("Ready").status == "True" and not self.leaving

    @property
    def leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def restarts(self) -> int:
        return sum(each.restart_count for each in self.status.every_container)


class Requirement(Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Selector(Part, frozen=True):
    match_labels: dict[str, str] = empty()
    match_expressions: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}"}
        terms = [f"{key}={value}" for key, value in self.match_labels.items()]
        for each in self.match_expressions:
            terms.append(forms.get(each.operator, "!{}").format(each.key, ",".join(each.values)))
        return ",".join(terms)


class Template(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class RollingUpdate(Part, frozen=True):
    partition: int = 0


class Strategy(Part, frozen=True):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class ClaimRetention(Part, frozen=True):
    when_scaled: str = ""


class WorkloadSpec(Part, frozen=True):
    replicas: int = 1
    paused: bool = False
    selector: Selector = Selector()
    template: Template = Template()
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()
    min_ready_seconds: int = 0
    claim_retention: ClaimRetention = msgspec.field(
        default=ClaimRetention(), name="persistentVolumeClaimRetentionPolicy"
    )


class WorkloadStatus(Conditioned, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    updated_replicas: int = 0
    update_revision: str = ""
    # A DaemonSet counts under names of its own.
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    number_ready: int = 0
    number_available: int = 0
    updated_number_scheduled: int = 0


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    def __str__(self) -> str:
        return f"{self.resource.removesuffix('s')}/{self.name}"

    @property
    def wanted(self) -> int:
        daemons = isinstance(self, DaemonSet)
        return self.status.desired_number_scheduled if daemons else self.spec.replicas

    @property
    def stopped(self) -> bool:
        return not self.spec.replicas or NO_NODE in self.spec.template.spec.node_selector

    @property
    def revision(self) -> str:
        """Changes with the template, once that is `observed`."""
        annotations = self.metadata.annotations
        if isinstance(self, DaemonSet):
            return annotations.get("deprecated.daemonset.template.generation", "")
        return self.status.update_revision or annotations.get(REVISION, "")

    @property
    def present(self) -> int:
        return self.status.replicas or self.status.current_number_scheduled

    @property
    def ready(self) -> int:
        return self.status.ready_replicas or self.status.number_ready

    @property
    def available(self) -> int:
        """Ready for `minReadySeconds`."""
        return self.status.available_replicas or self.status.number_available

    @property
    def updated(self) -> int:
        return self.status.updated_replicas or self.status.updated_number_scheduled

    @property
    def observed(self) -> bool:
        """Until its controller has seen the last change, the status is about the one before."""
        return self.status.observed_generation >= self.metadata.generation

    @property
    def held_back(self) -> int:
        """How many pods its controller will not replace by itself."""
        strategy = self.spec.update_strategy
        if self.spec.paused or strategy.type == "OnDelete":
            return self.wanted
        return min(strategy.rolling_update.partition, self.wanted)

    @property
    def rolled_out(self) -> bool:
        all_there = self.present == self.available == self.wanted
        return self.observed and all_there and self.updated >= self.wanted - self.held_back


class Deployment(Workload, frozen=True):
    resource = "deployments"


class StatefulSet(Workload, frozen=True):
    resource = "statefulsets"


class DaemonSet(Workload, frozen=True):
    resource = "daemonsets"


class ReplicaSet(Workload, frozen=True):
    resource = "replicasets"


WORKLOADS: dict[str, type[Workload]] = {
    "deployment": Deployment,
    "statefulset": StatefulSet,
    "daemonset": DaemonSet,
}


class Event(Object, frozen=True):
    resource = "events"
    involved_object: Owner = Owner()
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None

    @property
    def at(self) -> float:
        moment = self.last_timestamp or self.metadata.creation_timestamp
        return moment.timestamp() if moment else 0


class Node(Object, frozen=True):
    resource = "nodes"
    status: Conditioned = Conditioned()


class AutoscalerSpec(Part, frozen=True):
    scale_target_ref: Owner = Owner()
    min_replicas: int = 1
    max_replicas: int = 0


class Autoscaler(Object, frozen=True):
    resource = "horizontalpodautoscalers"
    spec: AutoscalerSpec = AutoscalerSpec()


class ServicePort(Part, frozen=True):
    port: int = 0
    target_port: int | str = 0


class ServiceSpec(Part, frozen=True):
    selector: dict[str, str] = empty()
    ports: tuple[ServicePort, ...] = ()


class Service(Object, frozen=True):
    resource = "services"
    spec: ServiceSpec = ServiceSpec()
