"""A record belongs to its environment, and is read under that environment's policy."""

from opscli.safety.access import ReadAccess


def visible_in(access: ReadAccess, env: str | None) -> bool:
    if access.options.env not in (None, env):
        return False
    if env is None or env not in access.project.inventory.env:
        return True
    policy = access.project.policy_of(access.project.environment(env))
    return policy.decide_read(access.command.name).verdict == "allow"
