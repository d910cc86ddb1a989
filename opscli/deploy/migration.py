"""The migration: it outlives its connection, and its outcome is read back, never guessed."""

from contextlib import suppress

from opscli.deploy import scripts
from opscli.deploy.deployment import Group
from opscli.deploy.fleet import survey_site
from opscli.deploy.journal import Migration
from opscli.deploy.worksite import StepFailed, Worksite
from opscli.errors import OpsError, OutcomeUnknown
from opscli.health.secrets import learn_all
from opscli.hosts.command import HostCommand
from opscli.hosts.deadline import Deadline
from opscli.hosts.shell import OUTPUT_BYTES, shell_for
from opscli.services.lock_holders import MIGRATE


def migrate(work: Worksite, release: str) -> tuple[Migration, StepFailed | None]:
    """The outcome as the host recorded it, and the failure unless it was applied."""
    run, site, timeout = work.access.id, work.site, work.deployment.settings.hook_timeout
    started = Migration(run=run, state="unknown")
    opening = started.line().removesuffix('"unknown"}')
    hooks = [work.script_of(hook, release) for hook in site.hooks["migrate"]]
    detached = work.guarded(
        MIGRATE,
        [
            ("clear_log",),
            ("note", started.line()),
            ("flush",),
            ("migrate", opening, scripts.folder_of(release), *hooks),
        ],
    )
    patience = Deadline(timeout)
    try:
        # A command that streams its stdin is not killed at the deadline: half a migration is
        # worse than a slow one.
        calls = [("detach", detached)]
        work.run(MIGRATE, calls, release=release, timeout=timeout, stdin=iter(()))
    except StepFailed as failure:
        return _read_back(work, failure, patience)
    return Migration(run=run, state="applied", status=0), None


def _read_back(
    work: Worksite, failure: StepFailed, patience: Deadline
) -> tuple[Migration, StepFailed | None]:
    access, site = work.access, work.site
    outcome = Migration(run=access.id, state="unknown")
    never = Migration(run=access.id, state="not_started")
    if failure.__cause__ and not isinstance(failure.__cause__, OutcomeUnknown):
        return never, failure
    with suppress(OpsError):
        work.lock.await_steps(work.deployment.service, site.host, patience.left)
        records = survey_site(access, site).records
        own = [each for each in records if isinstance(each, Migration) and each.run == access.id]
        if not own:
            # After a lost connection it could yet start, and only the next lock holder can tell.
            return outcome if failure.__cause__ else never, failure
        outcome = own[-1]
        if outcome.state == "applied":
            return outcome, None
        log = HostCommand(
            effect="read", script=scripts.MIGRATION_LOG, argv=(site.path,), keep="tail"
        )
        learn_all(access)
        printed = shell_for(access, site.host).run(log).tail(40, OUTPUT_BYTES)
        if outcome.status:
            failure = StepFailed(site, MIGRATE, f"it exited {outcome.status}")
        failure.output = printed
    return outcome, failure


def outcome_unknown(deployment: Group, release: str, host: str | None) -> OutcomeUnknown:
    return migration_unknown(deployment, f"{release} on {host}", "No host was switched.")


def migration_unknown(deployment: Group, which: str, aftermath: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        "migration_unknown",
        f"The migration of {which} has no known outcome, and is never run again on a guess. "
        f"{aftermath}",
        f"See whether it has ended: {deployment.command('status')}. If so, run the deploy again. "
        f"If it is still unknown, look at the database, then run {how_to_resolve(deployment)}.",
    )


def how_to_resolve(deployment: Group) -> str:
    resolve = deployment.command("resolve", "--migration")
    return f"`{resolve} applied` to go on without it, or `{resolve} not-applied` to run it again"
