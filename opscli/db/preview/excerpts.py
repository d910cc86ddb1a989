"""Long values cut for a sample, so that a change in them still shows."""

from collections.abc import Mapping
from typing import Any

from opscli.wording import shortened

CHARACTERS = 80
_LEAD = 30  # kept ahead of the first difference

Values = dict[str, Any]


def brief(value: Any) -> Any:
    return shortened(value, CHARACTERS) if isinstance(value, str) else value


def look_alike(old: Any, new: Any) -> bool:
    """Whatever differs between them lies near the cut or beyond it."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    return max(len(old), len(new)) > CHARACTERS and old[: 2 * _LEAD] == new[: 2 * _LEAD]


def _first_difference(old: str, new: str) -> int:
    differing = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def pair(before: Mapping[str, Any] | None, after: Mapping[str, Any] | None) -> Values:
    """One row of a sample."""
    starts = {
        name: _first_difference(old, str(new)) - _LEAD
        for name, old in (before or {}).items()
        if (new := (after or {}).get(name)) != old and look_alike(old, new)
    }

    def cut(row: Mapping[str, Any] | None) -> Values | None:
        if row is None:
            return None
        return {
            name: brief(f"…{value[starts[name] :]}" if name in starts else value)
            for name, value in row.items()
        }

    return {"before": cut(before), "after": cut(after)}
