"""`approvals list|show|grant|deny`."""

from typing import Any

from opscli.admin.records import visible_in
from opscli.errors import Invalid, Refused
from opscli.safety import approvals, consent
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.approvals import Approval
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading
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
        shown = consent.without_hidden_values(there, approval.shown)
        return Result({**_facts(approval), **decision, **shown}, env=approval.env)

    return reading(f"Show the request {approval_id}", "approvals", run)


def plan_grant(access: ReadAccess, approval_id: str) -> Plan:
    approval, there = _find(access, approval_id)

    def run(access: WriteAccess) -> Result:
        _require_approver(there, approval)
        if not access.caller.has_terminal:
            raise Refused(
                "terminal_required",
                "Granting takes a person at a terminal.",
                f"Have a person run: opscli --write approvals grant {approval.id}",
            )
        approvals.require_state(approval, "pending")
        asked = f"{approval.requester} asked at {timestamp(approval.requested)}"
        consent.confirm(there, approval.shown, f"{asked} to write to {approval.env}.")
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
    if access.options.env not in (None, approval.env):
        message = f"The request {approval.id} belongs to {approval.env}."
        raise Invalid("wrong_environment", message, "Leave --env out.")
    return approval, access.in_environment(approval.env)


def _require_approver(there: ReadAccess, approval: Approval) -> None:
    caller, group = there.caller, there.policy.approvals.group
    if group is None and not caller.separate_account:
        return
    if group is None:
        problem = f"The policy {there.env.policy} names no group that may grant."
        hint = 'Have the broker\'s owner set group = "…" under [approvals].'
    elif not caller.separate_account:
        problem = f"The policy wants a second person from {group}, which one account cannot prove."
        hint = "Set OPSCLI_BROKER to the socket of a broker that runs under its own account."
    elif caller.principal.key == approval.principal:
        problem, hint = "No one may grant their own request.", f"Ask someone else in {group}."
    elif not caller.principal.is_in(group):
        problem, hint = f"{caller.user} is not in the group {group}.", f"Ask someone in {group}."
    else:
        return
    raise Refused("not_an_approver", problem, hint)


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
