"""Signing in: for the page itself, for `opscli login`, or for an MCP client.

A session never stands in for it. Whoever drives a browser could otherwise mint lasting tokens.
"""

import re
from dataclasses import replace

import msgspec
from starlette.responses import JSONResponse, RedirectResponse, Response

from opscli.errors import BadCredentials, Refused
from opscli.principal import Principal
from opscli.team import grants, members, passkeys, provider, tickets
from opscli.team.oauth import destination_of
from opscli.team.page.site import Visit, go
from opscli.team.protocol import CLIENT_ID, SIGN_IN_SECONDS
from opscli.team.store import Store

SESSION_SECONDS = 12 * 3600
_OWN_PAGE = re.compile(r"/(requests/\w{1,40}|writes)?", re.ASCII)


class Errand(msgspec.Struct, frozen=True):
    """What a sign-in is for."""

    next: str = "/"
    consent: str | None = None
    code: str | None = None

    @property
    def purpose(self) -> passkeys.Purpose:
        return "sign in", self.consent or "", self.code or ""


def for_page(visit: Visit) -> Response:
    place = _own_page(visit.request.query_params.get("next", "/"))
    return _show(visit, "sign_in.html", next=place)


def for_device(visit: Visit) -> Response:
    return _show(visit, "device.html", code=visit.request.query_params.get("code", "")[:20])


def for_client(visit: Visit) -> Response:
    secret = visit.request.path_params["secret"]
    with visit.identity.store() as store:
        if (asked := tickets.find(store, secret, "consent")) is None:
            raise grants.lapsed_sign_in()
    return _show(
        visit,
        "consent.html",
        secret=secret,
        is_opscli=asked.facts["client_id"] == CLIENT_ID,
        name=asked.facts["client_name"],
        destination=destination_of(asked.facts["redirect_uri"]),
    )


def deny_client(visit: Visit) -> Response:
    with visit.identity.store(write=True) as store:
        return go(grants.consent(visit.identity, store, None, visit.request.path_params["secret"]))


def signed_in(visit: Visit) -> Response:
    text = "You can close this tab, and go back to your terminal."
    return visit.show("notice.html", heading="You are signed in.", text=text)


def begin(visit: Visit) -> Response:
    identity, errand = visit.identity, visit.body(Errand)
    if (oidc := identity.team.oidc) is None:
        return JSONResponse(passkeys.ask_to_sign(identity, None, errand.purpose))
    state = tickets.new_secret()
    link, kept = provider.departure(identity, oidc, state)
    with identity.store(write=True) as store:
        facts = {**kept, "errand": errand}
        tickets.issue(store, "provider_visit", SIGN_IN_SECONDS, secret=state, facts=facts)
    return visit.set_cookie(go(link), "state", state, SIGN_IN_SECONDS)


def with_passkey(visit: Visit) -> Response:
    identity, errand = visit.identity, visit.body(Errand)
    if identity.team.oidc:
        raise Refused("provider_only", "This team signs in at its provider.", "Reload the page.")
    passkey = passkeys.signer(identity, None, errand.purpose, visit.body(passkeys.Signed))
    with identity.store(write=True) as store:
        if (person := identity.admitted(store, passkey.member)) is None:
            raise _not_admitted(passkey.member)
        place, session = _run(visit, store, person, errand), start_session(visit, store, person)
    identity.record(replace(person, passkey=passkey.id), "sign-in")
    return with_session(visit, go(place), session)


def back_from_provider(visit: Visit) -> Response:
    identity, answer = visit.identity, visit.request.query_params
    team, state = identity.team, answer.get("state")
    # The cookie shows that this browser began it, and was not sent a link to someone else's.
    if team.oidc is None or not state or state != visit.cookie("state"):
        raise grants.lapsed_sign_in()
    with identity.store(write=True) as store:
        if (kept := tickets.spend(store, state, "provider_visit")) is None:
            raise grants.lapsed_sign_in()
    vouched = provider.arrival(identity, team.oidc, answer, kept.facts)
    with identity.store(write=True) as store:
        member = members.vouched_for(store, vouched)
        person = member.principal(team, identity.url) if member else None
        known = members.find(store, member.name) if member else None
        if known and not known.vouched:  # a login from before the provider would outlast its word
            tickets.withdraw(store, known.name, "refresh")
        # Of someone known, the provider's new word counts even if it shuts them out.
        if member and (person or known):
            members.save(store, member)
    if person is None:
        raise _not_admitted(vouched.address or "An account with no verified address")
    with identity.store(write=True) as store:
        place = _run(visit, store, person, msgspec.convert(kept.facts["errand"], Errand))
        session = start_session(visit, store, person)
    identity.record(person, "sign-in", issuer=vouched.issuer, groups=list(person.groups))
    return with_session(visit, RedirectResponse(place, 303), session)


def sign_out(visit: Visit) -> Response:
    with visit.identity.store(write=True) as store:
        tickets.spend(store, visit.cookie("session"), "session")
    return visit.set_cookie(go("/sign-in"), "session", "", 0)


def start_session(visit: Visit, store: Store, person: Principal) -> str:
    tickets.spend(store, visit.cookie("session"), "session")
    return tickets.issue(store, "session", SESSION_SECONDS, member=person.name)


def with_session(visit: Visit, response: Response, session: str) -> Response:
    return visit.set_cookie(response, "session", session, SESSION_SECONDS)


def _run(visit: Visit, store: Store, person: Principal, errand: Errand) -> str:
    """Does what the sign-in was for, and returns where the browser goes next."""
    if errand.consent is not None:
        return grants.consent(visit.identity, store, person, errand.consent)
    if errand.code is not None:
        grants.consent_to_device(store, person, errand.code)
        return "/signed-in"
    return _own_page(errand.next)


def _show(visit: Visit, template: str, **values: object) -> Response:
    return visit.show(template, by_provider=bool(visit.identity.team.oidc), **values)


def _own_page(place: str) -> str:
    return place if _OWN_PAGE.fullmatch(place) else "/"


def _not_admitted(who: str) -> BadCredentials:
    message = f"{who} is not admitted to this team."
    return BadCredentials("not_admitted", message, "Ask whoever runs the server.")
