"""The end of what a failed pod printed, for a report."""

from opscli.cluster.client import Reader
from opscli.cluster.objects import Pod
from opscli.cluster.pod_text import redactor
from opscli.cluster.workloads import may_read_logs
from opscli.config.services import Service
from opscli.deploy.narration import last_lines
from opscli.errors import Interrupted, OpsError
from opscli.health.secrets import learn_all

_MOST_BYTES = 10**6


def last_output(client: Reader, service: Service, name: str, container: str) -> list[str]:
    """Redacted. Empty if policy or the cluster withholds it."""
    if not may_read_logs(client.access, service):
        return []
    learn_all(client.access)
    try:
        pod = client.get(Pod, name)
        if pod is None:
            return []
        restarted = any(
            each.name == container and each.restart_count and each.state.running
            for each in pod.status.every_container
        )
        query = {"container": container, "previous": "true" if restarted else ""}
        printed = client.log(name, {**query, "tailLines": 200, "limitBytes": _MOST_BYTES})
    except Interrupted:
        raise
    except OpsError:
        return []
    redact = redactor(client.access, [pod.spec], "end" if len(printed) >= _MOST_BYTES else None)
    return last_lines(redact(printed.decode(errors="replace")).splitlines())
