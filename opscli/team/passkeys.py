"""WebAuthn's two ceremonies. Each demands user verification, over a challenge that is used once.

A challenge is the hash of a nonce and of its purpose. The server works it out again from what it
is about to do, so a signature that was made for anything else does not verify.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec
import webauthn
from webauthn.helpers import base64url_to_bytes, bytes_to_base64url, options_to_json_dict, structs

from opscli.errors import BadCredentials
from opscli.team import members, tickets
from opscli.team.identity import Identity
from opscli.team.store import Store

CHALLENGE_SECONDS = 300

Purpose = Sequence[str]


class Signed(msgspec.Struct, frozen=True):
    """What the page sends back."""

    nonce: str
    credential: dict[str, Any]


@dataclass(frozen=True)
class Passkey:
    id: str
    member: str
    public_key: bytes
    sign_count: int


def ask_to_create(identity: Identity, member: str, purpose: Purpose) -> Mapping[str, Any]:
    nonce, known = _begin(identity, member)
    options = webauthn.generate_registration_options(
        rp_id=_site(identity),
        rp_name=f"opscli: {identity.project.name}",
        user_name=member,
        challenge=_challenge(nonce, purpose),
        timeout=CHALLENGE_SECONDS * 1000,
        exclude_credentials=known,
        authenticator_selection=structs.AuthenticatorSelectionCriteria(
            resident_key=structs.ResidentKeyRequirement.REQUIRED,
            user_verification=structs.UserVerificationRequirement.REQUIRED,
        ),
    )
    return {"nonce": nonce, "create": options_to_json_dict(options)}


def ask_to_sign(identity: Identity, member: str | None, purpose: Purpose) -> Mapping[str, Any]:
    """With no `member`, the passkey itself says who it is."""
    nonce, known = _begin(identity, member)
    options = webauthn.generate_authentication_options(
        rp_id=_site(identity),
        challenge=_challenge(nonce, purpose),
        timeout=CHALLENGE_SECONDS * 1000,
        allow_credentials=known,
        user_verification=structs.UserVerificationRequirement.REQUIRED,
    )
    return {"nonce": nonce, "get": options_to_json_dict(options)}


def created(identity: Identity, member: str, purpose: Purpose, signed: Signed) -> Passkey:
    expected = _expected(identity, member, purpose, signed)
    with _verifying():
        found = webauthn.verify_registration_response(**expected)
    name = bytes_to_base64url(found.credential_id)
    return Passkey(name, member, found.credential_public_key, found.sign_count)


def add(store: Store, passkey: Passkey) -> None:
    values = [passkey.id, passkey.member, passkey.public_key, passkey.sign_count]
    if not store.execute("INSERT OR IGNORE INTO passkeys VALUES (?, ?, ?, ?)", values).rowcount:
        raise _refused("That passkey is already known here.")


def signer(identity: Identity, member: str | None, purpose: Purpose, signed: Signed) -> Passkey:
    expected = _expected(identity, member, purpose, signed)
    with identity.store(write=True) as store:
        query = "SELECT * FROM passkeys WHERE id = ? AND member = coalesce(?, member)"
        row = store.execute(query, [str(signed.credential.get("id")), member]).fetchone()
        if row is None:
            raise _refused(f"That passkey is not {'yours' if member else 'known here'}.")
        passkey = Passkey(**row)
        with _verifying():
            found = webauthn.verify_authentication_response(
                credential_public_key=passkey.public_key,
                credential_current_sign_count=passkey.sign_count,
                **expected,
            )
        store.execute(
            "UPDATE passkeys SET sign_count = ? WHERE id = ?", [found.new_sign_count, passkey.id]
        )
    return passkey


def _begin(
    identity: Identity, member: str | None
) -> tuple[str, list[structs.PublicKeyCredentialDescriptor]]:
    with identity.store(write=True) as store:
        nonce = tickets.issue(store, "challenge", CHALLENGE_SECONDS, member=member)
        known = members.passkey_ids(store, member) if member else []
    return nonce, [structs.PublicKeyCredentialDescriptor(base64url_to_bytes(it)) for it in known]


def _expected(
    identity: Identity, member: str | None, purpose: Purpose, signed: Signed
) -> dict[str, Any]:
    with identity.store(write=True) as store:
        ticket = tickets.spend(store, signed.nonce, "challenge")
    if ticket is None or ticket.member != member:
        raise _refused("That took too long, or was already used.")
    return {
        "credential": signed.credential,
        "expected_challenge": _challenge(signed.nonce, purpose),
        "expected_rp_id": _site(identity),
        "expected_origin": identity.url,
        "require_user_verification": True,
    }


def _challenge(nonce: str, purpose: Purpose) -> bytes:
    return hashlib.sha256(msgspec.json.encode([nonce, *purpose])).digest()


def _site(identity: Identity) -> str:
    return urlsplit(identity.url).hostname or ""


@contextmanager
def _verifying() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # malformed input raises the parsers' kinds too
        raise _refused("The passkey's answer does not verify.") from error


def _refused(message: str) -> BadCredentials:
    return BadCredentials("passkey_refused", message, "Try again.")
