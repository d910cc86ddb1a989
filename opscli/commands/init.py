from typing import Annotated

from typer import Option

from opscli.commands.table import command
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command(
    "init",
    effect="write",
    scope="machine",
    administrative=True,
    example="opscli --write init --url postgresql://reader@db.example.com/shop --env prod",
)
def init(
    access: ReadAccess,
    demo: Annotated[bool, Option("--demo", help="A working project on SQLite.")] = False,
    url: Annotated[str | None, Option("--url", help="One real database.", metavar="URL")] = None,
    source: Annotated[
        str | None, Option("--from", help="Import .mcp.json, .env or .my.cnf.", metavar="FILE")
    ] = None,
    server: Annotated[str | None, Option(help="Import only this one.", metavar="NAME")] = None,
    db: Annotated[str | None, Option(help="What to call the database.", metavar="NAME")] = None,
    via: Annotated[str | None, Option(help="Tunnel through this SSH host.", metavar="HOST")] = None,
    cluster: Annotated[
        str | None, Option(help="Import workloads through this kubectl context.", metavar="CONTEXT")
    ] = None,
    namespace: Annotated[str | None, Option(help="From this namespace.", metavar="NAME")] = None,
) -> Plan:
    """Start a project here, or import databases or a namespace into it. Never overwrites."""
    from opscli.admin.init import plan_cluster_import, plan_init

    if cluster is not None or namespace is not None:
        if demo or url or source or server or db or via:
            raise Invalid(
                "usage", "--cluster takes only --namespace and --env.", "Drop the others."
            )
        return plan_cluster_import(access, cluster, namespace)
    return plan_init(access, demo, url, source, server, db, via)
