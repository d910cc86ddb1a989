"""The connections to one API server as one user, kept between calls."""

import os
import re
import select
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse
from typing import cast

from opscli import __version__
from opscli.cluster.bridge import bridged
from opscli.cluster.plugins import Issued, run_plugin
from opscli.cluster.proxies import address_of, ask_proxy
from opscli.cluster.settings import Settings
from opscli.errors import BadCredentials, Invalid, LimitReached, OpsError, Unreachable
from opscli.hosts.background import opened_within
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import dial, reason_of
from opscli.hosts.web import TimedReader
from opscli.units import Size

ANSWER_BYTES = Size(64_000_000)
_KEPT = 8

Headers = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    retry_after: str | None = None


class Lost(Exception):
    """A request was sent, or partly sent, and no whole answer came."""


class Endpoint:
    """Safe to use from many threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._idle: list[socket.socket] = []
        self._issued: Issued | None = None
        self._tls: ssl.SSLContext | None = None
        self._closed = False
        self._dated: tuple[str | None, float] = None, 0

    def now(self) -> float:
        """By the server's clock, to a second, as its last answer was dated."""
        date, heard = self._dated
        parts = parsedate_tz(date or "")
        return time.time() + (mktime_tz(parts) - heard if parts else 0)

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def _drop_idle(self) -> None:
        idle, self._idle = self._idle, []
        for stream in idle:
            stream.close()

    def plugin_token(self, deadline: Deadline) -> str:
        """Runs the plugin, unless what it last gave still holds."""
        settings = self._settings
        with self._lock:
            if settings.plugin and (self._issued is None or self._issued.expired):
                self._issued = run_plugin(settings.plugin, settings.context, deadline)
                self._tls = None
                self._drop_idle()  # a connection stays logged in by its first certificate
            return self._issued.token if self._issued else ""

    def forget_login(self) -> bool:
        """Whether there was one, so that another try may get a better one."""
        issued, self._issued = self._issued, None
        return issued is not None

    def headers(self, authorization: str) -> list[tuple[str, str]]:
        headers = [("User-Agent", f"opscli/{__version__}"), *self._settings.impersonation]
        headers += [("Authorization", authorization)] if authorization else []
        if any(re.search(r"[\0-\x1f\x7f]", value) for _, value in headers):
            message = f"A token or name of {self._settings.context} holds a control character."
            raise Invalid("bad_kubeconfig", message, "Mend the kubeconfig.")
        return headers

    def exchange(
        self, method: str, target: str, headers: Headers, body: bytes, deadline: Deadline
    ) -> Answer:
        """Raises Lost, or an OpsError if nothing was sent."""
        url = self._settings.url
        fields = [("Host", url.netloc), *headers]
        fields += [("Accept-Encoding", "gzip")] if self._settings.compress else []
        fields += [("Content-Length", str(len(body)))] if method != "GET" else []
        lines = [f"{method} {url.path}{target} HTTP/1.1", *(f"{k}: {v}" for k, v in fields)]
        request = "\r\n".join([*lines, "", ""]).encode() + body
        # A kept connection may have died unnoticed, which would leave a write's outcome unknown.
        if method == "GET" and (kept := self._kept()):
            try:
                return self._over(kept, request, deadline)
            except Lost:
                self._drop_idle()
                if not deadline.left:
                    raise
        return self._over(self.connect(deadline), request, deadline)

    def _kept(self) -> socket.socket | None:
        with self._lock:
            while self._idle:
                stream, poll = self._idle.pop(), select.poll()
                poll.register(stream, select.POLLIN)
                if not poll.poll(0):
                    return stream
                stream.close()
        return None

    def _over(self, stream: socket.socket, request: bytes, deadline: Deadline) -> Answer:
        with ExitStack() as unless_kept:
            unless_kept.callback(stream.close)
            try:
                stream.settimeout(max(deadline.left, 0.001))
                stream.sendall(request)
                response = HTTPResponse(cast(socket.socket, TimedReader(stream, deadline)))
                response.begin()
                body = _body(response)
            except (OSError, HTTPException, zlib.error) as error:
                raise Lost(reason_of(error)) from error
            with self._lock:
                if not (response.will_close or self._closed) and len(self._idle) < _KEPT:
                    self._idle.append(stream)
                    unless_kept.pop_all()
        self._dated = response.getheader("Date"), time.time()
        return Answer(response.status, body, response.getheader("Retry-After"))

    def connect(self, deadline: Deadline) -> socket.socket:
        settings = self._settings
        with self._lock:
            if self._tls is None and settings.url.scheme == "https":
                self._tls = _tls_context(settings, self._issued)
            tls = self._tls
        try:
            return opened_within(deadline, lambda: _connect(settings, tls, deadline))
        except (OSError, ValueError) as error:
            raise _not_connected(settings, error, deadline) from error


