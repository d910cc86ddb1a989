"""The deployer of services on SSH hosts."""

from opscli.deploy.host_status import history, reading, standing
from opscli.deploy.planning import plan_change
from opscli.deploy.resolve import plan_resolve
from opscli.deploy.unlock import plan_unlock

__all__ = ["history", "plan_change", "plan_resolve", "plan_unlock", "reading", "standing"]
