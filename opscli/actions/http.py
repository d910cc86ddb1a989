"""An action that makes an HTTP request."""

from dataclasses import replace

from opscli.actions.bounds import SAMPLE_BYTES, fitted, timeout_of, too_much_output
from opscli.actions.exchange import ATTEMPTS, Answer, send_read, send_write
from opscli.actions.plans import plan_of
from opscli.actions.request import Request, credentials, request_for
from opscli.actions.values import Values
from opscli.config.actions import Action
from opscli.errors import BadCredentials, Failed, OpsError, OutcomeUnknown
from opscli.hosts.deadline import Deadline
from opscli.hosts.web import MOST_REDIRECTS
from opscli.safety.access import ReadAccess
from opscli.safety.foreign_text import redact_foreign
from opscli.safety.plan import Plan, Result, Step

_ENVELOPE_BYTES = 400
# A gateway that gave up, or a redirect that may follow success as well as a failed login.
_SAYS_NOTHING_OF_A_WRITE = (302, 502, 504)


def plan_request(access: ReadAccess, action: Action, values: Values) -> Plan:
    request = request_for(action, values)
    sent = f"{request} with {request.body.decode()}" if request.body else str(request)
    how = [
        f"It sends {sent} from this machine, and waits at most {timeout_of(access, action)}.",
        "It is sent once, and never retried or redirected."
        if action.effect == "write"
        else f"It is tried up to {ATTEMPTS} times, and follows up to {MOST_REDIRECTS} redirects "
        f"within {request.url.netloc}.",
    ]
    step = Step(f"Send {sent}", request.url.netloc, action.effect)
    return plan_of(action, values, [step], lambda granted: _run(granted, action, request), how)


def _run(access: ReadAccess, action: Action, request: Request) -> Result:
    access.require_read()
    signed = replace(request, headers={**request.headers, **credentials(access, action)})
    send = send_write if action.effect == "write" else send_read
    answer = send(access, action, signed, Deadline(timeout_of(access, action)))

    text = redact_foreign(answer.body, access.secrets, None if answer.whole else "end")
    failure = _failure(action, request, answer)
    (body,) = fitted([text], access.limits.bytes - _ENVELOPE_BYTES)
    if action.effect == "read" and not failure and (body != text or not answer.whole):
        failure = too_much_output(access, action)
    if failure:
        (body,) = fitted([body], SAMPLE_BYTES)
    data = {
        "status": answer.status,
        "content_type": access.secrets.redact(answer.content_type)[:100],
        "body": body,
        "truncated": body != text or not answer.whole,
    }
    return Result(
        data,
        headline=f"HTTP {answer.status}",
        text=body.splitlines(),
        failure=failure,
        audit={"status": answer.status},
    )


def _failure(action: Action, request: Request, answer: Answer) -> OpsError | None:
    writes = action.effect == "write"
    if answer.status < 300 or (writes and answer.status == 303):
        return None
    message = f"{request.url.netloc} answered {answer.status}."
    if answer.status in (401, 403):
        return BadCredentials(
            "http_denied", message, "Check the action's token: opscli secrets list"
        )
    if writes and answer.status in _SAYS_NOTHING_OF_A_WRITE:
        return OutcomeUnknown(
            "outcome_unknown",
            f"{message} That does not say whether the change was made. It was not repeated.",
            "Read the state that it changes before you run it again.",
        )
    if answer.status < 400:
        hint = "Declare the final URL in the action."
        return Failed("redirect_refused", f"{message} The redirect was not followed.", hint)
    if answer.retry_after:
        return Failed("http_error", message, f"It asks for a pause of {answer.retry_after:.0f}s.")
    return Failed("http_error", message, "Read the answer's body.")
