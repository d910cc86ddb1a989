"""`[services.NAME.deploy]`."""

import re
from pathlib import PurePosixPath

import msgspec

from opscli.config.table import Table
from opscli.units import Duration

LEASE = Duration(30)
_SHORTEST_LEASE = Duration(2)
_HOST_KEYS = (
    *("path", "shared", "prepare", "drain", "undrain"),
    *("upload_timeout", "canary", "batch", "keep"),
)


class Deploy(Table, frozen=True, kw_only=True):
    path: str = ""  # none in a cluster
    companions: tuple[str, ...] = msgspec.field(default=(), name="with")
    shared: tuple[str, ...] = ()
    prepare: tuple[str, ...] = ()
    migrate: tuple[str, ...] = ()
    drain: tuple[str, ...] = ()
    undrain: tuple[str, ...] = ()
    hook_timeout: Duration = Duration(600)
    upload_timeout: Duration = Duration(1800)
    lease: Duration = LEASE
    canary: int = 1
    batch: int | str = "25%"
    keep: int = 5

    def __post_init__(self) -> None:
        if self.path and not self.path.strip("/.~ "):
            raise ValueError('path must name a folder of its own, such as "/srv/api"')
        check_shared(self.shared)
        if not re.fullmatch(r"[1-9][0-9]{0,5}|([1-9][0-9]?|100)%", str(self.batch)):
            raise ValueError('batch must be a number of hosts, or a share from "1%" to "100%"')
        if self.canary < 0:
            raise ValueError("canary must be 0 or more")
        if self.keep < 1:
            raise ValueError("keep must be 1 or more")
        if not (self.hook_timeout and self.upload_timeout):
            raise ValueError("hook_timeout and upload_timeout must be more than zero")
        if self.lease < _SHORTEST_LEASE:
            raise ValueError(f"lease must be {_SHORTEST_LEASE} or more")
        if not all(map(str.strip, (*self.prepare, *self.migrate, *self.drain, *self.undrain))):
            raise ValueError("a hook must not be empty")

    def check_place(self, *, in_cluster: bool) -> None:
        if not (in_cluster or self.path):
            raise ValueError('deploy is missing the key path, such as "/srv/api"')
        for key in _HOST_KEYS if in_cluster else ():
            if getattr(self, key) != getattr(Deploy(), key):
                raise ValueError(
                    f"deploy.{key} is for hosts. In a cluster, deploy takes only with, migrate, "
                    "hook_timeout and lease"
                )

    def batch_size(self, hosts: int) -> int:
        """A share rounds down, so that no more than that share is ever out of service."""
        batch = str(self.batch)
        return max(1, hosts * int(batch[:-1]) // 100) if batch.endswith("%") else int(batch)


def check_shared(entries: tuple[str, ...]) -> None:
    paths = [PurePosixPath(entry) for entry in entries]
    for entry, path in zip(entries, paths, strict=True):
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError(f"shared names paths inside a release, and {entry!r} is not one")
        if sum(path.is_relative_to(other) for other in paths) > 1:
            raise ValueError(f"shared lists {entry!r} twice, or also a folder that holds it")
