"""The steps of a change to services."""

from dataclasses import dataclass

from opscli.config.hosts import Host
from opscli.config.services import Service
from opscli.safety.plan import Step


@dataclass(frozen=True, kw_only=True)
class ServiceStep(Step):
    """A write changes the service on the host. A read checks a dependent afterwards."""

    service: Service
    host: Host