def _body(response: HTTPResponse) -> bytes:
    body = response.read(ANSWER_BYTES + 1)
    if len(body) <= ANSWER_BYTES and response.length:
        raise OSError("the answer broke off")
    if response.getheader("Content-Encoding") == "gzip":
        body = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, ANSWER_BYTES + 1)
    if len(body) > ANSWER_BYTES:
        raise LimitReached("too_large", f"The cluster sent over {ANSWER_BYTES}.", "Ask for less.")
    return body


def _connect(settings: Settings, tls: ssl.SSLContext | None, deadline: Deadline) -> socket.socket:
    proxy = settings.proxy
    with ExitStack() as on_failure:
        stream = on_failure.enter_context(dial(*address_of(proxy or settings.url), deadline))
        if proxy and proxy.scheme == "https":
            outer = tls or _tls_context(settings, None)  # kubectl trusts the same CAs for both
            secured = outer.wrap_socket(stream, server_hostname=proxy.hostname)
            stream = on_failure.enter_context(bridged(secured))
            stream.settimeout(max(deadline.left, 0.001))
        if proxy:
            ask_proxy(stream, proxy, *address_of(settings.url))
        if tls:
            stream = tls.wrap_socket(stream, server_hostname=settings.tls_name)
        on_failure.pop_all()
    return stream


def _not_connected(settings: Settings, error: Exception, deadline: Deadline) -> OpsError:
    through = f" through {settings.proxy.hostname}" if settings.proxy else ""
    place = f"{settings.context} at {settings.url.netloc}{through}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return BadCredentials(
            "certificate_refused",
            f"The certificate of {place} is refused: {error.verify_message.rstrip('.')}.",
            "Check certificate-authority and tls-server-name in the kubeconfig.",
        )
    late = isinstance(error, TimeoutError)
    reason = f"no answer within {deadline.length}" if late else reason_of(error)
    return Unreachable(
        "cluster_unreachable",
        f"Cannot reach the cluster {place}: {reason}.",
        "Check the network or the VPN, and that its API server is up.",
    )


def _tls_context(settings: Settings, issued: Issued | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Go: any certificate that is given may end a chain, and a common name is no host name.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    certificate, key = settings.certificate, settings.key
    if issued and issued.client_key_data:
        certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
    try:
        if not settings.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif settings.ca:
            context.load_verify_locations(cadata=settings.ca.decode("ascii", "ignore"))
        elif any(settings.system_cas):
            context.load_verify_locations(*settings.system_cas)
        else:
            context.load_default_certs()
        if certificate:
            with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
                context.load_cert_chain(certificate_path, key_path, password=b"")
    except (OSError, ValueError) as error:
        raise Invalid(
            "bad_kubeconfig",
            f"A certificate or key of {settings.context} is not valid PEM, or they do not match.",
            "Mend the kubeconfig.",
        ) from error
    return context


@contextmanager
def _as_path(content: bytes) -> Iterator[str]:
    """`ssl` loads a key only from a path. Through a pipe, it never touches a disk."""
    reading, writing = os.pipe()
    with closing(open(reading, "rb")):
        with open(writing, "wb", buffering=0) as pipe:
            os.set_blocking(writing, False)
            if pipe.write(content) != len(content):
                raise ValueError("too large")
        yield f"/dev/fd/{reading}"
