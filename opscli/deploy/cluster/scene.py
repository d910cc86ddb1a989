"""What the cluster says about a group now."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from opscli.cluster.client import Reader
from opscli.deploy.cluster.history import History, MigrationOutcome, Release, Run, read_history
from opscli.deploy.cluster.migration import look_at
from opscli.deploy.cluster.templates import Member, member_of
from opscli.deploy.deployment import Group


@dataclass(frozen=True)
class Scene:
    members: Sequence[Member]  # in dependency order
    main: Member
    history: History  # with what a Job has to say about a migration that nobody saw end
    # Of the migration that is still in doubt: `not_started` if its Job has yet to start it.
    pending: MigrationOutcome | None = None

    @property
    def present(self) -> Release:
        versions = {str(each.workload): each.version for each in self.members}
        return Release(self.main.version.image, versions)

    @property
    def serves(self) -> bool:
        return all(each.serves for each in self.members)

    def stands_on(self, *releases: Release) -> bool:
        """Each workload is as one of these has it."""
        return all(
            any(release.workloads.get(name) == version for release in releases)
            for name, version in self.present.workloads.items()
        )

    @property
    def open_run(self) -> Run | None:
        """The unfinished run, unless someone else has changed a workload since."""
        run = self.history.unfinished
        return run if run and self.stands_on(run.found, run.target, run.fallback) else None


def survey_scene(client: Reader, group: Group) -> Scene:
    members = [member_of(client, service) for service in group.services]
    main = next((each for each in members if each.name == group.name), members[0])
    history = read_history(client, main.service.kubernetes.record_name, main.container)
    doubt = history.in_doubt
    if doubt is None:
        return Scene(members, main, history)
    seen = look_at(client, doubt.job) if doubt.job else None
    if seen and seen.final and seen.outcome not in ("unknown", "running"):
        return Scene(members, main, history.with_run(replace(doubt, migration=seen.outcome)))
    return Scene(members, main, history, seen.outcome if seen else "unknown")
