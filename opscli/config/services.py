"""`[services.NAME]`."""

from opscli.config.checks import Check
from opscli.config.deploys import Deploy
from opscli.config.table import NamedTable, Table
from opscli.units import Duration


class Systemd(Table, frozen=True, kw_only=True, tag_field="kind", tag="systemd"):
    unit: str
    user: bool = False
    sudo: bool = False


class Supervisor(Table, frozen=True, kw_only=True, tag_field="kind", tag="supervisor"):
    program: str
    config: str | None = None
    sudo: bool = False


class PlainCommands(Table, frozen=True, kw_only=True, tag_field="kind", tag="command"):
    start: str
    stop: str
    status: str
    restart: str | None = None
    reload: str | None = None
    logs: str | None = None
    sudo: bool = False


class Service(NamedTable, frozen=True, kw_only=True):
    role: str
    manager: Systemd | Supervisor | PlainCommands
    needs: tuple[str, ...] = ()
    logs: tuple[str, ...] = ()
    start_timeout: Duration = Duration(60)
    settle: Duration = Duration(5)
    checks: tuple[Check, ...] = ()
    deploy: Deploy | None = None
