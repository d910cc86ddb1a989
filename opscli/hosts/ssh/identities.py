"""The keys and certificates to log in with, in OpenSSH's order."""

import base64
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko import ECDSAKey, Message, PKey, RSAKey

from opscli.hosts.ssh.routes import Route
from opscli.hosts.ssh.wire import Reader, from_text, plain_key, strings, type_of

Signer = Callable[[bytes, str], bytes]
_OPENSSH_MAGIC = b"openssh-key-v1\0"


class Identity(PKey):
    """Any key or certificate, with whatever can sign for it."""

    def __init__(self, blob: bytes, signer: Signer) -> None:
        self._blob = blob
        self._signer = signer
        self.public_blob = None

    def asbytes(self) -> bytes:
        return self._blob

    def get_name(self) -> str:
        return type_of(self._blob)

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> Message:
        try:
            return Message(self._signer(data, algorithm or ""))
        except (OSError, ValueError):
            # Raising would end the connection. The server rejects this, and the next key is tried.
            return Message(strings(self.get_name().encode(), b""))


def identities_for(route: Route) -> tuple[list[Identity], list[Path]]:
    """What to offer, and the key files that cannot be used without an agent."""
    signers: dict[bytes, Signer] = {key: partial(route.agent.sign, key) for key in route.agent.keys}
    named: list[bytes] = []
    locked: list[Path] = []
    for path in route.identity_files:
        content = _content(path)
        if private := _private_key(content):
            named.append(private[0])
            signers[private[0]] = private[1]
        elif (public := _public_key(content) or _public_key(_content(f"{path}.pub"))) in signers:
            named.append(public)
        elif content:
            locked.append(path)

    certified = []
    for certificate in filter(None, map(_public_key, map(_content, route.certificate_files))):
        with suppress(ValueError, KeyError):
            signers.setdefault(certificate, signers[plain_key(certificate)])
            certified.append(certificate)
    wanted = [key for key in route.agent.keys if plain_key(key) in named]
    others = () if route.settings.enabled("identitiesonly") else route.agent.keys
    ordered = dict.fromkeys([*certified, *wanted, *others, *named])
    return [Identity(blob, signers[blob]) for blob in ordered], locked


def _content(path: Path | str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def _public_key(content: bytes) -> bytes:
    """From a public key file, or from the part of an OpenSSH private key that is not encrypted."""
    with suppress(ValueError):
        if b"BEGIN OPENSSH PRIVATE KEY" not in content:
            return from_text(content.decode())
        reader = Reader(base64.b64decode(content.split(b"-----")[2]).removeprefix(_OPENSSH_MAGIC))
        _cipher, _kdf, _kdf_options = (reader.string() for _ in range(3))
        reader.number()
        return reader.string()
    return b""


@lru_cache(maxsize=32)
def _private_key(content: bytes) -> tuple[bytes, Signer] | None:
    """None if it has a passphrase, lives on a token, or is no private key."""
    openssh = b"BEGIN OPENSSH" in content
    load = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
    try:
        # Validating the user's own RSA key would cost up to 300 ms, and ssh does not either.
        key = load(content, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if isinstance(key, ed25519.Ed25519PrivateKey):
        kind, sign = b"ssh-ed25519", key.sign
        blob = strings(kind, key.public_key().public_bytes_raw())
        return blob, lambda data, _: strings(kind, sign(data))
    wrapped: PKey
    if isinstance(key, rsa.RSAPrivateKey):
        wrapped = RSAKey(key=key)
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        wrapped = ECDSAKey(vals=(key, key.public_key()))
    else:
        return None
    return wrapped.asbytes(), lambda data, algorithm: wrapped.sign_ssh_data(
        data, algorithm
    ).asbytes()
