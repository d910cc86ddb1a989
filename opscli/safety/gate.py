"""The gate. Every call passes through `submit`, and only `_apply` makes a handle that can write."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from opscli.caller import Caller
from opscli.config.location import Location
from opscli.errors import Failed, Interrupted, OpsError, OutcomeUnknown, Refused
from opscli.safety.access import (
    Display,
    Program,
    ReadAccess,
    WriteAccess,
    policy_denial,
)
from opscli.safety.admission import admit, with_statement, with_targets
from opscli.safety.command import Request
from opscli.safety.fitting import fit, fit_error
from opscli.safety.plan import ReadPlan, Result, WritePlan
from opscli.safety.policy import Decision
from opscli.safety.project import TRUST_COMMAND, choose_environment, load_project
from opscli.safety.proposal import Proposal
from opscli.safety.recording import Recording
from opscli.safety.scrubbing import scrubbed
from opscli.safety.undo_expiry import delete_expired_rows
from opscli.wording import listed

FIXED_RULE = Decision("ask", "a command with no environment has a fixed rule")


@dataclass(frozen=True)
class Outcome:
    id: str
    env: str | None
    result: Result
    warnings: list[str]
    wrote: bool = False


def submit(request: Request, caller: Caller, display: Display, program: Program) -> Outcome:
    location = Location.find(caller)
    recording = Recording(caller, location)
    recording.facts["env"] = request.options.env
    access = None
    try:
        access = admit(request, recording.id, caller, location, display, program)
        recording.facts["env"] = access.environment.name if access.environment else None
        with access.resources.closing:
            result = _judge_and_run(access, request, recording)
        result = fit(scrubbed(result, access.secrets), access, exact=not recording.intent_recorded)
        recording.facts["env"] = recording.facts["env"] or result.env
    except (Exception, KeyboardInterrupt) as error:
        result = Result(failure=_as_failure(error, display, recording))
    delete_expired_rows(location, access.trusted if access else None)
    if "command" not in recording.facts:
        recording.describe(request, access)
    redact = access.secrets.redact if access else str
    if result.failure:
        result = replace(result, failure=fit_error(result.failure, redact))
    warnings = [redact(text) for text in access.warnings] if access else []
    warnings += filter(None, [recording.record_outcome(result, redact)])
    env = recording.facts["env"] or request.options.env
    return Outcome(recording.id, env, result, warnings, recording.intent_recorded)


def reject(error: OpsError, command: str | None, caller: Caller) -> Outcome:
    """Records a command line that never became a request."""
    location = Location.find(caller)
    recording = Recording(caller, location)
    with suppress(OpsError):
        if " --env NAME" in error.hint and (project := load_project(location)):
            name = choose_environment(project, None).name
            error.hint = error.hint.replace(" --env NAME", f" --env {name}", 1)
    result = Result(failure=fit_error(error, str))
    if os.path.isdir(location.state):
        recording.facts["attempted"] = command
        recording.record_outcome(result, str)
    return Outcome(recording.id, None, result, [])


def _judge_and_run(access: ReadAccess, request: Request, recording: Recording) -> Result:
    command, options = request.command, request.options
    request, statement_hidden = with_statement(access, request)
    recording.describe(request, access)
    access, selected = with_targets(access, request)
    if selected:
        recording.facts["targets"] = selected[:100]
    if options.applies and options.idempotency_key:
        from opscli.safety.idempotency import recorded_outcome

        access.require_read()
        if earlier := recorded_outcome(access, request):
            return earlier

    plan = command.planner(access, **request.values)
    proposal = Proposal(access, request, plan, selected)
    if isinstance(plan, ReadPlan):
        return _read(access, proposal, plan, recording)
    if command.effect == "read":
        raise RuntimeError(f"{command.name} is declared to read, but planned a write")

    because = plan.because[:1].upper() + plan.because[1:].rstrip(".")
    decision = _decide(access, proposal, plan, statement_hidden)
    recording.facts |= {"decision": decision.verdict, "rule": decision.rule}
    if proposal.targets:
        recording.facts["targets"] = proposal.targets[:100]
    if decision.verdict == "deny":
        verb = plan.verb or command.name
        denial = policy_denial(access.env, verb, proposal.targets, decision.rule)
        denial.message = f"{because}. {denial.message}"
        raise denial
    if options.explain:
        return proposal.as_explanation()
    if options.dry_run:
        return proposal.previewed().as_dry_run(decision.verdict if access.environment else None)
    if not options.write:
        raise Refused(
            "write_required",
            f"{because}, and --write was not given. --dry-run previews it.",
            proposal.command(pinned=False),
        )
    if access.caller.prompt == "declined":
        raise Refused(
            "not_confirmed",
            "The user declined this write, or the confirmation was not for this call.",
            "Ask what they want instead. Do not look for another way.",
        )
    _require_settled_files(access)
    if options.plan is not None and not proposal.is_named_by(options.plan):
        proposal = proposal.previewed()
    _require_same_plan(proposal)
    if decision.verdict == "approve":
        proposal = proposal.previewed()
    return _apply(access, proposal, decision, recording)


def _read(access: ReadAccess, proposal: Proposal, plan: ReadPlan, recording: Recording) -> Result:
    if any(step.effect != "read" for step in plan.steps):
        raise RuntimeError("a read plan has a step that writes")
    recording.facts["decision"] = "deny"
    proposal.require_readable()
    recording.facts["decision"] = "allow"
    if access.options.explain:
        return proposal.as_explanation()
    if access.options.dry_run:
        return proposal.as_dry_run(None)
    _require_same_plan(proposal)
    return plan.run(access)


def _decide(
    access: ReadAccess, proposal: Proposal, plan: WritePlan, statement_hidden: bool
) -> Decision:
    if access.environment is None:
        return FIXED_RULE
    decision = access.policy.decide_write(plan.verb or access.command.name, proposal.targets)
    if plan.amounts_to:
        decision = access.policy.decide_both(access.command.name, plan.amounts_to, proposal.targets)
    # Only the agent's host enforces `ask`, and its prompt shows nothing but the command line.
    if decision.verdict == "ask" and statement_hidden and not access.caller.has_terminal:
        return Decision("approve", f"{decision.rule}, raised because the command hides the SQL")
    if decision.verdict == "ask" and access.options.applies and access.caller.prompt == "skipped":
        return Decision("approve", f"{decision.rule}, raised because this client cannot ask")
    return decision


def _require_settled_files(access: ReadAccess) -> None:
    if access.environment and access.project.drifted and not access.options.ignore_drift:
        raise Refused(
            "drift",
            f"{listed(access.project.drifted, 4)} changed after the project was trusted. "
            "--ignore-drift writes from the trusted snapshot instead.",
            TRUST_COMMAND,
        )


def _require_same_plan(proposal: Proposal) -> None:
    pinned = proposal.request.options.plan
    if pinned is not None and not proposal.is_covered_by(pinned):
        same_request = pinned.startswith(proposal.request_id)
        why = ": its steps, or what they would change, are now different" if same_request else ""
        raise Refused(
            "stale_plan",
            f"The plan is no longer {pinned}{why}. Nothing changed.",
            "Run it with --dry-run again, and use the command that it prints.",
        )


def _apply(
    access: ReadAccess, proposal: Proposal, decision: Decision, recording: Recording
) -> Result:
    from opscli.safety import approvals, consent, idempotency, serving

    plan, keyed = proposal.plan, bool(access.options.idempotency_key)
    assert isinstance(plan, WritePlan)
    recording.facts["plan"] = proposal.id
    recording.describe(replace(proposal.request, values=proposal.values), access)
    grant = None
    if decision.verdict == "approve":
        grant = consent.obtain_grant(access, proposal, decision)
        recording.facts |= {"approval": grant.id, "approved_by": grant.decided_by}
        recording.facts |= {"approved_with": grant.passkey} if grant.passkey else {}
    access.caller.begin_write()
    with ExitStack() as held:
        if keyed and (earlier := idempotency.claim(access, proposal.request)):
            return earlier
        try:
            if grant:
                if plan.resumable:
                    held.enter_context(approvals.sole_use(access, grant.id))
                approvals.use(access, grant.id, resumable=plan.resumable)
            if access.command.words[-1] == "serve":
                held.enter_context(serving.marked_as_serving(access))
            recording.record_intent()
            result = plan.run(access._as(WriteAccess, read_refusal=None))
        except (Exception, KeyboardInterrupt) as error:
            result = Result(failure=_as_failure(error, access.display, recording))
        try:
            if keyed:
                idempotency.settle(
                    access, fit(scrubbed(result, access.secrets), access, exact=False)
                )
            came_to_an_end = result.failure is None or isinstance(result.failure, Failed)
            if grant and plan.resumable and came_to_an_end:
                approvals.finish(access, grant.id)
        except Refused as error:  # the write's own outcome is the one to report
            access.warn(error.message)
    return result


def _as_failure(error: BaseException, display: Display, recording: Recording) -> OpsError:
    if isinstance(error, OpsError):
        return error
    interrupted = isinstance(error, KeyboardInterrupt)
    if interrupted:
        what = "Interrupted"
    elif isinstance(error, OSError) and error.strerror:
        what = f"{error.strerror}{f': {error.filename}' if error.filename else ''}"
    else:
        import traceback

        display.debug("internal error", trace="".join(traceback.format_tb(error.__traceback__)))
        what = f"opscli failed unexpectedly ({type(error).__name__}: {error})"
    if recording.intent_recorded:
        return OutcomeUnknown(
            "outcome_unknown",
            f"{what}. The write had started, so it may or may not have taken effect.",
            f"Look at its target before trying again. See: opscli audit show {recording.id}",
        )
    if interrupted:
        return Interrupted("interrupted", "Interrupted. Nothing changed.", "Run it again.")
    if isinstance(error, OSError) and error.strerror:
        return Failed("system_error", f"{what}.", "Mend that, and run it again.")
    return Failed("internal_error", f"{what}.", "Run it again with --verbose, and report it.")
