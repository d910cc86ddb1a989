"""`broker serve --listen`."""

import gc
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import uvicorn

from opscli.broker.service import Keeper, announce, require_own_process
from opscli.config.team_limits import TeamLimits
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result, Step, WritePlan
from opscli.server.app import application
from opscli.server.connection import Connection, leaving_no_body_behind
from opscli.server.entrance import Entrance
from opscli.server.listening import BACKLOG, Endpoint
from opscli.server.quotas import Quotas
from opscli.server.shipping import shipping_audit
from opscli.team.identity import Identity

# Longer than a client or a common proxy keeps one, so that it is they who close it.
_KEEP_SECONDS = 125


def plan_listen(
    access: ReadAccess, listen: str, url: str | None, cert: str | None, key: str | None
) -> WritePlan:
    require_own_process(access)
    files = (access.caller.cwd / each if each else None for each in (cert, key))
    endpoint = Endpoint.parse(listen, url, *files)
    return WritePlan(
        steps=[Step(f"Serve {access.location.config} to the team", listen, "write")],
        because="it opens a listener",
        run=lambda granted: _serve(granted, endpoint, endpoint.tls_context()),
    )


class _Server(uvicorn.Server):
    def __init__(self, access: WriteAccess, entrance: Entrance, tls: ssl.SSLContext | None) -> None:
        super().__init__(
            uvicorn.Config(
                leaving_no_body_behind(application(access, entrance)),
                loop="asyncio",
                http=Connection,
                ws="none",
                log_config=None,
                access_log=False,  # a path may hold an invitation, and stdout is the audit log's
                server_header=False,
                backlog=BACKLOG,
                timeout_keep_alive=_KEEP_SECONDS,
                ssl_context_factory=(lambda *_: tls) if tls else None,
            )
        )
        self._access = access
        self._entrance = entrance

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # `entry` all but stops the collector, which suits one call and not a process that stays.
        gc.freeze()
        gc.collect()
        gc.set_threshold(2000)
        port = self.servers[0].sockets[0].getsockname()[1]
        announce(self._access.caller, f"Serving {self._entrance.url} to the team, on port {port}.")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._entrance.stopping_since = anyio.current_time()
        await super().shutdown(sockets)


def _serve(access: WriteAccess, endpoint: Endpoint, tls: ssl.SSLContext | None) -> Result:
    limits = access.trusted.inventory.team.limits if access.trusted else TeamLimits()
    door, supervisors_end = socket.socketpair()
    with door, supervisors_end, endpoint.bind() as listener, shipping_audit(access):
        door.setblocking(False)
        url = endpoint.url_at(listener.getsockname()[1])
        server = _Server(access, Entrance(url, Identity(access, url), Quotas(limits), door), tls)
        keeper = Keeper(access, "team", "off", supervisors_end)
        with ThreadPoolExecutor(1, "keeper") as background:
            kept = background.submit(keeper.keep)
            kept.add_done_callback(lambda _: setattr(server, "should_exit", True))
            try:
                with suppress(KeyboardInterrupt):
                    server.run([listener])
            finally:
                keeper.stop()
        keeper.await_calls()
        kept.result()
    return Result(verbatim="")
