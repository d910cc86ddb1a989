"""The http, tcp and tls checks. Each uses a TCP stream from its host, which needs no curl."""

import socket
import time
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

from opscli.config.checks import Check
from opscli.health.report import Reading
from opscli.health.thresholds import judged
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import reason_of
from opscli.hosts.shell import Shell
from opscli.hosts.web import exchange, secure_stream
from opscli.units import Size
from opscli.wording import counted, timestamp

if TYPE_CHECKING:
    import ssl

BODY_BYTES = Size(1_000_000)


def tcp(shell: Shell, check: Check, deadline: Deadline) -> Reading:
    shell.connect(*check.address(), deadline.left).close()
    return Reading("ok", f"{check.subject} accepts connections")


def http(shell: Shell, check: Check, deadline: Deadline) -> Reading:
    from http.client import HTTPException

    url = urlsplit(check.subject)
    # A query may hold a token, so reports leave it out.
    shown = f"{url.scheme}://{url.netloc}{url.path}"
    verify = check.verify is not False if url.scheme == "https" else None
    try:
        with _stream(shell, check, deadline, verify) as stream:
            response = exchange(stream, url, deadline)
            code = response.status
            if code != check.status if check.status else code >= 400:
                wanted = f", not {check.status}" if check.status else ""
                return Reading("critical", f"{shown} answers {code}{wanted}")
            # An answer that streams may never end, so reading stops at the text.
            text, body = (check.contains or "").encode(), b""
            while text not in body and (more := response.read1(BODY_BYTES - len(body))):
                body += more
            if text not in body:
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


def _stream(shell: Shell, check: Check, deadline: Deadline, verify: bool | None) -> socket.socket:
    """Plain if `verify` is None, and otherwise TLS."""
    if verify is None:
        return shell.connect(*check.address(), deadline.left)
    return secure_stream(shell, *check.address(), deadline, check.ca, verify)


def _reason(error: Exception) -> str:
    if why := getattr(error, "verify_message", None):
        return f"its certificate is refused: {why}"
    return reason_of(error)
