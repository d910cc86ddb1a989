"""Signing a person in at the team's OIDC provider: the code flow, with PKCE and a nonce."""

import secrets
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus

from mcp.client.auth import PKCEParameters
from mcp.server.auth.provider import construct_redirect_uri

from opscli.config.secrets import Secrets
from opscli.config.team import Oidc
from opscli.errors import BadCredentials
from opscli.team.fetch import fetch
from opscli.team.identity import Identity
from opscli.team.issuers import Claims, Issuer, issuer_at
from opscli.team.members import Vouched
from opscli.wording import shortened

CALLBACK = "/sign-in/callback"


def departure(identity: Identity, oidc: Oidc, state: str) -> tuple[str, dict[str, str]]:
    """Where to send the browser, and what to keep until it is back."""
    issuer, proof, nonce = issuer_at(oidc.issuer), PKCEParameters.generate(), secrets.token_hex()
    offered = issuer.described.get("scopes_supported") or ()
    link = construct_redirect_uri(
        issuer.endpoint("authorization_endpoint"),
        client_id=oidc.client_id,
        redirect_uri=identity.url + CALLBACK,
        response_type="code",
        scope=" ".join(["openid", "email", *{"profile", "groups"}.intersection(offered)]),
        state=state,
        nonce=nonce,
        code_challenge=proof.code_challenge,
        code_challenge_method="S256",
    )
    return link, {"nonce": nonce, "verifier": proof.code_verifier}


def arrival(
    identity: Identity, oidc: Oidc, answer: Mapping[str, str], kept: Mapping[str, str]
) -> Vouched:
    """Whom the provider vouches for, given what the browser brought back."""
    if "code" not in answer or answer.get("iss", oidc.issuer) != oidc.issuer:
        raise _failed(answer.get("error", "its answer is not one"))
    issuer = issuer_at(oidc.issuer)
    granted = _exchange(identity, oidc, issuer, answer["code"], kept["verifier"])
    claims = issuer.claims(str(granted.get("id_token")), oidc.client_id) or {}
    for_us = claims.get("azp", oidc.client_id) == oidc.client_id
    if not (for_us and claims.get("sub") and claims.get("nonce") == kept["nonce"]):
        raise _failed("its ID token does not verify")
    about = claims
    if not {"email", "email_verified", oidc.groups_claim} <= claims.keys():
        about = _user_info(issuer, granted, claims["sub"])
    # An address counts only as verified by the same answer that gave it.
    verified = (each for each in (claims, about) if each.get("email_verified") in (True, "true"))
    address = next((each.get("email") for each in verified), None)
    groups = claims.get(oidc.groups_claim) or about.get(oidc.groups_claim) or []
    return Vouched(
        oidc.issuer,
        str(claims["sub"]),
        # Outside ASCII, lower case can turn one person's address into another's.
        address.lower() if isinstance(address, str) and address.isascii() else None,
        tuple(map(str, groups if isinstance(groups, list) else [groups])),
    )


def _exchange(
    identity: Identity, oidc: Oidc, issuer: Issuer, code: str, verifier: str
) -> Mapping[str, Any]:
    project = identity.project
    own = Secrets(identity.access.caller, project.root, project.name, project.trusted_command)
    secret = own.resolve(oidc.client_secret)
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    form |= {"client_id": oidc.client_id, "redirect_uri": identity.url + CALLBACK}
    methods = issuer.described.get("token_endpoint_auth_methods_supported")
    basic = None
    if secret and methods and "client_secret_basic" not in methods:
        form["client_secret"] = secret
    elif secret:
        basic = quote_plus(oidc.client_id), quote_plus(secret)
    status, granted = fetch(issuer.endpoint("token_endpoint"), form, auth=basic)
    if status != 200:
        raise _failed(own.redact(str(granted.get("error", status))))
    return granted


def _user_info(issuer: Issuer, granted: Mapping[str, Any], subject: object) -> Claims:
    if "userinfo_endpoint" not in issuer.described:
        return {}
    bearer = {"Authorization": f"Bearer {granted.get('access_token')}"}
    status, found = fetch(issuer.endpoint("userinfo_endpoint"), headers=bearer)
    return found if status == 200 and found.get("sub") == subject else {}


def _failed(why: str) -> BadCredentials:
    message = f"The identity provider did not sign you in: {shortened(why, 80)}."
    return BadCredentials(
        "provider_refused", message, "Try again, or tell whoever runs the server."
    )
