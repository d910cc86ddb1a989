from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan

Service = Annotated[str, Argument(help="The service.", metavar="SERVICE")]
SkipHost = Annotated[
    list[str] | None, Option(help="Leave this host as it is. Repeatable.", metavar="NAME")
]
IgnoreCheck = Annotated[
    list[str] | None,
    Option(
        help="Go on although this dependency, SERVICE or SERVICE:CHECK fails. Repeatable.",
        metavar="NAME",
    ),
]
ExpectHosts = Annotated[
    str | None, Option(help="Refuse unless these are the hosts, from --dry-run.", metavar="A,B")
]
Replaces = Annotated[
    str | None, Option(help="Refuse unless this is still live, from --dry-run.", metavar="RELEASE")
]


@command(
    "deploy.status",
    targets=("service", "services"),
    lists=True,
    example="opscli deploy status --env prod",
)
def status(
    access: ReadAccess,
    services: Annotated[
        list[str] | None, Argument(help="By default, all.", metavar="[SERVICE...]")
    ] = None,
) -> Plan:
    """Show each host's release, mixed versions, locks and unfinished deploys."""
    from opscli.deploy.status import plan_status

    return plan_status(access, services or [])


@command(
    "deploy.history",
    targets=("service", "service"),
    lists=True,
    example="opscli deploy history --env prod api",
)
def history(access: ReadAccess, service: Service) -> Plan:
    """List who deployed what, when, and with what result."""
    from opscli.deploy.status import plan_history

    return plan_history(access, service)


@command(
    "deploy.run",
    effect="write",
    targets=("service", "service"),
    reads_as="deploy.status",
    example="opscli --write deploy run --env prod api --artifact dist/api.tar.gz",
)
def run(
    access: ReadAccess,
    service: Service,
    artifact: Annotated[str | None, Option(help="A tarball or a folder.", metavar="PATH")] = None,
    ref: Annotated[
        str | None, Option("--ref", help="A git commit, branch or tag.", metavar="REF")
    ] = None,
    image: Annotated[
        str | None, Option(help="The image, for a service in a cluster.", metavar="REF")
    ] = None,
    skip_host: SkipHost = None,
    ignore_check: IgnoreCheck = None,
    digest: Annotated[
        str | None, Option(help="Refuse unless the artifact has this hash.", metavar="SHA256")
    ] = None,
    expect_hosts: ExpectHosts = None,
    replaces: Replaces = None,
) -> Plan:
    """Roll out a release, gated on health. Run it again to finish an interrupted one.

    On a failure, every switched host or workload returns to its last good release. Migrations
    are not reversed. --skip-host and --ignore-check need --reason.
    """
    from opscli.deploy.deployer import deployer_of
    from opscli.deploy.request import Request

    request = Request(
        action="deploy",
        artifact=artifact,
        ref=ref,
        image=image,
        skip_hosts=skip_host or [],
        ignored=ignore_check or [],
        digest=digest,
        expect_hosts=expect_hosts,
        replaces=replaces,
    )
    return deployer_of(access, service).plan_change(access, service, request)


@command(
    "deploy.rollback",
    effect="write",
    targets=("service", "service"),
    reads_as="deploy.status",
    example="opscli --write deploy rollback --env prod api",
)
def rollback(
    access: ReadAccess,
    service: Service,
    to: Annotated[
        str | None, Option(help="Another release, from deploy history.", metavar="RELEASE")
    ] = None,
    skip_host: SkipHost = None,
    ignore_check: IgnoreCheck = None,
    expect_hosts: ExpectHosts = None,
    replaces: Replaces = None,
) -> Plan:
    """Return to the previous release that was verified healthy.

    After an interrupted deploy, that is the release which it was replacing. Migrations are not
    reversed. --skip-host and --ignore-check need --reason.
    """
    from opscli.deploy.deployer import deployer_of
    from opscli.deploy.request import Request

    request = Request(
        action="rollback",
        to=to,
        skip_hosts=skip_host or [],
        ignored=ignore_check or [],
        expect_hosts=expect_hosts,
        replaces=replaces,
    )
    return deployer_of(access, service).plan_change(access, service, request)


@command(
    "deploy.unlock",
    effect="write",
    targets=("service", "service"),
    reads_as="deploy.status",
    example="opscli --write deploy unlock --env prod api",
)
def unlock(
    access: ReadAccess,
    service: Service,
    stop_steps: Annotated[
        bool, Option("--stop-steps", help="Also kill a step that hangs. Never a migration.")
    ] = False,
) -> Plan:
    """Remove the lock of a deploy or service change whose holder is gone."""
    from opscli.deploy.deployer import deployer_of

    return deployer_of(access, service).plan_unlock(access, service, stop_steps)


@command(
    "deploy.resolve",
    effect="write",
    targets=("service", "service"),
    reads_as="deploy.status",
    example="opscli --write deploy resolve --env prod api --migration applied",
)
def resolve(
    access: ReadAccess,
    service: Service,
    migration: Annotated[
        str | None, Option(help="applied, or not-applied to have it run again.", metavar="VERDICT")
    ] = None,
    skip_host: SkipHost = None,
    run: Annotated[
        str | None, Option(help="Refuse unless it is this run's, from --dry-run.", metavar="ID")
    ] = None,
) -> Plan:
    """Settle a migration whose outcome is unknown, after looking at the database."""
    from opscli.deploy.deployer import deployer_of

    deployer = deployer_of(access, service)
    return deployer.plan_resolve(access, service, migration, run, skip_host or [])
