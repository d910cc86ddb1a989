"""The http, tcp and tls checks. Each uses a TCP stream from its host, which needs no curl."""

import io
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, urlsplit

from opscli import __version__
from opscli.config.checks import Check
from opscli.errors import Invalid
from opscli.health.report import Reading
from opscli.health.thresholds import judged
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import reason_of
from opscli.hosts.shell import Shell
from opscli.units import Size
from opscli.wording import counted, timestamp

if TYPE_CHECKING:
    import ssl

BODY_BYTES = Size(1_000_000)


def tcp(shell: Shell, check: Check, deadline: Deadline) -> Reading:
    shell.connect(*check.address(), deadline.left).close()
    return Reading("ok", f"{check.subject} accepts connections")


def http(shell: Shell, check: Check, deadline: Deadline) -> Reading:
    from http.client import HTTPException, HTTPResponse

    url = urlsplit(check.subject)
    # A query may hold a token, so reports leave it out.
    shown = f"{url.scheme}://{url.netloc}{url.path}"
    target = quote(f"{url.path or '/'}{url.query and '?'}{url.query}", safe="!#$%&'()*+,/:;=?@[]")
    try:
        request = (
            f"GET {target} HTTP/1.1\r\nHost: {url.netloc.encode('idna').decode()}\r\n"
            f"User-Agent: opscli/{__version__}\r\nAccept: */*\r\nConnection: close\r\n\r\n"
        )
        verify = check.verify is not False if url.scheme == "https" else None
        with _stream(shell, check, deadline, verify) as stream:
            stream.sendall(request.encode())
            response = HTTPResponse(cast(socket.socket, _TimedReader(stream, deadline)))
            response.begin()
            code = response.status
            if code != check.status if check.status else code >= 400:
                wanted = f", not {check.status}" if check.status else ""
                return Reading("critical", f"{shown} answers {code}{wanted}")
            if check.contains and check.contains.encode() not in (
                body := response.read(BODY_BYTES)
            ):
                within = f" in its first {BODY_BYTES}" if len(body) == BODY_BYTES else ""
                return Reading("critical", f"{shown} answers without {check.contains!r}{within}")
    except TimeoutError:
        raise
    except (OSError, UnicodeError) as error:
        return Reading("critical", f"{shown}: {_reason(error)}")
    except HTTPException as error:
        return Reading("critical", f"{shown} gives no valid answer ({type(error).__name__})")
    return Reading("ok", f"{shown} answers {code}")


def tls(shell: Shell, check: Check, deadline: Deadline) -> Reading:
    from cryptography.x509 import load_der_x509_certificate

    verify = bool(check.verify or check.ca)
    try:
        with _stream(shell, check, deadline, verify) as stream:
            encoded = cast("ssl.SSLSocket", stream).getpeercert(binary_form=True)
        certificate = load_der_x509_certificate(encoded or b"")
    except TimeoutError:
        raise
    except (OSError, ValueError) as error:
        return Reading("critical", f"{check.subject}: {_reason(error)}")
    starts = certificate.not_valid_before_utc.timestamp()
    ends = certificate.not_valid_after_utc.timestamp()
    left, subject = round(ends - time.time()), f"the certificate of {check.subject}"
    if left <= 0:
        return Reading("critical", f"{subject} expired at {timestamp(ends)}", left)
    if starts > time.time():
        return Reading("critical", f"{subject} is not valid until {timestamp(starts)}", left)
    days = counted(left // 86400, "day")
    return judged(check, left, f"{subject} expires in {days}, at {timestamp(ends)}")


@contextmanager
def _stream(
    shell: Shell, check: Check, deadline: Deadline, verify: bool | None
) -> Iterator[socket.socket]:
    """Plain if `verify` is None, and otherwise TLS."""
    address, port = check.address()
    with closing(shell.connect(address, port, deadline.left)) as plain:
        if verify is None:
            yield plain
            return
        ca = shell.access.project.trusted_path(check.ca) if check.ca else None
        context = shell.access.resources.once(("tls", ca, verify), lambda: _context(ca, verify))
        with context.wrap_socket(plain, server_hostname=address) as secure:
            yield secure


def _context(ca: Path | None, verify: bool) -> "ssl.SSLContext":
    import ssl

    if not verify:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise Invalid(
            "bad_ca", "The check's ca is not a readable PEM file.", "Correct it in opscli.toml."
        ) from error


def _reason(error: Exception) -> str:
    if why := getattr(error, "verify_message", None):
        return f"its certificate is refused: {why}"
    return reason_of(error)


class _TimedReader(io.RawIOBase):
    """A socket's timeout restarts with each byte, so a server that drips would never reach it."""

    def __init__(self, stream: socket.socket, deadline: Deadline) -> None:
        self._stream = stream
        self._deadline = deadline

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (left := self._deadline.left):
            raise TimeoutError
        self._stream.settimeout(left)
        return self._stream.recv_into(buffer)
