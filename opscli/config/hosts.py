"""`[env.NAME.hosts]`."""

import re
from typing import NamedTuple

import msgspec

from opscli.config.table import NamedTable

# Narrow on purpose: ssh pastes these words into a ProxyCommand, and reads a leading - as an option.
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@+-]*)@)?"
    r"(?:(?P<name>\w[\w.+/=,-]*)|\[(?P<address>[0-9a-fA-F:.]+(?:%\w+)?)\])(?::(?P<port>[0-9]{1,5}))?"
)


class Destination(NamedTuple):
    """What was written. OpenSSH's configuration supplies the rest."""

    name: str
    user: str | None
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Destination":
        found = _DESTINATION.fullmatch(text)
        if not found or not 0 < int(found["port"] or 22) < 65536:
            raise ValueError(f"{text!r} is not an SSH alias, user@host:port or user@[IPv6]:port")
        port = int(found["port"]) if found["port"] else None
        return cls(found["name"] or found["address"], found["user"], port)


class Host(NamedTable, frozen=True, kw_only=True):
    """A machine, reached over SSH or local, with the roles that it plays."""

    ssh: str | None = None
    local: bool = False
    roles: tuple[str, ...] = ()
    vars: dict[str, str | int | float | bool] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.local == bool(self.ssh):
            raise ValueError('a host needs either ssh = "…" or local = true')
        if self.ssh:
            Destination.parse(self.ssh)
