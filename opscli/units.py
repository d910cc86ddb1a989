"""Durations and sizes, as people type and read them."""

import re
from typing import Self

_QUANTITY = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]*)\s*")
_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_BYTES = {"b": 1.0, "byte": 1.0, "bytes": 1.0} | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_LARGEST = 10**15


def _amount(value: object, units: dict[str, float], expected: str) -> float:
    """The sum of the quantities in `value`. A bare number is in the base unit."""
    text = str(value).lower()[:100]
    parts = _QUANTITY.findall(text)
    if parts and not _QUANTITY.sub("", text):
        if len(parts) == 1 and not parts[0][1]:
            total = float(parts[0][0])
        elif all(unit in units for _, unit in parts):
            total = sum(float(number) * units[unit] for number, unit in parts)
        else:
            total = _LARGEST
        if total < _LARGEST:
            return total
    raise ValueError(f"{value!r} is not {expected}")


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(_amount(value, _SECONDS, "a duration such as 500ms, 10s, 2m or 1h30m"))

    def __str__(self) -> str:
        for unit in "dhm":
            if self and self % _SECONDS[unit] == 0:
                return f"{self // _SECONDS[unit]:.0f}{unit}"
        return f"{round(self, 3):.12g}s"


class Size(int):
    """Bytes. KB is 1000 and KiB is 1024."""

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(_amount(value, _BYTES, "a size such as 500B, 24KB or 1GB"))

    def __str__(self) -> str:
        for unit in ("TB", "GB", "MB", "KB"):
            if self and self % _BYTES[unit.lower()] == 0:
                return f"{self // _BYTES[unit.lower()]:.0f}{unit}"
        return f"{int(self)}B"
