from typing import Annotated

from typer import Argument

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("can", scope="project", example="opscli can db.query main --env prod")
def can(
    access: ReadAccess,
    command: Annotated[str, Argument(help="noun.verb, or db.admin.", metavar="COMMAND")],
    target: Annotated[
        str | None, Argument(help="A database, service or action.", metavar="[TARGET]")
    ] = None,
) -> Plan:
    """Say what a read and a write would need, and by which rule."""
    from opscli.agents.rights import plan_can

    return plan_can(access, command, target)
