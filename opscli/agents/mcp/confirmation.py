"""Asking the person about one write, on either protocol. A confirmation is used once."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from opscli.errors import Refused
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
    lines = [f"Write to {dry_run.get('env')}?", *(f"- {each['summary']}" for each in data["steps"])]
    if data.get("affected") is not None:
        lines.append(f"Rows affected: {data['affected']}")
    lines.append(data["command"])
    if statement and statement not in data["command"]:
        lines.append(statement)
    return visible("\n".join(lines), keep_lines=True)


class Confirmations:
    def __init__(self) -> None:
        self._asked: dict[str, tuple[bytes, str, float]] = {}

    async def ask(
        self, context: Context, call: types.CallToolRequestParams, plan: str, message: str
    ) -> types.InputRequiredResult | None:
        """None once the person has said yes. Newer clients are sent away to ask, and call again."""
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            _require_yes(await context.session.elicit_form(message, _FORM, context.request_id))
            return None
        now, ticket = time.monotonic(), secrets.token_hex(16)
        self._asked = {key: each for key, each in self._asked.items() if each[2] > now}
        self._asked[ticket] = _fingerprint(call), plan, now + ANSWER_SECONDS
        form = types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
        return types.InputRequiredResult(
            input_requests={"confirm": types.ElicitRequest(params=form)}, request_state=ticket
        )

    def redeem(self, call: types.CallToolRequestParams) -> str:
        """The plan that this call's answer confirms."""
        fingerprint, plan, expires = self._asked.pop(call.request_state or "", (b"", "", 0.0))
        if fingerprint != _fingerprint(call) or expires < time.monotonic():
            message = "That confirmation was used, has expired, or was for another call."
            raise Refused("not_confirmed", message, "Call the tool again.")
        _require_yes((call.input_responses or {}).get("confirm"))
        return plan


def _fingerprint(call: types.CallToolRequestParams) -> bytes:
    return msgspec.json.encode([call.name, call.arguments], order="sorted")


def _require_yes(answer: object) -> None:
    accepted = isinstance(answer, types.ElicitResult) and answer.action == "accept"
    if not (accepted and (getattr(answer, "content", None) or {}).get("confirm") is True):
        raise Refused(
            "not_confirmed",
            "The user did not confirm this write. Nothing changed.",
            "Ask what they want instead. Do not look for another way.",
        )
