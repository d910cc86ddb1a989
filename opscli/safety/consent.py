"""Getting a person's yes for a write that the policy lists under `approve`."""

import fnmatch
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from opscli.cancellation import glance
from opscli.errors import Interrupted, Refused
from opscli.safety import approvals
from opscli.safety.access import ReadAccess
from opscli.safety.approvals import Approval
from opscli.safety.plan import Result
from opscli.safety.policy import Decision
from opscli.safety.proposal import Proposal
from opscli.safety.redaction import redact_sql

NOTIFY_SECONDS = 10
POLL_SECONDS = 0.2


def obtain_grant(access: ReadAccess, proposal: Proposal, decision: Decision) -> Approval:
    """A grant for this plan, not yet used. Otherwise a request is on file, and this raises."""
    approval = approvals.open_for(access, proposal.id)
    if approval is None and proposal.resumes:
        approval = approvals.interrupted_run(access, proposal.request_id)
    if approval and approval.state in ("granted", "started"):
        return approval
    caller = access.caller
    if caller.has_terminal and not caller.separate_account and not access.policy.approvals.group:
        shown = proposal.for_approver()
        confirm(access, shown, f"{caller.user} is about to write to {access.env.name}.")
        return approvals.file_request(access, proposal.id, shown, granted=True)[0]
    if approval is None:
        approval, new = approvals.file_request(access, proposal.id, proposal.for_approver())
        if new:
            _notify(access, approval)
    approval = _wait(access, approval)
    if approval.state == "pending":
        raise Refused(
            "approval_required",
            f"This write needs a person's grant ({decision.rule}). Nothing changed. Once it is "
            "granted, run the same command again.",
            f"opscli --write approvals grant {approval.id}",
            approval=approval.id,
        )
    if approval.state == "denied":
        raise Refused(
            "approval_denied",
            f"{approval.decided_by} denied this write: {approval.note or 'no reason was given'}.",
            "Tell the person who asked for it. Do not look for another way.",
            approval=approval.id,
        )
    return approval


def confirm(access: ReadAccess, shown: Mapping[str, Any], headline: str) -> None:
    name = access.env.name
    question = f"Type the environment's name ({name}) to approve: "
    if access.display.ask(Result(shown, headline=headline), question).strip() != name:
        raise Refused("not_confirmed", f"The answer was not {name}. Nothing changed.", "Try again.")


def without_hidden_values(access: ReadAccess, shown: Mapping[str, Any]) -> Mapping[str, Any]:
    """A request as anyone may read it. The approver's own terminal gets the literals too."""
    sql = shown["arguments"].get("sql", "")
    words = set(re.findall(r"\w+", sql.lower()))
    tables = [pattern.lower().split(".")[-2:][0] for pattern in access.policy.read.hide]
    if not any(fnmatch.filter(words, table) for table in tables):
        return shown
    steps = [step | {"summary": redact_sql(step["summary"], True)} for step in shown["steps"]]
    return {**shown, "steps": steps, "arguments": {"sql": redact_sql(sql, literals=True)}}


def _wait(access: ReadAccess, approval: Approval) -> Approval:
    deadline = time.monotonic() + (access.options.wait or 0)
    try:
        while approval.state == "pending" and time.monotonic() < deadline:
            waiting = f"waiting for: opscli --write approvals grant {approval.id}"
            access.display.progress("approval", waiting)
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


def _notify(access: ReadAccess, approval: Approval) -> None:
    from opscli.config.programs import run_program

    if not (command := access.policy.approvals.notify):
        return
    facts = {
        "id": approval.id,
        "env": approval.env,
        "requester": approval.requester,
        "command": approval.shown["command"],
        "reason": approval.shown.get("reason", ""),
    }
    variables = {f"OPSCLI_APPROVAL_{key.upper()}": value for key, value in facts.items()}
    status, _ = run_program(
        access.project.trusted_command(command),
        access.project.root,
        {**access.caller.environ, **variables},
        NOTIFY_SECONDS,
        msgspec.json.encode({**without_hidden_values(access, approval.shown), **facts}) + b"\n",
    )
    if status != 0:
        how = "timed out" if status is None else f"exited {status}"
        access.warn(f"The policy's notify command {how}, so tell an approver yourself.")
