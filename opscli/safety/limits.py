"""The bounds of one call: the policy's defaults, moved by flags up to its ceilings."""

from dataclasses import dataclass
from typing import TypeVar

from opscli.errors import Refused
from opscli.safety.command import Command, Options
from opscli.safety.policy import Policy
from opscli.units import Duration, Size

# Agent hosts show 10,000 characters of a failure. This leaves room for the error beside it.
FAILURE_BYTES = 6000
STATEMENT_BYTES = 1_000_000

Amount = TypeVar("Amount", Duration, Size, int)


@dataclass(frozen=True)
class Limits:
    timeout: Duration
    rows: int
    bytes: Size
    # --limit was given, so a result with more rows is marked truncated instead of failing.
    rows_requested: bool = False


def limits_for(policy: Policy, command: Command, options: Options) -> Limits:
    defaults, ceilings = policy.limits, policy.ceilings
    longest = ceilings.export_timeout if command.exports else ceilings.timeout
    return Limits(
        timeout=_within("--timeout", options.timeout, defaults.timeout, longest),
        rows=_within("--limit", options.limit, defaults.rows, ceilings.rows),
        bytes=_within("--max-bytes", options.max_bytes, defaults.bytes, ceilings.bytes),
        rows_requested=options.limit is not None,
    )


def _within(flag: str, asked: Amount | None, default: Amount, ceiling: Amount) -> Amount:
    if asked is None:
        return min(default, ceiling)
    if asked > ceiling:
        raise Refused(
            "over_ceiling",
            f"{flag} {asked} is over the policy's ceiling of {ceiling}.",
            f"Use {flag} {ceiling} or less.",
        )
    return asked
