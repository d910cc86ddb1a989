"""A database's `via`: reaching an address through an inventory host or any SSH alias.

    key = tunnel_key(access, via)                     # part of the key of a kept connection
    tunnel = open_tunnel(access, via, "db.internal", 5432, timeout)
    pymysql:  connection.connect(sock=tunnel.socket(timeout)), with host="db.internal"
    libpq:    host="db.internal", hostaddr="127.0.0.1", port=tunnel.local_port(timeout)

Both drivers then verify TLS against the real name. A tunnel outlives the call that opened it:
keep it beside the database connection, use it again to cancel, and close it after the connection.
"""

import os
import selectors
import socket
import threading
from collections.abc import Hashable
from contextlib import suppress

from opscli.config.hosts import Host
from opscli.errors import Invalid, OpsError
from opscli.hosts.deadline import Deadline
from opscli.hosts.link import Forwarder
from opscli.hosts.relay import relay
from opscli.hosts.shell import shell_for
from opscli.safety.access import ReadAccess

_Socket = socket.socket


def tunnel_key(access: ReadAccess, via: str) -> Hashable:
    """Changes whenever SSH's configuration, keys or known hosts for `via` do."""
    host = _host(access, via)
    if not host.ssh:
        return "local"
    from opscli.hosts.ssh.routes import route_to

    return route_to(access, host.ssh).key


def open_tunnel(access: ReadAccess, via: str, address: str, port: int, timeout: float) -> "Tunnel":
    """Connects to `via`. Raises Unreachable or BadCredentials."""
    return Tunnel(shell_for(access, _host(access, via)).forwarder(Deadline(timeout)), address, port)


def _host(access: ReadAccess, via: str) -> Host:
    try:
        return access.env.hosts.get(via) or Host(name=via, ssh=via)
    except ValueError as error:
        raise Invalid("bad_config", f"via: {error}.", "Name a host or an SSH alias.") from error


class Tunnel:
    def __init__(self, link: Forwarder, address: str, port: int) -> None:
        self._link = link
        self._target = address, port
        self._closed = False
        self._door: _Door | None = None

    @property
    def alive(self) -> bool:
        return not self._closed and self._link.alive

    def socket(self, timeout: float) -> _Socket:
        """A new stream to the address. It is no TCP socket, so set no TCP options on it."""
        stream = self._link.connect(*self._target, Deadline(timeout))
        stream.settimeout(timeout)
        return stream

    def local_port(self, timeout: float) -> int:
        """A port on 127.0.0.1 that leads to the address, and that only this process can use.

        For libpq, which insists on connecting by itself, and does TLS only over TCP. Call it before
        each connect, so that a refusal at the far end is raised here. A cancel needs no new call.
        """
        first = self.socket(timeout)
        self._door = self._door or _Door(self, timeout)
        self._door.ready.append(first)
        return self._door.port

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._door:
                self._door.close()
            self._link.close()


class _Door:
    def __init__(self, tunnel: Tunnel, timeout: float) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self._closing, self._closed = socket.socketpair()
        self.port: int = self._listener.getsockname()[1]
        self.ready: list[_Socket] = []
        self._thread = threading.Thread(target=self._serve, args=(tunnel, timeout), daemon=True)
        self._thread.start()

    def _serve(self, tunnel: Tunnel, timeout: float) -> None:
        with self._listener, self._closed, selectors.PollSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._closed, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(OSError):
                    self._admit(self._listener.accept()[0], tunnel, timeout)
        for unused in self.ready:
            unused.close()

    def _admit(self, client: _Socket, tunnel: Tunnel, timeout: float) -> None:
        try:
            if _held_here(client.getpeername(), client.getsockname()):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                relay(client, self.ready.pop() if self.ready else tunnel.socket(timeout))
                return
        except (OSError, OpsError):
            pass  # the driver sees a closed connection, and reports that
        client.close()

    def close(self) -> None:
        self._closing.close()
        self._thread.join(1)


def _held_here(near: object, far: object) -> bool:
    """Whether this process holds the socket with these ends. TCP has no peer credentials."""
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            # Borrowed, not duplicated: closing a duplicate would drop this process's file locks.
            candidate = _Socket(fileno=int(name))
            try:
                ends = candidate.getsockname(), candidate.getpeername()
                if candidate.type == socket.SOCK_STREAM and ends == (near, far):
                    return True
            finally:
                candidate.detach()
    return False
