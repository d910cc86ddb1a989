"""What differs between deploying to SSH hosts and to a cluster, which does its own rolling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from opscli.deploy.deployment import owner_named
from opscli.deploy.request import Request
from opscli.errors import OpsError
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Step, WritePlan


@dataclass(frozen=True)
class Standing:
    """One service's part of `deploy status`."""

    service: dict[str, Any]
    hosts: Sequence[dict[str, Any]]
    sentences: Sequence[str]
    errors: Sequence[OpsError] = ()


class Deployer(Protocol):
    """`name` is a service's. Only `standing`, `history` and a plan's preview contact anything."""

    def reading(self, access: ReadAccess, name: str) -> Step:
        """What those two read. Its target is the service that owns the release."""

    def standing(self, access: ReadAccess, name: str) -> Standing: ...

    def history(self, access: ReadAccess, name: str) -> list[dict[str, Any]]:
        """The newest run first."""

    def plan_change(self, access: ReadAccess, name: str, request: Request) -> WritePlan: ...

    def plan_unlock(self, access: ReadAccess, name: str, stop_steps: bool) -> WritePlan: ...

    def plan_resolve(
        self,
        access: ReadAccess,
        name: str,
        verdict: str | None,
        run_id: str | None,
        skip: Sequence[str],
    ) -> WritePlan: ...


def deployer_of(access: ReadAccess, name: str) -> Deployer:
    if owner_named(access, name).in_cluster:
        from opscli.deploy import in_cluster

        return in_cluster
    from opscli.deploy import on_hosts

    return on_hosts
