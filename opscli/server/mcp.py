"""MCP over HTTP. It keeps no sessions: each request shows its token, and a restart loses none."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import cast

import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from opscli.agents.mcp.confirmation import Context
from opscli.agents.mcp.handlers import Handlers, error_text
from opscli.agents.mcp.stdio import MESSAGE_BYTES
from opscli.agents.mcp.tools import Tool, tools_of
from opscli.agents.rights import write_decisions, write_verbs
from opscli.broker import frames, wire
from opscli.broker.failures import failure_fields, lost
from opscli.broker.frames import Call, Order
from opscli.caller import Prompt
from opscli.errors import Invalid, OpsError
from opscli.principal import Principal
from opscli.safety.access import WriteAccess
from opscli.safety.audit import new_id
from opscli.server.entrance import Entrance, address_of
from opscli.server.jobs import Job

_NO_FILES = ("no_client", "Over MCP, the server has none of your files.", "Run it from a shell.")


@dataclass(frozen=True)
class _Asker:
    principal: Principal
    address: str


class McpEndpoint(Handlers):
    def __init__(self, access: WriteAccess, entrance: Entrance) -> None:
        super().__init__(None)
        self._commands = access.commands
        self._entrance = entrance
        self._reading = tools_of(self._commands, with_writes=False)
        self._all = tools_of(self._commands, with_writes=True)
        self.sessions = StreamableHTTPSessionManager(
            self.server(), stateless=True, max_request_body_size=MESSAGE_BYTES
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, quotas = Request(scope), self._entrance.quotas
        principal = replace(await self._entrance.principal(request), claimed="agent")
        request.state.asker = _Asker(principal, address_of(request))
        quotas.count(principal)
        with quotas.place(principal):
            await self.sessions.handle_request(scope, receive, send)

    def tools(self, context: Context) -> Mapping[str, Tool]:
        if (context.params or {}).get("name") in list(self._reading):  # a read asks no policy twice
            return self._reading
        writable = self._writable(_asker(context).principal)
        offered = dict(self._reading)
        for name, tool in self._all.items():
            verbs = {verb: each for verb, each in tool.commands.items() if each.name in writable}
            if tool.writes and verbs:
                offered[name] = replace(tool, commands=verbs)
        return offered

    async def run(
        self, context: Context, argv: list[str], prompt: Prompt = "skipped"
    ) -> tuple[bool, str]:
        asker = _asker(context)
        words = [word.encode(errors="surrogatepass") for word in argv]
        call = Call(argv=words, interface="mcp", prompt=prompt)
        if len(msgspec.msgpack.encode(call)) > frames.CALL_BYTES:
            error = Invalid("too_large", "The arguments are too large.", "Send less at a time.")
            return True, error_text(error)
        order = Order(new_id(), asker.principal, asker.address, call)
        with closing(Job(self._entrance.door, order)) as job:
            async with self._entrance.overseeing(job):
                return await _collect(job)
        return True, error_text(lost(call.writes, order.id))

    def _writable(self, principal: Principal) -> set[str]:
        """The commands that some environment's policy does not wholly deny them."""
        try:
            project = self._entrance.identity.project.for_principal(principal)
        except OpsError:  # each call will say why
            return set()
        return {
            command.name
            for env in map(project.environment, project.inventory.env)
            for verb, command in write_verbs(self._commands).items()
            for decision in write_decisions(command, verb, env, project.policy_of(env)).values()
            if decision.verdict != "deny"
        }


def _asker(context: Context) -> _Asker:
    return cast(_Asker, cast(Request, context.request).state.asker)


async def _collect(job: Job) -> tuple[bool, str]:
    printed = bytearray()
    while True:
        try:
            kind, body = await job.next_message()
        except OpsError as error:
            return True, error_text(error)
        if kind == wire.EXIT:
            return int(body) != 0, printed.decode(errors="replace").rstrip("\n")
        if kind in (frames.OUT, frames.ERR):
            printed += body
        elif kind == wire.ERRAND:
            await job.answer(wire.packed(wire.FAILURE, *failure_fields(Invalid(*_NO_FILES))))
