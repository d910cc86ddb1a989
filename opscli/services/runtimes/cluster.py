"""The runtime of services in a cluster: one patch, and the workload's controller does the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from opscli.cluster.client import Writer, reader, writer
from opscli.cluster.objects import Workload
from opscli.cluster.settling import Verdict, await_ready, await_stopped
from opscli.cluster.workloads import autoscaler_of, require_workload
from opscli.config.clusters import CLUSTER
from opscli.config.services import Service
from opscli.errors import Failed, Interrupted, Invalid, OpsError, OutcomeUnknown, Refused
from opscli.health.probe import check_probes, labelled_checks
from opscli.health.secrets import learn_all
from opscli.health.survey import survey
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.services.leases import Leases, leased
from opscli.services.log_sources import Fetched, Window
from opscli.services.runtimes.patches import Patch, patch_for
from opscli.services.runtimes.pod_logs import fetch_pod_logs
from opscli.services.steps import Change, Forecast, Outcome, ServiceStep, impossible
from opscli.wording import counted, listed

# A controller's own updates of the status make a conditional patch fail, too.
PATCH_TRIES = 20


def describe(access: ReadAccess, service: Service) -> str:
    cluster = access.env.cluster
    where = f"the namespace {cluster.namespace} of {cluster.context}" if cluster else "no cluster"
    return f"as {service.kubernetes.workload} in {where}"


def command(access: ReadAccess, service: Service, site: str, change: Change) -> str:
    workload = service.kubernetes.workload
    daemons = service.kubernetes.workload_kind == "daemonset"
    if change.verb == "reload":
        raise Invalid(
            "cannot_reload",
            f"{service.name} runs in a cluster, which has no reload.",
            f"opscli --write services restart --env {access.env.name} {service.name}",
        )
    if change.verb == "scale" and daemons:
        message = f"{workload} runs once on each of its nodes, and has no count to set."
        raise Invalid("cannot_scale", message, "It can be stopped and started.")
    if change.verb == "restart":
        return f"replace the pods of {workload}"
    if daemons:
        return f"take {workload} off its nodes" if change.stops else f"put {workload} on its nodes"
    if change.verb == "start":
        return f"scale {workload} to the count that it had"
    return f"scale {workload} to {change.count or 0}"


def narrate(
    access: ReadAccess, service: Service, sites: Sequence[str], change: Change
) -> list[str]:
    name = service.name
    if change.stops:
        return [f"All pods of {name} end. `services start` brings back as many as there were."]
    does = {
        "restart": f"The cluster replaces the pods of {name}, by the workload's own strategy.",
        "start": f"If {name} is stopped, it gets back as many pods as it had.",
        "scale": f"{name} is set to {counted(change.count or 0, 'pod')}.",
    }
    checks = listed(labelled_checks(service, access.env.name))
    passing = f" and its checks ({checks}) pass" if checks else ""
    staying = f", and that holds for {service.settle}" if service.settle else ""
    return [
        does[change.verb],
        f"It is done once every pod is ready{passing}{staying}. It fails at the first pod that "
        f"crashes or cannot start, or after {service.start_timeout} without progress.",
    ]


def foresee(access: ReadAccess, service: Service, change: Change) -> Forecast:
    client = reader(access)
    workload = require_workload(client, service.kubernetes)
    patch = patch_for(workload, autoscaler_of(client, workload), change)
    return Forecast(patch.state, patch.summary, patch.notes, patch.obstacle)


def logs(access: ReadAccess, service: Service, site: str, window: Window) -> Fetched:
    return fetch_pod_logs(access, service, window)


@contextmanager
def changing(
    access: WriteAccess, steps: Sequence[ServiceStep], change: Change
) -> Iterator[Callable[[ServiceStep], Outcome]]:
    client = writer(access)
    for step in steps:
        _planned(client, step, change)
    with leased(client, [step.service for step in steps], f"services {change.verb}") as leases:
        yield partial(_run, client, leases, change)


def prove(
    client: Writer,
    service: Service,
    changed: Workload,
    *,
    settle: bool = True,
    replaces: bool = True,
) -> Verdict:
    """Waits until its pods are ready and its checks pass, and then for `settle`."""
    access = client.access
    probes = check_probes(access, service, None)

    def failing_checks() -> str:
        failing = [each for each in survey(access, probes) if not each.passing]
        return "; ".join(f"{each.check}: {each.detail}" for each in failing[:3])

    learn_all(access)
    return await_ready(client, service, changed, failing_checks, settle=settle, replaces=replaces)


def _planned(client: Writer, step: ServiceStep, change: Change) -> tuple[Workload, Patch]:
    workload = require_workload(client, step.service.kubernetes)
    patch = patch_for(workload, autoscaler_of(client, workload), change)
    if step.state not in (None, patch.state):
        raise Refused(
            "stale_plan",
            f"{workload} was changed after this plan was made.",
            "Run it with --dry-run again, and use the command that it prints.",
        )
    if patch.obstacle:
        raise impossible(client.access, change, step.service.name, CLUSTER, patch.obstacle)
    return workload, patch


def _send(client: Writer, step: ServiceStep, change: Change) -> tuple[Workload, Patch]:
    """The patch applies only to the very object that it was worked out from."""
    for _ in range(PATCH_TRIES):
        workload, patch = _planned(client, step, change)
        try:
            if patch.body:
                workload = client.patch(type(workload), workload.name, patch.body)
        except Failed as error:
            if error.code != "conflict":
                raise
        else:
            return workload, patch
    raise Failed("conflict", f"{workload} keeps being changed by others.", "Run it again.")


def _run(client: Writer, leases: Leases, change: Change, step: ServiceStep) -> Outcome:
    try:
        leases.require()
        workload, patch = _send(client, step, change)
    except OutcomeUnknown as error:
        return Outcome("unknown", error.message)
    except OpsError as error:
        return Outcome("failed", error.message, touched=False, error=error)
    for note in patch.notes:
        client.access.warn(note)
    touched = bool(patch.body)
    try:
        if change.stops:
            verdict = await_stopped(client, step.service, workload)
        else:
            verdict = prove(
                client,
                step.service,
                workload,
                settle=touched or not workload.rolled_out,
                replaces=change.verb == "restart",
            )
    except Interrupted as error:
        return Outcome("unknown", error.message, touched)
    if verdict.result == "done":
        return (
            Outcome("done", verdict.detail)
            if touched
            else Outcome("unchanged", patch.summary, False)
        )
    if verdict.result != "failed":
        return Outcome("unknown", verdict.detail, touched)
    stands = f". The change ({patch.summary}) stays in place" if touched else ""
    return Outcome("failed", verdict.detail + stands, touched)
