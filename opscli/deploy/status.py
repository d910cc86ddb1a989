"""deploy status and deploy history."""

from collections.abc import Sequence

from opscli.deploy.deployer import Standing, deployer_of
from opscli.deploy.deployment import deployable
from opscli.errors import Invalid
from opscli.hosts.fanout import fan_out
from opscli.safety.access import ReadAccess
from opscli.safety.plan import ReadPlan, Result
from opscli.wording import counted

_MOST_NAMED = 3


def plan_status(access: ReadAccess, names: Sequence[str]) -> ReadPlan:
    readable = [
        name
        for name in deployable(access)
        if access.policy.decide_read(access.command.reads_as, [name]).verdict == "allow"
    ]
    found = [deployer_of(access, name).reading(access, name) for name in names or readable]
    steps = {step.target: step for step in found}
    if not steps:
        access.require_read()
        raise Invalid(
            "not_deployable",
            f"No service in {access.env.name} has a deploy section.",
            "Add [services.NAME.deploy] to opscli.toml.",
        )
    return ReadPlan(
        steps=list(steps.values()),
        targets=list(steps),
        run=lambda access: _status(access, list(steps)),
    )


def plan_history(access: ReadAccess, name: str) -> ReadPlan:
    deployer = deployer_of(access, name)
    step = deployer.reading(access, name)

    def run(access: ReadAccess) -> Result:
        runs = deployer.history(access, step.target)
        return Result({"service": step.target, "history": runs}, "history")

    return ReadPlan(steps=[step], targets=[step.target], run=run)


def _status(access: ReadAccess, names: Sequence[str]) -> Result:
    def look(name: str) -> Standing:
        return deployer_of(access, name).standing(access, name)

    found = [outcome.unwrap() for outcome in fan_out(names, look, parallel=4)]
    summary = _summary(found)
    data = {
        "summary": summary,
        "services": [each.service for each in found],
        "hosts": [row for each in found for row in each.hosts],
    }
    failure = next((error for each in found for error in each.errors), None)
    return Result(data, "hosts", summary, failure=failure)


def _summary(found: Sequence[Standing]) -> str:
    """Among many services, those with nothing to report are only counted."""
    calm = [
        each
        for each in found
        if len(each.sentences) == 1 and not each.service["mixed"]
        if all(row["state"] in ("serving", "unverified") for row in each.hosts)
    ]
    if len(calm) <= _MOST_NAMED:
        return " ".join(sentence for each in found for sentence in each.sentences)
    told = [sentence for each in found if each not in calm for sentence in each.sentences]
    return " ".join([*told, f"{counted(len(calm), 'other service' if told else 'service')} serve."])
