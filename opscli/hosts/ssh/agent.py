"""The caller's ssh-agent. paramiko's client reads os.environ, and mishandles certificates."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass

from opscli.hosts.ssh.settings import Settings
from opscli.hosts.ssh.wire import CERTIFICATE, Reader, strings

_LIST, _LISTED, _SIGN, _SIGNED = b"\x0b", b"\x0c", b"\x0d", b"\x0e"
_RSA_FLAGS = {"rsa-sha2-256": 2, "rsa-sha2-512": 4}
_LISTING_SECONDS = 3
_SIGNING_SECONDS = 60  # someone may have to touch a token


@dataclass(frozen=True)
class Agent:
    address: str
    keys: tuple[bytes, ...] = ()

    def sign(self, key: bytes, data: bytes, algorithm: str) -> bytes:
        flags = _RSA_FLAGS.get(algorithm.removesuffix(CERTIFICATE), 0)
        request = _SIGN + strings(key, data) + flags.to_bytes(4)
        return _ask(self.address, request, _SIGNED, _SIGNING_SECONDS).string()


def agent_socket(settings: Settings, environ: Mapping[str, str]) -> str:
    named = settings["identityagent"] or "SSH_AUTH_SOCK"
    if named == "SSH_AUTH_SOCK" or named.startswith("$"):
        return environ.get(named.strip("${}"), "")
    return "" if named == "none" else str(settings.path(named))


def list_agent(address: str) -> Agent:
    """As for ssh, an agent that does not answer holds no keys."""
    if not address:
        return Agent(address)
    try:
        reply = _ask(address, _LIST, _LISTED, _LISTING_SECONDS)
        with_comments = [reply.string() for _ in range(2 * reply.number())]
    except (OSError, ValueError):
        return Agent(address)
    return Agent(address, tuple(with_comments[::2]))


def _ask(address: str, request: bytes, expected: bytes, seconds: float) -> Reader:
    with socket.socket(socket.AF_UNIX) as agent:
        # Blocking, because with a timeout a full backlog fails at once instead of waiting.
        agent.connect(address)
        agent.settimeout(seconds)
        agent.sendall(strings(request))
        with agent.makefile("rb") as replies:
            reply = Reader(replies.read(min(int.from_bytes(replies.read(4)), 1 << 18)))
    if reply.take(1) != expected:
        raise ValueError("the agent refused")
    return reply
