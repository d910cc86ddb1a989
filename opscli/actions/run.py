"""`actions run`: the plan of one action with its values."""

from collections.abc import Sequence

from opscli.actions.values import values_for
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


def plan_run(access: ReadAccess, name: str, pairs: Sequence[str], hosts: Sequence[str]) -> Plan:
    action = access.env.actions[name]
    values = values_for(action, pairs)
    if action.service:
        from opscli.actions.pod import plan_in_pod

        return plan_in_pod(access, action, values, hosts)
    if action.kind == "command":
        from opscli.actions.command import plan_command

        return plan_command(access, action, values, hosts)
    if hosts:
        raise Invalid("usage", f"{name} does not run on hosts.", "Leave --host out.")
    if action.kind == "sql":
        from opscli.actions.sql import plan_statement

        return plan_statement(access, action, values)
    from opscli.actions.http import plan_request

    return plan_request(access, action, values)
