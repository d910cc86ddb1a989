"""`[checks.NAME]`, and the checks of a service."""

from opscli.config.table import NamedTable


class Check(NamedTable, frozen=True, kw_only=True):
    http: str | None = None
    tcp: str | None = None
    tls: str | None = None
    sql: str | None = None
    disk: str | None = None
    command: str | None = None

    status: int | None = None
    contains: str | None = None
    db: str | None = None
    warning: float | str | None = None
    critical: float | str | None = None

    role: str | None = None
    envs: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
