from typing import Annotated

from typer import Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command(
    "logout", effect="write", scope="machine", administrative=True, example="opscli --write logout"
)
def logout(
    access: ReadAccess,
    forget: Annotated[
        bool, Option("--forget", help="Also stop sending calls to that server.")
    ] = False,
) -> Plan:
    """Revoke this machine's login at the team server."""
    from opscli.admin.login import plan_logout

    return plan_logout(access, forget)
