"""SSH's encoding of public keys and certificates (RFC 4251 and OpenSSH's PROTOCOL.certkeys)."""

import base64
import hashlib
from dataclasses import dataclass

CERTIFICATE = "-cert-v01@openssh.com"


def strings(*values: bytes) -> bytes:
    return b"".join(len(value).to_bytes(4) + value for value in values)


class Reader:
    """Raises ValueError past the end, where paramiko's Message would pad with zeros."""

    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError("it is cut short")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self, size: int = 4) -> int:
        return int.from_bytes(self.take(size))

    def string(self) -> bytes:
        return self.take(self.number())


def type_of(blob: bytes) -> str:
    """Of a key, a certificate or a signature."""
    return Reader(blob).string().decode()


def from_text(text: str) -> bytes:
    """The key in `TYPE BASE64 [comment]`. Raises ValueError."""
    kind, encoded, *_ = text.split()
    blob = base64.b64decode(encoded, validate=True)
    if type_of(blob) != key_type_for(kind):
        raise ValueError("the key is not of its stated type")
    return blob


def to_text(blob: bytes) -> str:
    return f"{type_of(blob)} {base64.b64encode(blob).decode()}"


def key_type_for(algorithm: str) -> str:
    return algorithm.replace("rsa-sha2-256", "ssh-rsa").replace("rsa-sha2-512", "ssh-rsa")


def fingerprint(blob: bytes) -> str:
    return f"SHA256:{base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip('=')}"


@dataclass(frozen=True)
class Certificate:
    key: bytes
    for_host: bool
    principals: list[str]
    valid_after: int
    valid_before: int
    critical_options: bytes
    authority: bytes
    signed: bytes
    signature: bytes


def certificate_in(blob: bytes) -> Certificate | None:
    """None for a plain key."""
    reader = Reader(blob)
    kind = reader.string().decode()
    if not kind.endswith(CERTIFICATE):
        return None
    on_token = kind.startswith("sk-")
    plain_kind = kind.replace(CERTIFICATE, "@openssh.com" if on_token else "")
    reader.string()  # nonce
    fields = [reader.string() for _ in range((1 if "ed25519" in kind else 2) + on_token)]
    reader.number(8)  # serial
    for_host = reader.number() == 2
    reader.string()  # key id
    names, principals = Reader(reader.string()), []
    while names.rest:
        principals.append(names.string().decode())
    valid_after, valid_before = reader.number(8), reader.number(8)
    critical_options, _extensions, _reserved, authority = (reader.string() for _ in range(4))
    return Certificate(
        key=strings(plain_kind.encode(), *fields),
        for_host=for_host,
        principals=principals,
        valid_after=valid_after,
        valid_before=valid_before,
        critical_options=critical_options,
        authority=authority,
        signed=blob[: len(blob) - len(reader.rest)],
        signature=reader.string(),
    )


def plain_key(blob: bytes) -> bytes:
    certificate = certificate_in(blob)
    return certificate.key if certificate else blob
