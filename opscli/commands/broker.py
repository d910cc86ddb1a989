from typing import Annotated

from typer import Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("broker.status", scope="machine", example="opscli broker status")
def status(access: ReadAccess) -> Plan:
    """Show the broker, or each of this user's helpers, with its workers."""
    from opscli.broker.control import plan_status

    return plan_status(access)


@command("broker.stop", effect="write", scope="machine", example="opscli --write broker stop")
def stop(access: ReadAccess) -> Plan:
    """Stop the broker, or all of this user's helpers; running calls finish."""
    from opscli.broker.control import plan_stop

    return plan_stop(access)


@command(
    "broker.serve",
    effect="write",
    scope="machine",
    administrative=True,
    example="opscli --write broker serve --socket /run/opscli/broker.sock --group opscli-users",
)
def serve(
    access: ReadAccess,
    socket: Annotated[str, Option(help="Where to listen.", metavar="PATH")],
    group: Annotated[
        str | None, Option(help="Let only this group connect.", metavar="NAME")
    ] = None,
) -> Plan:
    """Serve this account's project to other accounts, keeping its secrets from them."""
    from opscli.broker.service import plan_serve

    return plan_serve(access, socket, group)
