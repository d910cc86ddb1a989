from typing import Annotated

from typer import Argument

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan

Name = Annotated[str, Argument(help="As in keyring:NAME.", metavar="NAME")]


@command("secrets.list", scope="project", lists=True, example="opscli secrets list")
def list_(access: ReadAccess) -> Plan:
    """List the secret references, and whether each is set."""
    from opscli.admin.secrets import plan_list

    return plan_list(access)


@command(
    "secrets.set",
    effect="write",
    scope="machine",
    administrative=True,
    example="opscli --write secrets set prod-main",
)
def set_(access: ReadAccess, name: Name) -> Plan:
    """Store a secret from a hidden prompt or stdin."""
    from opscli.admin.secrets import plan_set

    return plan_set(access, name)


@command(
    "secrets.delete",
    effect="write",
    scope="machine",
    administrative=True,
    example="opscli --write secrets delete prod-main",
)
def delete(access: ReadAccess, name: Name) -> Plan:
    """Remove a secret from the keyring."""
    from opscli.admin.secrets import plan_delete

    return plan_delete(access, name)
