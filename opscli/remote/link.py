"""The HTTP of one call, as `opscli.broker.frames` describes it."""

import queue
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import lru_cache

import httpx2
import msgspec

from opscli.broker import frames, wire
from opscli.broker.frames import Call
from opscli.cancellation import glance
from opscli.errors import BadCredentials, Invalid, OpsError, OutcomeUnknown, Unreachable
from opscli.team.logins import token_for

KEEP_SECONDS = 50.0
_CONNECT_SECONDS = 10.0
_WAITING_MESSAGES = 32
_ERROR_BYTES = 16_000
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ERRORS = {status: kind for kind, status in frames.STATUSES.items()}


class _Error(msgspec.Struct):
    code: str
    message: str
    hint: str
    retry_after: int | None = None


class _Envelope(msgspec.Struct):
    error: _Error


class Link:
    def __init__(
        self, server: str, environ: Mapping[str, str], call: Call, claimed: str | None
    ) -> None:
        self._server = server
        self._environ = environ
        self._call = call
        self._claim = {frames.CLAIM_HEADER: claimed} if claimed else {}
        route = [(name, value) for name, value in environ.items() if _shapes_route(name)]
        self._http = _client(server, tuple(sorted(route)))
        self._id: str | None = None
        self._key = ""
        self._may_have_written = False
        self._messages: queue.Queue[tuple[bytes, bytes] | None] = queue.Queue(_WAITING_MESSAGES)
        self._closed = False
        self._sent = 0
        self._next_pulse = 0.0
        self.interrupts = 0

    def open(self) -> None:
        """Starts the call, or raises why not."""
        token = token_for(self._server, self._environ)
        try:
            response = self._start(token)
        except BadCredentials:
            response = self._start(token_for(self._server, self._environ, token))
        self._next_pulse = time.monotonic() + frames.PULSE_SECONDS
        # Ctrl-C can land anywhere in this thread, and must not tear the stream.
        threading.Thread(target=self._receive, args=(response,), daemon=True).start()

    def next_message(self) -> tuple[bytes, bytes]:
        """A BEAT if none comes soon."""
        try:
            message = self._messages.get(timeout=glance(0.2))
        except queue.Empty:
            return frames.BEAT, b""
        if message is None:
            raise self.lost()
        return message

    def answer(self, piece: bytes) -> bool:
        """Sends the next piece of an errand's answer. False if the call has ended."""
        try:
            status = self._tell(
                "/calls/input", {"offset": self._sent}, piece, frames.SILENT_SECONDS
            )
        except httpx2.HTTPError as error:
            raise self.lost() from error
        if status not in (204, 401):
            raise self.lost()
        self._sent += len(piece)
        return status == 204

    def interrupt(self) -> None:
        self.interrupts += 1
        threading.Thread(target=self._pulse, daemon=True).start()

    def close(self) -> None:
        self._closed = True

    def lost(self) -> OpsError:
        if self._may_have_written:
            return OutcomeUnknown(
                "broker_lost",
                f"The link to {self._server} was lost during this write. If it had begun, it runs "
                "to its end; if it has no record a minute from now, it never began.",
                f"opscli audit show {self._id}",
                call=self._id,
            )
        return Unreachable(
            "broker_lost",
            f"The link to {self._server} was lost during this call, which changed nothing.",
            "Run it again.",
        )

    @property
    def may_have_written(self) -> bool:
        return self._may_have_written

    def _start(self, token: str) -> httpx2.Response:
        headers = {"authorization": f"Bearer {token}", **self._claim}
        body = msgspec.msgpack.encode(self._call)
        if len(body) > frames.CALL_BYTES:
            raise _too_large()
        if not self._call.writes:
            return self._post_again_if_dropped("/calls", headers, body)
        ticket = self._post_again_if_dropped("/tickets", headers, b"")
        with closing(ticket), suppress(httpx2.HTTPError):
            ticket.read()  # so that its connection carries the write
        self._may_have_written = True
        try:
            return self._post("/calls", headers | {frames.KEY_HEADER: self._key}, body)
        except httpx2.HTTPError as error:
            raise self.lost() from error

    def _post_again_if_dropped(
        self, path: str, headers: dict[str, str], body: bytes
    ) -> httpx2.Response:
        """For what changes nothing: a kept connection may have been closed a moment ago."""
        try:
            with suppress(httpx2.NetworkError, httpx2.RemoteProtocolError):
                return self._post(path, headers, body)
            return self._post(path, headers, body)
        except httpx2.HTTPError as error:
            raise self._unreachable(str(error) or "it does not answer") from error

    def _post(self, path: str, headers: dict[str, str], body: bytes) -> httpx2.Response:
        request = self._http.build_request("POST", path, headers=headers, content=body)
        try:
            response = self._http.send(request, stream=True)
        except _NEVER_SENT as error:
            raise self._unreachable(str(error) or "it does not answer") from error
        if response.status_code != 200 or frames.KEY_HEADER not in response.headers:
            with closing(response):
                raise self._refusal(response)
        self._id = response.headers.get(frames.ID_HEADER)
        self._key = response.headers[frames.KEY_HEADER]
        return response

    def _refusal(self, response: httpx2.Response) -> OpsError:
        status, kind = response.status_code, _ERRORS.get(response.status_code)
        if status == 413:
            return _too_large()
        if kind and kind is not OutcomeUnknown and frames.VERSION_HEADER in response.headers:
            with suppress(msgspec.DecodeError):
                body = next(response.iter_raw(_ERROR_BYTES), b"")
                said = msgspec.json.decode(body, type=_Envelope).error
                details = {"retry_after": said.retry_after} if said.retry_after else {}
                self._may_have_written = False
                return kind(said.code, said.message, said.hint, **details)
        if self._may_have_written:  # a proxy's answer says nothing of what the server did
            return self.lost()
        return self._unreachable(f"something other than opscli answered, with HTTP {status}")

    def _unreachable(self, reason: str) -> Unreachable:
        self._may_have_written = False
        return Unreachable(
            "broker_unreachable",
            f"Cannot use the team server at {self._server}: {reason.rstrip('.')}. Nothing ran.",
            "For a private certificate authority, set SSL_CERT_FILE to its certificate."
            if "CERTIFICATE_VERIFY_FAILED" in reason
            else f"Check your network, then tell whoever runs it. See: {self._server}/healthz",
        )

    def _receive(self, response: httpx2.Response) -> None:
        last, pending = None, bytearray()
        try:
            with closing(response), suppress(httpx2.HTTPError, wire.Malformed):
                for chunk in response.iter_raw():
                    pending += chunk
                    while message := wire.unpacked(pending):
                        if message[0] in (wire.EXIT, wire.FAILURE):
                            last = message  # held back until the connection is free again
                        elif message[0] != frames.BEAT:
                            self._pass_on(message)
                    if self._closed:
                        return
                    if not last:
                        self._pulse_if_due()
        finally:
            self._pass_on(last)

    def _pass_on(self, message: tuple[bytes, bytes] | None) -> None:
        while not self._closed:
            try:
                self._messages.put(message, timeout=1)
                return
            except queue.Full:  # a pager, say, is not reading
                self._pulse_if_due()

    def _pulse_if_due(self) -> None:
        if time.monotonic() > self._next_pulse:
            self._pulse()
            self._next_pulse = time.monotonic() + frames.PULSE_SECONDS

    def _pulse(self) -> None:
        with suppress(httpx2.HTTPError):  # the next one says the same
            self._tell("/calls/pulse", {"interrupts": self.interrupts}, b"", frames.PULSE_SECONDS)

    def _tell(self, path: str, facts: dict[str, int], body: bytes, seconds: float) -> int:
        headers = {"authorization": f"Bearer {self._key}"}
        return self._http.post(
            path, params=facts, content=body, headers=headers, timeout=seconds
        ).status_code


def _too_large() -> Invalid:
    message = "The arguments are more than the team server, or its proxy, takes."
    return Invalid("too_large", message, "Give SQL on stdin, with - in its place.")


def _shapes_route(variable: str) -> bool:
    return variable.upper().endswith("_PROXY") or variable.startswith("SSL_CERT_")


@lru_cache(maxsize=4)
def _client(server: str, _route: tuple[tuple[str, str], ...]) -> httpx2.Client:
    """It follows no redirect, so a token goes to no other address."""
    try:
        return httpx2.Client(
            base_url=server,
            headers={frames.VERSION_HEADER: frames.VERSION, "accept-encoding": "identity"},
            timeout=httpx2.Timeout(frames.SILENT_SECONDS, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_SECONDS),
            # Plain HTTP is for loopback, and through a proxy it would show the token.
            trust_env=server.startswith("https:"),
        )
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
        raise Invalid(
            "bad_broker",
            f"Cannot set up a connection to {server} ({type(error).__name__}).",
            "Check SSL_CERT_FILE, SSL_CERT_DIR and the proxy variables.",
        ) from error
