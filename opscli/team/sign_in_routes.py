"""Every route of the approval page and of signing in, with what it asks of a request."""

from collections.abc import Mapping
from typing import Any

from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.settings import ClientRegistrationOptions
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute

from opscli.team.identity import Identity
from opscli.team.oauth import Authority
from opscli.team.page import decisions, invitations, sign_in
from opscli.team.page.rendering import static_file
from opscli.team.page.site import Endpoint, Site
from opscli.team.protocol import DEVICE_PATH
from opscli.team.provider import CALLBACK


def routes(identity: Identity) -> list[BaseRoute]:
    site = Site(identity)
    return [
        site.page("/", decisions.waiting),
        site.page("/requests/{id}", decisions.one_request),
        site.button("/requests/{id}/challenge", decisions.challenge),
        site.button("/requests/{id}/approve", decisions.approve),
        site.button("/requests/{id}/deny", decisions.deny),
        site.page("/writes", decisions.recent_writes),
        site.button("/sign-out", sign_in.sign_out),
        site.page("/sign-in", sign_in.for_page, public=True),
        site.page("/device", sign_in.for_device, public=True),
        site.page("/consent/{secret}", sign_in.for_client, public=True),
        site.button("/consent/{secret}/deny", sign_in.deny_client, public=True),
        site.button("/sign-in/challenge", sign_in.begin, public=True),
        site.button("/sign-in", sign_in.with_passkey, public=True),
        site.page(CALLBACK, sign_in.back_from_provider, public=True),
        site.page("/signed-in", sign_in.signed_in, public=True),
        site.page("/invite/{secret}", invitations.show, public=True),
        site.button("/invite/{secret}/challenge", invitations.challenge, public=True),
        site.button("/invite/{secret}", invitations.accept, public=True),
        site.route("GET", "/static/{name}", static_file),
        *_oauth_routes(site, identity),
    ]


def _oauth_routes(site: Site, identity: Identity) -> list[BaseRoute]:
    authority = Authority(identity)
    registration = RegistrationHandler(authority, ClientRegistrationOptions(enabled=True))
    resource = {"resource": f"{identity.url}/mcp", "authorization_servers": [identity.url]}
    return [
        site.route("GET", "/.well-known/oauth-authorization-server", _fixed(authority.described())),
        site.route("GET", "/.well-known/oauth-protected-resource/mcp", _fixed(resource)),
        site.route("POST", "/register", registration.handle, stores=True),
        site.route("GET", "/authorize", AuthorizationHandler(authority).handle, stores=True),
        site.route("POST", DEVICE_PATH, authority.device_codes, stores=True),
        site.route("POST", "/token", authority.token, signs_in=True),
        site.route("POST", "/revoke", RevocationHandler(authority, authority.authenticator).handle),
    ]


def _fixed(document: Mapping[str, Any]) -> Endpoint:
    async def answer(_: Request) -> Response:
        return JSONResponse(document)

    return answer
