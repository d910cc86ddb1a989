"""Every route of the team server."""

from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from opscli.agents.mcp.stdio import MESSAGE_BYTES
from opscli.errors import OpsError
from opscli.safety.access import WriteAccess
from opscli.server.calls import Calls
from opscli.server.entrance import Entrance
from opscli.server.mcp import McpEndpoint
from opscli.team import sign_in_routes

BODY_BYTES = 128_000  # where a route has no bound of its own


def application(access: WriteAccess, entrance: Entrance) -> Starlette:
    async def refuse(_request: Request, error: Any) -> Response:
        return entrance.refusal(error)

    mcp = McpEndpoint(access, entrance)
    return Starlette(
        routes=[
            *Calls(entrance).routes(),
            Route("/mcp", mcp, max_body_size=MESSAGE_BYTES),
            Route("/healthz", _up),
            *sign_in_routes.routes(entrance.identity),
        ],
        exception_handlers={OpsError: refuse},
        lifespan=lambda _: mcp.sessions.run(),
        max_body_size=BODY_BYTES,
    )


async def _up(_request: Request) -> Response:
    return PlainTextResponse("ok\n", headers={"cache-control": "no-store"})
