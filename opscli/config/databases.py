"""`[env.NAME.databases.NAME]`."""

import ipaddress
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from opscli.config.table import NamedTable, SecretReferences, Table

Engine = Literal["mysql", "mariadb", "postgresql", "sqlite"]
TlsMode = Literal["verify-full", "verify-ca", "require", "off"]

_SCHEMES: dict[str, Engine] = {
    "mysql": "mysql",
    "mariadb": "mariadb",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "sqlite": "sqlite",
}
_SOCKET_OPTIONS = ("unix_socket", "socket", "host")
# Wider than a URL's grammar, because a pasted password often holds an unescaped / # or ?.
_PASSWORD = re.compile(
    r"^[^/]*//([^/@]*:.*|[^/]*:[^/]*)@|[?&;](password|passwd|pwd|sslpassword)=", re.I | re.S
)


@dataclass(frozen=True)
class Address:
    engine: Engine
    database: str  # a path, for SQLite
    user: str = ""
    host: str = ""
    port: int = 0
    socket: str | None = None  # the socket's file on MySQL, its folder on PostgreSQL

    @property
    def is_local(self) -> bool:
        if self.socket or self.host in ("", "localhost"):
            return True
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        if self.engine == "sqlite":
            return self.database
        return self.socket or f"{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def has_password(url: str) -> bool:
    return not url.startswith("sqlite") and bool(_PASSWORD.search(url))


@lru_cache(maxsize=256)
def parse_url(url: str) -> Address:
    """Raises ValueError, which never quotes the URL: a mistyped one may hold a password."""
    scheme, separator, rest = url.partition("://")
    engine = _SCHEMES.get(scheme.partition("+")[0].lower())
    if not separator or engine is None:
        raise ValueError("url must start with mysql://, mariadb://, postgresql:// or sqlite:///")
    if re.search(r"[\x00-\x1f]|%00", url):
        raise ValueError("url holds a control character")
    if engine == "sqlite":
        if not rest.startswith("/") or rest in ("/", "/:memory:") or "?" in rest:
            raise ValueError("url must be sqlite:///relative.db or sqlite:////absolute.db")
        return Address(engine, unquote(rest[1:]))
    try:
        parts = urlsplit(f"//{rest}")
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        port = parts.port or int(options.pop("port", 5432 if engine == "postgresql" else 3306))
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise ValueError("url has a malformed host or port") from None
    host = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
    sockets = [options.pop(key) for key in _SOCKET_OPTIONS if key in options]
    socket = host if host.startswith("/") else next(iter(sockets), None)
    if options or parts.fragment:
        raise ValueError(
            "url takes no options but ?unix_socket=PATH or ?host=FOLDER; "
            'TLS is set by tls = { mode = "…", ca = "…" }'
        )
    if socket is not None and not socket.startswith("/"):
        raise ValueError("url must give its socket as an absolute path")
    if not (socket or parts.hostname) or "," in host or not 0 < port < 65536:
        raise ValueError("url must name one host or socket, as in ENGINE://USER@HOST:PORT/DATABASE")
    if not parts.username:
        raise ValueError("url must name the account, as in ENGINE://USER@HOST:PORT/DATABASE")
    name, user = unquote(parts.path[1:]), unquote(parts.username)
    return Address(engine, name, user, "" if socket else parts.hostname or "", port, socket)


class Tls(Table, frozen=True, kw_only=True):
    mode: TlsMode | None = None
    ca: str | None = None

    def __post_init__(self) -> None:
        if self.ca and self.mode in ("require", "off"):
            raise ValueError(f'mode = "{self.mode}" checks no certificate, so ca would be ignored')
        if self.mode == "verify-ca" and not self.ca:
            raise ValueError('mode = "verify-ca" needs ca: any public certificate would pass')


class WriteAccount(Table, frozen=True, kw_only=True):
    """The account that writes use. Its password is fetched only under --write."""

    user: str
    password: SecretReferences = ()


class Database(NamedTable, frozen=True, kw_only=True):
    url: str
    password: SecretReferences = ()
    via: str | None = None
    tls: Tls = Tls()
    write: WriteAccount | None = None

    def __post_init__(self) -> None:
        if has_password(self.url):
            return  # refused by the inventory, which knows a name for the secret
        address = self.address
        secured = self.tls not in (Tls(), Tls(mode="off"))
        if address.engine == "sqlite" and (self.password or self.via or self.write or secured):
            raise ValueError("a SQLite database takes no password, via, tls or write")
        if address.socket and (self.via or secured):
            raise ValueError("a Unix socket takes no via or tls")

    @property
    def address(self) -> Address:
        return parse_url(self.url)

    @property
    def engine(self) -> Engine:
        """As the URL has it. A session knows whether a mysql:// server is MariaDB."""
        return self.address.engine

    @property
    def tls_mode(self) -> TlsMode | Literal["prefer"]:
        """Loopback uses TLS where the server offers it, since the server may insist."""
        if self.tls.mode:
            return self.tls.mode
        if self.tls.ca or not self.address.is_local:
            return "verify-full"
        return "prefer" if self.address.host else "off"
