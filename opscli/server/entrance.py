"""What every call must show before it runs, whether it comes as a command line or over MCP."""

import logging
import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from opscli.agents.mcp.handlers import error_text
from opscli.broker import frames
from opscli.errors import BadCredentials, LimitReached, OpsError, Refused, Unreachable
from opscli.principal import Principal
from opscli.rate import Rate
from opscli.server.jobs import MOST_INTERRUPTS, Job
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

    @asynccontextmanager
    async def overseeing(
        self, job: Job, *caller_gone: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Ends the block early if one of `caller_gone` returns, or `job` must end and will not."""
        async with anyio.create_task_group() as tasks:

            async def until(ended: Callable[[], Awaitable[None]]) -> None:
                await ended()
                tasks.cancel_scope.cancel()

            tasks.start_soon(until, partial(self._oversee, job))
            for each in caller_gone:
                tasks.start_soon(until, each)
            try:
                yield
            finally:
                tasks.cancel_scope.cancel()

    async def _oversee(self, job: Job) -> None:
        while True:
            await anyio.sleep(frames.BEAT_SECONDS)
            reason = await self._reason_to_end(job.order.principal)
            if reason and not job.writing:
                if job.interrupts >= MOST_INTERRUPTS:
                    return
                job.interrupt(reason)

    async def _reason_to_end(self, principal: Principal) -> OpsError | None:
        since = self.stopping_since
        if since is not None and anyio.current_time() > since + STOP_SECONDS:
            message = "The team server is stopping, and ended this call. Nothing changed."
            return Unreachable("broker_stopping", message, "Run it again once it is back.")
        with suppress(OpsError):  # it cannot be told, and the call was admitted a moment ago
            if not await anyio.to_thread.run_sync(self.identity.still_admitted, principal):
                message = f"{principal.name} was shut out during this call. Nothing changed."
                return BadCredentials("revoked", message, "Ask whoever runs the server.")
        return None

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
