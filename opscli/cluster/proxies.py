"""A kubeconfig's `proxy-url`, or HTTPS_PROXY: HTTP, HTTPS and SOCKS5 proxies."""

import base64
import ipaddress
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

from opscli.errors import Invalid

PORTS = {"http": 80, "https": 443, "socks5": 1080}


def address_of(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or PORTS[url.scheme]


def proxy_for(url: SplitResult, declared: str, environ: Mapping[str, str]) -> SplitResult | None:
    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name, "")

    named = declared or variable(f"{url.scheme}_proxy")
    if not named or (not declared and _exempt(*address_of(url), variable("no_proxy"))):
        return None
    with suppress(ValueError):
        proxy = urlsplit(named if "://" in named else f"http://{named}")
        if proxy.scheme in PORTS and proxy.hostname and proxy.port != 0:
            return proxy
    raise Invalid(
        "bad_kubeconfig",
        f"{'proxy-url' if declared else 'The proxy variable'} is no http, https or socks5 URL.",
        "Correct it.",
    )


def _exempt(host: str, port: int, no_proxy: str) -> bool:
    """Go's rules, which unlike Python's know networks."""
    entries = [each.strip().lower() for each in no_proxy.split(",") if each.strip()]
    for entry in ("localhost", "127.0.0.0/8", "::1", *entries):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
        name = entry.removesuffix(f":{port}").removeprefix("*").strip("[]")
        if entry == "*" or host == name or host.endswith(f".{name.lstrip('.')}"):
            return True
    return False


def ask_proxy(stream: socket.socket, proxy: SplitResult, host: str, port: int) -> None:
    """Afterwards `stream` leads to the host. Raises OSError."""
    user, password = (unquote(each or "").encode() for each in (proxy.username, proxy.password))
    if proxy.scheme == "socks5":
        _socks(stream, user, password, host, port)
        return
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if user:
        lines += [f"Proxy-Authorization: Basic {base64.b64encode(user + b':' + password).decode()}"]
    stream.sendall("\r\n".join([*lines, "", ""]).encode())
    head = b""
    while not head.endswith(b"\r\n\r\n") and len(head) < 16_000:
        head += _exactly(stream, 1)
    if (status := head[9:12].decode(errors="replace")) != "200":
        raise OSError(f"the proxy answers {status}")


def _socks(stream: socket.socket, user: bytes, password: bytes, host: str, port: int) -> None:
    def counted(text: bytes) -> bytes:
        return bytes([len(text[:255])]) + text[:255]

    stream.sendall(b"\5" + counted(b"\0\2" if user else b"\0"))
    refused = _exactly(stream, 2)[1]
    if refused == 2:
        stream.sendall(b"\1" + counted(user) + counted(password))
        refused = _exactly(stream, 2)[1]
    if refused:
        raise OSError("the SOCKS proxy refuses the login")
    stream.sendall(b"\5\1\0\3" + counted(host.encode("idna")) + port.to_bytes(2))
    _, failure, _, family = _exactly(stream, 4)
    if failure:
        raise OSError(f"the SOCKS proxy could not connect (code {failure})")
    _exactly(stream, ({1: 4, 4: 16}.get(family) or _exactly(stream, 1)[0]) + 2)


def _exactly(stream: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := stream.recv(size - len(data))):
            raise OSError("the proxy closed the connection")
        data += more
    return data
