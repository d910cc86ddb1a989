from typing import Annotated

from typer import Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan

AgentHost = Annotated[str, Option(help="claude or codex.", metavar="HOST")]


@command("agent.rules", scope="project", example="opscli agent rules --host claude")
def rules(
    access: ReadAccess,
    host: Annotated[
        str, Option(help="claude, codex, or any for plain JSON.", metavar="HOST")
    ] = "claude",
) -> Plan:
    """Print the host's permission rules for the trusted policy."""
    from opscli.agents.install import plan_rules

    return plan_rules(access, host)


@command(
    "agent.install",
    effect="write",
    scope="project",
    administrative=True,
    example="opscli --write agent install --host claude",
)
def install(access: ReadAccess, host: AgentHost = "claude") -> Plan:
    """Merge the rules and the skill into the project."""
    from opscli.agents.install import plan_install
    from opscli.remote.agent_rules import servers_rules

    return plan_install(access, host, servers_rules(access))


@command("agent.check", scope="project", lists=True, example="opscli agent check")
def check(access: ReadAccess) -> Plan:
    """Find stale or loose rules, ways around opscli and plaintext passwords."""
    from opscli.agents.check import plan_check
    from opscli.remote.agent_rules import servers_rules

    return plan_check(access, servers_rules(access))


@command("agent.skill", scope="machine", example="opscli agent skill")
def skill(access: ReadAccess) -> Plan:
    """Print the skill that teaches an agent to use opscli."""
    from opscli.agents.install import plan_skill

    return plan_skill(access)
