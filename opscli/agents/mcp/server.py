"""`mcp serve`, on stdio."""

import io
import signal
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from opscli.agents.mcp import stdio
from opscli.agents.mcp.confirmation import Context
from opscli.agents.mcp.handlers import Handlers
from opscli.agents.mcp.tools import Tool, tools_of
from opscli.caller import Prompt
from opscli.cancellation import interrupted_by
from opscli.pool import close_idle, keep_connections
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading

_WIND_DOWN_SECONDS = 10


def plan_serve(access: ReadAccess) -> Plan:
    if not access.options.write:
        return reading("Serve the read tools on stdio", "mcp", _serve)
    step = Step("Serve the read and write tools on stdio", "mcp", "write")
    return WritePlan(steps=[step], because="Write tools can change things", run=_serve)


def _serve(access: ReadAccess) -> Result:
    handlers = _Handlers(access)
    server = handlers.server()
    if access.caller.separate_account:
        signal.signal(signal.SIGTERM, handlers.end_session)

    async def run() -> None:
        streams: Any = stdio.lines(access.caller.stdin), stdio.Writer(access.caller.stdout)
        async with stdio_server(*streams) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    keep_connections()
    try:
        anyio.run(run)
    except* (KeyboardInterrupt, BrokenPipeError):
        pass  # how a host ends its servers
    finally:
        close_idle()
    return Result(verbatim="")


class _Handlers(Handlers):
    def __init__(self, access: ReadAccess) -> None:
        super().__init__(access.options.env)
        self._access = access
        self._tools = tools_of(access.commands, with_writes=isinstance(access, WriteAccess))
        self._broker_is_stopping = False

    def end_session(self, *_: object) -> None:
        """It is not the caller who wants the end, so a running tool call is left to finish."""
        self._broker_is_stopping = True
        raise KeyboardInterrupt

    def tools(self, context: Context) -> Mapping[str, Tool]:
        return self._tools

    async def run(
        self, context: Context, argv: list[str], prompt: Prompt = "skipped"
    ) -> tuple[bool, str]:
        printed = io.BytesIO()
        caller = replace(
            self._access.caller,
            stdin=io.BytesIO(),
            stdout=printed,
            stderr=printed,
            interface="mcp",
            prompt=prompt,
        )
        cancelled, ended = threading.Event(), threading.Event()

        def call() -> int:
            try:
                with interrupted_by(cancelled):
                    return self._access.call(argv, caller)
            finally:
                ended.set()

        try:
            code = await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
        except anyio.get_cancelled_exc_class():
            if not self._broker_is_stopping:
                cancelled.set()
            patience = _WIND_DOWN_SECONDS if cancelled.is_set() else None
            with anyio.CancelScope(shield=True):  # its outcome is recorded before the server ends
                await anyio.to_thread.run_sync(ended.wait, patience)
            raise
        return code != 0, printed.getvalue().decode().rstrip("\n")
