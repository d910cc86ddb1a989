"""An action that runs SQL. `db query` plans it, and the action's declaration and name rule it."""

from dataclasses import replace

from opscli.actions.plans import because, database_of
from opscli.actions.values import Values
from opscli.config.actions import Action
from opscli.db.query import plan_sql
from opscli.errors import Refused
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, ReadPlan, WritePlan
from opscli.safety.policy import ADMIN_VERB, strictest


def plan_statement(access: ReadAccess, action: Action, values: Values) -> Plan:
    database = database_of(access, action)
    plan = plan_sql(access, database, action.sql or "", values)
    if action.effect == "read":
        if isinstance(plan, WritePlan):
            raise Refused(
                "not_a_read",
                f"{action.name} is declared a read, but {plan.because.rstrip('.')}.",
                'Mend its SQL, or declare effect = "write".',
            )
        return plan
    if isinstance(plan, ReadPlan):
        # Its author knows of an effect that the guard cannot see, so it still needs --write.
        steps = [replace(step, effect="write") for step in plan.steps]
        return WritePlan(steps=steps, run=plan.run, explain=plan.explain, because=because(action))

    verb = _verb_for_admin(access, action, database.name) if plan.verb == ADMIN_VERB else None
    preview = plan.preview
    return replace(plan, verb=verb, preview=preview and (lambda: replace(preview(), verb=verb)))


def _verb_for_admin(access: ReadAccess, action: Action, database: str) -> str | None:
    """DDL answers to the action's rule and to `db.admin`, and neither may weaken the other."""
    decide = access.policy.decide_write
    own, admin = decide("actions.run", [action.name]), decide(ADMIN_VERB, [database])
    if strictest([own, admin]).verdict == own.verdict:
        return None
    # The gate would match `db.admin` against the action's name. And `ask` cannot stand in for
    # the action's `allow`, under which the agent's host shows no prompt.
    if admin.verdict != "ask" and decide(ADMIN_VERB, [action.name]).verdict == admin.verdict:
        return ADMIN_VERB
    raise Refused(
        "policy_denied",
        f"{action.name} changes more than rows, and the policy is stricter about that "
        f"({admin.rule}) than about the action ({own.rule}).",
        f'A person can list "actions.run:{action.name}" under write.{admin.verdict}.',
    )
