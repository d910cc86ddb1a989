"""A plan together with the request that made it: its id, its command and how it is shown."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from opscli.safety.access import ReadAccess, read_refusal
from opscli.safety.command import Request
from opscli.safety.plan import Explanation, Plan, Result, WritePlan
from opscli.safety.recording import declared_sql, shown_values
from opscli.safety.redaction import without_url_passwords
from opscli.safety.scrubbing import without_secrets
from opscli.safety.spelling import command_line, spell

# A host's prompt shows about this much. Longer SQL is referred to by the plan's id.
INLINE_STATEMENT_CHARACTERS = 1000
_CARRIED_OPTIONS = (
    *("timeout", "max_bytes", "limit"),
    *("reason", "idempotency_key", "ignore_drift", "wait"),
)


def _digest(described: object) -> str:
    return hashlib.sha256(msgspec.json.encode(described, enc_hook=str, order="sorted")).hexdigest()


@dataclass(frozen=True)
class Proposal:
    access: ReadAccess
    request: Request
    plan: Plan
    selected: tuple[str, ...]  # the targets that the command line named

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys([*self.selected, *self.plan.targets]))

    @property
    def values(self) -> dict[str, Any]:
        return {**self.request.values, **self.plan.pins}

    @cached_property
    def id(self) -> str:
        """A hash of what was asked for, then one of what that comes to as things stand."""
        plan, found = self.plan, None
        if isinstance(plan, WritePlan):
            steps = [(step.summary, step.target, step.effect) for step in plan.steps]
            found = [steps, plan.state]
        return self.request_id + _digest([self.request_id, found])[:12]

    @cached_property
    def request_id(self) -> str:
        """As --plan, it stands for SQL that cannot be printed, and pins nothing more."""
        access, command = self.access, self.request.command
        values = {name: value for name, value in self.values.items() if value not in (None, [])}
        if command.target_kind == "database" and self.targets:
            values.pop("db", None)  # naming the only database changes nothing
        described = [
            access.trusted and access.trusted.digest,
            access.environment and access.environment.name,
            *(command.name, sorted(self.targets), values, self.plan.identity),
        ]
        return _digest(described)[:20]

    @property
    def resumes(self) -> bool:
        return isinstance(self.plan, WritePlan) and self.plan.resumable and self.plan.resumes

    def is_covered_by(self, plan_id: str) -> bool:
        if self.resumes or all(step.effect == "read" for step in self.plan.steps):
            return plan_id.startswith(self.request_id)
        return plan_id == self.id or self.is_named_by(plan_id)

    def is_named_by(self, plan_id: str) -> bool:
        return bool(self.request.command.statement) and plan_id == self.request_id

    def require_readable(self) -> None:
        """A command line need not name every target, so the plan's own are judged too."""
        access = self.access
        access.require_read()
        if access.environment and self.plan.targets:
            verb = access.command.reads_as
            if refusal := read_refusal(access.policy, access.env, verb, self.targets):
                raise refusal

    def previewed(self) -> "Proposal":
        if not (isinstance(self.plan, WritePlan) and self.plan.preview):
            return self
        self.require_readable()
        found = replace(self, plan=replace(self.plan.preview(), preview=None))
        found.require_readable()
        return found

    def command(self, *, pinned: bool) -> str:
        """The command that runs this plan. If `pinned`, it runs no other."""
        access, command, values = self.access, self.request.command, self.values
        writes = isinstance(self.plan, WritePlan)
        plan_id = self.id if pinned else self.request_id
        if writes and command.statement:
            by_id = not self._statement_can_be_printed()
            if by_id or pinned:
                from opscli.safety.ledger import store_plan

                owner, env = access.caller.principal.key, access.env.name
                store_plan(access.location, plan_id, owner, command.name, env, values)
            if by_id:
                values |= {command.statement: None, "param": None}
                pinned = True
        elif command.statement and not self._statement_can_be_printed():
            values |= {command.statement: "-", "param": None}
        options = self.request.options
        values |= {name: getattr(options, name) for name in _CARRIED_OPTIONS}
        values["env"] = access.environment.name if access.environment else options.env
        values["plan"] = plan_id if pinned and writes else options.plan
        return command_line(list(map(without_url_passwords, spell(command, values, write=writes))))

    def explanation(self) -> Explanation:
        if self.plan.explain:
            if isinstance(self.plan, WritePlan) and self.plan.preview:
                self.require_readable()
            return self.plan.explain()
        steps = self.plan.steps
        return Explanation(
            [
                f"{step.summary}{f': {step.why}' if step.why else ''}".rstrip(".") + "."
                for step in steps
            ],
            list(dict.fromkeys(step.target for step in steps)),
        )

    def as_explanation(self) -> Result:
        found = self.explanation()
        data = {"explanation": list(found.sentences), "affects": list(found.affects)}
        return Result(data, listing="explanation")

    def as_dry_run(self, needs: str | None) -> Result:
        data = {"plan": self.id, "steps": self._steps(), **self.plan.details}
        data |= {"policy": needs} if needs else {}
        data["command"] = self.command(pinned=True)
        return Result(data, listing="steps", headline="Dry run: nothing changed.")

    def for_approver(self) -> dict[str, Any]:
        request = replace(self.request, values=self.values)
        reason = request.options.reason
        shown = {
            "command": request.command.name,
            "targets": self.targets,
            "explanation": list(self.explanation().sentences),
            "steps": self._steps(),
            **{key: value for key, value in self.plan.details.items() if key != "affected"},
            # Last, so that these are still on the screen when the question is.
            "arguments": shown_values(
                request,
                self.access.hiding.for_approver(),
                2**31,
                declared_sql(request, self.access),
            ),
            **{key: value for key, value in self.plan.details.items() if key == "affected"},
            **({"reason": reason} if reason else {}),
        }
        return dict(without_secrets(shown, self.access.secrets))

    def _steps(self) -> list[dict[str, str]]:
        return [
            {"summary": step.summary, "target": step.target, "effect": step.effect}
            | ({"why": step.why} if step.why else {})
            for step in self.plan.steps
        ]

    def _statement_can_be_printed(self) -> bool:
        """It is short, holds no secret, and has no character that would disguise it."""
        name = self.request.command.statement or ""
        texts = [self.values[name], *(self.values.get("param") or [])]
        if sum(map(len, texts)) > INLINE_STATEMENT_CHARACTERS:
            return False
        shown = shown_values(self.request, self.access.hiding, INLINE_STATEMENT_CHARACTERS)
        on_one_line = " ".join(texts).replace("\r\n", " ").replace("\n", " ").expandtabs()
        return texts == [shown[name], *shown.get("param", [])] and on_one_line.isprintable()
