"""--since and --until: how long ago, or a time on the caller's clock."""

import re
import time
from datetime import datetime, timedelta, tzinfo

from opscli.errors import Invalid
from opscli.units import Duration

_DAY_AND_CLOCK = re.compile(r"(today|yesterday)? ?(?:(\d\d?)(:\d\d(?::\d\d)?) ?(Z|[+-][\d:]+)?)?")


def moment(text: str, zone: tzinfo | None) -> float:
    """Seconds since the epoch. A time that names no zone is in `zone`, or this machine's."""
    words = " ".join(text[:100].split())
    try:
        if ":" not in words and "-" not in words and not words.lower().endswith(("today", "erday")):
            if not (ago := Duration.parse(words.lower().removesuffix(" ago"))):
                raise ValueError
            return max(time.time() - ago, 0)
        return max(_on_the_clock(re.sub(r"(?i) ?(utc|z)$", "Z", words), zone).timestamp(), 0)
    except (ValueError, OverflowError, OSError):
        raise Invalid(
            "usage",
            f"{words!r} is not a time.",
            "Give how long ago, such as 15m, or 14:30, 'yesterday 14:30' or 2027-01-04T14:30Z.",
        ) from None


def period(
    since: str | None, until: str | None, zone: tzinfo | None
) -> tuple[float | None, float | None]:
    start, end = (None if each is None else moment(each, zone) for each in (since, until))
    if start is not None and end is not None and start > end:
        # Asked in the midst of 14:00 to 15:00, the latest 15:00 is yesterday's.
        if until and re.match(r"\s*\d\d?:", until) and start <= end + 86400:
            return start, end + 86400
        raise Invalid("usage", f"--since {since} is after --until {until}.", "Swap them.")
    return start, end


def _on_the_clock(words: str, zone: tzinfo | None) -> datetime:
    if not (found := _DAY_AND_CLOCK.fullmatch(words.lower().replace("z", "Z"))):
        named = datetime.fromisoformat(words)
        return named if named.tzinfo else named.replace(tzinfo=zone)
    day, hour, rest, offset = found.groups()
    clock = datetime.fromisoformat(f"2000-01-01T{hour or 0:0>2}{rest or ':00'}{offset or ''}")
    now = datetime.fromtimestamp(time.time(), clock.tzinfo or zone)
    today = datetime.combine(now.date(), clock.time(), now.tzinfo)
    # With no day, it is the latest such time: at 00:10, 23:50 was yesterday.
    return today - timedelta(days=day == "yesterday" or (day is None and today > now))
