"""What running a command needs from this machine or from an SSH connection."""

import socket
from typing import Protocol

from opscli.hosts.deadline import Deadline


class Session(Protocol):
    """One running process. Each method raises OSError or EOFError once it is out of reach."""

    def send(self, data: bytes) -> None: ...

    def end_input(self) -> None: ...

    def receive(self, seconds: float) -> tuple[bytes, bytes]:
        """What has come on stdout and stderr, after waiting at most `seconds` for anything."""

    def close(self) -> None: ...


class Link(Protocol):
    @property
    def alive(self) -> bool: ...

    def start(self, script: str, deadline: Deadline) -> Session:
        """Runs `sh -c script` as the leader of a new process group."""

    def connect(self, address: str, port: int, deadline: Deadline) -> socket.socket: ...

    def hold(self) -> None:
        """Adds an owner. The link ends when each owner has closed it."""

    def close(self) -> None: ...


class Forwarder:
    """A share in a link that opens streams, and can run nothing."""

    def __init__(self, link: Link) -> None:
        link.hold()
        self._link = link

    @property
    def alive(self) -> bool:
        return self._link.alive

    def connect(self, address: str, port: int, deadline: Deadline) -> socket.socket:
        return self._link.connect(address, port, deadline)

    def close(self) -> None:
        self._link.close()
