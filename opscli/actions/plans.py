"""What every kind of action's plan has in common."""

from collections.abc import Callable, Sequence

from opscli.actions.values import Values
from opscli.config.actions import Action
from opscli.config.databases import Database
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Explanation, Plan, ReadPlan, Result, Step, WritePlan


def database_of(access: ReadAccess, action: Action) -> Database:
    if action.db is None and len(access.env.databases) > 1:
        raise Invalid(
            "database_required",
            f"{access.env.name} has several databases, and {action.name} names none.",
            f'Add db = "NAME" under [actions.{action.name}].',
        )
    return access.env.database(action.db)


def because(action: Action) -> str:
    return f"the action {action.name} is declared a write"


def plan_of(
    action: Action,
    values: Values,
    steps: Sequence[Step],
    run: Callable[[ReadAccess], Result],
    how: Sequence[str],
) -> Plan:
    def explain() -> Explanation:
        purpose = f"{action.name} is a {action.effect}: {action.description.rstrip('.')}."
        return Explanation([purpose, *how], [step.target for step in steps])

    identity = {"values": dict(values)}
    if action.effect == "read":
        return ReadPlan(steps=steps, run=run, explain=explain, identity=identity)
    return WritePlan(
        steps=steps, run=run, explain=explain, identity=identity, because=because(action)
    )
