"""Taking a snapshot of a project's files, and comparing one with the last."""

import difflib
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import filter as matching

import msgspec

from opscli.config.kubeconfig_masks import fingerprint, masked_kubeconfig
from opscli.config.location import LOCAL_OVERRIDES, Location
from opscli.config.named_files import kubeconfigs, named_files
from opscli.config.secrets import is_reference
from opscli.errors import Invalid, suggest, unknown_name
from opscli.safety.access import WriteAccess
from opscli.safety.command import Command
from opscli.safety.policy import ADMIN_VERB, STRICTNESS, Policy
from opscli.safety.project import (
    NAMED_FILE_BYTES,
    Manifest,
    Snapshot,
    is_policy_file,
    parse_policy,
    read_live,
    read_settings,
    settings_files,
)
from opscli.safety.records import write_whole
from opscli.safety.redaction import redact_settings
from opscli.units import Size
from opscli.wording import timestamp

# Long enough for any call that still runs from the old snapshot to end.
OLD_SNAPSHOT_SECONDS = 7 * 86400


def take_snapshot(location: Location, profile: str | None) -> Snapshot:
    """The files as they are now. Each is read once, so what is shown is what is stored."""
    settings = replace(read_settings(location), profile=profile)
    policies = settings.policies.values()
    profiles = {name for policy in policies for name in policy.profiles}
    if profile is not None and profile not in profiles:
        raise unknown_name("profile", profile, profiles, "this project's policies")
    files = dict(settings.files)
    named = named_files(settings.inventory, location.root, _notifiers(settings)) - files.keys()
    absent = {name for name in named if not os.path.exists(location.root / name)}
    for name in named - absent:
        content = read_live(location, name)
        if content is None or len(content) > NAMED_FILE_BYTES:
            raise Invalid(
                "invalid_config",
                f"{name} cannot be read, or is over {Size(NAMED_FILE_BYTES)}.",
                "Mend it, or keep it outside the project.",
            )
        files[name] = content
    return Snapshot(settings.inventory_file, files, profile, tuple(sorted(absent)))


def _notifiers(snapshot: Snapshot) -> list[str]:
    return [
        each.removeprefix("command:")
        for policy in snapshot.policies.values()
        for each in policy.approvals.notified
        if each.startswith("command:") or not is_reference(each)
    ]


def check_patterns(snapshot: Snapshot, commands: Mapping[str, Command]) -> list[str]:
    """A mistyped pattern would guard nothing: a verb is an error, a target a warning."""
    verbs = [*commands, ADMIN_VERB]
    targets = {
        target
        for name in snapshot.inventory.env
        for kind in ("check", "action")
        for target in snapshot.environment(name).targets(kind)
    }
    warnings = []
    for file in filter(is_policy_file, snapshot.files):
        policy = parse_policy(snapshot.files[file], file)
        if not (policy.read.allow or policy.read.default):
            warnings.append(
                f"{file} allows no read. To start from a shipped policy, make its first line "
                'extends = "default" (or "production", or "read-only").'
            )
        for key, pattern in _patterns(policy):
            verb, _, target = pattern.partition(":")
            if not matching(verbs, verb):
                message = f"{file}: {key}: {pattern!r} matches no command."
                raise Invalid("invalid_config", message, suggest(verb, [*verbs, f"{verb}.*"]))
            if target and not matching(targets, target):
                warnings.append(f"{file}: {key}: {pattern!r} matches no target.")
            section, _, verdict = key.rpartition(".")
            decided = policy.decide_write(verb, [target])
            if section == "write" and decided.verdict != verdict and "raised" not in decided.rule:
                warnings.append(
                    f"{file}: {key}: {pattern!r} has no effect, since {decided.rule} is stricter."
                    + (" To loosen an inherited list, write it out." if policy.extends else "")
                )
    return warnings


def _patterns(policy: Policy) -> Iterator[tuple[str, str]]:
    sections = {"read": policy.read, "write": policy.write}
    sections |= {f"profiles.{name}.write": each.write for name, each in policy.profiles.items()}
    for section, rules in sections.items():
        for verdict in STRICTNESS:
            yield from ((f"{section}.{verdict}", each) for each in getattr(rules, verdict, ()))


def store(access: WriteAccess, location: Location, snapshot: Snapshot) -> None:
    folder = location.state_folder("trust")
    for name, content in snapshot.files.items():
        write_whole(folder / snapshot.digest / name, content, mode=0o700)
    manifest = Manifest(
        digest=snapshot.digest,
        files=tuple(snapshot.files),
        absent=snapshot.absent,
        profile=snapshot.profile,
        trusted_at=timestamp(time.time()),
        trusted_by=access.caller.user,
    )
    if access.trusted and (previous := folder / access.trusted.digest).exists():
        previous.touch()
    write_whole(folder / "current.json", msgspec.json.encode(manifest))
    for old in folder.iterdir():
        if old.is_dir() and old.stat().st_mtime < time.time() - OLD_SNAPSHOT_SECONDS:
            shutil.rmtree(old, ignore_errors=True)


def without_credentials(
    location: Location, snapshot: Snapshot, files: Mapping[str, bytes]
) -> dict[str, bytes]:
    """`files`, fit for a person's screen. What `snapshot` also runs is never masked."""
    inventory, root = snapshot.inventory, location.root
    plain = named_files(inventory, root, _notifiers(snapshot), credentials=False) | {
        *settings_files(location)
    }
    shown = dict(files)
    for name in files.keys() & named_files(inventory, root, ()) - plain:
        if root / name in kubeconfigs(inventory, root):
            shown[name] = masked_kubeconfig(files[name], root / name).encode()
        else:
            shown[name] = fingerprint(files[name]).encode()
    return shown


def changes(
    location: Location, old: Mapping[str, bytes], new: Mapping[str, bytes], *, show_all: bool
) -> list[dict[str, object]]:
    """Each file that differs, with its diff.

    Without `show_all` only the TOML files' lines are shown, or naming a file in the inventory
    would be a way to read it. With it nothing is masked either: a mask could hide a change from
    the person who is asked.
    """
    found: list[dict[str, object]] = []
    for name in sorted({*old, *new}):
        if old.get(name) == new.get(name):
            continue
        change = "added" if name not in old else "removed" if name not in new else "changed"
        settings = name in (location.config.name, LOCAL_OVERRIDES) or is_policy_file(name)
        path = location.root / name
        # A file that is no longer named does nothing, and may have been a credential.
        shown = (show_all and (settings or name in new)) or (settings and path.resolve() == path)
        before, after = (_lines(files.get(name, b""), show_all) for files in (old, new))
        lines = list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:] if shown else []
        found.append({"file": name, "change": change, "diff": lines})
    return found


def _lines(content: bytes, show_all: bool) -> list[str]:
    if b"\0" in content:
        return [f"(a binary file of {len(content):,} bytes)"]
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return (text if show_all else redact_settings(text)).split("\n")
