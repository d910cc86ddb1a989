"""`[env.NAME.hosts]`."""

import msgspec

from opscli.config.table import NamedTable


class Host(NamedTable, frozen=True, kw_only=True):
    ssh: str | None = None
    local: bool = False
    roles: tuple[str, ...] = ()
    vars: dict[str, str | int | float | bool] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.local == bool(self.ssh):
            raise ValueError('a host needs either ssh = "…" or local = true')
