"""Where the server listens, and by which address its callers know it."""

import ipaddress
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from opscli.errors import Invalid
from opscli.team.logins import checked_url

BACKLOG = 1024


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    url: str | None
    tls: tuple[Path, Path] | None  # the certificate and its key

    @classmethod
    def parse(cls, listen: str, url: str | None, cert: Path | None, key: Path | None) -> "Endpoint":
        try:
            parts = urlsplit(f"//{listen}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or port is None or parts.netloc != listen or "@" in listen:
            message = f"--listen {listen!r} is not HOST:PORT."
            raise Invalid("usage", message, "For example: --listen 127.0.0.1:8420")
        if bool(cert) != bool(key):
            raise Invalid("usage", "--tls-cert and --tls-key go together.", "Give both.")
        endpoint = cls(host, port, url and checked_url(url), (cert, key) if cert and key else None)
        address = ipaddress.ip_address(endpoint._resolved()[1])
        if not address.is_loopback and not endpoint.tls:
            raise Invalid(
                "tls_required",
                f"Plain HTTP on {host} would show tokens and rows to the network.",
                "Add --tls-cert and --tls-key, or listen on 127.0.0.1 behind a proxy that --url "
                "names.",
            )
        if address.is_unspecified and not url:
            message = f"No caller can reach the server as {host}."
            raise Invalid("usage", message, "Add --url https://NAME:PORT")
        return endpoint

    def bind(self) -> socket.socket:
        family, address = self._resolved()
        try:
            listener = socket.create_server((address, self.port), family=family, backlog=BACKLOG)
        except OSError as error:
            raise self._cannot_listen(error) from error
        # Connections inherit it. Without it, each small message would wait for the last's receipt.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url_at(self, port: int) -> str:
        # A passkey needs a name, and takes no address.
        host = "localhost" if self.host in ("127.0.0.1", "::1") else self.host
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return self.url or checked_url(f"{'https' if self.tls else 'http'}://{place}")

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(*self.tls, password=b"")
        except OSError as error:
            raise Invalid(
                "bad_certificate",
                f"Cannot use {self.tls[0]} with {self.tls[1]}: {error.strerror}.",
                "Give a PEM certificate chain, and its key without a passphrase.",
            ) from error
        return context

    def _resolved(self) -> tuple[socket.AddressFamily, str]:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise self._cannot_listen(error) from error
        return min((family, str(address[0])) for family, *_, address in found)  # IPv4 first

    def _cannot_listen(self, error: Exception) -> Invalid:
        reason = getattr(error, "strerror", None) or "that is no host's name"
        return Invalid(
            "cannot_listen",
            f"Cannot listen on {self.host}:{self.port}: {reason.partition(' (while')[0]}.",
            "Name an address of this machine, and a free port.",
        )
