from typing import Annotated

from typer import Option

from opscli.commands.table import command
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("broker.status", scope="machine", example="opscli broker status")
def status(access: ReadAccess) -> Plan:
    """Show the broker, or each of this user's helpers, with its workers."""
    from opscli.broker.control import plan_status
    from opscli.team.logins import server_for

    return plan_status(access, server_for(access.caller.environ, str(access.caller.cwd)))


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
    example="opscli --write broker serve --listen 127.0.0.1:8420 --url https://ops.example.com",
)
def serve(
    access: ReadAccess,
    socket: Annotated[
        str | None, Option(help="Serve this machine's accounts here.", metavar="PATH")
    ] = None,
    group: Annotated[
        str | None, Option(help="Let only this group use the socket.", metavar="NAME")
    ] = None,
    listen: Annotated[str | None, Option(help="Serve a team here.", metavar="HOST:PORT")] = None,
    url: Annotated[
        str | None, Option("--url", help="The address that the team uses.", metavar="URL")
    ] = None,
    tls_cert: Annotated[str | None, Option(help="A PEM certificate chain.", metavar="FILE")] = None,
    tls_key: Annotated[str | None, Option(help="Its private key.", metavar="FILE")] = None,
) -> Plan:
    """Serve this account's project to a team or to other accounts, keeping its secrets."""
    if listen and not (socket or group):
        from opscli.server.serve import plan_listen

        return plan_listen(access, listen, url, tls_cert, tls_key)
    if socket and not (listen or url or tls_cert or tls_key):
        from opscli.broker.service import plan_serve

        return plan_serve(access, socket, group)
    raise Invalid(
        "usage",
        "Give either --listen, with --url and --tls-*, or --socket, with --group.",
        access.command.example,
    )
