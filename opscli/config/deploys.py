"""`[services.NAME.deploy]`."""

import msgspec

from opscli.config.table import Table
from opscli.units import Duration


class Deploy(Table, frozen=True, kw_only=True):
    path: str
    companions: tuple[str, ...] = msgspec.field(default=(), name="with")
    shared: tuple[str, ...] = ()
    prepare: tuple[str, ...] = ()
    migrate: tuple[str, ...] = ()
    drain: tuple[str, ...] = ()
    undrain: tuple[str, ...] = ()
    hook_timeout: Duration = Duration(600)
    canary: int = 1
    batch: int | str = "25%"
    keep: int = 5
