"""The OAuth endpoints. The MCP SDK's handlers speak the protocol; the device flow is added here."""

import re
from typing import Any
from urllib.parse import urlsplit

from mcp.server.auth import provider as sdk
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from opscli.config.addresses import LOOPBACK, is_private_link
from opscli.team import grants, tickets
from opscli.team.identity import Identity
from opscli.team.protocol import CLIENT_ID, DEVICE_GRANT, DEVICE_PATH, SIGN_IN_SECONDS
from opscli.team.tickets import Kind, Ticket

UNUSED_CLIENT_SECONDS = 86400
POLL_SECONDS = 2
MOST_REDIRECTS = 10
MOST_CHARACTERS = 1000  # of each value that a stranger can have stored
# These run or show something in the browser itself, where an app's own scheme opens the app.
_BROWSER_SCHEMES = ("http", "javascript", "vbscript", "data", "blob", "file", "about", "ftp")


class _Client(OAuthClientInformationFull):
    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """Any is accepted, and none means anything: rights come from the policy."""
        return (requested_scope or "").split()

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        if redirect_uri and _any_port(redirect_uri) in map(_any_port, self.redirect_uris or ()):
            return redirect_uri
        return super().validate_redirect_uri(redirect_uri)


def _any_port(uri: AnyUrl) -> str:
    """A program on a laptop listens on whichever port is free (RFC 8252)."""
    return re.sub(r"^(http://[^/@]+):\d+/", r"\1/", str(uri))


_OPSCLI = {"client_name": "opscli", "redirect_uris": ["http://127.0.0.1/"]}


