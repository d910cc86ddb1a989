from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command(
    "health.check",
    targets=("check", "names"),
    lists=True,
    waits=True,
    extra_formats=("nagios", "prometheus"),
    example="opscli health check --env prod",
)
def check(
    access: ReadAccess,
    names: Annotated[
        list[str] | None,
        Argument(help="Services, databases or checks. By default, all.", metavar="[NAME]..."),
    ] = None,
    host: Annotated[
        list[str] | None, Option(help="Only this host. Repeatable.", metavar="NAME")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="A live view, on a terminal.")] = False,
) -> Plan:
    """Check services, databases and checks, and name the root cause.

    Exits 0 for ok and warning, and 1 for critical and unknown. --format nagios exits 0, 1, 2 or
    3 as a monitoring plugin does; --format prometheus prints metrics.
    """
    from opscli.health.check import plan_check

    return plan_check(access, names or [], host or [], watch=watch)
