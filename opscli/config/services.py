"""`[services.NAME]`."""

import re
from typing import Literal

from opscli.config.checks import Check
from opscli.config.clusters import Kubernetes
from opscli.config.compose import Compose
from opscli.config.deploys import Deploy
from opscli.config.table import NamedTable, Table
from opscli.units import Duration


class Systemd(Table, frozen=True, kw_only=True, tag_field="kind", tag="systemd"):
    unit: str
    user: bool = False
    sudo: bool = False

    def __post_init__(self) -> None:
        # systemctl would expand a pattern, and change units that the plan never named.
        if not re.fullmatch(r"(?!-)(?:[\w:.@\\-]|\{\{[^{}]+\}\})+", self.unit):
            raise ValueError("unit must be the name of one unit")
        if self.user and self.sudo:
            raise ValueError("a user unit belongs to the SSH account, so it takes no sudo")


class Supervisor(Table, frozen=True, kw_only=True, tag_field="kind", tag="supervisor"):
    program: str
    config: str | None = None
    sudo: bool = False
    reload_signal: Literal["HUP", "USR1", "USR2"] = "HUP"

    def __post_init__(self) -> None:
        # supervisorctl splits its arguments at spaces, and takes `all` for every program.
        if self.program == "all" or not re.fullmatch(r"(?!-)(?:\{\{[^{}]+\}\}|\S)+", self.program):
            raise ValueError("program must be NAME, GROUP:NAME or GROUP:*")


class PlainCommands(Table, frozen=True, kw_only=True, tag_field="kind", tag="command"):
    start: str
    stop: str
    status: str  # exits 0 while the service runs
    restart: str | None = None
    reload: str | None = None
    logs: str | None = None
    sudo: bool = False

    def __post_init__(self) -> None:
        for key in ("start", "stop", "status", "restart", "reload", "logs"):
            if (text := getattr(self, key)) is not None and not text.strip():
                raise ValueError(f"{key} is empty")


class Service(NamedTable, frozen=True, kw_only=True):
    role: str = ""  # none in a cluster
    manager: Systemd | Supervisor | PlainCommands | Compose | Kubernetes
    envs: tuple[str, ...] = ()  # without any, wherever it has a place
    needs: tuple[str, ...] = ()
    logs: tuple[str, ...] = ()
    start_timeout: Duration = Duration(60)
    stop_timeout: Duration | None = None  # the same as start_timeout
    settle: Duration = Duration(5)
    checks: tuple[Check, ...] = ()
    deploy: Deploy | None = None

    def __post_init__(self) -> None:
        if Duration(0) in (self.start_timeout, self.stop_timeout):
            raise ValueError("start_timeout and stop_timeout must be more than zero")
        if any(check.role or check.needs for check in self.checks):
            raise ValueError("a service's checks take the service's own role and needs")
        if not (self.role or self.in_cluster):
            raise ValueError("missing the key role")
        if self.in_cluster and (self.role or self.logs or any(each.disk for each in self.checks)):
            raise ValueError("a service in a cluster has no hosts: no role, logs or disk check")
        if self.deploy:
            self.deploy.check_place(in_cluster=self.in_cluster)

    @property
    def in_cluster(self) -> bool:
        return isinstance(self.manager, Kubernetes)

    @property
    def kubernetes(self) -> Kubernetes:
        if not isinstance(self.manager, Kubernetes):
            raise RuntimeError(f"{self.name} does not run in a cluster")
        return self.manager

    @property
    def has_logs(self) -> bool:
        return bool(self.logs or not isinstance(self.manager, PlainCommands) or self.manager.logs)

    def checks_in(self, environment: str) -> list[Check]:
        return [check for check in self.checks if not check.envs or environment in check.envs]
