"""An action that runs its command in one ready pod of a service."""

from collections.abc import Sequence
from dataclasses import replace

from opscli.actions.arguments import arguments
from opscli.actions.bounds import OVERREAD, timeout_of, too_much_output
from opscli.actions.command import CommandStep, result_of
from opscli.actions.plans import plan_of
from opscli.actions.values import Values
from opscli.cluster.client import Reader, reader, writer
from opscli.cluster.execution import execute, ready_pod
from opscli.cluster.pod_text import redactor
from opscli.config.actions import Action
from opscli.config.clusters import CLUSTER
from opscli.errors import Failed, Invalid, OpsError
from opscli.health.secrets import learn_all
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.deadline import Deadline
from opscli.hosts.fanout import Outcome
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.foreign_text import Edge
from opscli.safety.plan import Plan, Result


def plan_in_pod(access: ReadAccess, action: Action, values: Values, hosts: Sequence[str]) -> Plan:
    if set(hosts) - {CLUSTER}:
        raise Invalid("usage", f"{action.name} runs in a pod, not on hosts.", "Leave --host out.")
    declared = access.env.services[action.service or ""].kubernetes
    command = HostCommand(
        effect=action.effect,
        argv=arguments(action, action.command, {}, values, f"the action {action.name}"),
        keep="tail" if action.effect == "write" else "head",
    )
    where = f"in one ready pod of {declared.workload}"
    step = CommandStep(f"Run {command} {where}", CLUSTER, action.effect, command=command)

    def run(access: ReadAccess) -> Result:
        learn_all(access)
        client = writer(access) if isinstance(access, WriteAccess) else reader(access)
        pod, output = _run(client, action, command)
        ended = [Outcome(replace(step, target=pod), output)]
        failure: OpsError | None = None
        if not (output.ok or (output.truncated and action.effect == "read")):
            message = f"{action.name} exited {output.status} in {pod}."
            failure = Failed("action_failed", message, "Read its output.")
        result = result_of(access, ended, [], failure)
        if result.data["truncated"] and action.effect == "read" and not failure:
            return result_of(access, ended, [], too_much_output(access, action))
        return result

    how = f"It runs `{command}` {where}, and waits at most {timeout_of(access, action)}."
    return plan_of(action, values, [step], run, [how])


def _run(client: Reader, action: Action, command: HostCommand) -> tuple[str, Output]:
    access, writes = client.access, action.effect == "write"
    pod, container = ready_pod(client, access.env.services[action.service or ""].kubernetes)
    deadline, most = Deadline(timeout_of(access, action)), access.limits.bytes + OVERREAD
    access.display.progress(pod.name, "running")
    ran = execute(client, pod.name, container, command.argv, deadline, most, writes=writes)
    edge: Edge = "start" if writes else "end"
    stdout, stderr = (
        redactor(access, [pod.spec], edge if len(raw) >= most else None)(
            raw.decode(errors="replace")
        )
        for raw in (ran.stdout, ran.stderr)
    )
    return pod.name, Output(ran.status, stdout, stderr, ran.truncated, redact=str)
