from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("capabilities", scope="project", example="opscli capabilities")
def capabilities(access: ReadAccess) -> Plan:
    """List what exists in each environment, and what you may do there."""
    from opscli.agents.rights import plan_capabilities

    return plan_capabilities(access)
