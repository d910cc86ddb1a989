from typing import Annotated

from typer import Argument, Option

from opscli.commands.inherited import positive
from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan
from opscli.units import Duration


@command("audit.list", scope="project", lists=True, example="opscli audit list --writes --since 1d")
def list_(
    access: ReadAccess,
    writes: Annotated[bool, Option("--writes", help="Only calls made with --write.")] = False,
    since: Annotated[
        Duration | None,
        Option(help="Only this far back.", parser=positive(Duration), metavar="TIME"),
    ] = None,
    user: Annotated[str | None, Option(help="Only this account's.", metavar="NAME")] = None,
    before: Annotated[str | None, Option(help="Only calls before this one.", metavar="ID")] = None,
) -> Plan:
    """List calls, newest first."""
    from opscli.admin.audit import plan_list

    return plan_list(access, writes, since, user, before)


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
