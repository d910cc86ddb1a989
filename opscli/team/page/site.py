"""What every route shares: sizes, rates, the session, the check of a button's origin, headers."""

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import anyio
import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from opscli.errors import BadCredentials, Invalid, LimitReached, OpsError, Refused
from opscli.principal import Principal
from opscli.rate import Rate
from opscli.team.identity import Identity
from opscli.team.page.rendering import rendered

BODY_BYTES = 32_000
BODY_SECONDS = 10
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATUS_OF_EXIT_CODE = {2: 400, 3: 403, 4: 401, 5: 429, 6: 502}
_STATUS_OF_CODE = {"unknown_name": 404, "invitation_lapsed": 410, "team_unavailable": 503}

Body = TypeVar("Body")
Endpoint = Callable[[Request], Awaitable[Response]]


@dataclass(frozen=True)
class Visit:
    identity: Identity
    request: Request
    content: bytes
    signed_in: Principal | None

    @property
    def person(self) -> Principal:
        if self.signed_in is None:
            raise _not_signed_in()
        return self.signed_in

    def body(self, kind: type[Body]) -> Body:
        try:
            return msgspec.json.decode(self.content, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Invalid("usage", f"The request is malformed: {error}.", "Reload.") from None

    def show(self, template: str, **values: Any) -> Response:
        project = self.identity.project.name if self.signed_in else None
        return rendered(template, person=self.signed_in, project=project, **values)

    def cookie(self, name: str) -> str:
        return self.request.cookies.get(_cookie_name(self.identity, name), "")

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> Response:
        secure = self.identity.url.startswith("https:")
        full_name = _cookie_name(self.identity, name)
        response.set_cookie(full_name, value, seconds, secure=secure, httponly=True, samesite="lax")
        return response


Handler = Callable[[Visit], Response]


def _cookie_name(identity: Identity, name: str) -> str:
    """A sibling domain cannot set a __Host- cookie. On localhost, all ports share their cookies."""
    url = urlsplit(identity.url)
    return f"__Host-opscli-{name}" if url.scheme == "https" else f"opscli-{url.port}-{name}"


def go(place: str) -> Response:
    """A button's answer: where the page's script takes the browser."""
    return JSONResponse({"go": place})


class Site:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._strangers = Rate(2, 100)  # what they can have stored, by address
        self._sessions = Rate(5, 100)  # a busy agent in a browser leaves its person's phone alone
        self._failures = Rate(0.1, 10)

    def page(self, path: str, handler: Handler, *, public: bool = False) -> Route:
        async def answer(request: Request) -> Response:
            try:
                visit = await self._visit(request)
                if not (public or visit.signed_in):
                    query = urlencode({"next": request.url.path})
                    return RedirectResponse(f"{self._identity.url}/sign-in?{query}", 303)
                return await self._identity.in_thread(handler, visit, public=public)
            except OpsError as error:
                return _as_page(error)

        return self.route("GET", path, answer, signs_in=public)

    def button(self, path: str, handler: Handler, *, public: bool = False) -> Route:
        async def answer(request: Request) -> Response:
            # No page elsewhere can send this Origin, nor JSON without a preflight that fails.
            from_here = request.headers.get("origin") == self._identity.url
            if not from_here or request.headers.get("content-type") != "application/json":
                message = f"Only a page of {self._identity.url} can do this."
                raise Refused("wrong_origin", message, "Open it at that address.")
            visit = await self._visit(request)
            if not (public or visit.signed_in):
                raise _not_signed_in()
            return await self._identity.in_thread(handler, visit, public=public)

        return self.route("POST", path, answer, stores=public, signs_in=public)

    def route(
        self,
        method: str,
        path: str,
        endpoint: Endpoint,
        *,
        stores: bool = False,
        signs_in: bool = False,
    ) -> Route:
        """`stores` something for a stranger. A refusal where one `signs_in` is a failed login."""

        async def answer(request: Request) -> Response:
            address = request.client.host if request.client else ""
            try:
                if stores:
                    _take(self._strangers, address)
                with anyio.fail_after(BODY_SECONDS):
                    await request.body()
                response = await endpoint(request)
            except OpsError as error:
                response = _as_json(error)
            except (TimeoutError, ClientDisconnect):
                response = Response(status_code=408)
            # Only failures are slowed: a neighbour's must not keep out whoever has the right key.
            failed = 400 <= response.status_code < 429 and not hasattr(request.state, "expected")
            if signs_in and failed and (seconds := self._failures.take(address)):
                response = (_as_page if method == "GET" else _as_json)(_too_many(seconds))
            response.headers.update(HEADERS)
            if self._identity.url.startswith("https:"):
                response.headers["Strict-Transport-Security"] = "max-age=31536000"
            return response

        return Route(path, answer, methods=[method], max_body_size=BODY_BYTES)

    async def _visit(self, request: Request) -> Visit:
        identity, person = self._identity, None
        if session := request.cookies.get(_cookie_name(identity, "session")):
            person = await identity.in_thread(identity.holder_of, session, "session")
        if session and person:
            _take(self._sessions, session)
        return Visit(identity, request, await request.body(), person)


def _not_signed_in() -> BadCredentials:
    return BadCredentials("not_signed_in", "You are not signed in.", "Reload the page.")


def _take(rate: Rate, key: str) -> None:
    if seconds := rate.take(key):
        raise _too_many(seconds)


def _too_many(seconds: float) -> LimitReached:
    wait = math.ceil(seconds)
    hint = f"Try again in {wait} s."
    return LimitReached("rate_limited", "There were too many attempts.", hint, retry_after=wait)


def _answering(error: OpsError) -> Mapping[str, Any]:
    status = _STATUS_OF_CODE.get(error.code) or _STATUS_OF_EXIT_CODE.get(error.exit_code, 500)
    wait = error.details.get("retry_after")
    return {"status_code": status, "headers": {"Retry-After": str(wait)} if wait else {}}


def _as_json(error: OpsError) -> Response:
    said = {"error": error.code, "error_description": f"{error.message} {error.hint}"}
    return JSONResponse(said, **_answering(error))


def _as_page(error: OpsError) -> Response:
    page = rendered("notice.html", person=None, heading=error.message, text=error.hint)
    return Response(page.body, media_type=page.media_type, **_answering(error))
