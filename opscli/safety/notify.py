"""Tells approvers of a new request, by the policy's `notify`. A failure is only a warning."""

from collections.abc import Mapping
from typing import Any

import msgspec

from opscli.config.addresses import is_private_link
from opscli.config.programs import run_program
from opscli.config.secrets import is_reference
from opscli.errors import BadCredentials
from opscli.escaping import visible
from opscli.safety.access import ReadAccess
from opscli.safety.approvals import Approval
from opscli.wording import counted, listed, shortened

SECONDS = 10


def announce(
    access: ReadAccess, approval: Approval, shown: Mapping[str, Any], link: str | None
) -> None:
    """`shown` is the request as anyone may read it."""
    for target in access.policy.approvals.notified:
        if is_reference(target):
            fault = _post(access, target, _slack_message(approval, link))
        else:
            fault = _run(access, target, approval, shown, link)
        if fault:
            access.warn(f"The policy's notify {fault}, so tell an approver yourself.")


def _run(
    access: ReadAccess, command: str, approval: Approval, shown: Mapping[str, Any], link: str | None
) -> str | None:
    facts = {
        "id": approval.id,
        "env": approval.env,
        "requester": approval.requester,
        "command": shown["command"],
        "reason": shown.get("reason", ""),
        **({"url": link} if link else {}),
    }
    variables = {f"OPSCLI_APPROVAL_{key.upper()}": value for key, value in facts.items()}
    status, _ = run_program(
        access.project.trusted_command(command),
        access.project.root,
        {**access.caller.environ, **variables},
        SECONDS,
        msgspec.json.encode({**shown, **facts}) + b"\n",
    )
    if status is None:
        return "command timed out"
    return f"command exited {status}" if status else None


def _post(access: ReadAccess, reference: str, message: Mapping[str, Any]) -> str | None:
    """No fault quotes the URL or the answer: the URL is the secret."""
    import httpx2

    try:
        url = access.secrets.resolve(reference).strip()
        if not is_private_link(url):
            return "webhook is not an https:// URL"
        with httpx2.stream(
            "POST", url, json=message, timeout=SECONDS, trust_env=url.startswith("https:")
        ) as answer:
            return None if answer.is_success else f"webhook answered {answer.status_code}"
    except BadCredentials:
        return "webhook has no URL: its secret is missing"
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return f"webhook failed ({type(error).__name__})"


def _slack_message(approval: Approval, link: str | None) -> dict[str, Any]:
    """Names and counts. A statement holds row values, and a channel is read by everyone."""
    shown = approval.shown
    what = shown["command"].replace(".", " ")
    what += f" on {listed(shown['targets'], 4)}" if shown["targets"] else ""
    rows = f" ({counted(shown['affected'], 'row')})" if shown.get("affected") is not None else ""
    asks = _as_text(f"{approval.requester} asks to run {what} in {approval.env}{rows}.")
    decide = link or f"opscli --write approvals grant {approval.id}"
    # As plain text, a reason can neither call the whole channel nor plant a link of its own.
    reason = f"\nWhy: {_as_text(shortened(shown['reason'], 300))}" if "reason" in shown else ""
    parts = (("plain_text", asks + reason), ("mrkdwn", f"<{link}>" if link else f"`{decide}`"))
    blocks = [{"type": "section", "text": {"type": kind, "text": text}} for kind, text in parts]
    return {"text": f"{asks} {decide}", "blocks": blocks, "unfurl_links": False}


def _as_text(text: str) -> str:
    return visible(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
