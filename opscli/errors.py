"""One error hierarchy: each class is an exit status, each instance a stable code and a hint."""

from collections.abc import Iterable
from typing import ClassVar


class OpsError(Exception):
    """`code` is stable for programs, `message` says what happened, `hint` the next move."""

    exit_code: ClassVar[int]

    def __init__(self, code: str, message: str, hint: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details


class Failed(OpsError):
    """It ran and failed."""

    exit_code = 1


class Invalid(OpsError):
    """Bad usage, bad configuration or an unknown name."""

    exit_code = 2


class Refused(OpsError):
    """A guard said no, and nothing changed."""

    exit_code = 3


class BadCredentials(OpsError):
    """A secret is missing or wrong, or a host key is not accepted."""

    exit_code = 4


class LimitReached(OpsError):
    """A timeout, row cap or byte cap."""

    exit_code = 5


class Unreachable(OpsError):
    exit_code = 6


class OutcomeUnknown(OpsError):
    """A write may or may not have happened. The hint says how to find out."""

    exit_code = 7


class Interrupted(OpsError):
    """Ctrl-C or SIGTERM, at a point where the outcome is known."""

    exit_code = 130


def nearest(name: str, known: Iterable[str]) -> list[str]:
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    return [by_folded[match] for match in get_close_matches(name[:200].casefold(), by_folded)]


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint that gives the nearest names or, failing that, what there is."""
    names = sorted(known)
    if close := nearest(name, names):
        return f"Did you mean {' or '.join(close)}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."


def unknown_name(kind: str, name: str, known: Iterable[str], where: str = "") -> Invalid:
    place = f" in {where}" if where else ""
    return Invalid("unknown_name", f"There is no {kind} {name!r}{place}.", suggest(name, known))
