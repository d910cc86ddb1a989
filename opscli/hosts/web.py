"""TLS and one HTTP/1.1 exchange over a stream from a host, under one deadline."""

import io
import socket
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from opscli import __version__
from opscli.errors import Invalid
from opscli.hosts.deadline import Deadline
from opscli.hosts.shell import Shell

if TYPE_CHECKING:
    import ssl
    from http.client import HTTPResponse

MOST_REDIRECTS = 5
REDIRECTS = (301, 302, 303, 307, 308)


def origin_of(url: SplitResult) -> tuple[str, str, int]:
    return url.scheme, url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def within_origin(url: SplitResult, location: str) -> SplitResult | None:
    """Where a redirect from `url` leads, unless that is another scheme, host or port."""
    with suppress(ValueError):
        target = urlsplit(urljoin(url.geturl(), location))
        if origin_of(target) == origin_of(url):
            return target._replace(netloc=url.netloc)
    return None


def secure_stream(
    shell: Shell, address: str, port: int, deadline: Deadline, ca: str | None, verify: bool = True
) -> "ssl.SSLSocket":
    """`ca` is a file that the inventory names. Raises as `Shell.connect` does, or OSError."""
    access = shell.access
    path = access.project.trusted_path(ca) if ca else None
    context = access.resources.once(
        ("tls", path, verify), lambda: _context(path, verify, access.caller.environ)
    )
    with closing(shell.connect(address, port, deadline.left)) as plain:
        return context.wrap_socket(plain, server_hostname=address)


def _context(ca: Path | None, verify: bool, environ: Mapping[str, str]) -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    # OpenSSL would read these from the process, which in a broker's worker is not the caller.
    file, folder = environ.get("SSL_CERT_FILE") or None, environ.get("SSL_CERT_DIR") or None
    try:
        if ca:
            context.load_verify_locations(ca)
        elif file or folder:
            context.load_verify_locations(file, folder)
        else:
            context.load_default_certs()
    except OSError as error:
        name = f"The ca {ca.name}" if ca else "SSL_CERT_FILE"
        raise Invalid("bad_ca", f"{name} is not a readable PEM file.", "Correct it.") from error
    return context


def exchange(
    stream: socket.socket,
    url: SplitResult,
    deadline: Deadline,
    method: str = "GET",
    headers: Mapping[str, str] = {},
    body: bytes | None = None,
) -> "HTTPResponse":
    """Sends one request and reads the head of its answer. Raises OSError or HTTPException."""
    from http.client import HTTPResponse

    target = quote(f"{url.path or '/'}{url.query and '?'}{url.query}", safe="!$%&'()*+,/:;=?@[]")
    name = (url.hostname or "").encode("idna").decode()
    host = f"[{name}]" if ":" in name else name
    fields = {
        "Host": f"{host}:{url.port}" if url.port else host,
        "User-Agent": f"opscli/{__version__}",
        "Accept": "*/*",
        "Accept-Encoding": "identity",
        "Connection": "close",
    }
    if body is not None or method in ("POST", "PUT", "PATCH"):
        fields["Content-Length"] = str(len(body or b""))
    by_name = {name.lower(): f"{name}: {value}" for name, value in (fields | dict(headers)).items()}
    head = "\r\n".join([f"{method} {target} HTTP/1.1", *by_name.values(), "", ""])
    stream.settimeout(max(deadline.left, 0.001))
    stream.sendall(head.encode() + (body or b""))
    response = HTTPResponse(cast(socket.socket, TimedReader(stream, deadline)), method=method)
    response.begin()
    while response.status < 200:  # http.client takes 103 Early Hints for the answer
        response.headers = cast(Any, None)
        response.begin()
    return response


class TimedReader(io.RawIOBase):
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
