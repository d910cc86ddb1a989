"""Pieces of the sentences in explanations, reports and errors."""

from collections.abc import Iterable
from datetime import UTC, datetime


def listed(names: Iterable[str], most: int = 12) -> str:
    """`a`, `a and b`, `a, b and c`; past `most`, the rest are counted."""
    items = list(names)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
