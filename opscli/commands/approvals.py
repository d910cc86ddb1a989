from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan

RequestId = Annotated[str, Argument(help="The request's id.", metavar="ID")]


@command("approvals.list", scope="project", lists=True, example="opscli approvals list")
def list_(
    access: ReadAccess,
    all_states: Annotated[bool, Option("--all", help="Also used, denied and expired.")] = False,
) -> Plan:
    """List the requests that are waiting or granted."""
    from opscli.admin.approvals import plan_list

    return plan_list(access, all_states)


@command("approvals.show", scope="project", example="opscli approvals show 3f9a1c07be")
def show(access: ReadAccess, id: RequestId) -> Plan:
    """Show what a request would do."""
    from opscli.admin.approvals import plan_show

    return plan_show(access, id)


@command(
    "approvals.grant",
    effect="write",
    scope="project",
    administrative=True,
    example="opscli --write approvals grant 3f9a1c07be",
)
def grant(access: ReadAccess, id: RequestId) -> Plan:
    """Read a request at a terminal, and let it run once."""
    from opscli.admin.approvals import plan_grant

    return plan_grant(access, id)


@command(
    "approvals.deny",
    effect="write",
    scope="project",
    example="opscli --write approvals deny 3f9a1c07be --reason 'wrong table'",
)
def deny(access: ReadAccess, id: RequestId) -> Plan:
    """Turn a request down, or withdraw an unused grant."""
    from opscli.admin.approvals import plan_deny

    return plan_deny(access, id)
