"""Getting a person's yes for a write that the policy lists under `approve`."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from opscli.cancellation import glance
from opscli.errors import Interrupted, Refused
from opscli.escaping import visible
from opscli.safety import approvals
from opscli.safety.access import ReadAccess
from opscli.safety.approvals import Approval
from opscli.safety.hiding import Hiding
from opscli.safety.plan import Result
from opscli.safety.policy import Decision, Policy
from opscli.safety.proposal import Proposal
from opscli.safety.redaction import masked_parameter, redact_sql, secret_placeholders

POLL_SECONDS = 0.2
_FORMAT_1_ID_LENGTH = 24


def obtain_grant(access: ReadAccess, proposal: Proposal, decision: Decision) -> Approval:
    """A grant for this plan, not yet used. Otherwise a request is on file, and this raises."""
    approval = _on_file(access, proposal)
    if approval and approval.state in ("granted", "started"):
        return approval
    caller = access.caller
    if caller.has_terminal and not caller.separate_account and not access.policy.approvals.group:
        shown = proposal.for_approver()
        confirm(access, shown, f"{caller.user} is about to write to {access.env.name}.")
        return approvals.file_request(access, proposal.id, shown, granted=True)[0]
    if approval is None:
        approval = _ask(access, proposal)
    approval = _wait(access, approval)
    if approval.state == "pending":
        link = _link(access, approval)
        raise Refused(
            "approval_required",
            f"This write needs a person's grant ({decision.rule}). Nothing changed. Once it is "
            "granted, run the same command again.",
            f"Have a person approve it at {link}" if link else _grant_command(approval),
            approval=approval.id,
            **({"approval_url": link} if link else {}),
        )
    if approval.state == "denied":
        raise Refused(
            "approval_denied",
            f"{approval.decided_by} denied this write: {approval.note or 'no reason was given'}.",
            "Tell the person who asked for it. Do not look for another way.",
            approval=approval.id,
        )
    return approval


def _on_file(access: ReadAccess, proposal: Proposal) -> Approval | None:
    """A denial stands for the request until it would expire, whichever rows that matches now."""
    live = approvals.open_for_request(access, proposal.request_id)
    own = (each for each in live if each.plan == proposal.id)
    covering = (
        each
        for each in live
        if each.state == "denied"
        or (each.state == "started" and proposal.resumes)
        or (len(each.plan) == _FORMAT_1_ID_LENGTH and _shows_the_same(each, proposal))
    )
    return next(own, None) or next(covering, None)


def _shows_the_same(approval: Approval, proposal: Proposal) -> bool:
    """An id of format 1 hashed neither steps nor rows, so what its approver read is compared."""
    now = msgspec.json.decode(msgspec.json.encode(proposal.for_approver(), enc_hook=str))
    return all(approval.shown.get(key) == now.get(key) for key in ("steps", "statements", "live"))


def confirm(access: ReadAccess, shown: Mapping[str, Any], headline: str) -> None:
    name = access.env.name
    question = f"Type the environment's name ({name}) to approve: "
    shown = dict(shown)
    if loose := shown.pop("not_bound", None):
        question = f"Your approval does not fix the rows. {visible(loose)}\n{question}"
    if access.display.ask(Result(shown, headline=headline), question).strip() != name:
        raise Refused("not_confirmed", f"The answer was not {name}. Nothing changed.", "Try again.")


def without_hidden_values(policy: Policy, shown: Mapping[str, Any]) -> Mapping[str, Any]:
    """A request as anyone may read it. Whoever may approve it gets the literals too."""
    sql, hiding = shown["arguments"].get("sql"), Hiding(policy.read)
    if not sql:
        return shown
    arguments = {**shown["arguments"], "sql": redact_sql(sql, hiding=hiding)}
    if "param" in arguments:
        secret = secret_placeholders(sql, hiding)
        arguments["param"] = [masked_parameter(each, secret) for each in arguments["param"]]
    return {**shown, "arguments": arguments}


def _ask(access: ReadAccess, proposal: Proposal) -> Approval:
    shown, who = proposal.for_approver(), access.caller.principal
    shown |= {"claimed": who.claimed} if who.server and who.claimed else {}
    approval, new = approvals.file_request(access, proposal.id, shown)
    if new and access.policy.approvals.notify:
        from opscli.safety.notify import announce

        readable = without_hidden_values(access.policy, approval.shown)
        announce(access, approval, readable, _link(access, approval))
    return approval


def _link(access: ReadAccess, approval: Approval) -> str | None:
    server = access.caller.principal.server
    return approvals.link_to(server, approval.id) if server else None


def _grant_command(approval: Approval) -> str:
    return f"opscli --write approvals grant {approval.id}"


def _wait(access: ReadAccess, approval: Approval) -> Approval:
    deadline = time.monotonic() + (access.options.wait or 0)
    awaited = _link(access, approval) or _grant_command(approval)
    try:
        while approval.state == "pending" and time.monotonic() < deadline:
            access.display.progress("approval", f"waiting for: {awaited}")
            time.sleep(glance(POLL_SECONDS))
            approval = approvals.find(access.location, approval.id)
    except KeyboardInterrupt:
        raise Interrupted(
            "interrupted",
            "Stopped waiting. Nothing changed, and the request stands.",
            f"opscli approvals show {approval.id}",
            approval=approval.id,
        ) from None
    return approval
