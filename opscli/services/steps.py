"""A change to services, its steps, and what comes of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opscli.config.services import Service
from opscli.errors import Failed, OpsError
from opscli.managers.manager import Verb
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Step


@dataclass(frozen=True)
class Change:
    verb: Verb | Literal["scale"]
    count: int | None = None

    @property
    def stops(self) -> bool:
        return self.verb == "stop" or self.count == 0


@dataclass(frozen=True, kw_only=True)
class ServiceStep(Step):
    """A write changes the service at `target`. A read checks a dependent there afterwards."""

    service: Service
    state: str | None = None  # what a preview saw, which must still hold


@dataclass(frozen=True)
class Forecast:
    """What a change would come to, as things stand."""

    state: str | None = None
    summary: str = ""
    notes: Sequence[str] = ()
    obstacle: str = ""


@dataclass(frozen=True)
class Outcome:
    result: Literal["done", "unchanged", "failed", "unknown"]
    detail: str
    # False if no command that changes the service was sent.
    touched: bool = True
    error: OpsError | None = None  # why none could be
    instance: str | None = None  # of the process that was proved healthy

    @property
    def ok(self) -> bool:
        return self.result in ("done", "unchanged")


def impossible(access: ReadAccess, change: Change, name: str, site: str, why: str) -> Failed:
    return Failed(
        f"cannot_{change.verb}",
        f"Cannot {change.verb} {name} on {site}: {why.rstrip('.')}. Nothing was changed.",
        f"Look: opscli services status --env {access.env.name} {name}",
    )
