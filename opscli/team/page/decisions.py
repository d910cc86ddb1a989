"""The waiting requests, one request with its buttons, and recent writes."""

import io
from dataclasses import replace
from datetime import datetime
from typing import Any

import msgspec
from starlette.responses import JSONResponse, Response

from opscli.errors import Invalid, Refused
from opscli.principal import Principal
from opscli.safety import approvals, approvers, consent
from opscli.safety.approvals import Approval
from opscli.safety.policy import Policy
from opscli.safety.project import Project
from opscli.team import members, passkeys
from opscli.team.page.site import Visit, go
from opscli.team.page.summary import summary_of, title_of

MOST_LISTED = 100


class _Denial(msgspec.Struct):
    reason: str = ""


def waiting(visit: Visit) -> Response:
    project = visit.identity.project.for_principal(visit.person)
    found = [
        (each, policy)
        for each in approvals.waiting(project.location)
        if (policy := _policy_if_visible(project, each, "approvals.list"))
    ]
    listed = [
        {
            "approval": each,
            "title": title_of(each.shown),
            "yours": not _obstacle(visit, each, rules),
        }
        for each, rules in found
    ]
    listed.sort(key=lambda each: not each["yours"])
    return visit.show("waiting.html", requests=listed[:MOST_LISTED], total=len(listed))


def one_request(visit: Visit) -> Response:
    approval, policy = _find(visit)
    obstacle, own = _obstacle(visit, approval, policy), approval.principal == visit.person.key
    with visit.identity.store() as store:
        has_passkey = bool(members.passkey_ids(store, visit.person.name))
    shown = approval.shown
    if obstacle or not has_passkey or approval.state != "pending":
        shown = consent.without_hidden_values(policy, shown)
    return visit.show(
        "request.html",
        approval=approval,
        summary=summary_of(shown),
        obstacle=obstacle or (None if has_passkey else _no_passkey()),
        may_deny=(own or not obstacle) and approval.state in ("pending", "granted", "started"),
    )


def challenge(visit: Visit) -> Response:
    approval, policy = _find(visit)
    approvals.require_state(approval, "pending")
    if obstacle := _obstacle(visit, approval, policy):
        raise obstacle
    return JSONResponse(passkeys.ask_to_sign(visit.identity, visit.person.name, _purpose(approval)))


def approve(visit: Visit) -> Response:
    approval, _ = _find(visit)
    signed = visit.body(passkeys.Signed)
    passkey = passkeys.signer(visit.identity, visit.person.name, _purpose(approval), signed)
    signer = replace(visit.person, passkey=passkey.id)
    _call(visit, signer, "--write", "approvals", "grant", approval.id)
    return go(f"/requests/{approval.id}")


def deny(visit: Visit) -> Response:
    approval, _ = _find(visit)
    reason = visit.body(_Denial).reason.strip()[:500]
    why = [f"--reason={reason}"] if reason else []
    _call(visit, visit.person, "--write", "approvals", "deny", approval.id, *why)
    return go(f"/requests/{approval.id}")


def recent_writes(visit: Visit) -> Response:
    limits = "--limit=300", "--max-bytes=300KB"
    calls = _call(visit, visit.person, "audit", "list", "--writes", *limits)["calls"]
    writes = [
        call | {"at": datetime.fromisoformat(call["at"]).timestamp()}
        for call in calls
        if call["env"] and not call["command"].startswith("--write approvals ")
    ]
    return visit.show("writes.html", writes=writes[:MOST_LISTED])


def _purpose(approval: Approval) -> passkeys.Purpose:
    return "approve", approval.id, approval.plan, approval.env, approval.principal


def _find(visit: Visit) -> tuple[Approval, Policy]:
    """A request that the person may not see is answered as one that does not exist."""
    project = visit.identity.project.for_principal(visit.person)
    unknown = Invalid("unknown_name", "There is no such request for you.", "Check the link.")
    try:
        approval = approvals.find(project.location, visit.request.path_params["id"])
    except Invalid:
        raise unknown from None
    if (policy := _policy_if_visible(project, approval, "approvals.show")) is None:
        raise unknown
    return approval, policy


def _policy_if_visible(project: Project, approval: Approval, verb: str) -> Policy | None:
    if approval.env not in project.inventory.env:
        return None
    policy = project.policy_of(project.environment(approval.env))
    return policy if policy.decide_read(verb).verdict == "allow" else None


def _obstacle(visit: Visit, approval: Approval, policy: Policy) -> Refused | None:
    return approvers.obstacle(visit.identity.caller(visit.person), policy, approval)


def _no_passkey() -> Refused:
    hint = "Ask whoever runs the server for an invitation."
    return Refused("no_passkey", "Approving takes a passkey, and you have none.", hint)


def _call(visit: Visit, person: Principal, *argv: str) -> dict[str, Any]:
    """Runs a command through the gate, which judges and records it as it does any other."""
    stdout, stderr = io.BytesIO(), io.BytesIO()
    caller = visit.identity.caller(person, stdin=io.BytesIO(), stdout=stdout, stderr=stderr)
    if visit.identity.access.call([*argv, "--format=json"], caller):
        error = msgspec.json.decode(stderr.getvalue())["error"]
        raise Refused(error["code"], error["message"], error["hint"])
    data: dict[str, Any] = msgspec.json.decode(stdout.getvalue())["data"]
    return data
