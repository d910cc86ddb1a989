"""The routes through which `opscli` calls, as `opscli.broker.frames` describes them."""

import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from opscli.broker import frames, wire
from opscli.broker.failures import failure_fields
from opscli.broker.frames import Call, Order
from opscli.errors import Invalid, OpsError, OutcomeUnknown
from opscli.principal import Principal
from opscli.safety.audit import new_id
from opscli.server.entrance import Entrance, address_of, bearer_of, body_of
from opscli.server.jobs import Job

TICKET_SECONDS = 90.0
_MOST_INTERRUPTS = 3


@dataclass(frozen=True)
class _Ticket:
    call_id: str
    owner: str
    expires: float


@dataclass
class _Running:
    job: Job
    heard: float
    received: int = 0
    receiving: bool = False


class Calls:
    def __init__(self, entrance: Entrance) -> None:
        self._entrance = entrance
        # Both by key. They do not survive a restart, so neither can a request that is replayed.
        self._tickets: dict[str, _Ticket] = {}
        self._running: dict[str, _Running] = {}

    def routes(self) -> list[Route]:
        post = partial(Route, methods=["POST"])
        return [
            post("/calls", self._call, max_body_size=frames.CALL_BYTES),
            post("/tickets", self._ticket, max_body_size=1000),
            post("/calls/input", self._input, max_body_size=frames.PIECE_BYTES),
            post("/calls/pulse", self._pulse, max_body_size=0),
        ]

    async def _ticket(self, request: Request) -> Response:
        principal, _ = await self._admit(request)
        self._entrance.quotas.count(principal)
        now = time.monotonic()
        self._tickets = {key: each for key, each in self._tickets.items() if each.expires > now}
        key = secrets.token_urlsafe(24)
        self._tickets[key] = ticket = _Ticket(new_id(), principal.key, now + TICKET_SECONDS)
        return Response(headers=_headers(ticket.call_id, key))

    async def _call(self, request: Request) -> ASGIApp:
        key = request.headers.get(frames.KEY_HEADER)
        ticket = self._tickets.pop(key, None) if key else None
        # Before all else: any other refusal would tell a replayed write that nothing ran.
        if key and not (ticket and ticket.expires > time.monotonic()):
            raise OutcomeUnknown(
                "ticket_spent", "This write has been sent before, or too late.", "opscli audit list"
            )
        principal, call = await self._admit(request)
        if call.writes != bool(ticket) or (ticket and ticket.owner != principal.key):
            raise _malformed()
        if not ticket:
            self._entrance.quotas.count(principal)
        order = Order(ticket.call_id if ticket else new_id(), principal, address_of(request), call)
        return partial(self._attend, order, key or secrets.token_urlsafe(24))

    async def _admit(self, request: Request) -> tuple[Principal, Call]:
        principal = await self._entrance.principal(request)
        if request.headers.get(frames.VERSION_HEADER) != frames.VERSION:
            raise Invalid(
                "broker_version",
                "The team server speaks another version of the protocol.",
                "Use the opscli that the server runs.",
            )
        try:
            call = msgspec.msgpack.decode(await body_of(request), type=Call)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise _malformed() from None
        return replace(principal, claimed=call.claimed), call

    async def _attend(
        self, order: Order, key: str, _scope: Scope, receive: Receive, send: Send
    ) -> None:
        with ExitStack() as held:
            held.enter_context(self._entrance.quotas.place(order.principal))
            job = held.enter_context(closing(Job(self._entrance.door, order)))
            self._running[key] = running = _Running(job, time.monotonic())
            held.callback(self._running.pop, key)
            headers = Response(headers=_headers(order.id, key)).raw_headers
            headers = [each for each in headers if each[0] != b"content-length"]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            last = b""
            async with anyio.create_task_group() as tasks:

                async def until(ended: Callable[[], Awaitable[None]]) -> None:
                    await ended()
                    tasks.cancel_scope.cancel()

                tasks.start_soon(until, partial(_disconnected, receive))
                tasks.start_soon(until, partial(self._absent, running))
                last = await _stream(job, send)
                tasks.cancel_scope.cancel()
        # The place is free by now, so that the caller's next call finds it.
        with anyio.move_on_after(frames.ABSENT_SECONDS):
            await send({"type": "http.response.body", "body": last})

    async def _absent(self, running: _Running) -> None:
        """Returns once the caller no longer says that it is there: a dead link closes nothing."""
        job, entrance = running.job, self._entrance
        while time.monotonic() - running.heard < frames.ABSENT_SECONDS:
            await anyio.sleep(frames.BEAT_SECONDS)
            if await entrance.must_end(job.order.principal) and not job.writing:
                if job.interrupts >= _MOST_INTERRUPTS:
                    return
                job.interrupt()
            if entrance.stopping_since is not None:  # no pulse can come in any more
                running.heard = time.monotonic()

    async def _input(self, request: Request) -> Response:
        running, offset = self._of(request), _number(request, "offset")
        piece = await body_of(request)
        if offset != running.received or running.receiving:
            raise _malformed()
        running.received, running.receiving = offset + len(piece), True
        try:
            await running.job.answer(piece)
        finally:
            running.receiving = False
        return Response(status_code=204)

    async def _pulse(self, request: Request) -> Response:
        job = self._of(request).job
        if job.interrupts < min(_number(request, "interrupts"), _MOST_INTERRUPTS):
            job.interrupt()
        return Response(status_code=204)

    def _of(self, request: Request) -> _Running:
        if not (running := self._running.get(bearer_of(request))):
            raise self._entrance.unknown_caller()
        running.heard = time.monotonic()
        return running


async def _stream(job: Job, send: Send) -> bytes:
    """Passes on the worker's messages, and returns the last."""
    while True:
        try:
            kind, body = await job.next_message()
        except OpsError as error:
            return wire.packed(wire.FAILURE, *failure_fields(error))
        message = wire.packed(kind, body)
        if kind == wire.EXIT:
            return message
        await send({"type": "http.response.body", "body": message, "more_body": True})


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _headers(call_id: str, key: str) -> dict[str, str]:
    return {
        frames.ID_HEADER: call_id,
        frames.KEY_HEADER: key,
        "content-type": "application/octet-stream",
        "cache-control": "no-store, no-transform",
        "x-accel-buffering": "no",  # or nginx would hold back progress and prompts
    }


def _number(request: Request, name: str) -> int:
    try:
        return int(request.query_params.get(name, ""))
    except ValueError:
        raise _malformed() from None


def _malformed() -> Invalid:
    return Invalid("malformed", "That is not a request that opscli makes.", "Call with opscli.")
