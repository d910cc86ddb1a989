"""An action's time, and its output within the byte cap with secrets removed."""

from collections.abc import Sequence

import msgspec

from opscli.config.actions import Action
from opscli.errors import LimitReached
from opscli.safety.access import ReadAccess
from opscli.units import Duration

# Read past the cap, so that a secret which straddles it is still whole when it is redacted.
OVERREAD = 8192
SAMPLE_BYTES = 3000


def timeout_of(access: ReadAccess, action: Action) -> Duration:
    if action.timeout and access.options.timeout is None:
        return action.timeout
    return access.limits.timeout


def fitted(texts: Sequence[str], room: int, *, keep_end: bool = False) -> list[str]:
    """The texts, with the longest cut so that as JSON they fit in `room` bytes together."""
    kept = list(texts)
    shortest_first = sorted(range(len(kept)), key=lambda index: len(kept[index]))
    for done, index in enumerate(shortest_first):
        share = max(room, 0) // (len(kept) - done)
        while (size := len(msgspec.json.encode(kept[index])) - 2) > share:
            text = kept[index]
            length = len(text) * share // size
            kept[index] = text[len(text) - length :] if keep_end else text[:length]
        room -= size
    return kept


def too_much_output(access: ReadAccess, action: Action) -> LimitReached:
    return LimitReached(
        "byte_cap",
        f"{action.name} gave more than {access.limits.bytes}. This is a sample.",
        f"Raise --max-bytes, up to {access.policy.ceilings.bytes}.",
    )
