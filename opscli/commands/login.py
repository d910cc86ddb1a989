from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command(
    "login",
    effect="write",
    scope="machine",
    administrative=True,
    example="opscli --write login https://ops.example.com",
)
def login(
    access: ReadAccess,
    url: Annotated[str, Argument(help="The team server.", metavar="URL")],
    device: Annotated[bool, Option("--device", help="Sign in on another device.")] = False,
) -> Plan:
    """Sign in to a team server, and send this project's calls there."""
    from opscli.admin.login import plan_login

    return plan_login(access, url, device)
