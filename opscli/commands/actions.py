from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan

Name = Annotated[str, Argument(help="The action, from actions list.", metavar="NAME")]


@command("actions.list", lists=True, example="opscli actions list --env prod")
def list_(access: ReadAccess) -> Plan:
    """List the environment's actions, with their parameters."""
    from opscli.actions.catalogue import plan_list

    return plan_list(access)


@command("actions.show", targets=("action", "name"), example="opscli actions show clear-cache")
def show(access: ReadAccess, name: Name) -> Plan:
    """Show what an action does, what it takes and how to run it."""
    from opscli.actions.catalogue import plan_show

    return plan_show(access, name)


@command(
    "actions.run",
    effect="either",
    targets=("action", "name"),
    lists=True,
    example="opscli actions run --env prod find-order id=42",
)
def run(
    access: ReadAccess,
    name: Name,
    params: Annotated[
        list[str] | None, Argument(help="The action's parameters.", metavar="KEY=VALUE...")
    ] = None,
    host: Annotated[
        list[str] | None, Option(help="Only this host of the role. Repeatable.", metavar="NAME")
    ] = None,
) -> Plan:
    """Run an action. One that is declared a write needs --write."""
    from opscli.actions.run import plan_run

    return plan_run(access, name, params or [], host or [])
