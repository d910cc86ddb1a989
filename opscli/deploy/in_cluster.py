"""The deployer of services in a cluster."""

from opscli.deploy.cluster.planning import plan_change
from opscli.deploy.cluster.recovery import plan_resolve, plan_unlock
from opscli.deploy.cluster.status import history, reading, standing

__all__ = ["history", "plan_change", "plan_resolve", "plan_unlock", "reading", "standing"]