class Authority(
    sdk.OAuthAuthorizationServerProvider[sdk.AuthorizationCode, sdk.RefreshToken, sdk.AccessToken]
):
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self.authenticator = ClientAuthenticator(self)

    def described(self) -> dict[str, Any]:
        url = self._identity.url
        return {
            "issuer": url,
            "authorization_endpoint": f"{url}/authorize",
            "token_endpoint": f"{url}/token",
            "registration_endpoint": f"{url}/register",
            "revocation_endpoint": f"{url}/revoke",
            "device_authorization_endpoint": url + DEVICE_PATH,
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token", DEVICE_GRANT],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"],
            "revocation_endpoint_auth_methods_supported": ["none"],
            "authorization_response_iss_parameter_supported": True,
        }

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        facts: dict[str, Any] = _OPSCLI
        if client_id != CLIENT_ID:
            if (found := await self._find(client_id, "client")) is None:
                return None
            facts = dict(found.facts)
        public = {"client_id": client_id, "token_endpoint_auth_method": "none"}
        return _Client.model_validate(facts | public)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        uris = list(map(str, client_info.redirect_uris or ()))
        if len(uris) > MOST_REDIRECTS or not all(map(_may_receive_codes, uris)):
            why = f"Give up to {MOST_REDIRECTS}: HTTPS, HTTP on loopback, or an app's own scheme."
            raise sdk.RegistrationError("invalid_redirect_uri", why)
        # Anyone can register, so a client's secret would prove nothing. PKCE protects the code.
        client_info.token_endpoint_auth_method = "none"
        client_info.client_secret = client_info.client_secret_expires_at = None
        facts = {"client_name": (client_info.client_name or "")[:80], "redirect_uris": uris}
        await self._issue("client", UNUSED_CLIENT_SECONDS, client_info.client_id, facts)

    async def authorize(
        self, client: OAuthClientInformationFull, params: sdk.AuthorizationParams
    ) -> str:
        url = self._identity.url
        if params.resource and params.resource.rstrip("/") not in (url, f"{url}/mcp"):
            raise sdk.AuthorizeError("invalid_target", f"This server's resource is {url}/mcp.")
        sizes = map(len, (params.state or "", params.code_challenge, str(params.scopes)))
        if max(sizes) > MOST_CHARACTERS or len(params.code_challenge) != 43:
            raise sdk.AuthorizeError("invalid_request", "A parameter has the wrong length.")
        facts = params.model_dump(mode="json")
        facts |= {"client_id": client.client_id, "client_name": client.client_name}
        return f"{url}/consent/{await self._issue('consent', SIGN_IN_SECONDS, None, facts)}"

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> sdk.AuthorizationCode | None:
        if (found := await self._find(authorization_code, "code")) is None:
            return None
        return sdk.AuthorizationCode(
            code=authorization_code, expires_at=found.expires, **found.facts
        )

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: sdk.AuthorizationCode
    ) -> OAuthToken:
        identity, code = self._identity, authorization_code.code
        return _granted(await identity.in_thread(grants.begin_login, identity, code, "code"))

    async def load_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: str
    ) -> sdk.RefreshToken | None:
        found = await self._find(refresh_token, "refresh", "spent_refresh")
        return sdk.RefreshToken(token=refresh_token, **found.facts) if found else None

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: sdk.RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        identity = self._identity
        return _granted(await identity.in_thread(grants.renew, identity, refresh_token.token))

    async def load_access_token(self, token: str) -> sdk.AccessToken | None:
        found = await self._find(token, "access")
        return sdk.AccessToken(token=token, **found.facts) if found else None

    async def revoke_token(self, token: sdk.AccessToken | sdk.RefreshToken) -> None:
        await self._identity.in_thread(grants.end_login, self._identity, token.token)

    async def device_codes(self, request: Request) -> Response:
        if (await request.form()).get("client_id") != CLIENT_ID:
            return JSONResponse({"error": "invalid_client"}, 401)

        def begin() -> tuple[str, str]:
            with self._identity.store(write=True) as store:
                return grants.begin_device(store)

        kept, shown = await self._identity.in_thread(begin)
        page = f"{self._identity.url}/device"
        links = {"verification_uri": page, "verification_uri_complete": f"{page}?code={shown}"}
        times = {"expires_in": SIGN_IN_SECONDS, "interval": POLL_SECONDS}
        return JSONResponse({"device_code": kept, "user_code": shown, **links, **times})

    async def token(self, request: Request) -> Response:
        handler, form = TokenHandler(self, self.authenticator), await request.form()
        if form.get("grant_type") != DEVICE_GRANT:
            response: Response = await handler.handle(request)
            return response
        identity, code = self._identity, str(form.get("device_code"))
        found = await self._find(code, "device_code")
        if found and found.member is None:
            request.state.expected = True
            return JSONResponse({"error": "authorization_pending"}, 400)
        tokens = None
        if found:
            tokens = await identity.in_thread(grants.begin_login, identity, code, "device_code")
        if tokens is None:
            return JSONResponse({"error": "expired_token"}, 400)
        return JSONResponse(tokens.model_dump(exclude_none=True))

    async def _find(self, secret: str, *kinds: Kind) -> Ticket | None:
        def find() -> Ticket | None:
            with self._identity.store() as store:
                return tickets.find(store, secret, *kinds)

        return await self._identity.in_thread(find)

    async def _issue(
        self, kind: Kind, seconds: float, secret: str | None, facts: dict[str, Any]
    ) -> str:
        def issue() -> str:
            with self._identity.store(write=True) as store:
                return tickets.issue(store, kind, seconds, secret=secret, facts=facts)

        return await self._identity.in_thread(issue)


def destination_of(redirect_uri: str) -> str:
    """Who gets the login, as the consent page says it."""
    parts = urlsplit(redirect_uri)
    if parts.hostname in LOOPBACK:
        return "a program on this computer"
    if parts.scheme == "https":
        return parts.hostname or ""
    return f"the app that opens {parts.scheme}: links"


def _may_receive_codes(uri: str) -> bool:
    scheme = uri.partition(":")[0]
    if len(uri) > MOST_CHARACTERS or "#" in uri:
        return False
    return is_private_link(uri) or scheme not in (*_BROWSER_SCHEMES, "https")


def _granted(tokens: grants.Tokens | None) -> OAuthToken:
    if tokens is None:
        raise sdk.TokenError("invalid_grant", "the login has expired, or was revoked")
    return tokens
