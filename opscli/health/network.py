"""The http, tcp and tls checks. Each uses a TCP stream from its host, which needs no curl."""

import socket
import time
from typing import TYPE_CHECKING, cast
from urllib.parse import SplitResult, urlsplit

from opscli.config.checks import Check
from opscli.health.report import Reading
from opscli.health.thresholds import judged
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import reason_of
from opscli.hosts.shell import Shell
from opscli.hosts.web import MOST_REDIRECTS, REDIRECTS, exchange, secure_stream, within_origin
from opscli.units import Size
from opscli.wording import counted, timestamp

if TYPE_CHECKING:
    import ssl
    from http.client import HTTPResponse

BODY_BYTES = Size(1_000_000)


def tcp(shell: Shell, check: Check, deadline: Deadline) -> Reading:
    shell.connect(*check.address(), deadline.left).close()
    return Reading("ok", f"{check.subject} accepts connections")


def http(shell: Shell, check: Check, deadline: Deadline) -> Reading:
    from http.client import HTTPException

    from opscli.hosts.web_body import UnreadableBody

    url = urlsplit(check.subject)
    verify = check.verify is not False if url.scheme == "https" else None
    shown = _without_query(url)
    try:
        for _ in range(MOST_REDIRECTS + 1):
            with _stream(shell, check, deadline, verify) as stream:
                response = exchange(stream, url, deadline)
                location = response.headers.get("Location")
                if response.status not in REDIRECTS or check.status in REDIRECTS or not location:
                    return _judged_answer(check, response, shown)
            # Another origin's answer would say nothing about this host's release.
            if (target := within_origin(url, location)) is None:
                advice = f"check that URL, or set status = {response.status}"
                detail = f"{shown} redirects to another origin ({advice}): {location}"
                return Reading("critical", detail.partition("?")[0])
            url = target
            shown = f"{_without_query(urlsplit(check.subject))}, redirected to {url.path},"
    except TimeoutError:
        raise
    except (OSError, UnicodeError) as error:
        return Reading("critical", f"{shown.removesuffix(',')}: {_reason(error)}")
    except UnreadableBody as error:
        return Reading("critical", f"the answer of {shown} {error}")
    except HTTPException as error:
        return Reading("critical", f"{shown} gives no valid answer ({type(error).__name__})")
    return Reading("critical", f"{shown} redirects more than {MOST_REDIRECTS} times")


def _without_query(url: SplitResult) -> str:
    """A query may hold a token, so reports leave it out."""
    return f"{url.scheme}://{url.netloc}{url.path}"


def _judged_answer(check: Check, response: "HTTPResponse", shown: str) -> Reading:
    from opscli.hosts.web_body import body_of, text_of

    code, body = response.status, b""
    if code != check.status if check.status else code >= 300:
        wanted = f", not {check.status}" if check.status else ""
        return Reading("critical", f"{shown} answers {code}{wanted}")
    passed = Reading("ok", f"{shown} answers {code}")
    if not check.contains:
        return passed
    # An answer that streams may never end, so reading stops at the text.
    for chunk in body_of(response, BODY_BYTES):
        body += chunk
        if check.contains in text_of(response, body):
            return passed
    within = f" in its first {BODY_BYTES}" if len(body) == BODY_BYTES else ""
    return Reading("critical", f"{shown} answers without {check.contains!r}{within}")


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
