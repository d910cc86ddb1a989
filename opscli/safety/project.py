"""A project as a person trusted it. Commands run from this snapshot, never from the files."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path

import msgspec

from opscli.config.inventory import Environment, Inventory
from opscli.config.location import LOCAL_OVERRIDES, Location
from opscli.config.parsing import convert, overlay, parse_inventory, parse_toml
from opscli.errors import Invalid, OpsError, Refused, suggest, unknown_name
from opscli.principal import Principal
from opscli.safety.policy import Policy
from opscli.safety.records import check_version
from opscli.shipped import shipped

SNAPSHOT_VERSION = 1
NAMED_FILE_BYTES = 50_000_000
TRUST_COMMAND = "opscli --write policy trust"


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`trust/current.json`. The files themselves lie in `trust/DIGEST/`."""

    version: int = SNAPSHOT_VERSION
    digest: str
    files: tuple[str, ...]
    absent: tuple[str, ...]
    profile: str | None
    trusted_at: str
    trusted_by: str


@dataclass(frozen=True)
class Snapshot:
    inventory_file: str
    files: Mapping[str, bytes]
    profile: str | None = None
    absent: tuple[str, ...] = ()  # named but missing, so that one which appears later is drift
    _environments: dict[str, Environment] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        described = msgspec.json.encode([hashes, self.absent, self.profile], order="sorted")
        return hashlib.sha256(described).hexdigest()[:32]

    @cached_property
    def inventory(self) -> Inventory:
        names = (self.inventory_file, LOCAL_OVERRIDES)
        return parse_inventory({name: self.files[name] for name in names if name in self.files})

    @cached_property
    def policies(self) -> dict[str, Policy]:
        """Each policy that an environment names, with this machine's profile applied."""
        return {env.policy: self._policy(env.policy) for env in self.inventory.env.values()}

    def environment(self, name: str) -> Environment:
        if name not in self._environments:
            self._environments[name] = self.inventory.environment(name)
        return self._environments[name]

    def _policy(self, name: str) -> Policy:
        file = f"policies/{name}.toml"
        content = self.files.get(file, shipped_policies().get(name))
        if content is None:
            known = [Path(each).stem for each in self.files if is_policy_file(each)]
            raise Invalid(
                "invalid_config",
                f"{self.inventory_file} names the policy {name!r}, but there is no {file}.",
                suggest(name, {*known, *shipped_policies()}),
            )
        policy = parse_policy(content, file)
        if self.profile in policy.profiles:
            return msgspec.structs.replace(policy, write=policy.profiles[self.profile].write)
        return policy


@dataclass(frozen=True)
class Project:
    location: Location
    manifest: Manifest
    snapshot: Snapshot
    drifted: tuple[str, ...]  # the files that differ from the snapshot
    principal: Principal | None = None  # for whom its policies are read

    @property
    def name(self) -> str:
        return self.inventory.project

    @property
    def root(self) -> Path:
        return self.location.root

    @property
    def inventory(self) -> Inventory:
        return self.snapshot.inventory

    @property
    def digest(self) -> str:
        return self.manifest.digest

    def environment(self, name: str) -> Environment:
        return self.snapshot.environment(name)

    def policy_of(self, environment: Environment) -> Policy:
        policy = self.snapshot.policies[environment.policy]
        return policy.for_principal(self.principal) if self.principal else policy

    def for_principal(self, principal: Principal) -> "Project":
        """With each policy's `members` and the principal's profile applied."""
        profile, policies = principal.profile, self.snapshot.policies.values()
        # A profile may narrow rights, so one that has been renamed must not lapse unnoticed.
        if profile and not any(profile in each.profiles for each in policies):
            raise Refused(
                "unknown_profile",
                f"{principal.name} has the profile {profile!r}, which no trusted policy defines.",
                f"Have the server's owner add [profiles.{profile}.write] to a policy.",
            )
        return replace(self, principal=principal)

    def trusted_path(self, path: str) -> Path:
        """The snapshot's copy of a file that the inventory names. One outside it is as named."""
        from opscli.config.named_files import project_path

        name = project_path(path, self.root)
        if name is None:
            return self.root / os.path.expanduser(path)
        return self.copies / name  # missing, if it was missing when the project was trusted

    def trusted_command(self, text: str) -> str:
        """Shell text to run at once in the root, in which the programs are the trusted ones."""
        from opscli.safety.programs import Programs

        return Programs(self).script(text)

    @property
    def copies(self) -> Path:
        return self.location.state / "trust" / self.digest


