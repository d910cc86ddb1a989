from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan

Names = Annotated[list[str], Argument(help="The services.", metavar="NAME...")]
AnyNames = Annotated[
    list[str] | None, Argument(help="The services. By default, all.", metavar="[NAME]...")
]
Hosts = Annotated[list[str] | None, Option(help="Only this host. Repeatable.", metavar="NAME")]
WithDependents = Annotated[
    bool, Option("--with-dependents", help="Also every service that needs these.")
]


@command(
    "services.list",
    targets=("service", None),
    lists=True,
    example="opscli services list --env prod",
)
def list_(access: ReadAccess, host: Hosts = None) -> Plan:
    """List the services, their hosts and what they need."""
    from opscli.services.overview import plan_list

    return plan_list(access, host or [])


@command(
    "services.status",
    targets=("service", "names"),
    lists=True,
    example="opscli services status --env prod api",
)
def status(access: ReadAccess, names: AnyNames = None, host: Hosts = None) -> Plan:
    """Ask each host's manager, or the cluster, whether the services run."""
    from opscli.services.status import plan_status

    return plan_status(access, names or [], host or [])


@command(
    "services.logs",
    targets=("service", "name"),
    lists=True,
    example="opscli services logs --env prod api --since 15m --grep 'ERROR|Traceback'",
)
def logs(
    access: ReadAccess,
    name: Annotated[str, Argument(help="The service.", metavar="NAME")],
    host: Hosts = None,
    lines: Annotated[int, Option(help="The last N of each log.", min=1, metavar="N")] = 50,
    since: Annotated[
        str | None, Option(help="A duration such as 15m, or an ISO time.", metavar="TIME")
    ] = None,
    grep: Annotated[
        str | None, Option(help="Only lines that match, as for grep -E.", metavar="PATTERN")
    ] = None,
) -> Plan:
    """Read the end of a service's logs, with known secrets redacted."""
    from opscli.services.logs import plan_logs

    return plan_logs(access, name, host or [], lines, since, grep)


@command(
    "services.graph",
    targets=("service", None),
    extra_formats=("mermaid",),
    example="opscli services graph --format mermaid",
)
def graph(access: ReadAccess, host: Hosts = None) -> Plan:
    """Show what needs what, as a tree or with --format mermaid."""
    from opscli.services.overview import plan_graph

    return plan_graph(access, host or [])


@command(
    "services.start",
    effect="write",
    targets=("service", "names"),
    reads_as="services.status",
    example="opscli --write services start --env prod api worker",
)
def start(
    access: ReadAccess, names: Names, host: Hosts = None, with_dependents: WithDependents = False
) -> Plan:
    """Start services in dependency order, and watch each until it stays healthy."""
    from opscli.services.changes import plan_change
    from opscli.services.steps import Change

    return plan_change(access, Change("start"), names, host or [], with_dependents=with_dependents)


@command(
    "services.stop",
    effect="write",
    targets=("service", "names"),
    reads_as="services.status",
    example="opscli --write services stop --env prod api --with-dependents",
)
def stop(
    access: ReadAccess, names: Names, host: Hosts = None, with_dependents: WithDependents = False
) -> Plan:
    """Stop services, unless a running service needs them."""
    from opscli.services.changes import plan_change
    from opscli.services.steps import Change

    return plan_change(access, Change("stop"), names, host or [], with_dependents=with_dependents)


@command(
    "services.restart",
    effect="write",
    targets=("service", "names"),
    reads_as="services.status",
    example="opscli --write services restart --env prod api",
)
def restart(
    access: ReadAccess, names: Names, host: Hosts = None, with_dependents: WithDependents = False
) -> Plan:
    """Restart services host by host or pod by pod, and halt at the first that fails."""
    from opscli.services.changes import plan_change
    from opscli.services.steps import Change

    return plan_change(
        access, Change("restart"), names, host or [], with_dependents=with_dependents
    )


@command(
    "services.reload",
    effect="write",
    targets=("service", "names"),
    reads_as="services.status",
    example="opscli --write services reload --env prod api --host web1",
)
def reload(access: ReadAccess, names: Names, host: Hosts = None) -> Plan:
    """Make running services read their configuration again, host by host."""
    from opscli.services.changes import plan_change
    from opscli.services.steps import Change

    return plan_change(access, Change("reload"), names, host or [], with_dependents=False)


@command(
    "services.scale",
    effect="write",
    targets=("service", "name"),
    reads_as="services.status",
    example="opscli --write services scale --env prod api 5",
)
def scale(
    access: ReadAccess,
    name: Annotated[str, Argument(help="A service in a cluster.", metavar="NAME")],
    count: Annotated[int, Argument(help="How many pods.", min=0, max=10_000, metavar="N")],
) -> Plan:
    """Set the number of a service's pods, and watch them. Zero is judged as a stop."""
    from opscli.services.changes import plan_change
    from opscli.services.steps import Change

    return plan_change(access, Change("scale", count), [name], [], with_dependents=False)
