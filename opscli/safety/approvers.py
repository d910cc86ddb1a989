"""Who may decide on someone's request."""

from opscli.caller import Caller
from opscli.errors import Refused
from opscli.safety.approvals import Approval
from opscli.safety.policy import Policy


def obstacle(caller: Caller, policy: Policy, approval: Approval) -> Refused | None:
    """Why the caller may not, under the policy of the request's environment."""
    who, group = caller.principal, policy.approvals.group
    on_team = who.kind != "account"
    ask = f"Ask someone in {group}." if group else "Ask a person on the team."
    if on_team and (who.kind != "person" or not policy.admits(who)):
        return _refused(f"{who.name} is not a person whom {approval.env} admits.", ask)
    if group is None:
        if on_team or not caller.separate_account:
            return None
        hint = 'Have the broker\'s owner set group = "…" under [approvals].'
        return _refused(f"The policy of {approval.env} names no group that may grant.", hint)
    if not caller.separate_account:
        return _refused(
            f"The policy wants a second person from {group}, which one account cannot prove.",
            "Use a team server, or a broker that runs under its own account.",
        )
    if who.key == approval.principal or who.name == approval.requester:
        return _refused("No one may grant their own request.", f"Ask someone else in {group}.")
    if not who.is_in(group):
        return _refused(f"{who.name} is not in the group {group}.", ask)
    return None


def _refused(problem: str, hint: str) -> Refused:
    return Refused("not_an_approver", problem, hint)