@cache
def shipped_policies() -> dict[str, bytes]:
    return {file.stem: file.read_bytes() for file in shipped("policies").glob("*.toml")}


def parse_policy(content: bytes, file: str) -> Policy:
    raw = parse_toml(content, file)
    policy = convert(raw, Policy, file)
    if policy.extends is None:
        return policy
    if (base := shipped_policies().get(policy.extends)) is None:
        message = f"{file}: extends: there is no shipped policy {policy.extends!r}."
        raise Invalid("invalid_config", message, suggest(policy.extends, shipped_policies()))
    return convert(overlay(parse_toml(base, policy.extends), raw), Policy, file)


def is_policy_file(name: str) -> bool:
    return bool(re.fullmatch(r"policies/[^/]+\.toml", name))


def load_project(location: Location) -> Project | None:
    folder = os.path.join(location.state, "trust")
    try:
        with open(os.path.join(folder, "current.json"), "rb") as file:
            manifest, snapshot = _load_snapshot(file.read(), folder, location.config.name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    names = {*snapshot.files, *snapshot.absent, *settings_files(location)}
    drifted = [name for name in names if read_live(location, name) != snapshot.files.get(name)]
    return Project(location, manifest, snapshot, tuple(sorted(drifted)))


@lru_cache(maxsize=8)
def _load_snapshot(content: bytes, folder: str, inventory_file: str) -> tuple[Manifest, Snapshot]:
    with suppress(msgspec.DecodeError, OSError):
        manifest = msgspec.json.decode(content, type=Manifest)
        check_version("The trust snapshot", manifest.version, SNAPSHOT_VERSION)
        files = {name: Path(folder, manifest.digest, name).read_bytes() for name in manifest.files}
        snapshot = Snapshot(inventory_file, files, manifest.profile, manifest.absent)
        if snapshot.digest == manifest.digest:
            return manifest, snapshot
    raise Refused("untrusted", "This project's trust snapshot is damaged.", TRUST_COMMAND)


def settings_files(location: Location) -> list[str]:
    """The names of the TOML files that the project has, or may have, now."""
    names = [location.config.name, LOCAL_OVERRIDES]
    with suppress(OSError):
        listed = os.listdir(os.path.join(location.root, "policies"))
        names += [f"policies/{name}" for name in listed if re.fullmatch(r"\w.*\.toml", name)]
    return names


def read_live(location: Location, name: str) -> bytes | None:
    path = os.path.join(location.root, name)
    if name == LOCAL_OVERRIDES and not os.path.exists(path):
        # It is kept out of git, so a linked worktree has none of its own.
        path = os.path.join(location.in_main_worktree.parent, name)
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return file.read(min(os.path.getsize(path), NAMED_FILE_BYTES) + 1)
    except OSError:
        return None


def read_settings(location: Location) -> Snapshot:
    """The TOML files as they are now, which no one has trusted."""
    found = {name: read_live(location, name) for name in settings_files(location)}
    if found[location.config.name] is None:
        raise no_project(location)
    files = {name: content for name, content in found.items() if content is not None}
    return Snapshot(location.config.name, files)


def no_project(location: Location) -> Invalid:
    return Invalid(
        "no_project",
        f"There is no readable {location.config.name} in {location.root} or above it.",
        "Go to the project's folder, set OPSCLI_CONFIG, or start one: opscli --write init",
    )


def untrusted(location: Location) -> OpsError:
    """Why there is no project to run from. A fault in the files comes first: it bars trust."""
    try:
        read_settings(location).policies  # noqa: B018 - parsing is the check
    except Invalid as error:
        return error
    return Refused(
        "untrusted", f"No one has trusted {location.config} on this machine yet.", TRUST_COMMAND
    )


def choose_environment(project: Project, name: str | None) -> Environment:
    known = project.inventory.env
    name = name or project.inventory.default_env or (next(iter(known)) if len(known) == 1 else None)
    if name is None:
        raise Invalid(
            "env_required",
            "No environment was named, and opscli.toml has no default_env.",
            f"Add --env NAME. {suggest('', known)}",
        )
    if name not in known:
        raise unknown_name("environment", name, known)
    return project.environment(name)
