"""A login's life on the server: from a person's consent to tokens, and their renewal."""

import re
import secrets
import time
from collections.abc import Mapping
from typing import Any

from mcp.server.auth.provider import construct_redirect_uri
from mcp.shared.auth import OAuthToken

from opscli.errors import BadCredentials
from opscli.principal import Principal
from opscli.team import tickets
from opscli.team.identity import Identity
from opscli.team.protocol import CLIENT_ID, SIGN_IN_SECONDS
from opscli.team.store import Store
from opscli.team.tickets import Ticket

CODE_SECONDS = 120
ACCESS_SECONDS = 3600
LOGIN_SECONDS = 30 * 86400
# The provider is asked only at sign-in, so this is how long its word outlives a removal there.
PROVIDER_LOGIN_SECONDS = 86400
_CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # no words, and none that looks like a digit


class Tokens(OAuthToken):
    name: str
    groups: list[str]


def consent(identity: Identity, store: Store, person: Principal | None, secret: str) -> str:
    """Where the browser takes the answer to a client's request. With no `person`, it is no."""
    if (asked := tickets.spend(store, secret, "consent")) is None:
        raise lapsed_sign_in()
    answer = {"error": "access_denied"}
    if person:
        code = tickets.issue(store, "code", CODE_SECONDS, member=person.name, facts=asked.facts)
        answer = {"code": code}
    back, state = asked.facts["redirect_uri"], asked.facts["state"]
    return construct_redirect_uri(back, **answer, state=state, iss=identity.url)


def lapsed_sign_in() -> BadCredentials:
    message = "This sign-in has expired, or is over."
    return BadCredentials("sign_in_lapsed", message, "Start it again from your terminal or app.")


def begin_device(store: Store) -> tuple[str, str]:
    """The code that the device keeps, and the one that the person compares or types."""
    letters, login = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8)), secrets.token_hex()
    tickets.issue(store, "user_code", SIGN_IN_SECONDS, secret=letters, login=login)
    facts = {"client_id": CLIENT_ID, "scopes": []}
    kept = tickets.issue(store, "device_code", SIGN_IN_SECONDS, login=login, facts=facts)
    return kept, f"{letters[:4]}-{letters[4:]}"


def consent_to_device(store: Store, person: Principal, typed: str) -> None:
    found = tickets.spend(store, re.sub(r"[\s-]", "", typed.upper()), "user_code")
    if found is None or found.login is None:
        message = "That code is wrong, or has expired."
        raise BadCredentials("wrong_code", message, "Compare it with the one in your terminal.")
    tickets.assign(store, found.login, person.name)


def begin_login(identity: Identity, secret: str, kind: tickets.Kind) -> Tokens | None:
    """Exchanges a code, once."""
    with identity.store(write=True) as store:
        code = tickets.spend(store, secret, kind)
        person = identity.admitted(store, code.member) if code else None
        if code is None or person is None:
            return None
        seconds = PROVIDER_LOGIN_SECONDS if identity.team.oidc else LOGIN_SECONDS
        facts = {key: code.facts[key] for key in ("client_id", "scopes")}
        if facts["client_id"] != CLIENT_ID:
            _keep_client(store, facts["client_id"])
        tokens = _tokens(store, person, secrets.token_hex(), seconds, facts)
    identity.record(person, "login", client=code.facts.get("client_name", CLIENT_ID))
    return tokens


def renew(identity: Identity, secret: str) -> Tokens | None:
    with identity.store(write=True) as store:
        old = tickets.find(store, secret, "refresh", "spent_refresh")
        person = identity.admitted(store, old.member) if old else None
        if old is None or person is None:
            return None
        if old.kind == "refresh":
            return _rotate(store, person, secret, old)
        # Two hold this login, and there is no telling which of them is the person.
        tickets.end_login(store, old.login)
    identity.record(person, "logout", why="a spent token was replayed")
    return None


def end_login(identity: Identity, secret: str) -> None:
    with identity.store(write=True) as store:
        if (token := tickets.find(store, secret, "access", "refresh", "spent_refresh")) is None:
            return
        tickets.end_login(store, token.login)
        person = identity.admitted(store, token.member)
    if person:
        identity.record(person, "logout")


def _rotate(store: Store, person: Principal, secret: str, old: Ticket) -> Tokens:
    left = old.expires - time.time()
    tickets.end_login(store, old.login, "access")
    tickets.issue(
        store,
        "spent_refresh",
        left,
        secret=secret,
        member=old.member,
        login=old.login,
        facts=old.facts,
    )
    return _tokens(store, person, old.login, left, old.facts)


def _tokens(
    store: Store, person: Principal, login: str | None, seconds: float, facts: Mapping[str, Any]
) -> Tokens:
    shared: dict[str, Any] = {"member": person.name, "login": login, "facts": facts}
    lasts = int(min(seconds, ACCESS_SECONDS))
    return Tokens(
        access_token=tickets.issue(store, "access", lasts, **shared),
        refresh_token=tickets.issue(store, "refresh", seconds, **shared),
        expires_in=lasts,
        name=person.name,
        groups=list(person.groups),
    )


def _keep_client(store: Store, client_id: str) -> None:
    """A client that someone uses outlives its logins, and any flood of registrations."""
    if client := tickets.find(store, client_id, "client"):
        tickets.issue(store, "client", 12 * LOGIN_SECONDS, secret=client_id, facts=client.facts)
