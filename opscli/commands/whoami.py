from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("whoami", scope="machine", example="opscli whoami")
def whoami(access: ReadAccess) -> Plan:
    """Show the name and groups that your calls have, and their team server."""
    from opscli.admin.login import plan_whoami

    return plan_whoami()
