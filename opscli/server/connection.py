"""What uvicorn leaves undone on a connection."""

import asyncio

import anyio
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_SECONDS = 20.0
_UNWANTED_BYTES = 128_000
_UNWANTED_SECONDS = 1.0


class Connection(H11Protocol):
    """Does not wait for a request's headers for ever."""

    _patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request(HEADER_SECONDS)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        # One byte would stop uvicorn's own timer for a kept connection.
        self._await_request(self.timeout_keep_alive + HEADER_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._patience:
            self._patience.cancel()

    def _await_request(self, seconds: float) -> None:
        if self._patience:
            self._patience.cancel()
        self._patience = self.loop.call_later(seconds, self._end_unless_answering)

    def _end_unless_answering(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


def leaving_no_body_behind(app: ASGIApp) -> ASGIApp:
    """A refusal can be ready before its request's body has come. A proxy may then keep that body
    back and send another caller's request, whose start would be taken for it. So the answer waits
    for a short body, and otherwise ends the connection.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        more = b"content-length" in headers or b"transfer-encoding" in headers

        async def receiving() -> Message:
            nonlocal more
            message = await receive()
            more = message.get("more_body", False)
            return message

        async def sending(message: Message) -> None:
            if more and message["type"] == "http.response.start":
                room = _UNWANTED_BYTES
                with anyio.move_on_after(_UNWANTED_SECONDS):
                    while more and room > 0:
                        room -= len((await receiving()).get("body", b""))
                if more:
                    message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)

        await app(scope, receiving, sending)

    return guarded
