"""The routes through which `opscli` calls, as `opscli.broker.frames` describes them."""

import secrets
import time
from contextlib import closing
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
from opscli.claims import CLAIMS
from opscli.errors import Invalid, OpsError, OutcomeUnknown
from opscli.principal import Principal
from opscli.safety.audit import new_id
from opscli.server.entrance import Entrance, address_of, bearer_of, body_of
from opscli.server.jobs import MOST_INTERRUPTS, Job

TICKET_SECONDS = 90.0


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
            post("/tickets", self._ticket, max_body_size=0),
            post("/calls/input", self._input, max_body_size=frames.PIECE_BYTES),
            post("/calls/pulse", self._pulse, max_body_size=0),
        ]

    async def _ticket(self, request: Request) -> Response:
        principal = await self._admit(request)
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
        principal = await self._admit(request)
        if not ticket:
            self._entrance.quotas.count(principal)
        elif ticket.owner != principal.key:
            raise _malformed()

        async def respond(_scope: Scope, receive: Receive, send: Send) -> None:
            with self._entrance.quotas.place(principal):
                call = _decoded(await body_of(request))
                if call.writes != bool(ticket):
                    raise _malformed()
                call_id = ticket.call_id if ticket else new_id()
                order = Order(call_id, principal, address_of(request), call)
                last = await self._attend(order, key or secrets.token_urlsafe(24), receive, send)
            # The place is free by now, so that the caller's next call finds it.
            with anyio.move_on_after(frames.ABSENT_SECONDS):
                await send({"type": "http.response.body", "body": last})

        return respond

    async def _admit(self, request: Request) -> Principal:
        principal = await self._entrance.principal(request)
        if request.headers.get(frames.VERSION_HEADER) != frames.VERSION:
            raise Invalid(
                "broker_version",
                "The team server speaks another version of the protocol.",
                "Use the opscli that the server runs.",
            )
        said = request.headers.get(frames.CLAIM_HEADER)
        return replace(principal, claimed=next((each for each in CLAIMS if each == said), None))

    async def _attend(self, order: Order, key: str, receive: Receive, send: Send) -> bytes:
        """Streams all but the last message, which it returns. There is none if the caller left."""
        headers = [(name.encode(), text.encode()) for name, text in _headers(order.id, key).items()]
        last = b""
        with closing(Job(self._entrance.door, order)) as job:
            self._running[key] = running = _Running(job, time.monotonic())
            try:
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                gone = partial(_disconnected, receive), partial(self._absent, running)
                async with self._entrance.overseeing(job, *gone):
                    last = await _stream(job, send)
            finally:
                del self._running[key]
        return last

    async def _absent(self, running: _Running) -> None:
        """Returns once the caller no longer says that it is there: a dead link closes nothing."""
        while time.monotonic() - running.heard < frames.ABSENT_SECONDS:
            await anyio.sleep(1)
            if self._entrance.stopping_since is not None:  # no pulse can come in any more
                running.heard = time.monotonic()

    async def _input(self, request: Request) -> Response:
        running = self._of(request)
        if _number(request, "offset") != running.received or running.receiving:
            raise _malformed()
        running.receiving = True
        try:
            piece = await body_of(request)
            running.received += len(piece)
            await running.job.answer(piece)
        finally:
            running.receiving = False
        return Response(status_code=204)

    async def _pulse(self, request: Request) -> Response:
        job = self._of(request).job
        if job.interrupts < min(_number(request, "interrupts"), MOST_INTERRUPTS):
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


def _decoded(body: bytes) -> Call:
    try:
        return msgspec.msgpack.decode(body, type=Call)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise _malformed() from None


def _number(request: Request, name: str) -> int:
    try:
        return int(request.query_params.get(name, ""))
    except ValueError:
        raise _malformed() from None


def _malformed() -> Invalid:
    return Invalid("malformed", "That is not a request that opscli makes.", "Call with opscli.")
