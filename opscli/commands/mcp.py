from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("mcp.serve", effect="either", scope="machine", example="opscli mcp serve")
def serve(access: ReadAccess) -> Plan:
    """Serve MCP on stdio: read tools, and with --write the write tools too."""
    from opscli.agents.mcp.server import plan_serve

    return plan_serve(access)
