"""--since for logs that are only text: the times that their lines begin with."""

import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:[.,]\d+)?"
_ZONE = r"(?: ?(?P<zone>Z\b|UTC|[+-]\d\d(?::?\d\d)?\b))?"
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})"
_FORMS = [
    re.compile(form)
    for form in (
        rf"(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T ]{_CLOCK}{_ZONE}",  # ISO 8601
        rf"(?P<day>\d\d?)[/ ]{_MONTH}[/ ](?P<year>\d{{4}})[: ]{_CLOCK}{_ZONE}",  # access logs
        rf"{_MONTH} +(?P<day>\d\d?) {_CLOCK}",  # syslog
    )
]
_LOOKED_AT = 100


def newer_than(lines: Sequence[str], cutoff: float, host_zone: str) -> list[str] | None:
    """From the first line at or after `cutoff`, so that a traceback stays with its first line.

    None if no line has a time.
    """
    start, dated = len(lines), False
    for index in reversed(range(len(lines))):
        if (written := _time_of(lines[index], host_zone)) is not None:
            dated = True
            if written < cutoff:
                break
            start = index
    return list(lines[start:]) if dated else None


def _time_of(line: str, host_zone: str) -> float | None:
    matches = [match for form in _FORMS if (match := form.search(line, 0, _LOOKED_AT))]
    if not matches:
        return None
    parts = min(matches, key=lambda match: match.start()).groupdict()
    month = _MONTHS.index(parts["month"]) + 1 if parts["month"] in _MONTHS else int(parts["month"])
    rest = [int(parts[key]) for key in ("day", "hour", "minute", "second")]

    def in_year(year: int) -> float:
        zone = _zone(parts.get("zone") or host_zone)
        return datetime(year, month, rest[0], rest[1], rest[2], rest[3], tzinfo=zone).timestamp()

    try:
        if "year" in parts:
            return in_year(int(parts["year"]))
        year = datetime.now(UTC).year
        return in_year(year) if in_year(year) < time.time() + 86400 else in_year(year - 1)
    except ValueError:
        return None


def _zone(text: str) -> timezone:
    if not (match := re.fullmatch(r"([+-])(\d\d):?(\d\d)?", text)):
        return UTC
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)
