"""One call's SSH links: one for each destination, made on first use or taken from the pool."""

import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from opscli.errors import Interrupted, LimitReached, OpsError, Unreachable
from opscli.hosts.background import begin, result_of
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import dial, reason_of
from opscli.hosts.ssh.carrier import Carrier, through_command
from opscli.hosts.ssh.connection import Connection, SshLink
from opscli.hosts.ssh.login import HungUp, log_in
from opscli.hosts.ssh.routes import Route, route_to
from opscli.pool import Pool
from opscli.safety.access import ReadAccess

_LOGIN_SECONDS = 10
_TRY_AGAIN_AFTER = 0.5
_ATTEMPTS = 4

_kept: Pool[SshLink] = Pool()


def link_to(access: ReadAccess, name: str, destination: str, deadline: Deadline) -> SshLink:
    """The link stays open until the call ends."""

    def make() -> _Links:
        links = _Links(access)
        access.resources.closing.callback(links.close)
        return links

    return access.resources.once("ssh links", make).to(
        name, route_to(access, destination), deadline
    )


@dataclass
class _Attempt:
    future: Future[SshLink]
    ended: float = field(default=float("inf"))

    def __post_init__(self) -> None:
        self.future.add_done_callback(lambda _: setattr(self, "ended", time.monotonic()))

    @property
    def spent(self) -> bool:
        """A refused login is never repeated in one call: that gets addresses banned."""
        if not self.future.done():
            return False
        if error := self.future.exception():
            long_ago = time.monotonic() - self.ended > _TRY_AGAIN_AFTER
            return isinstance(error, Unreachable) and long_ago
        return not self.future.result().alive


class _Links:
    def __init__(self, access: ReadAccess) -> None:
        self._access = access
        self._attempts: dict[Hashable, _Attempt] = {}
        self._lock = threading.Lock()
        self._closed = False

    def to(self, name: str, route: Route, deadline: Deadline) -> SshLink:
        with self._lock:
            if self._closed:
                raise Interrupted("interrupted", "The call has ended.", "Run it again.")
            attempt = self._attempts.get(route.key)
            if attempt is None or attempt.spent:
                if attempt:
                    _put_away(route.key, attempt.future)
                attempt = _Attempt(begin(partial(self._obtain, name, route)))
                self._attempts[route.key] = attempt
        try:
            return result_of(attempt.future, deadline)
        except TimeoutError:
            raise _unreachable(name, route, f"no answer within {deadline.length}") from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for key, attempt in self._attempts.items():
            attempt.future.add_done_callback(partial(_put_away, key))

    def _obtain(self, name: str, route: Route) -> SshLink:
        connect = partial(self._connect, name, route)
        if kept := _kept.take(route.key):
            if kept.answers():
                kept.connect_again = connect
                return kept
            kept.close()
        return SshLink(name, connect)

    def _connect(self, name: str, route: Route) -> Connection:
        self._access.display.debug("ssh connect", host=name, address=route.settings["hostname"])
        usual = max(_LOGIN_SECONDS, self._access.limits.timeout)
        deadline = Deadline(route.settings.number("connecttimeout") or usual)
        attempt = partial(self._connect_once, name, route, deadline)
        try:
            try:
                return attempt()
            except HungUp:
                import tenacity

                return tenacity.Retrying(
                    retry=tenacity.retry_if_exception_type(HungUp),
                    wait=tenacity.wait_random_exponential(0.3, min=0.1),
                    stop=tenacity.stop_after_attempt(_ATTEMPTS),
                    reraise=True,
                )(attempt)
        except TimeoutError:
            raise _unreachable(name, route, f"no answer within {deadline.length}") from None
        except (OSError, UnicodeError) as error:
            raise _unreachable(name, route, reason_of(error)) from error

    def _connect_once(self, name: str, route: Route, deadline: Deadline) -> Connection:
        began = time.monotonic()
        carrier = self._carrier(name, route, deadline)
        try:
            transport = log_in(name, route, carrier, deadline)
        except OSError as error:
            if said := carrier.complaints():
                raise ConnectionError(f"its ProxyCommand said: {said}") from error
            raise
        return Connection(transport, carrier, time.monotonic() - began)

    def _carrier(self, name: str, route: Route, deadline: Deadline) -> Carrier:
        address, port = route.settings["hostname"], route.settings.number("port")
        if route.jump:
            return self._through_jump(name, route.jump, address, port, deadline)
        if route.settings["proxycommand"]:
            return through_command(route, deadline)
        stream = dial(address, port, deadline, route.settings["bindaddress"])
        carrier = Carrier(stream)
        carrier.address = stream.getpeername()[0]
        return carrier

    def _through_jump(
        self, name: str, route: Route, address: str, port: int, deadline: Deadline
    ) -> Carrier:
        try:
            jump = self.to(route.settings.alias, route, deadline)
        except OpsError as error:
            message = f"{name} is behind {route.settings.alias}. {error.message}"
            raise type(error)(error.code, message, error.hint) from error
        try:
            channel = jump.channel_to(address, port, deadline)
        except (Unreachable, LimitReached) as error:
            raise ConnectionError(error.message) from error
        jump.hold()
        owned = ExitStack()
        owned.callback(jump.close)
        return Carrier(channel, owned)


def _put_away(key: Hashable, future: Future[SshLink]) -> None:
    if future.exception():
        return
    link = future.result()
    link.shrink()
    if link.alive:
        _kept.release(key, link)
    else:
        link.close()


def _unreachable(name: str, route: Route, reason: str) -> Unreachable:
    settings = route.settings
    behind = f", behind {route.jump.settings.alias}" if route.jump else ""
    address = f"{settings['hostname']}:{settings['port']}{behind}"
    return Unreachable(
        "host_unreachable",
        f"Cannot reach {name} ({address}): {reason.rstrip('.')}.",
        f"Check the network and the host, then try: {settings.command()}",
    )
