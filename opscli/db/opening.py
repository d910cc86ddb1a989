"""One session's hold on a connection: a kept one, or a new one within the policy's ceiling."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

from opscli.db.dialling import dialled, login_time
from opscli.db.engines.link import Link, Login, Mode, TimedOut
from opscli.db.engines.transaction import Transaction
from opscli.db.kept import Connection, Kept
from opscli.db.slots import Lane, Slot, Slots
from opscli.errors import LimitReached, OpsError
from opscli.safety.access import ReadAccess
from opscli.units import Duration
from opscli.wording import counted

# Who never queues behind other calls, by command or noun, and the reserve that it has instead.
# A rollout reads a database for its health checks.
_RESERVES = {
    **dict.fromkeys(("db.activity", "db.kill", "doctor"), "diagnosis"),
    **dict.fromkeys(("health", "deploy", "services"), "checks"),
}
_LEAST_RESERVE = 4
_NOTICEABLE_SECONDS = 0.1
_kept = Kept()


class Opening:
    def __init__(self, access: ReadAccess, login: Login, mode: Mode, seconds: float) -> None:
        self._access, self._login, self._mode, self._seconds = access, login, mode, seconds
        self._slots = Slots.of(access.location.state_home, login)
        self._on_server = login.address.engine != "sqlite"
        self._holders: list[int] = access.resources.once(("database", self._slots), self._enlisted)
        self._waited = 0.0
        self._closing = ExitStack()

    def _enlisted(self) -> list[int]:
        """The threads of this call that hold a connection."""
        self._access.resources.closing.callback(_kept.end_call, self._access.id)
        return []

    @property
    def seconds_left(self) -> float:
        return max(self._seconds - self._waited, 0.001)

    def link(self, *, with_twin: bool) -> Link:
        """In its transaction. `with_twin` asks for room for a second connection beside it."""
        resumable = self._mode == "read" and not with_twin
        connection = (self._resumed() if resumable else None) or self._fresh(with_twin)
        self._closing.callback(self._put_away, connection)
        self._holders.append(threading.get_ident())
        self._closing.callback(self._holders.remove, threading.get_ident())
        if self._on_server and self._mode != "read":
            self._slots.note_write(connection.link.server)
        return connection.link

    @contextmanager
    def serving(self, session: Transaction) -> Iterator[None]:
        try:
            if self._on_server:
                session.heartbeat.start()
            yield
        except TimedOut as error:
            if self._waited:
                error.message += f" The call had waited {self._waited:.1f}s for a connection."
            raise
        finally:
            session.heartbeat.stop()

    def close(self) -> None:
        self._closing.close()

    def _put_away(self, connection: Connection) -> None:
        with ExitStack() as unless_kept:
            unless_kept.callback(connection.close)
            if connection.link.reset() and connection.keepable and not connection.should_go:
                _kept.release(connection, self._access.id)
                unless_kept.pop_all()

    def _resumed(self) -> Connection | None:
        if not (connection := _kept.take(self._login)):
            return None
        link = connection.link
        account = link.account
        with ExitStack() as unless_fit:
            unless_fit.callback(connection.close)
            try:
                # A connection that a firewall dropped is silent, and must not use up the timeout.
                link.begin("read", self._seconds, monotonic() + min(login_time(self._seconds), 2))
            except OpsError:
                return None
            if link.account != account or self._slots.wrote_elsewhere(
                connection.last_write, link.server
            ):
                return None
            unless_fit.pop_all()
        return connection

    def _fresh(self, with_twin: bool) -> Connection:
        slots, keepable = self._queued(2 if with_twin else 1)
        slot, *for_twin = slots
        for each in for_twin:
            self._closing.enter_context(each)
        with ExitStack() as on_failure:
            on_failure.enter_context(slot)
            last_write = self._slots.last_write
            link = dialled(self._access, self._login, self._mode, self._seconds)
            on_failure.callback(link.close)
            link.may_twin = bool(for_twin)
            if self._mode != "read":
                link.lock_wait = self._access.policy.ceilings.lock_wait
            link.begin(self._mode, self.seconds_left, monotonic() + login_time(self._seconds))
            on_failure.pop_all()
        if self._mode != "read" and link.dialect.engine == "mariadb":
            self._closing.close()  # it times its own writes
        keepable = keepable and self._mode == "read"
        return Connection(self._login, link, self._slots, slot, last_write, keepable)

    def _queued(self, count: int) -> tuple[list[Slot], bool]:
        """The slots, and whether a connection may go on holding one while idle."""
        if not self._on_server:
            return [Slot()], False  # the file may be replaced before the next session
        lanes, reserve = self._lanes(), self._reserve()
        count = min(count, *(lane.size for lane in lanes))
        started = monotonic()
        try:
            slots = self._slots.take(lanes, count, 0 if reserve else self._seconds)
            keepable = bool(slots)
            if reserve and not slots:
                slots = self._slots.take([reserve], count, self._seconds)
        except OSError as error:
            self._access.warn(f"Cannot count this connection against the ceiling: {error}.")
            return [Slot() for _ in range(count)], False
        if not slots:
            most = counted(self._access.policy.ceilings.connections, "connection")
            raise LimitReached(
                "connections_busy",
                f"The policy allows {most} to {self._login.name}, "
                f"and none came free within {Duration(self._seconds)}.",
                "Make fewer calls at once. `opscli db activity` shows what the others are doing.",
            )
        if (waited := monotonic() - started) > _NOTICEABLE_SECONDS:
            self._waited = waited
        return slots, keepable

    def _lanes(self) -> list[Lane]:
        most, caller = self._access.policy.ceilings.connections, self._access.caller
        if not caller.separate_account:
            return [Lane("calls", most)]
        # One busy caller must leave room for the others.
        share = max(most - max(most // 4, 1), min(most, 2))
        return [Lane(f"calls of {caller.principal.share}", share), Lane("calls", most)]

    def _reserve(self) -> Lane | None:
        command = self._access.command.name
        name = _RESERVES.get(command) or _RESERVES.get(command.partition(".")[0])
        if threading.get_ident() in self._holders:  # it would be waiting for itself
            name = f"second connections of {name}"
        size = max(self._access.policy.ceilings.connections, _LEAST_RESERVE)
        return Lane(name, size) if name else None
