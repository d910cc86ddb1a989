"""Runs a deploy or a rollback under the lease, and turns the workloads back if it fails."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from opscli.cluster.client import Writer, writer
from opscli.cluster.objects import Workload
from opscli.cluster.settling import Verdict
from opscli.config.clusters import CLUSTER
from opscli.config.services import Service
from opscli.deploy.cluster import migration
from opscli.deploy.cluster.course import Course, chart, require_unowned
from opscli.deploy.cluster.history import MIGRATE, ROLL, Release, Run
from opscli.deploy.cluster.job_spec import job_for, job_name
from opscli.deploy.cluster.narration import notes_on
from opscli.deploy.cluster.pod_output import last_output
from opscli.deploy.cluster.scene import survey_scene
from opscli.deploy.cluster.status import row_of
from opscli.deploy.cluster.templates import Member, member_of
from opscli.deploy.deployment import Group
from opscli.deploy.journal import RECHECK, Ending
from opscli.deploy.migration import migration_unknown
from opscli.deploy.narration import NOT_REVERSED, failure_headline, last_lines
from opscli.deploy.order import stale
from opscli.deploy.request import Request
from opscli.errors import BadCredentials, Failed, Interrupted, OpsError, OutcomeUnknown, Unreachable
from opscli.health.probe import labelled_checks
from opscli.hosts.deadline import pause
from opscli.safety.access import WriteAccess
from opscli.safety.plan import Result
from opscli.services.leases import Leases, leased
from opscli.services.lock import signature
from opscli.services.logs import tail
from opscli.services.runtimes.cluster import PATCH_TRIES, prove
from opscli.wording import listed, timestamp

_CHANGED = "superseded"


def carry_out(group: Group, request: Request, shown: Course | None, access: WriteAccess) -> Result:
    """Without `shown`, no one has seen or pinned the steps, and the cluster decides them."""
    client, rollout = writer(access), None
    try:
        require_unowned([member_of(client, service) for service in group.services])
        with leased(client, group.services, request.action) as leases:
            course = chart(client, group, request, survey_scene(client, group))
            if shown:
                course.require_as_shown(shown)
            for obstacle in course.obstacles:
                raise obstacle
            rollout = _Rollout(client, leases, group, request, course)
            return rollout.run()
    except (KeyboardInterrupt, Interrupted):
        if rollout is None:
            message = "Interrupted. Nothing changed."
            raise Interrupted("interrupted", message, "Run it again.") from None
        raise rollout.left_open("interrupted", "It was interrupted.", Interrupted) from None


@dataclass
class _Halt(Exception):
    """A step failed in a known way."""

    step: str
    why: str
    code: str = "deploy_failed"
    facts: Mapping[str, Any] = field(default_factory=dict)


class _Rollout:
    def __init__(
        self, client: Writer, leases: Leases, group: Group, request: Request, course: Course
    ) -> None:
        self._client, self._access, self._leases = client, client.access, leases
        self._group, self._course = group, course
        self._history = course.scene.history
        self._at = dict(course.scene.present.workloads)  # as this run found or left each
        self._rolling = False
        signed = signature(client.access)
        self._run = Run(
            id=client.access.id,
            action=request.action,
            at=timestamp(client.endpoint.now()),
            by=signed["by"],
            reason=signed["reason"],
            target=course.target,
            found=course.scene.present,
            fallback=course.fallback,
            adopts=course.adopts,
            replaces=course.replaces,
            ignored=tuple(request.ignored),
            migration="not_started" if course.migrates else None,
            job=job_name(course.scene.main, client.access.id) if course.migrates else None,
            verified=not any(course.waived.values()),
        )

    def run(self) -> Result:
        for note in notes_on(self._course):
            self._access.warn(note)
        if self._course.unchanged:
            return self._success("unchanged", "is already live and healthy")
        try:
            try:
                self._begin()
                self._discard_unstarted_jobs()
                if self._run.job:
                    self._migrate(self._run.job)
                self._roll()
            except _Halt as halt:
                return self._halt(halt)
        except OpsError as error:
            if isinstance(error, Interrupted) or not self._has_acted:
                raise
            return self._lost(error)
        self._end("done")
        return self._success(
            "deployed" if self._run.action == "deploy" else "rolled_back", "is live"
        )

    def left_open(self, code: str, why: str, harmless: type[OpsError] = OutcomeUnknown) -> OpsError:
        run, group = self._run, self._group
        undoable = run.action == "deploy" and run.fallback.image in self._history.verified()
        undo = f", or `{group.command('rollback')}` to undo it" if undoable else ""
        going = " The cluster goes on with what was begun, unwatched." if self._has_acted else ""
        return (OutcomeUnknown if self._has_acted else harmless)(
            code,
            f"The {run.action} of {run.release} is unfinished. {why}{going}",
            f"Run the same command with --wait 2m to finish it{undo}. "
            f"See: {group.command('status')}",
        )

    @property
    def _has_acted(self) -> bool:
        return self._rolling or self._run.migration not in (None, "not_started")

    def _record(self, **changes: Any) -> None:
        run = replace(self._run, **changes)
        self._leases.require()
        self._history = self._history.with_run(run).saved(self._client)
        self._run = run

    def _end(self, result: Ending, step: str | None = None) -> None:
        try:
            self._record(result=result, step=step)
        except OpsError as error:
            self._access.warn(f"The result could not be recorded. {error.message}")

    def _begin(self) -> None:
        """Settles, or takes over, the migration that an earlier run left."""
        earlier, course = self._history.in_doubt, self._course
        if earlier is None or earlier.job is None or self._run.action == "rollback":
            self._record()
        elif course.migrates and earlier.release == self._run.release:
            self._history = self._history.with_run(replace(earlier, migration=None, job=None))
            self._record(migration="unknown", job=earlier.job)
        else:
            self._leases.require()
            seen = migration.withdraw(self._client, earlier.job)
            if seen.outcome != "not_started":
                which = f"{earlier.release} in job/{earlier.job}"
                raise migration_unknown(self._group, which, "It may have started just now.")
            self._history = self._history.with_run(replace(earlier, migration="not_started"))
            self._record()

    def _discard_unstarted_jobs(self) -> None:
        """A suspended Job never expires, and holds a copy of the workload's variables."""
        for run in self._history.runs:
            unstarted = run.migration == "not_started" and run.id != self._run.id
            if unstarted and run.job and migration.discard(self._client, run.job):
                self._history = self._history.with_run(replace(run, job=None))

    def _migrate(self, name: str) -> None:
        client, group, main = self._client, self._group, self._course.scene.main
        if self._run.migration == "not_started":
            try:
                client.create(migration.Job, job_for(group, main, self._run.release, name))
            except (Failed, BadCredentials) as error:
                raise _Halt(MIGRATE, error.message) from error
            self._record(migration="unknown")
        migration.start(client, name)
        seen = migration.follow(client, main.service, name, group.settings.hook_timeout)
        if seen.outcome in ("unknown", "running"):
            aftermath = f"No pod was replaced. What is known: {seen.detail}."
            raise migration_unknown(group, f"{self._run.release} in job/{name}", aftermath)
        self._record(migration=seen.outcome)
        if seen.job and seen.job.spec.suspend:
            migration.discard(client, name)
        if seen.outcome != "applied":
            pods = [pod.name for pod in seen.pods]
            output = last_output(client, main.service, pods[-1], main.container) if pods else []
            raise _Halt(MIGRATE, seen.detail, facts={"job": name, "output": output})

    def _roll(self) -> None:
        services, proven = self._group.services, {}
        for service in services:
            step = f"{ROLL} {service.name}"
            try:
                proven[service.name] = self._put(service, self._run.target)
                self._accept_rewriting(service.kubernetes.workload)
            except (Failed, BadCredentials) as error:
                if error.code == "lock_lost":
                    raise
                raise _Halt(f"change {service.name}", error.message, error.code) from error
            self._require(step, service, self._prove(service, proven[service.name], settle=True))
        for service in services[:-1]:
            verdict = self._prove(service, proven[service.name], settle=False)
            self._require(f"{ROLL} {service.name} ({RECHECK})", service, verdict)

    def _put(self, service: Service, release: Release) -> Workload:
        """Changes only a template that is as this run found or left it."""
        name = service.kubernetes.workload
        version = release.workloads[name]
        for _ in range(PATCH_TRIES):
            try:
                member = member_of(self._client, service)
            except Unreachable:
                pause(0.5)  # a moment's outage must not leave a bad release in place
                continue
            if member.version == version:
                self._rolling, self._at[name] = True, version
                return member.workload
            if member.version != self._at[name] or member.workload.stopped:
                raise Failed(_CHANGED, f"Someone else changed {name} meanwhile.", "")
            template = member.template_for(self._client, version) or self._as_found(
                service, release
            )
            self._leases.require()
            was_rolling, self._rolling = self._rolling, True
            try:
                changed = member.put(self._client, template)
            except OutcomeUnknown:
                pause(0.2)  # the next look tells, and the patch cannot apply twice
            except OpsError as error:
                self._rolling = was_rolling
                if error.code != "conflict":
                    raise
            else:
                self._at[name] = changed.version
                return changed.workload
        raise OutcomeUnknown(
            "outcome_unknown", f"The cluster does not confirm the change of {name}.", ""
        )

    def _accept_rewriting(self, name: str) -> None:
        """An admission rule may pin a tag or name a mirror. The release is what was stored."""
        target, stored = self._run.target, self._at[name]
        if stored == target.workloads[name]:
            return
        if stored.image != target.workloads[name].image:
            self._access.warn(f"The cluster rewrote the image of {name} to {stored.image}.")
        self._record(target=replace(target, workloads=target.workloads | {name: stored}))

    def _as_found(self, service: Service, release: Release) -> dict[str, Any]:
        """For a template whose revision the cluster has pruned during this very run."""
        found = self._as_surveyed(service)
        return found.with_image(found.template, release.workloads[str(found.workload)].image)

    def _prove(self, service: Service, workload: Workload, *, settle: bool) -> Verdict:
        checks = labelled_checks(service, self._group.env).items()
        waived = self._course.waived[service.name]
        gating = tuple(check for label, check in checks if label not in waived)
        return prove(self._client, replace(service, checks=gating), workload, settle=settle)

    def _require(self, step: str, service: Service, verdict: Verdict) -> None:
        if verdict.result == "unknown":
            raise OutcomeUnknown("outcome_unknown", verdict.detail, "")
        if verdict.result == "superseded":
            raise _Halt(f"watch {service.name}", verdict.detail, _CHANGED)
        if verdict.result == "failed":
            # Read before turning back, while the failed release's pods are still there.
            log = self._log_of(service, verdict)
            causes = [str(each) for each in verdict.causes[:5]]
            raise _Halt(step, verdict.detail, facts={"output": causes, "log": log})

    def _log_of(self, service: Service, verdict: Verdict) -> list[str]:
        """The failed pod's, where one is to blame: the older pods' lines would bury it."""
        for cause in verdict.causes:
            if cause.pods:
                container = cause.container or self._as_surveyed(service).container
                return last_output(self._client, service, cause.pods[0], container)
        cluster = self._access.env.cluster
        return last_lines(tail(self._access, service, cluster)) if cluster else []

    def _as_surveyed(self, service: Service) -> Member:
        return next(each for each in self._course.scene.members if each.name == service.name)

    def _halt(self, halt: _Halt) -> Result:
        run, stuck = self._run, {}
        if halt.code == _CHANGED and not self._has_acted:
            self._end("failed", halt.step)
            raise stale(halt.why.rstrip("."))
        if isinstance(halt.__cause__, BadCredentials) and not self._has_acted:
            self._end("failed", halt.step)
            raise halt.__cause__
        turns_back = self._rolling and halt.code != _CHANGED
        if turns_back:
            stuck = self._turn_back()
        # Of a rollback, that word would claim success.
        undone = turns_back and not stuck and run.action == "deploy"
        ending: Ending = "rolled_back" if undone else "failed"
        self._end(ending, halt.step)
        if stuck:
            why = next(iter(stuck.values())).rstrip(".")
            aftermath = f"{listed(stuck)} may be out of service: {why}."
        elif turns_back:
            aftermath = f"{self._group.name} is back on {run.fallback.image}, and healthy."
        elif self._rolling:
            aftermath = "Their change is left as it is, and nothing was turned back."
        else:
            aftermath = "No pod was replaced."
        sentences = [f"The step `{halt.step}` failed: {halt.why.rstrip('.')}.", aftermath]
        if self._summary(ending).get("migration", "not_started") != "not_started":
            sentences.append(f"{NOT_REVERSED}.")
        code = "rolled_back" if undone else halt.code
        error = Failed(code, " ".join(sentences), "Mend the cause and run it again.")
        facts: dict[str, Any] = {"failed": {"host": CLUSTER, "step": halt.step, **halt.facts}}
        return self._report(ending, facts | ({"not_returned": stuck} if stuck else {}), error)

    def _turn_back(self) -> dict[str, str]:
        """Goes on past failures. Gives the services that are not back and healthy, and why."""
        run, stuck, returning = self._run, {}, []
        if run.fallback == run.target:
            return {self._group.name: "there is no other verified release to return to"}
        for service in self._group.services:
            try:
                returning.append((service, self._put(service, run.fallback)))
            except (Failed, BadCredentials) as error:
                if error.code == "lock_lost":
                    raise
                stuck[service.name] = f"turning back failed too: {error.message}"
        for service, workload in returning:
            verdict = self._prove(service, workload, settle=False)
            if verdict.result == "unknown":
                raise OutcomeUnknown("outcome_unknown", f"While turning back: {verdict.detail}", "")
            if verdict.result != "done":
                back = f"it was set back to {run.fallback.image}"
                stuck[service.name] = f"{back}, which is not healthy either ({verdict.detail})"
        return stuck

    def _lost(self, error: OpsError) -> Result:
        """No end is recorded: the same command, or whoever has the lock, takes it from here."""
        if error.code == "lock_lost":
            return self._report("failed", {}, error)
        if error.code != "migration_unknown":
            error = self.left_open("outcome_unknown", error.message)
        return self._report("unknown", {}, error)

    def _success(self, result: str, state: str) -> Result:
        group, target = self._group, self._run.target
        hosts = [
            {
                "host": CLUSTER,
                "workload": workload,
                "release": version.image,
                "state": "serving",
            }
            for workload, version in target.workloads.items()
        ]
        data = self._summary(result) | {"changed": result != "unchanged"}
        if self._run.action == "rollback" and group.settings.migrate:
            data["note"] = f"{NOT_REVERSED}."
        headline = f"{group.name} {target.image} {state} as {listed(target.workloads, 6)}."
        return Result(data | {"hosts": hosts}, "hosts", headline, audit=data)

    def _report(self, result: str, facts: dict[str, Any], error: OpsError) -> Result:
        run, rows = self._run, []
        for service in self._group.services:
            try:
                rows.append(row_of(member_of(self._client, service), self._history))
            except OpsError:
                workload = service.kubernetes.workload
                rows.append(
                    {"host": CLUSTER, "workload": workload, "release": None, "state": "unreachable"}
                )
        summary = self._summary(result)
        headline = failure_headline(run.action, self._group.name, run.release, result)
        return Result(
            summary | facts | {"hosts": rows}, "hosts", headline, failure=error, audit=summary
        )

    def _summary(self, result: str) -> dict[str, Any]:
        run = self._run
        summary = {
            "service": self._group.name,
            "result": result,
            "release": run.release,
            "replaces": run.replaces,
        }
        if run.action == "deploy" and self._group.settings.migrate:
            earlier = self._history.migrated() == run.release
            summary["migration"] = run.migration or (
                "applied_earlier" if earlier else "not_started"
            )
        return summary
