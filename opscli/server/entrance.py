"""What every call must show before it runs, whether it comes as a command line or over MCP."""

import logging
import math
import socket
from dataclasses import dataclass, field

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from opscli.agents.mcp.handlers import error_text
from opscli.broker import frames
from opscli.errors import BadCredentials, LimitReached, OpsError, Refused, Unreachable
from opscli.principal import Principal
from opscli.rate import Rate
from opscli.server.quotas import Quotas
from opscli.team.identity import Identity

BODY_SECONDS = 60.0
# At a stop, how long calls may take to end by themselves. A write that has begun is waited for.
STOP_SECONDS = 5.0


@dataclass
class Entrance:
    url: str
    identity: Identity
    quotas: Quotas
    door: socket.socket
    stopping_since: float | None = None  # on anyio's clock
    _failures: Rate = field(default_factory=lambda: Rate(0.5, 20))

    async def principal(self, request: Request) -> Principal:
        # A page elsewhere must not reach a server that only the person's browser can.
        if request.headers.get("origin", self.url).lower() != self.url.lower():
            message = "A page from another site may not call this server."
            raise Refused("foreign_origin", message, "Call it from a program.")
        token = bearer_of(request)
        try:
            if token and (principal := await self.identity.principal(token)):
                return principal
        except OpsError as error:  # its text may name the server's files, and this is anyone
            logging.getLogger(__name__).error("Cannot check a token: %s", error.message)
            raise Unreachable(
                "broker_unreachable",
                f"The team server cannot check tokens just now ({error.code}). Nothing ran.",
                "Tell whoever runs it: its stderr says why.",
            ) from error
        # Only failures are slowed: one bad agent behind an address must not lock out the rest.
        if token and (seconds := math.ceil(self._failures.take(address_of(request)))):
            raise LimitReached(
                "rate_limited",
                "Too many tokens from this address were not accepted.",
                f"Wait {seconds}s, then: opscli --write login {self.url}",
                retry_after=seconds,
            )
        raise self.unknown_caller()

    def unknown_caller(self) -> BadCredentials:
        return BadCredentials(
            "not_logged_in",
            "The team server was given no token, or one that is unknown, expired or revoked.",
            f"opscli --write login {self.url}",
        )

    async def must_end(self, principal: Principal) -> bool:
        """Whether a running call of theirs is to be interrupted, unless its write has begun."""
        since = self.stopping_since
        overdue = since is not None and anyio.current_time() > since + STOP_SECONDS
        try:
            still_admitted = self.identity.still_admitted
            return overdue or not await anyio.to_thread.run_sync(still_admitted, principal)
        except OpsError:  # it cannot be told, and the call was admitted a moment ago
            return False

    def refusal(self, error: OpsError) -> Response:
        status = frames.STATUSES.get(type(error), 503)
        headers = {frames.VERSION_HEADER: frames.VERSION}
        if "retry_after" in error.details:
            headers["retry-after"] = str(error.details["retry_after"])
        if status == 401:
            metadata = f"{self.url}/.well-known/oauth-protected-resource/mcp"
            headers["www-authenticate"] = (
                f'Bearer error="invalid_token", resource_metadata="{metadata}"'
            )
        return Response(error_text(error), status, headers, "application/json")


def bearer_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def address_of(request: Request) -> str:
    return request.client.host[:64] if request.client else ""


async def body_of(request: Request) -> bytes:
    """Its route bounds its size."""
    try:
        with anyio.fail_after(BODY_SECONDS):
            return await request.body()
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408) from None
