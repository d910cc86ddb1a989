"""The one way to add a passkey: a link that the server's own account made."""

from starlette.responses import JSONResponse, Response

from opscli.errors import BadCredentials
from opscli.principal import Principal
from opscli.team import passkeys, tickets
from opscli.team.page.sign_in import start_session, with_session
from opscli.team.page.site import Visit, go
from opscli.team.tickets import Ticket


def show(visit: Visit) -> Response:
    name, secret = _invited(visit)
    return visit.show("invite.html", name=name, secret=secret, team=visit.identity.project.name)


def challenge(visit: Visit) -> Response:
    name, secret = _invited(visit)
    return JSONResponse(passkeys.ask_to_create(visit.identity, name, ("create", secret)))


def accept(visit: Visit) -> Response:
    identity, (name, secret) = visit.identity, _invited(visit)
    passkey = passkeys.created(identity, name, ("create", secret), visit.body(passkeys.Signed))
    with identity.store(write=True) as store:
        _name_in(tickets.spend(store, secret, "invitation"))
        passkeys.add(store, passkey)
        person = None if identity.team.oidc else identity.admitted(store, name)
        session = start_session(visit, store, person) if person else None
    identity.record(Principal(name, "person", passkey=passkey.id), "passkey.create")
    return with_session(visit, go("/"), session) if session else go("/")


def _invited(visit: Visit) -> tuple[str, str]:
    secret = visit.request.path_params["secret"]
    with visit.identity.store() as store:
        return _name_in(tickets.find(store, secret, "invitation")), secret


def _name_in(invitation: Ticket | None) -> str:
    if invitation is None or invitation.member is None:
        message = "This invitation has been used, or has expired."
        hint = "If you did not use it, tell whoever runs the server."
        raise BadCredentials("invitation_lapsed", message, hint)
    return invitation.member
