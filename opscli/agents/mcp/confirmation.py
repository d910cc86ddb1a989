"""Asking the person about one write, on either protocol. A confirmation is used once."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from opscli.escaping import visible

ANSWER_SECONDS = 900
_FORM = {
    "type": "object",
    "properties": {"confirm": {"type": "boolean", "title": "Run this write"}},
    "required": ["confirm"],
}

Context = ServerRequestContext[Any, Any]


def can_ask(context: Context) -> bool:
    asks = (context.session.client_capabilities or types.ClientCapabilities()).elicitation
    return asks is not None and (asks.form is not None or asks.url is None)


def question(dry_run: Mapping[str, Any], statement: str | None) -> str:
    data = dry_run["data"]
    lines = [f"Write to {dry_run.get('env')}?"]
    lines += [f"- {each['target']}: {each['summary']}" for each in data["steps"]]
    if data.get("affected") is not None:
        lines.append(f"Rows affected: {data['affected']}")
    if isinstance(undo := data.get("undo"), dict):
        lines.append("It can be undone." if undo.get("possible") else "It cannot be undone.")
    lines += [f"Warning: {warning}" for warning in dry_run.get("warnings", ())]
    lines.append(data["command"])
    if statement and statement not in data["command"]:
        lines.append(statement)
    return visible("\n".join(lines), keep_lines=True)


class Confirmations:
    def __init__(self) -> None:
        self._asked: dict[str, tuple[bytes, str, float]] = {}

    async def ask(
        self, context: Context, call: types.CallToolRequestParams, plan: str, message: str
    ) -> types.InputRequiredResult | bool:
        """Whether the person said yes. Newer clients are sent away to ask, and call again."""
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return _is_yes(await context.session.elicit_form(message, _FORM, context.request_id))
        now, ticket = time.monotonic(), secrets.token_hex(16)
        self._asked = {key: each for key, each in self._asked.items() if each[2] > now}
        self._asked[ticket] = _fingerprint(call), plan, now + ANSWER_SECONDS
        form = types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
        return types.InputRequiredResult(
            input_requests={"confirm": types.ElicitRequest(params=form)}, request_state=ticket
        )

    def redeem(self, call: types.CallToolRequestParams) -> str | None:
        """The plan that this call's answer confirms, if it is a yes to this very call."""
        fingerprint, plan, expires = self._asked.pop(call.request_state or "", (b"", "", 0.0))
        current = fingerprint == _fingerprint(call) and expires > time.monotonic()
        return plan if current and _is_yes((call.input_responses or {}).get("confirm")) else None


def _fingerprint(call: types.CallToolRequestParams) -> bytes:
    return msgspec.json.encode([call.name, call.arguments], order="sorted")


def _is_yes(answer: object) -> bool:
    if not isinstance(answer, types.ElicitResult):
        return False
    return answer.action == "accept" and (answer.content or {}).get("confirm") is True
