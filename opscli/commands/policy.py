from typing import Annotated

from typer import Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("policy.show", scope="project", example="opscli policy show --env prod")
def show(access: ReadAccess) -> Plan:
    """Show the trusted policy of each environment."""
    from opscli.admin.policy import plan_show

    return plan_show(access)


@command("policy.diff", scope="machine", example="opscli policy diff")
def diff(access: ReadAccess) -> Plan:
    """Show how the project's files differ from the trusted snapshot."""
    from opscli.admin.policy import plan_diff

    return plan_diff(access)


@command(
    "policy.trust",
    effect="write",
    scope="machine",
    administrative=True,
    example="opscli --write policy trust",
)
def trust(
    access: ReadAccess,
    yes: Annotated[bool, Option("--yes", help="Do not ask: for provisioning.")] = False,
    profile: Annotated[
        str | None, Option(help="Use this profile's write rules here.", metavar="NAME")
    ] = None,
) -> Plan:
    """Review the project's files, and run from them from now on."""
    from opscli.admin.policy import plan_trust

    return plan_trust(access, yes, profile)
