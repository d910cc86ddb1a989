"""Tokens that others sign: those of the team's identity provider, and those of CI systems."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jwt

from opscli.config.addresses import is_private_link
from opscli.config.team import Team
from opscli.errors import Unreachable
from opscli.principal import Principal
from opscli.team.fetch import SECONDS, fetch

# Only those with a public key: a shared one, or none, would let the token choose its own proof.
ALGORITHMS = [
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
]
_CLOCK_SKEW_SECONDS = 5

Claims = Mapping[str, Any]


@dataclass(frozen=True)
class Issuer:
    url: str
    described: Mapping[str, Any]
    keys: jwt.PyJWKClient

    def endpoint(self, name: str) -> str:
        return _endpoint(self.url, self.described, name)

    def claims(self, token: str, audience: str) -> Claims | None:
        """None unless it signed this token, for this audience, and the token has not expired."""
        try:
            return jwt.decode(
                token,
                self.keys.get_signing_key_from_jwt(token).key,
                ALGORITHMS,
                {"require": ["exp", "iss", "aud"]},
                audience=audience,
                issuer=self.url,
                leeway=_CLOCK_SKEW_SECONDS,
            )
        except jwt.PyJWKClientConnectionError as error:
            raise _misbehaves(self.url, "its keys cannot be fetched") from error
        except (jwt.PyJWTError, TypeError):  # TypeError: the algorithm does not suit the key
            return None


@lru_cache(maxsize=32)
def issuer_at(url: str) -> Issuer:
    status, described = fetch(f"{url.rstrip('/')}/.well-known/openid-configuration")
    if status != 200 or described.get("issuer") != url:
        named = described.get("issuer")
        raise _misbehaves(url, f"it calls itself {named!r}" if named else f"it answered {status}")
    keys = jwt.PyJWKClient(_endpoint(url, described, "jwks_uri"), timeout=SECONDS)
    return Issuer(url, described, keys)


def workload_of(team: Team, url: str, token: str) -> Principal | None:
    """The first workload that the token proves. No issuer is asked but those that are declared."""
    try:
        unproven = jwt.decode(token, options={"verify_signature": False})
    except (jwt.PyJWTError, RecursionError, ValueError):
        return None
    for name, workload in team.workloads.items():
        wanted = {**workload.claims, "iss": workload.issuer}
        if not all(unproven.get(claim) == value for claim, value in wanted.items()):
            continue
        if issuer_at(workload.issuer).claims(token, workload.audience or url):
            return Principal(name, "workload", workload.groups, workload.profile, server=url)
    return None


def _endpoint(url: str, described: Mapping[str, Any], name: str) -> str:
    found = described.get(name)
    if not isinstance(found, str) or not is_private_link(found):
        raise _misbehaves(url, f"it names no {name} under https://")
    return found


def _misbehaves(url: str, why: str) -> Unreachable:
    message = f"The issuer {url} cannot be used: {why}."
    return Unreachable("issuer_unusable", message, "Check it, and [team] in opscli.toml.")
