"""Sending an action's request. A write goes once; a read follows redirects and is retried."""

import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse

import tenacity

from opscli.actions.bounds import OVERREAD
from opscli.actions.request import Request
from opscli.config.actions import Action
from opscli.errors import BadCredentials, Failed, LimitReached, OutcomeUnknown, Refused, Unreachable
from opscli.hosts.deadline import Deadline
from opscli.hosts.local import cannot_connect, no_answer, reason_of
from opscli.hosts.shell import shell_for
from opscli.hosts.web import (
    MOST_REDIRECTS,
    REDIRECTS,
    exchange,
    origin_of,
    secure_stream,
    within_origin,
)
from opscli.hosts.web_body import UnreadableBody, body_of, text_of
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.foreign_text import redact_foreign
from opscli.wording import shortened

ATTEMPTS = 3
_PASSING = (429, 502, 503, 504)


@dataclass(frozen=True)
class Answer:
    status: int
    content_type: str
    location: str
    retry_after: float | None
    body: str
    whole: bool


def send_write(access: ReadAccess, action: Action, request: Request, deadline: Deadline) -> Answer:
    """Never repeated, not even for a redirect: the plan showed this URL."""
    if not isinstance(access, WriteAccess):
        message = f"{action.name} is a write, and cannot run as part of a read."
        raise Refused("write_required", message, "Put --write first.")
    return _send(access, action, request, deadline)


def send_read(access: ReadAccess, action: Action, request: Request, deadline: Deadline) -> Answer:
    def pause(state: tenacity.RetryCallState) -> float:
        outcome = state.outcome
        asked = outcome.result().retry_after if outcome and not outcome.failed else None
        return 0.2 * state.attempt_number if asked is None else float(asked)

    def spent(state: tenacity.RetryCallState) -> bool:
        return state.attempt_number >= ATTEMPTS or state.upcoming_sleep >= deadline.left

    def last(state: tenacity.RetryCallState) -> object:
        return state.outcome and state.outcome.result()

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unreachable)
        | tenacity.retry_if_result(lambda answer: answer.status in _PASSING),
        wait=pause,
        stop=spent,
        retry_error_callback=last,
    )
    for _ in range(MOST_REDIRECTS + 1):
        answer = retrying(_send, access, action, request, deadline)
        if answer.status not in REDIRECTS or not answer.location:
            return answer
        request = _redirected(access, request, answer.location)
    raise Failed(
        "too_many_redirects",
        f"{request.url.netloc} redirected more than {MOST_REDIRECTS} times.",
        "Declare the final URL in the action.",
    )


def _redirected(access: ReadAccess, request: Request, location: str) -> Request:
    if url := within_origin(request.url, location):
        return replace(request, url=url)
    elsewhere = shortened(redact_foreign(location, access.secrets).partition("?")[0], 200)
    raise Failed(
        "redirect_refused",
        f"{request.url.netloc} redirects to another origin, {elsewhere!r}. It was not followed.",
        "If that is the right place, declare it as the action's URL.",
    )


def _send(access: ReadAccess, action: Action, request: Request, deadline: Deadline) -> Answer:
    scheme, address, port = origin_of(request.url)
    here = shell_for(access, None)
    stream: socket.socket
    try:
        if scheme == "https":
            stream = secure_stream(here, address, port, deadline, action.ca)
        else:
            stream = here.connect(address, port, deadline.left)
    except ssl.SSLCertVerificationError as error:
        raise BadCredentials(
            "tls_refused",
            f"The certificate of {address} is refused: {error.verify_message}",
            'Nothing was sent. For a private authority, set ca = "FILE" in the action.',
        ) from error
    except TimeoutError:
        raise no_answer(address, port, deadline) from None
    except OSError as error:
        raise cannot_connect(address, port, reason_of(error)) from error

    most = access.limits.bytes + OVERREAD
    with stream:
        try:
            response = exchange(
                stream, request.url, deadline, request.method, request.headers, request.body
            )
            return _answer(response, most, status_suffices=action.effect == "write")
        except UnreadableBody as error:
            hint = "Have the server send it plain, or as gzip."
            raise Failed("bad_answer", f"The answer of {address} {error}.", hint) from error
        except (OSError, HTTPException) as error:
            if isinstance(error, TimeoutError):
                what = f"did not answer in full within {deadline.length}"
            else:
                what = f"gave no whole answer ({type(error).__name__})"
            if action.effect == "write":
                raise OutcomeUnknown(
                    "outcome_unknown",
                    f"The request was sent, and {address} {what}. It was not repeated.",
                    "Read the state that it changes before you run it again.",
                ) from error
            if isinstance(error, TimeoutError):
                raise LimitReached("timeout", f"{address} {what}.", "Raise --timeout.") from None
            raise Unreachable("connection_lost", f"{address} {what}.", "Run it again.") from error


def _answer(response: HTTPResponse, most: int, *, status_suffices: bool) -> Answer:
    body, whole = b"", False
    with suppress(*((OSError, HTTPException) if status_suffices else ())):
        body = b"".join(body_of(response, most))
        whole = len(body) < most
    header = response.headers.get
    waiting = _seconds_until(header("Retry-After", "").strip())
    return Answer(
        response.status,
        header("Content-Type", ""),
        header("Location", ""),
        waiting,
        text_of(response, body),
        whole,
    )


def _seconds_until(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after[:12])
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None
