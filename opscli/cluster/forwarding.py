"""`via = "cluster:service/NAME"`: streams to one ready pod of that Service, by port-forward."""

import hashlib
import socket
from collections.abc import Hashable

from opscli.cluster.bridge import bridged
from opscli.cluster.client import Reader, reader
from opscli.cluster.endpoint import Lost
from opscli.cluster.objects import Pod, Selector, Service
from opscli.cluster.streams import open_channels
from opscli.errors import Failed, Invalid, Unreachable
from opscli.hosts.deadline import Deadline
from opscli.hosts.link import Forwarder
from opscli.hosts.tunnel import Tunnel
from opscli.safety.access import ReadAccess
from opscli.wording import listed

_DATA = 0  # the other channel carries only the reason why the stream ends
_PREAMBLE = 2  # each channel begins with the port's number


def forward_key(access: ReadAccess) -> Hashable:
    """Changes whenever the way to the cluster, or the login to it, does."""
    client = reader(access)
    login = hashlib.sha256(client.settings.authorization.encode()).digest()
    return client.settings, client.namespace, login


def open_forward(access: ReadAccess, name: str, port: int, timeout: float) -> Tunnel:
    """`port` is the Service's. All streams go to one pod, so that a cancel finds its session."""
    client = reader(access).until(Deadline(timeout))
    service = client.get(Service, name)
    if service is None or not service.spec.selector:
        what = "has no selector, and so no pod" if service else "does not exist"
        message = f"The Service {name} in {client.namespace} {what}."
        raise Unreachable("no_service", message, "Correct `via` in opscli.toml.")
    targets = {each.port: each.target_port or each.port for each in service.spec.ports}
    if port not in targets:
        ports = listed(map(str, targets)) or "it declares none"
        hint = f"Put one of its ports in the database's URL: {ports}."
        raise Invalid("bad_config", f"The Service {name} has no port {port}.", hint)
    pods = client.list(Pod, labels=str(Selector(match_labels=service.spec.selector)))
    for pod in pods:
        if pod.ready and (number := _port_number(pod, targets[port])):
            return Tunnel(_PodForwarder(client, pod.name), pod.name, number)
    raise Unreachable(
        "no_ready_pod",
        f"The Service {name} has no ready pod for the port {port}.",
        "See why, if it is declared as a service: opscli health",
    )


def _port_number(pod: Pod, target: int | str) -> int | None:
    if isinstance(target, int):
        return target
    ports = (port for container in pod.spec.every_container for port in container.ports)
    return next((port.container_port for port in ports if port.name == target), None)


class _PodForwarder(Forwarder):
    """Each stream is a connection of its own, so there is no link to keep or lose."""

    def __init__(self, client: Reader, pod: str) -> None:
        self.client, self.pod = client, pod

    @property
    def alive(self) -> bool:
        return True

    def connect(self, address: str, port: int, deadline: Deadline) -> socket.socket:
        try:
            channels = open_channels(
                self.client, "pods/portforward", self.pod, {"ports": port}, deadline
            )
        except (Lost, Failed) as error:
            message = f"Cannot forward to {self.pod}:{port}: {str(error).rstrip('.')}."
            raise Unreachable("connect_failed", message, "Run it again.") from error
        unskipped = _PREAMBLE

        def inward(received: bytes) -> tuple[bytes, bytes, bool]:
            nonlocal unskipped
            pieces, reply = channels.take(received)
            data = b"".join(data for channel, data in pieces if channel == _DATA)
            data, unskipped = data[unskipped:], max(unskipped - len(data), 0)
            return data, reply, channels.closed

        return bridged(channels.stream, lambda data: channels.frame(_DATA, data), inward)

    def close(self) -> None:
        """There is nothing to close."""
