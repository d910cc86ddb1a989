"""The WebSocket under exec and port-forward. Each message's first byte is its channel."""

import socket
from contextlib import ExitStack

from wsproto import ConnectionType, WSConnection
from wsproto.events import (
    AcceptConnection,
    BytesMessage,
    CloseConnection,
    Ping,
    RejectConnection,
    RejectData,
    Request,
)
from wsproto.utilities import ProtocolError

from opscli.cluster.client import Query, Reader
from opscli.cluster.endpoint import Answer, Lost
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import reason_of

_PROTOCOL = "v4.channel.k8s.io"
_REFUSAL_BYTES = 16_000


class Channels:
    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self.closed = False
        self._peer = WSConnection(ConnectionType.CLIENT)
        self._channel: int | None = None  # of a message that has only partly come

    def frame(self, channel: int, data: bytes) -> bytes:
        return b"" if self.closed else self._peer.send(BytesMessage(bytes([channel]) + data))

    def take(self, received: bytes) -> tuple[list[tuple[int, bytes]], bytes]:
        """What has come, by channel, and what must be sent in reply."""
        if received:
            self._peer.receive_data(received)
        pieces, reply = [], b""
        for event in self._peer.events():
            if isinstance(event, BytesMessage):
                data = bytes(event.data)
                if self._channel is None and data:
                    self._channel, data = data[0], data[1:]
                if self._channel is not None:
                    pieces.append((self._channel, data))
                if event.message_finished:
                    self._channel = None
            elif isinstance(event, Ping):
                reply += self._peer.send(event.response())
            elif isinstance(event, CloseConnection):
                self.closed = True
                break
        return pieces, reply

    def receive(self, deadline: Deadline) -> bytes:
        """Raises OSError, which is TimeoutError at the deadline."""
        while seconds := deadline.glance():
            self.stream.settimeout(seconds)
            try:
                if received := self.stream.recv(1 << 16):
                    return received
            except TimeoutError:
                continue
            raise ConnectionResetError("the connection was closed")
        raise TimeoutError(f"no answer within {deadline.length}")

    def shake_hands(self, request: Request, deadline: Deadline) -> Answer | None:
        """The refusal, if it is one."""
        self.stream.sendall(self._peer.send(request))
        status, body = 0, b""
        while True:
            self._peer.receive_data(self.receive(deadline))
            for event in self._peer.events():
                if isinstance(event, AcceptConnection):
                    return None
                if isinstance(event, RejectConnection):
                    status = event.status_code
                elif isinstance(event, RejectData):
                    body += event.data
                    if event.body_finished or len(body) > _REFUSAL_BYTES:
                        return Answer(status, body)


def open_channels(
    client: Reader, resource: str, pod: str, query: Query, deadline: Deadline
) -> Channels:
    """Raises Lost once the request may have arrived, and otherwise an OpsError."""
    url, renewed = client.settings.url, False
    while True:
        headers = client.endpoint.headers(client.authorization(deadline))
        request = Request(
            host=url.netloc,
            target=url.path + client.target(resource, pod, query),
            subprotocols=[_PROTOCOL],
            extra_headers=[(name.encode(), value.encode()) for name, value in headers],
        )
        with ExitStack() as on_failure:
            channels = Channels(on_failure.enter_context(client.endpoint.connect(deadline)))
            try:
                refusal = channels.shake_hands(request, deadline)
            except (OSError, ProtocolError) as error:
                raise Lost(reason_of(error)) from error
            if refusal is None:
                on_failure.pop_all()
                return channels
        if renewed or refusal.status != 401 or not client.endpoint.forget_login():
            raise client.refusal("GET", refusal)
        renewed = True
