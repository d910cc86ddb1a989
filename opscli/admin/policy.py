"""`policy show`, `policy diff` and `policy trust`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from opscli.admin.rights_changes import described, rights_changes
from opscli.config.location import Location
from opscli.errors import Invalid, Refused
from opscli.safety import trust
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading
from opscli.safety.project import Snapshot, read_live, read_settings
from opscli.wording import counted


def plan_show(access: ReadAccess) -> Plan:
    def show(access: ReadAccess) -> Result:
        project, manifest = access.project, access.project.manifest
        names = [access.options.env] if access.options.env else project.inventory.env
        environments = {name: project.environment(name).policy for name in names}
        policies = {
            name: _without_empty(msgspec.to_builtins(project.snapshot.policies[name], enc_hook=str))
            for name in environments.values()
        }
        return Result(
            {
                "project": project.name,
                "trusted_at": manifest.trusted_at,
                "trusted_by": manifest.trusted_by,
                "profile": manifest.profile,
                "drifted": project.drifted,
                "environments": environments,
                "policies": policies,
            }
        )

    return reading("Read the trusted policy", "policy", show)


def _without_empty(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kept = {key: each for key, each in value.items() if each not in (None, (), [], {})}
    return {key: _without_empty(each) for key, each in kept.items() if key != "version"}


def plan_diff(access: ReadAccess) -> Plan:
    def diff(access: ReadAccess) -> Result:
        location, project = access.location, access.trusted
        old = project.snapshot.files if project else {}
        rights = []
        try:
            snapshot = trust.take_snapshot(location, None)
            profile = project.manifest.profile if project else None
            new, rights = (
                snapshot.files,
                _rights(access, location, replace(snapshot, profile=profile)),
            )
        except Invalid as fault:
            access.warn(f"These files cannot be trusted as they are. {fault.message}")
            live = {name: read_live(location, name) for name in old}
            new = {name: content for name, content in live.items() if content is not None}
            new |= (
                {} if project and location.config.name not in new else read_settings(location).files
            )
        changes = trust.changes(location, old, new, show_all=False)
        headline = f"{counted(len(changes), 'file')} not trusted." if changes else "No changes."
        data = {"trusted": project is not None, "drifted": bool(changes), "changes": changes}
        text = list(_lines(changes, rights))
        return Result(data | {"rights": rights}, listing="changes", headline=headline, text=text)

    return reading("Compare the files with the trusted snapshot", "policy", diff)


def plan_trust(access: ReadAccess, yes: bool, profile: str | None) -> Plan:
    location = access.location
    snapshot = trust.take_snapshot(location, profile)
    for warning in trust.check_patterns(snapshot, access.commands):
        access.warn(warning)
    changes = _changes(access, location, snapshot, show_all=False)
    rights = _rights(access, location, snapshot)

    def run(access: WriteAccess) -> Result:
        from opscli.agents.check import stale_installations

        if not yes and not access.caller.has_terminal:
            raise Refused(
                "terminal_required",
                "Trusting these files takes a person at a terminal, or --yes.",
                "Have a person run: opscli --write policy trust",
            )
        if not yes and not offer_trust(access, location, snapshot):
            raise Refused("not_confirmed", "The files were not trusted.", "opscli policy diff")
        trust.store(access, location, snapshot)
        if access.trusted and (earlier := access.trusted.manifest.profile) and not profile:
            access.warn(
                f"The profile {earlier} no longer applies here. To keep it: --profile {earlier}"
            )
        for host in stale_installations(access, snapshot):
            access.warn(
                f"The rules installed for {host} are stale. "
                f"Run: opscli --write agent install --host {host}"
            )
        changed = [change["file"] for change in changes]
        data = {"trusted": sorted(snapshot.files), "changed": changed, "profile": profile}
        headline = f"Trusted {counted(len(snapshot.files), 'file')}."
        return Result(
            data | {"rights": rights},
            headline=headline,
            text=list(described(rights)) if yes else [],
            audit={"digest": snapshot.digest, **data},
        )

    return WritePlan(
        steps=[Step(f"Trust {name}", name, "write") for name in sorted(snapshot.files)],
        because="Trusting files decides what opscli may do",
        identity={"digest": snapshot.digest},
        details={"changes": changes, "rights": rights},
        run=run,
    )


def offer_trust(access: ReadAccess, location: Location, snapshot: Snapshot) -> bool:
    """Shows a person what would change, and asks."""
    changes = _changes(access, location, snapshot, show_all=True)
    lines = list(_lines(changes, _rights(access, location, snapshot))) or ["No file changed."]
    before = access.trusted.manifest.profile if access.trusted else None
    if snapshot.profile != before:
        lines.append(
            f"The profile changes from {before or 'none'} to {snapshot.profile or 'none'}."
        )
    headline = "These files say which commands run on which hosts, and where passwords go."
    answer = access.display.ask(Result(headline=headline, text=lines), "Trust them? [y/N] ")
    return answer.strip().lower() in ("y", "yes")


def _changes(
    access: ReadAccess, location: Location, snapshot: Snapshot, *, show_all: bool
) -> list[dict[str, Any]]:
    old = _trusted_at(access, location)
    before, after = old.files if old else {}, snapshot.files
    if show_all:
        before, after = (trust.without_credentials(location, snapshot, x) for x in (before, after))
    return trust.changes(location, before, after, show_all=show_all)


def _rights(access: ReadAccess, location: Location, snapshot: Snapshot) -> list[dict[str, Any]]:
    return rights_changes(_trusted_at(access, location), snapshot, access.commands)


def _trusted_at(access: ReadAccess, location: Location) -> Snapshot | None:
    project = access.trusted
    return project.snapshot if project and project.location == location else None


def _lines(changes: Sequence[dict[str, Any]], rights: Sequence[dict[str, Any]]) -> Iterator[str]:
    for change in changes:
        yield f"== {change['file']} ({change['change']})"
        yield from change["diff"]
    if rights:
        yield "== What may be done"
        yield from described(rights)
