"""Runs a deploy or a rollback under the lock, and turns the hosts back if it fails."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from opscli.deploy.archive import Archive
from opscli.deploy.deployment import Site
from opscli.deploy.fleet import Fleet, survey_fleet
from opscli.deploy.journal import RECHECK, Begin, End, Ending, Migration, Record
from opscli.deploy.migration import migrate, outcome_unknown
from opscli.deploy.narration import NOT_REVERSED, failure_headline, last_lines
from opscli.deploy.order import Assessment, Order, assess
from opscli.deploy.preview import Preview
from opscli.deploy.schedule import litter, prunable, waves_of
from opscli.deploy.worksite import StepFailed, Worksite
from opscli.errors import Failed, Interrupted, Invalid, OpsError, OutcomeUnknown, Unreachable
from opscli.health.secrets import learn_all
from opscli.hosts.fanout import fan_out
from opscli.safety.access import WriteAccess
from opscli.safety.plan import Result
from opscli.services.lock import Lock, locked, signature
from opscli.services.lock_scripts import LOST_MESSAGE
from opscli.services.logs import tail
from opscli.services.watchlist import Watchlist
from opscli.wording import listed, shortened, timestamp

# How long a step that lost its connection may run on before its host is given up.
_STRAGGLER_SECONDS = 60


def carry_out(order: Order, shown: Preview | None, access: WriteAccess) -> Result:
    """Without `shown`, no one has seen or pinned the steps, and the hosts decide them."""
    deployment = order.deployment
    places = [(deployment.service, site.host) for site in deployment.sites]
    rollout = None
    try:
        archive = order.archive(access)
        with locked(access, places, order.action) as lock:
            if lock.twins:
                raise Invalid(
                    "shared_deploy_path",
                    f"{lock.twins[0]} has the same deploy folder as another of these hosts.",
                    'Give each its own, such as path = "/srv/{{host}}/app".',
                )
            fleet = survey_fleet(access, deployment).whole()
            found = assess(access, order, archive, fleet)
            for obstacle in found.obstacles:
                raise obstacle
            if shown:
                found = shown.confirmed(Preview(fleet, found))
            rollout = Rollout(access, order, lock, archive, fleet, found)
            return rollout.run()
    except KeyboardInterrupt:
        if rollout is None:
            raise Interrupted(
                "interrupted", "Interrupted. Nothing changed.", "Run it again."
            ) from None
        raise rollout.interruption() from None


class Rollout:
    def __init__(
        self,
        access: WriteAccess,
        order: Order,
        lock: Lock,
        archive: Archive | None,
        fleet: Fleet,
        found: Assessment,
    ) -> None:
        self._access, self._order, self._lock = access, order, lock
        self._archive, self._fleet, self._found = archive, fleet, found
        self._deployment, self._schedule = order.deployment, found.schedule
        self._release = found.schedule.release
        self._works = {
            site: Worksite(access, lock, order.deployment, site, fleet.last_good(site.name))
            for site in order.deployment.sites
        }
        self._migration: Migration | None = None
        self._rolling = False
        self._watchlist = Watchlist(access)
        self._not_returned: set[str] = set()
        self._relapsed: dict[Site, StepFailed] = {}

    def run(self) -> Result:
        if self._found.unchanged:
            return self._success("unchanged", "is already live and healthy")
        try:
            self._stage()
            if self._schedule.migrates:
                self._migrate()
            self._roll()
        except StepFailed as failure:
            return self._halt(failure)
        self._finish()
        done = "deployed" if self._order.action == "deploy" else "rolled_back"
        return self._success(done, "is live")

    def interruption(self) -> OpsError:
        deployment = self._deployment
        if self._migration and self._migration.state == "unknown":
            return outcome_unknown(deployment, self._release, deployment.migrator.name)
        switched = [work.site.name for work in self._works.values() if work.out_of_service]
        doubt = f" {listed(switched)} may be out of service." if switched else ""
        undoable = self._order.action == "deploy" and self._fleet.history.verified()
        undo = f", or `{deployment.command('rollback')}` to undo it" if undoable else ""
        return (OutcomeUnknown if self._rolling else Interrupted)(
            "interrupted",
            f"The {self._order.action} of {self._release} was interrupted.{doubt}",
            f"Run the same command to finish it{undo}. "
            f"What each host runs: {deployment.command('status')}",
        )

    def _stage(self) -> None:
        order, archive, latest = self._order, self._archive, self._fleet.history.latest
        signed = signature(self._access)
        begin = Begin(
            run=self._access.id,
            number=latest.begin.number + 1 if latest else 1,
            action=order.action,
            release=self._release,
            replaces=self._found.replaces,
            at=timestamp(time.time()),
            by=signed["by"],
            reason=signed["reason"],
            digest=archive.digest if archive else None,
            commit=archive.commit if archive else None,
            skipped=tuple(self._deployment.skipped),
            ignored=tuple(order.ignored),
            migrates_on=self._deployment.migrator.name if self._schedule.migrates else None,
            migrated=self._fleet.history.has_migrated(self._release),
            uploads=tuple(site.name for site in self._schedule.uploads),
            moves=tuple(site.name for site in self._schedule.moves),
        )

        def stage(work: Worksite) -> None:
            record = replace(begin, fallback=work.previous)
            if archive and work.site in self._schedule.uploads:
                work.upload(archive, record, litter(self._fleet, work.site.name))
            else:
                work.note(record)
            work.show("ready" if work.site in self._schedule.moves else f"serving {self._release}")

        try:
            self._on(self._works, stage)
        finally:  # a missing file is a likely reason for `prepare` to fail
            self._warn_of_missing()

    def _warn_of_missing(self) -> None:
        works = self._works.values()
        for name in dict.fromkeys(name for work in works for name in work.missing):
            hosts = listed((work.site.name for work in works if name in work.missing), 6)
            self._access.warn(f"shared/{name} does not exist on {hosts}, so its link is broken.")

    def _migrate(self) -> None:
        migrator = self._works[self._deployment.migrator]
        self._migration = Migration(run=self._access.id, state="unknown")
        self._migration, failure = migrate(migrator, self._release)
        if failure:
            raise failure
        migrator.show("migrated")
        # The others learn of it too, in case that host is skipped next time.
        record = self._migration
        self._on(
            [site for site in self._works if site is not migrator.site],
            lambda work: work.note(record),
        )

    def _roll(self) -> None:
        self._rolling = True
        for site in self._works.keys() - self._schedule.moves:
            for service in site.services:
                waived = self._found.waived[site.name][service.name]
                self._watchlist.add(service, site.host, None, waived)
        self._require_still_healthy()
        for wave in self._schedule.waves:
            self._on(wave.sites, self._move)
            self._require_still_healthy()

    def _require_still_healthy(self) -> None:
        self._relapsed = self._recheck()
        for failure in self._relapsed.values():
            raise failure

    def _recheck(self) -> dict[Site, StepFailed]:
        sites = {site.name: site for site in self._works}
        return {
            sites[host]: StepFailed(sites[host], f"{RECHECK} {name}", outcome.detail, service=name)
            for (name, host), outcome in reversed(self._watchlist.relapses().items())
        }

    def _move(self, work: Worksite) -> None:
        work.drain(self._release)
        work.switch(self._release)
        work.restart(self._found.waived[work.site.name], self._watchlist)
        work.undrain(self._release)

    def _finish(self) -> None:
        end, keep = self._end("done"), self._deployment.settings.keep

        def finish(work: Worksite) -> None:
            work.prune(prunable(self._fleet, work.site.name, self._schedule, keep), first=end)

        for outcome in fan_out(self._works.values(), finish):
            if outcome.error:
                self._access.warn(f"Every host serves the release, but {outcome.error.message}")

    def _halt(self, failure: StepFailed) -> Result:
        deployment, migration = self._deployment, self._migration
        facts = self._facts_of(failure)
        if migration and migration.state == "unknown":
            # No end is recorded: the run is not over until the migration's outcome is known.
            error = outcome_unknown(deployment, self._release, deployment.migrator.name)
            return self._report("unknown", facts, error, survey_fleet(self._access, deployment))
        if not failure.cut_off and self._lock.is_lost(deployment.service, failure.site.host):
            failure.code = "lock_lost"
            failure.message = f"{failure.step} failed on {failure.site.name}: {LOST_MESSAGE}."
        stuck = self._turn_back() if self._rolling and failure.code != "lock_lost" else {}
        self._not_returned = {site.name for site in stuck}
        returned = self._rolling and failure.code != "lock_lost" and not stuck
        # Of a rollback, that word would claim success.
        undone = returned and self._order.action == "deploy"
        ending: Ending = "rolled_back" if undone else "failed"
        records: list[Record] = [self._end(ending, failure.step)]
        if self._schedule.migrates:
            records.insert(0, migration or Migration(run=self._access.id, state="not_started"))
        fan_out(self._works.values(), lambda work: work.note(*records))

        now = survey_fleet(self._access, deployment)
        sentences = [failure.message, self._aftermath(returned, stuck)]
        if self._summary(ending).get("migration", "not_started") != "not_started":
            sentences.append(f"{NOT_REVERSED}.")
        lost = [site.name for site in stuck if site.name in now.errors]
        if self._archive and self._archive.layout_warning and not failure.cut_off:
            self._access.warn(self._archive.layout_warning)
        kind: type[OpsError] = OutcomeUnknown if lost else Failed
        if failure.cut_off and not (self._rolling or migration):
            kind = Unreachable
        code, hint = "rolled_back" if undone else failure.code, self._advice(bool(stuck))
        facts["not_returned"] = {site.name: why for site, why in list(stuck.items())[:10]}
        return self._report(ending, facts, kind(code, " ".join(sentences), hint), now)

    @property
    def _is_first(self) -> bool:
        return not any(work.previous for work in self._works.values())

    def _aftermath(self, returned: bool, stuck: dict[Site, str]) -> str:
        nothing = " This is a first deploy, so there is nothing to return to." * self._is_first
        switched = [site for site, work in self._works.items() if work.switched]
        if not self._rolling or (returned and not switched):
            return f"No host was switched.{nothing}"
        if not (returned or stuck):
            return "Whoever has the lock now decides what the hosts run."
        names = listed((site.name for site in stuck), 5)
        if self._is_first:
            return f"The rollout left {names} as it was at the failure.{nothing}"
        state = "running, though some checks were ignored" if self._found.waives else "healthy"
        back = f"switched host is back on its last good release, and {state}."
        if returned:
            return f"Every {back}"
        others = f" Every other {back}" * any(site not in stuck for site in switched)
        why = next(iter(stuck.values())).rstrip(".")
        return f"{names} may be out of service, since turning back failed too: {why}.{others}"

    def _advice(self, stuck: bool) -> str:
        deployment, down = self._deployment, self._found.needs_down
        cause = f"{listed(down)}, which it may need in order to start," if down else "the cause"
        again = f"Mend {cause} and run it again"
        good, *others = {work.previous for work in self._works.values()}
        if stuck and good and not others and good in self._fleet.history.verified():
            return f"{again}, or undo it: {deployment.command('rollback', '--to', good)}"
        return f"{again}."

    def _turn_back(self) -> dict[Site, str]:
        """Goes on past failures. Gives the hosts that are not back in service, and why."""
        surveys = self._fleet.surveys
        stranded = [
            site.name
            for site, work in self._works.items()
            if work.out_of_service or (surveys[site.name].mid_move and not work.switched)
        ]
        away = [
            site
            for site, work in self._works.items()
            if work.switched
            or site.name in stranded
            or site in self._relapsed
            or surveys[site.name].whole_release != work.previous
        ]
        # First restore what is out of service, so that capacity never falls further.
        first = [site for site in away if site.name in stranded or site in self._relapsed]
        rest = waves_of(self._deployment, [site for site in away if site not in first])
        stuck = {}
        self._watchlist.clear()
        for sites in (first, *(wave.sites for wave in rest)):
            for outcome in fan_out(sites, lambda site: self._return(site, site.name in stranded)):
                if why := outcome.error.message if outcome.error else outcome.value:
                    stuck[outcome.item] = shortened(why, 300)
        relapsed = {site: shortened(each.message, 300) for site, each in self._recheck().items()}
        return relapsed | stuck

    def _return(self, site: Site, drained: bool) -> str | None:
        work, before = self._works[site], self._fleet.surveys[site.name]
        good = work.previous
        if not self._lock.await_steps(self._deployment.service, site.host, _STRAGGLER_SECONDS):
            return "a step that lost its connection is still running there"
        if good is None:
            return "this was its first deploy, so there is nothing to return to"
        if work.switched or not before.serves(good):
            if not drained:
                with suppress(StepFailed):  # a broken drain must not keep a bad release live
                    work.drain(good)
            work.switch(good)
            work.restart(self._found.waived[site.name], self._watchlist)
        elif site in self._relapsed:
            return "it is unhealthy on its last good release, and this run had not changed it"
        work.undrain(good)
        return None

    def _facts_of(self, failure: StepFailed) -> dict[str, Any]:
        """Taken before turning back, while the end of the log is still the failed release's."""
        access, site = self._access, failure.site
        learn_all(access)
        output = access.secrets.redact(failure.output).splitlines()
        failed = {"host": site.name, "step": failure.step, "output": last_lines(output)}
        if failure.service:
            service = access.env.services[failure.service]
            failed["log"] = last_lines(tail(access, service, site.host))
        return {"failed": failed}

    def _end(self, result: Ending, step: str | None = None) -> End:
        at, verified = timestamp(time.time()), not self._found.waives
        return End(run=self._access.id, result=result, at=at, step=step, verified=verified)

    def _on(self, sites: Iterable[Site], do: Callable[[Worksite], None]) -> None:
        for outcome in fan_out([self._works[site] for site in sites], do):
            outcome.unwrap()

    def _success(self, result: str, state: str) -> Result:
        deployment, release = self._deployment, self._release
        hosts = [
            {"host": site.name, "release": release, "state": "serving"} for site in self._works
        ]
        data = self._summary(result) | {"changed": result != "unchanged"}
        if self._order.action == "rollback" and deployment.settings.migrate:
            data["note"] = f"{NOT_REVERSED}."
        if deployment.skipped:
            self._access.warn(
                f"Skipped {listed(deployment.skipped)}, which may run another release."
            )
        headline = f"{deployment.name} {release} {state} on {listed(deployment.host_names, 6)}."
        return Result(data | {"hosts": hosts}, "hosts", headline, audit=data)

    def _report(self, result: str, facts: dict[str, Any], error: OpsError, now: Fleet) -> Result:
        rows = [now.row(name) for name in self._deployment.host_names]
        for row in rows:  # the journal knows only that it was healthy once
            if row["state"] == "serving" and row["host"] in self._not_returned:
                row["state"] = "unhealthy"
        rows.sort(key=lambda row: row["state"] == "serving")
        summary = self._summary(result)
        data = summary | {key: value for key, value in facts.items() if value} | {"hosts": rows}
        headline = failure_headline(
            self._order.action, self._deployment.name, self._release, result
        )
        return Result(data, "hosts", headline, failure=error, audit=summary)

    def _summary(self, result: str) -> dict[str, Any]:
        summary = {
            "service": self._deployment.name,
            "result": result,
            "release": self._release,
            "replaces": self._found.replaces,
        }
        if self._archive:
            summary["digest"] = self._archive.digest
            if self._deployment.settings.migrate:
                earlier = "not_started" if self._schedule.migrates else "applied_earlier"
                summary["migration"] = self._migration.state if self._migration else earlier
        return summary
