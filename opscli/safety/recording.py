"""What the audit log is told about one call."""

import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opscli.caller import Caller
from opscli.config.location import Location
from opscli.errors import Failed, Refused
from opscli.safety.access import ReadAccess
from opscli.safety.audit import AuditLog, new_id
from opscli.safety.command import Request
from opscli.safety.hiding import Hiding
from opscli.safety.plan import Result
from opscli.safety.redaction import redact_argument, redact_sql, secret_placeholders
from opscli.wording import shortened

# Longer text is cut, and its SHA-256 recorded.
TEXT_CHARACTERS = 64_000
_OUTCOMES = {0: "done", 2: "invalid", 3: "refused", 7: "unknown", 130: "interrupted"}


class Recording:
    def __init__(self, caller: Caller, location: Location) -> None:
        self.id = caller.call_id or new_id()
        self.intent_recorded = False
        who = caller.principal
        known = {"profile": who.profile, "passkey": who.passkey, "claimed": who.claimed}
        known["address"] = caller.address
        self.facts: dict[str, Any] = {
            "id": self.id,
            "user": who.name,
            "kind": who.kind,
            **{key: value for key, value in known.items() if value},
            "machine": os.uname().nodename,
            "interface": caller.interface,
            "terminal": caller.has_terminal,
        }
        self._location = location
        self._described: tuple[Request, ReadAccess | None] | None = None
        self._started = time.monotonic()

    def describe(self, request: Request, access: ReadAccess | None) -> None:
        self._described = request, access
        options = request.options
        mode = "dry-run" if options.dry_run else "explain" if options.explain else None
        extra = {
            "mode": mode,
            "reason": options.reason and redact_argument(options.reason),
            "idempotency_key": options.idempotency_key,
            "ignore_drift": options.ignore_drift,
        }
        self.facts |= {
            "command": request.command.name,
            "write": options.applies,
            **{key: value for key, value in extra.items() if value},
        }

    def record_intent(self) -> None:
        try:
            self._append("intent", {}, durable=True)
        except OSError as error:
            raise Refused(
                "audit_unavailable",
                f"The audit log cannot be written ({error.strerror}), and no log means no write.",
                f"Free some space, or mend the rights on {self._location.state}.",
            ) from error
        self.intent_recorded = True

    def record_outcome(self, result: Result, redact: Callable[[str], str]) -> str | None:
        """Returns a warning if the log cannot be written: the call's own answer still stands."""
        failure = result.failure
        exit_code = failure.exit_code if failure else 0
        facts = {
            **({"result": result.audit} if result.audit else {}),
            "outcome": _OUTCOMES.get(exit_code, "failed"),
            "exit": exit_code,
            "duration_ms": round((time.monotonic() - self._started) * 1000),
        }
        if failure:
            facts["error"] = failure.code
            if "approval" in failure.details:
                facts["approval"] = failure.details["approval"]
            # What a server or a host said may quote rows, and a usage error quotes arguments.
            if not isinstance(failure, Failed) and "command" in self.facts:
                facts["message"] = shortened(redact_sql(redact(failure.message), False), 300)
        try:
            self._append("outcome", facts, durable=self.intent_recorded)
        except OSError as error:
            return f"This call is not in the audit log: {error.strerror}."
        return None

    def _append(self, event: str, facts: dict[str, Any], *, durable: bool) -> None:
        if self._described:  # only now, since planning may have learned which columns are hidden
            request, access = self._described
            hiding = replace(access.hiding, cautious=True) if access else None
            arguments = shown_values(
                request, hiding, TEXT_CHARACTERS, declared_sql(request, access)
            )
            facts = {"arguments": arguments} | facts
        log = AuditLog(self._location.state_folder("audit"))
        log.append(event, self.facts | facts, durable=durable)


def declared_sql(request: Request, access: ReadAccess | None) -> str:
    """An action's, which its parameters go into."""
    if not (access and access.environment and request.command.target_kind == "action"):
        return ""
    action = access.env.actions.get(request.values.get("name", ""))
    return (action and action.sql) or ""


def shown_values(
    request: Request, hiding: Hiding | None, most: int, declared: str = ""
) -> dict[str, Any]:
    """The values that were given, without secrets. With no policy at hand, any may be one."""
    command = request.command
    statement = request.values.get(command.statement or "") or ""
    redacted = redact_sql(statement, hiding is None, hiding or Hiding())
    filled = statement if request.values.get("param") else declared
    secret_names = secret_placeholders(filled, hiding or Hiding())
    secrecy_of = (hiding or Hiding()).among(())

    def shown(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [shown(each) for each in value]
        if not isinstance(value, str):
            return value
        name, assigned, _ = value.partition("=")
        if assigned and (
            not hiding or name in secret_names or (name.isidentifier() and secrecy_of(name))
        ):
            return f"{name}=***"
        return shortened(redact_argument(value), most)

    values = {
        parameter.name: shown(value)
        for parameter in command.parameters
        if parameter.name != command.statement
        and (value := request.values.get(parameter.name)) not in (None, parameter.default, [])
    }
    if command.statement and statement:
        values[command.statement] = shortened(redacted, most)
        if len(redacted) > most:
            values["sha256"] = hashlib.sha256(statement.encode()).hexdigest()
    return values
