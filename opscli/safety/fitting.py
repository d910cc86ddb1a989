"""Fits a result into the call's limits. A cut result never passes for a whole one."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

import msgspec

from opscli.errors import LimitReached, OpsError
from opscli.safety.access import ReadAccess
from opscli.safety.limits import FAILURE_BYTES
from opscli.safety.plan import Result
from opscli.safety.redaction import redact_urls
from opscli.wording import shortened

_encode = msgspec.json.Encoder(enc_hook=str).encode
_NOTE_BYTES = 150  # room for `total`, `truncated` and `more`
_KEPT_WHOLE = ("command", "plan")


def fit(result: Result, access: ReadAccess, *, exact: bool) -> Result:
    """If `exact`, having to cut anything but the end of the listing is a failure."""
    if result.verbatim is not None:
        return result
    limits, data = access.limits, result.data
    budget = int(limits.bytes)
    if result.failure and access.options.max_bytes is None and not access.caller.stdout.isatty():
        budget = min(budget, FAILURE_BYTES)
    capped_by_command = "truncated" in data
    if capped_by_command and not result.failure:
        return result
    if result.listing and result.listing in data:
        counted = any(parameter.name == "limit" for parameter in access.command.inherited)
        counted = counted and not access.options.dry_run and not capped_by_command
        data = _cut_listing(data, result.listing, limits.rows if counted else None, budget)
    failure = result.failure
    if len(_encode(data)) > budget:
        data = _shrunk(data, budget)
        if exact and not failure and not (access.options.dry_run or access.options.explain):
            hint = "Ask for less, or raise --max-bytes."
            failure = LimitReached("byte_cap", f"The result is over {limits.bytes}.", hint)
            data = _shrunk(data, FAILURE_BYTES)
    if data is result.data:
        return result
    return replace(result, data=data, failure=failure, text=result.text if failure else None)


def fit_error(error: OpsError, redact: Callable[[str], str]) -> OpsError:
    message, hint = (redact_urls(redact(text)) for text in (error.message, error.hint))
    error.message, error.hint = shortened(message, 1000), shortened(hint, 4000)
    return error


def _cut_listing(
    data: Mapping[str, Any], key: str, rows: int | None, budget: int
) -> Mapping[str, Any]:
    items = data[key]
    if (rows is None or len(items) <= rows) and len(_encode(data)) <= budget:
        return data
    room = budget - len(_encode({**data, key: []})) - _NOTE_BYTES
    sizes = list(accumulate(len(_encode(item)) + 1 for item in items[:rows]))
    kept = items[: max(bisect_right(sizes, room), min(1, len(sizes)))]
    if len(kept) == len(items):
        return data
    if "columns" in data and "total" not in data and data.get("truncated"):
        return {**data, key: kept}  # a query's sample, whose total no one knows
    total = data.get("total", len(items))
    flag = f"--limit {total}" if len(kept) == rows else "a higher --max-bytes"
    more = f"Showing {len(kept)} of {total}. For the rest, name fewer or use {flag}."
    return {**data, key: kept, "total": total, "truncated": True, "more": more}


def _shrunk(data: Mapping[str, Any], budget: int) -> Mapping[str, Any]:
    """Halves the longest texts and lists until it fits."""

    def cut(value: Any, most: int) -> Any:
        if isinstance(value, str):
            return shortened(value, most * 16)
        if isinstance(value, list | tuple):
            return [cut(each, most) for each in value[:most]]
        if isinstance(value, Mapping):
            return {key: cut(each, most) for key, each in value.items()}
        return value

    for most in (1024, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1):
        smaller = {
            key: each if key in _KEPT_WHOLE else cut(each, most) for key, each in data.items()
        }
        if "columns" in data and "rows" in data:  # a row keeps every cell
            smaller["columns"] = [cut(name, most) for name in data["columns"]]
            smaller["rows"] = [[cut(cell, most) for cell in row] for row in data["rows"][:most]]
        if len(_encode(smaller)) + _NOTE_BYTES <= budget:
            break
    return {**smaller, "truncated": True}
