"""`approvals list|show|grant|deny`."""

from typing import Any

from opscli.admin.records import visible_in
from opscli.errors import Invalid, Refused
from opscli.safety import approvals, approvers, consent
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.approvals import Approval
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading
from opscli.team import store
from opscli.wording import timestamp


def plan_list(access: ReadAccess, all_states: bool) -> Plan:
    def run(access: ReadAccess) -> Result:
        rows = [
            _facts(each)
            | {"command": " ".join([each.shown["command"], *each.shown["targets"][:5]])}
            | {"reason": each.shown.get("reason")}
            for each in approvals.newest_first(access.location)
            if visible_in(access, each.env)
            and (all_states or each.state in ("pending", "granted", "started"))
        ]
        return Result({"approvals": rows, "total": len(rows)}, listing="approvals")

    return reading("List approval requests", "approvals", run)


def plan_show(access: ReadAccess, approval_id: str) -> Plan:
    def run(access: ReadAccess) -> Result:
        approval, there = _find(access, approval_id)
        there.require_read()
        decision = {"plan": approval.plan, "decided_by": approval.decided_by, "note": approval.note}
        decision |= {"passkey": approval.passkey} if approval.passkey else {}
        decision |= {"approval_url": link} if (link := _link(access, approval)) else {}
        shown = consent.without_hidden_values(there.policy, approval.shown)
        return Result({**_facts(approval), **decision, **shown}, env=approval.env)

    return reading(f"Show the request {approval_id}", "approvals", run)


def plan_grant(access: ReadAccess, approval_id: str) -> Plan:
    approval, there = _find(access, approval_id)

    def run(access: WriteAccess) -> Result:
        signed = access.caller.principal.passkey
        if not signed and (link := _link(access, approval)):
            approvals.require_state(approval, "pending")
            raise Refused(
                "passkey_required",
                "On a team server, only a person's passkey grants. Nothing changed.",
                f"Approve it at {link}",
                approval=approval.id,
                approval_url=link,
            )
        _require_approver(there, approval)
        if not signed:
            _confirm_at_terminal(there, approval)
        granted = approvals.decide(there, approval.id, "granted")
        headline = f"Granted. The same command now runs once, until {timestamp(granted.expires)}."
        return _decided(granted, headline)

    step = Step(f"Grant the request {approval.id}", approval.env, "write")
    return WritePlan(steps=[step], because="A grant lets a write run", run=run)


def plan_deny(access: ReadAccess, approval_id: str) -> Plan:
    approval, there = _find(access, approval_id)

    def run(access: WriteAccess) -> Result:
        if access.caller.principal.key != approval.principal:  # anyone may withdraw their own
            _require_approver(there, approval)
        return _decided(approvals.decide(there, approval.id, "denied"), "Denied.")

    step = Step(f"Deny the request {approval.id}", approval.env, "write")
    return WritePlan(steps=[step], because="A denial ends a request", run=run)


def _find(access: ReadAccess, approval_id: str) -> tuple[Approval, ReadAccess]:
    approval = approvals.find(access.location, approval_id)
    there = access.in_environment(approval.env)
    if not there.policy.admits(access.caller.principal):
        there.require_read()
    if access.options.env not in (None, approval.env):
        message = f"The request {approval.id} belongs to {approval.env}."
        raise Invalid("wrong_environment", message, "Leave --env out.")
    return approval, there


def _link(access: ReadAccess, approval: Approval) -> str | None:
    """The request's page, if the caller or the requester came through a team server."""
    server = access.caller.principal.server
    if server is None and not approval.principal.startswith("account:"):
        with store.opened(access.location) as opened:
            server = store.server_url(opened)
    return approvals.link_to(server, approval.id) if server else None


def _require_approver(there: ReadAccess, approval: Approval) -> None:
    if refusal := approvers.obstacle(there.caller, there.policy, approval):
        raise refusal


def _confirm_at_terminal(there: ReadAccess, approval: Approval) -> None:
    if not there.caller.has_terminal:
        raise Refused(
            "terminal_required",
            "Granting takes a person at a terminal.",
            f"Have a person run: opscli --write approvals grant {approval.id}",
        )
    approvals.require_state(approval, "pending")
    asked = f"{approval.requester} asked at {timestamp(approval.requested)}"
    consent.confirm(there, approval.shown, f"{asked} to write to {approval.env}.")


def _facts(approval: Approval) -> dict[str, Any]:
    return {
        "id": approval.id,
        "state": approval.state,
        "env": approval.env,
        "requester": approval.requester,
        "expires": timestamp(approval.expires),
    }


def _decided(approval: Approval, headline: str) -> Result:
    audit = {"approval": approval.id, "plan": approval.plan, "state": approval.state}
    return Result(_facts(approval), headline=headline, text=[], audit=audit, env=approval.env)
