from typing import Annotated

from typer import Argument, Option

from opscli.commands.inherited import positive
from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan
from opscli.units import Duration

Name = Annotated[str, Argument(help="As the audit log shows it.", metavar="NAME")]
Groups = Annotated[list[str] | None, Option("--group", help="Repeatable.", metavar="NAME")]
Expires = Annotated[
    Duration | None, Option(help="How long it lasts.", parser=positive(Duration), metavar="TIME")
]


@command("team.list", scope="project", lists=True, example="opscli team list")
def list_(access: ReadAccess) -> Plan:
    """List the people, tokens and workloads, with their groups."""
    from opscli.admin.team import plan_list

    return plan_list()


@command(
    "team.invite",
    effect="write",
    scope="project",
    administrative=True,
    example="opscli --write team invite ana --group sre",
)
def invite(access: ReadAccess, name: Name, group: Groups = None, expires: Expires = None) -> Plan:
    """Make a link at which a person creates a passkey. It works once, for a day."""
    from opscli.admin.team import plan_invite

    return plan_invite(access, name, group or [], expires or Duration(86400))


@command(
    "team.token",
    effect="write",
    scope="project",
    administrative=True,
    example="opscli --write team token ci --group backend --expires 30d",
)
def token(
    access: ReadAccess,
    name: Name,
    group: Groups = None,
    profile: Annotated[
        str | None, Option(help="Give it this profile's write rules.", metavar="NAME")
    ] = None,
    expires: Expires = None,
) -> Plan:
    """Make or replace a token for CI, or an agent with no person. It lasts 30 days."""
    from opscli.admin.team import plan_token

    return plan_token(access, name, group or [], profile, expires or Duration(30 * 86400))


@command(
    "team.revoke",
    effect="write",
    scope="project",
    administrative=True,
    example="opscli --write team revoke ci",
)
def revoke(access: ReadAccess, name: Name) -> Plan:
    """Shut a person or a token out, at once."""
    from opscli.admin.team import plan_revoke

    return plan_revoke(access, name)
