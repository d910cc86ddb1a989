from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("audit.list", scope="project", lists=True, example="opscli audit list --writes --since 1d")
def list_(
    access: ReadAccess,
    writes: Annotated[bool, Option("--writes", help="Only calls made with --write.")] = False,
    since: Annotated[
        str | None, Option(help="From then on: 2h, 14:30 or 2027-01-04T14:30Z.", metavar="TIME")
    ] = None,
    until: Annotated[str | None, Option(help="Up to then.", metavar="TIME")] = None,
    user: Annotated[
        str | None, Option(help="Only this principal's: ana, token:ci or agent:*.", metavar="NAME")
    ] = None,
    before: Annotated[str | None, Option(help="Only calls before this one.", metavar="ID")] = None,
) -> Plan:
    """List calls, newest first."""
    from opscli.admin.audit import plan_list

    return plan_list(access, writes, since, until, user, before)


@command("audit.show", scope="project", example="opscli audit show 1a2d75b512955c50c")
def show(
    access: ReadAccess, id: Annotated[str, Argument(help="The id in its result.", metavar="ID")]
) -> Plan:
    """Show all that is recorded about one call."""
    from opscli.admin.audit import plan_show

    return plan_show(access, id)


@command("audit.verify", scope="project", example="opscli audit verify")
def verify(access: ReadAccess) -> Plan:
    """Check that no record was changed or removed."""
    from opscli.admin.audit import plan_verify

    return plan_verify(access)
