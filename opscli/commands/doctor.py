from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan


@command("doctor", scope="project", lists=True, example="opscli doctor --env prod")
def doctor(access: ReadAccess) -> Plan:
    """Test every secret, database and host, and say how to mend each."""
    from opscli.doctor import plan_doctor

    return plan_doctor(access)
