"""From a byte stream to an authenticated paramiko transport."""

import logging
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import paramiko
from paramiko.common import cMSG_CHANNEL_CLOSE, cMSG_IGNORE
from paramiko.kex_curve25519 import KexCurve25519

from opscli.errors import BadCredentials, Invalid
from opscli.hosts.deadline import Deadline
from opscli.hosts.ssh.carrier import Carrier
from opscli.hosts.ssh.host_keys import HostKeys
from opscli.hosts.ssh.identities import Identity, identities_for
from opscli.hosts.ssh.routes import Route
from opscli.hosts.ssh.wire import strings
from opscli.wording import counted, listed

_ALIVE_INTERVAL = 5
# Debian's ssh fills this in under BatchMode. It would hide a silent host for 20 minutes.
_DEBIAN_BATCH_INTERVAL = 300

# Failures are reported as errors. Unhandled, paramiko's log would put tracebacks on stderr.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class HungUp(ConnectionError):
    """Closed before the greeting, as a busy sshd does past MaxStartups. Worth another try."""


class _Outlet:
    """One channel's way to its transport, which lets nothing follow the channel's close.

    paramiko builds a packet under the channel's lock but sends it outside, so a close can overtake
    it. sshd then ends the whole connection, or gives the packet to the number's next channel.
    """

    def __init__(self, transport: paramiko.Transport) -> None:
        self._transport: Any = transport
        self._sending = threading.Lock()
        self._closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        with self._sending:
            if not self._closed:
                self._closed = message.asbytes().startswith(cMSG_CHANNEL_CLOSE)
                self._transport._send_user_message(message)


class _Transport(paramiko.Transport):
    # paramiko knows this exchange only by its older name, and always puts certificates last.
    _kex_info = cast(Any, paramiko.Transport)._kex_info | {"curve25519-sha256": KexCurve25519}
    host_key_algorithms: Sequence[str] = ()

    def __init__(self, carrier: Carrier) -> None:
        super().__init__(cast(socket.socket, carrier))
        self._opening = threading.local()
        self._refusals: dict[int, paramiko.ChannelException] = {}

    @property
    def preferred_keys(self) -> Sequence[str]:
        return self.host_key_algorithms

    def open_channel(self, *args: Any, **options: Any) -> paramiko.Channel:
        """paramiko keeps one refusal for all threads, so each could get another's, or none."""
        self._opening.number = -1
        try:
            channel = super().open_channel(*args, **options)
        except paramiko.SSHException as error:
            raise self._refusals.pop(self._opening.number, error) from None
        channel.transport = cast(paramiko.Transport, _Outlet(self))
        return channel

    def _next_channel(self) -> int:
        self._opening.number = number = cast(Any, super())._next_channel()
        return int(number)

    def _parse_global_request(self, message: paramiko.Message) -> None:
        """sshd lists its keys after a login, then holds back its next packet until TCP has
        acknowledged that one. With nothing to send, this side would wait 40 ms to do so."""
        cast(Any, super())._parse_global_request(message)
        cast(Any, self)._send_message(paramiko.Message(cMSG_IGNORE + strings(b"")))

    def _parse_channel_open_failure(self, message: paramiko.Message) -> None:
        number, code, reason = message.get_int(), message.get_int(), message.get_text()
        self._refusals[number] = paramiko.ChannelException(code, reason or "no reason given")
        message.rewind()
        cast(Any, super())._parse_channel_open_failure(message)


def log_in(name: str, route: Route, carrier: Carrier, deadline: Deadline) -> paramiko.Transport:
    """Raises BadCredentials, or OSError with the reason. Closes the carrier if it fails."""
    transport = _Transport(carrier)
    try:
        host_keys = HostKeys(name, route)
        _choose_algorithms(transport, route, host_keys)
        _exchange_keys(transport, deadline)
        host_keys.verify(transport.get_remote_server_key(), carrier.address)
        _authenticate(name, transport, route, deadline)
    except BaseException:
        transport.close()
        carrier.close()
        raise

    def probe() -> None:
        with suppress(OSError, EOFError, paramiko.SSHException):
            transport.global_request("keepalive@openssh.com", wait=True)

    interval = route.settings.number("serveraliveinterval")
    if not interval or (route.settings.enabled("batchmode") and interval == _DEBIAN_BATCH_INTERVAL):
        interval = _ALIVE_INTERVAL
    carrier.watch(probe, interval, interval * max(route.settings.number("serveralivecountmax"), 1))
    return transport


def _choose_algorithms(transport: _Transport, route: Route, host_keys: HostKeys) -> None:
    """Only what the user's ssh would allow, which leaves out paramiko's CBC and MD5."""

    def usable(option: str, known: Sequence[str], wanted: Sequence[str] = ()) -> list[str]:
        wanted = wanted or route.settings[option.lower()].split(",")
        if not (both := [each for each in wanted if each in known]):
            raise Invalid(
                "bad_ssh_config",
                f"opscli supports none of the {option} that {route.settings.alias} is limited to.",
                f"Allow one of: {', '.join(known)}",
            )
        return both

    options, tables = transport.get_security_options(), cast(Any, transport)
    # GCM needs no separate MAC, which makes uploads faster.
    options.ciphers = sorted(usable("Ciphers", options.ciphers), key=lambda each: "gcm" not in each)
    options.digests = usable("MACs", options.digests)
    options.kex = usable("KexAlgorithms", list(tables._kex_info))
    transport.host_key_algorithms = usable(
        "HostKeyAlgorithms", list(tables._key_info), host_keys.algorithms()
    )


def _exchange_keys(transport: paramiko.Transport, deadline: Deadline) -> None:
    done = threading.Event()
    transport.banner_timeout = transport.handshake_timeout = deadline.left + 1
    transport.start_client(done)
    if not deadline.wait(done.wait):
        raise TimeoutError
    if not transport.is_active():
        error = transport.get_exception()
        if not transport.remote_version:
            raise HungUp("the connection was closed before an SSH greeting")
        raise ConnectionError(str(error or "") or "the connection was closed in the key exchange")


def _authenticate(
    name: str, transport: paramiko.Transport, route: Route, deadline: Deadline
) -> None:
    user = route.settings["user"]
    identities, locked = identities_for(route)
    if route.settings["pubkeyauthentication"] == "false":
        identities = []
    tried = 0
    offers: Sequence[Identity | None] = [*identities] or [None]
    for identity in offers:
        transport.auth_timeout = deadline.left
        try:
            if identity is None:
                transport.auth_none(user)  # enough where the network has authenticated us
            else:
                transport.auth_publickey(user, identity)
        except (OSError, EOFError, paramiko.SSHException):
            if not deadline.left:
                raise TimeoutError from None
            if not transport.is_active() and not tried:
                raise ConnectionError("the connection was closed during the login") from None
        if transport.is_authenticated():
            return
        tried += identity is not None
        if not transport.is_active():
            break
    if locked:
        hint = f"{listed(map(str, locked))} must be in an agent: ssh-add {locked[0]}"
    elif tried < len(identities):
        hint = "It hung up before all were tried. Set IdentityFile and `IdentitiesOnly yes` for it."
    else:
        hint = f"Check with: {route.settings.command('-o', 'BatchMode=yes')} true"
    offered = f"{counted(tried, 'key')} offered" if tried else "there is no key to offer"
    raise BadCredentials("ssh_auth_failed", f"{name} refused the login as {user}: {offered}.", hint)
