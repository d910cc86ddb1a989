"""`services status`."""

from collections import Counter
from collections.abc import Sequence

from opscli.errors import Failed
from opscli.health.probe import state_in, state_probe
from opscli.health.report import STATE
from opscli.health.survey import survey
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Explanation, ReadPlan, Result, Step
from opscli.services.narration import introduction
from opscli.services.selection import select


def plan_status(access: ReadAccess, names: Sequence[str], hosts: Sequence[str]) -> ReadPlan:
    places = select(access, names, hosts)
    services = list(dict.fromkeys(service.name for service, _ in places))
    probes = [state_probe(access, *place) for place in places]

    def run(access: ReadAccess) -> Result:
        findings = [each for each in survey(access, probes) if each.check == STATE]
        rows = [
            {
                "name": finding.name,
                "host": finding.host,
                "state": (state := state_in(finding)).state,
                "detail": finding.error.message if finding.error else state.detail,
                **dict(zip(("ready", "replicas"), state.replicas or (), strict=False)),
            }
            for finding in sorted(findings, key=lambda finding: finding.passing)
        ]
        counts = Counter(row["state"] for row in rows)
        # A stopped service is an answer. Only a state that could not be learned is a failure.
        failure = None
        if blind := [each for each in findings if state_in(each).state == "unknown"]:
            hint = "Check the manager's settings in opscli.toml, and the account's rights."
            failure = blind[0].error or Failed("state_unknown", f"{blind[0]}.", hint)
        return Result(
            {"counts": dict(counts), "services": rows},
            listing="services",
            headline=", ".join(f"{count} {state}" for state, count in counts.items()) or None,
            failure=failure,
        )

    def explain() -> Explanation:
        ending = "Their managers are asked for their state, on all hosts at once. Nothing changes."
        return Explanation([*(introduction(access, name) for name in services), ending], services)

    steps = [
        Step(f"Ask whether {service.name} runs", host.name, "read") for service, host in places
    ]
    return ReadPlan(steps=steps, targets=services, run=run, explain=explain)
