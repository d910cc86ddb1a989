"""One host over SSH: sessions and TCP streams on a shared connection."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import paramiko
from paramiko.common import OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

from opscli.errors import Unreachable
from opscli.hosts.background import abandon, begin, opened_within
from opscli.hosts.deadline import Deadline, pause
from opscli.hosts.local import cannot_connect, no_answer
from opscli.hosts.relay import relayed
from opscli.hosts.ssh.carrier import Carrier

_SESSIONS = 10  # sshd's default MaxSessions
_MOST_CONNECTIONS = 8
_LONGEST_QUEUEING = 2.0
_PATIENCE = 1.0
_GONE = (OSError, EOFError, paramiko.SSHException)


@dataclass
class Connection:
    transport: paramiko.Transport
    carrier: Carrier
    login_seconds: float
    sessions: int = 0

    def close(self) -> None:
        self.transport.close()
        self.carrier.close()


class _Arrival(threading.Event):
    """Set by either of a channel's buffers. Emptying one must not hide what the other holds."""

    def clear(self) -> None:
        """Only the reader clears it, with `reset`."""

    def reset(self) -> None:
        super().clear()


class SshSession:
    def __init__(self, channel: paramiko.Channel, release: Callable[[], None]) -> None:
        self._channel = channel
        self._release = release
        self._sending = False
        self._arrival = _Arrival()
        channel.in_buffer.set_event(self._arrival)
        channel.in_stderr_buffer.set_event(self._arrival)

    def send(self, data: bytes) -> None:
        # Channel.sendall copies the rest after each packet, and spins once its input is ended.
        rest = memoryview(data)
        self._sending = True
        try:
            while rest:
                if not (sent := self._channel.send(bytes(rest[: 1 << 15]))):
                    raise EOFError
                rest = rest[sent:]
        except paramiko.SSHException as error:
            raise EOFError from error
        finally:
            self._sending = False

    def end_input(self) -> None:
        self._channel.shutdown_write()

    def receive(self, seconds: float) -> tuple[bytes, bytes]:
        channel = self._channel
        if not (channel.closed or channel.eof_received):
            self._arrival.wait(seconds)
        self._arrival.reset()
        ended = channel.closed or channel.eof_received
        # A buffer never holds more than the window, so each is emptied.
        stdout = channel.recv(1 << 30) if channel.recv_ready() else b""
        stderr = channel.recv_stderr(1 << 30) if channel.recv_stderr_ready() else b""
        if ended and not (stdout or stderr):
            raise EOFError
        return stdout, stderr

    def close(self) -> None:
        def finish() -> None:
            with suppress(*_GONE):
                self._channel.close()
            self._release()

        if self._sending:  # a stuck upload holds the transport's lock
            threading.Thread(target=finish, daemon=True).start()
        else:
            finish()


class SshLink:
    """Commands queue for sshd's ten sessions on one connection.

    Only when one has queued for a third of its time is another connection made: ten hung checks
    must not make the healthy ones behind them time out.
    """

    def __init__(self, name: str, connect: Callable[[], Connection]) -> None:
        self._name = name
        self._first = connect()
        self._connections = [self._first]
        self._growing: Future[Connection] | None = None
        self._changed = threading.Condition()
        self._owners = 1
        # Belongs to the current call, as it holds that call's way to a jump host.
        self.connect_again: Callable[[], Connection] | None = connect

    @property
    def alive(self) -> bool:
        return self._first.transport.is_active()

    def answers(self) -> bool:
        """For a kept link, whose peer may have vanished with a VPN or a laptop's sleep."""
        carrier = self._first.carrier
        if not self.alive:
            return False
        carrier.ask()
        answered = carrier.answered.wait(max(_PATIENCE, self._first.login_seconds))
        return answered and self.alive and not carrier.ended

    def start(self, script: str, deadline: Deadline) -> SshSession:
        queueing = Deadline(min(deadline.left / 3, _LONGEST_QUEUEING))
        while True:
            connection = self._reserve(deadline, queueing)
            try:
                return opened_within(deadline, partial(self._open, connection, script))
            except paramiko.SSHException as error:
                if not self.alive or not (connection.sessions or queueing.left):
                    raise ConnectionError("the host refused a session") from error
            # sshd has not yet freed a closed session, or its MaxSessions is lower than usual.
            pause(0.02)

    def _open(self, connection: Connection, script: str) -> SshSession:
        def release() -> None:
            with self._changed:
                connection.sessions -= 1
                self._changed.notify()

        try:
            channel = connection.transport.open_session()
            channel.exec_command(f"exec sh -c '{script}'")
        except BaseException:
            release()
            raise
        return SshSession(channel, release)

    def _reserve(self, deadline: Deadline, queueing: Deadline) -> Connection:
        with self._changed:
            while seconds := deadline.glance():
                if not self.alive:
                    raise ConnectionError("the connection was lost")
                for connection in self._connections:
                    if connection.sessions < _SESSIONS and connection.transport.is_active():
                        connection.sessions += 1
                        return connection
                if not queueing.left:
                    self._grow()
                self._changed.wait(seconds)
        raise TimeoutError

    def _grow(self) -> None:
        if self._growing is None:
            if self.connect_again and len(self._connections) < _MOST_CONNECTIONS:
                self._growing = begin(self.connect_again)
        elif self._growing.done() and not self._growing.exception():
            self._connections.append(self._growing.result())
            self._growing = None
            self._changed.notify_all()

    def shrink(self) -> None:
        """Back to one connection, at the end of a call."""
        with self._changed:
            extra, self._connections = self._connections[1:], [self._first]
            growing, self._growing, self.connect_again = self._growing, None, None
        if growing:
            abandon(growing)
        for connection in extra:
            connection.close()

    def channel_to(self, address: str, port: int, deadline: Deadline) -> paramiko.Channel:
        transport = self._first.transport
        try:
            return opened_within(
                deadline,
                lambda: transport.open_channel("direct-tcpip", (address, port), ("127.0.0.1", 0)),
            )
        except TimeoutError:
            raise no_answer(address, port, deadline) from None
        except _GONE as error:
            if not self.alive:
                raise Unreachable(
                    "connection_lost", f"The connection to {self._name} was lost.", "Run it again."
                ) from error
            if getattr(error, "code", 0) == OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED:
                raise Unreachable(
                    "forwarding_refused",
                    f"sshd on {self._name} does not allow a connection to {address}:{port}.",
                    "Allow it with AllowTcpForwarding and PermitOpen.",
                ) from error
            reason = f"{getattr(error, 'text', error)}, seen from {self._name}"
            raise cannot_connect(address, port, reason) from error

    def connect(self, address: str, port: int, deadline: Deadline) -> socket.socket:
        return relayed(self.channel_to(address, port, deadline))

    def hold(self) -> None:
        with self._changed:
            self._owners += 1

    def close(self) -> None:
        with self._changed:
            self._owners -= 1
            if self._owners:
                return
        self.shrink()
        self._first.close()
