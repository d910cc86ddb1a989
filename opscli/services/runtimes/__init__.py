"""What differs between the places where a service can run: SSH hosts, or a cluster.

Selecting, ordering, judging and reporting are the same for both, and are not in here.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from opscli.config.services import Service
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.services.log_sources import Fetched, Window
from opscli.services.steps import Change, Forecast, Outcome, ServiceStep


class Runtime(Protocol):
    """A `site` is a host's name, or "cluster". The first three contact nothing."""

    def describe(self, access: ReadAccess, service: Service) -> str:
        """Where and how it runs, such as "on web1 as the systemd unit api"."""

    def command(self, access: ReadAccess, service: Service, site: str, change: Change) -> str:
        """What a plan shows for it. Raises if the inventory allows no such change."""

    def narrate(
        self, access: ReadAccess, service: Service, sites: Sequence[str], change: Change
    ) -> list[str]: ...

    def foresee(self, access: ReadAccess, service: Service, change: Change) -> Forecast: ...

    def logs(self, access: ReadAccess, service: Service, site: str, window: Window) -> Fetched: ...

    def changing(
        self, access: WriteAccess, steps: Sequence[ServiceStep], change: Change
    ) -> AbstractContextManager[Callable[[ServiceStep], Outcome]]:
        """Locks, and raises unless every step can be tried. What it gives runs one step."""


def runtime_of(service: Service) -> Runtime:
    if service.in_cluster:
        from opscli.services.runtimes import cluster

        return cluster
    from opscli.services.runtimes import hosts

    return hosts
