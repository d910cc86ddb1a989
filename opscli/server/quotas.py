"""How often each principal may call, and how many of its calls may run at once."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from opscli.config.team_limits import TeamLimits
from opscli.errors import LimitReached
from opscli.principal import Principal
from opscli.rate import Rate
from opscli.server.jobs import server_busy

MOST_CALLS = 192
# Past this, only a principal with nothing running gets a place: busy ones cannot fill the server.
CROWDED_CALLS = 128


class Quotas:
    def __init__(self, limits: TeamLimits) -> None:
        self._limits = limits
        self._rate = Rate(limits.calls_a_minute / 60, math.ceil(limits.calls_a_minute / 2))
        self._running = Counter[str]()

    def count(self, principal: Principal) -> None:
        if seconds := math.ceil(self._rate.take(principal.share)):
            raise LimitReached(
                "rate_limited",
                f"{principal.name} is calling more than {self._limits.calls_a_minute} times a "
                "minute. Nothing ran.",
                f"Wait {seconds}s, and call less often.",
                retry_after=seconds,
            )

    @contextmanager
    def place(self, principal: Principal) -> Iterator[None]:
        share = principal.share
        own = self._running[share]
        if own >= self._limits.calls_at_once:
            raise LimitReached(
                "broker_busy",
                f"{principal.name} has {own} calls running, and may have no more. Nothing ran.",
                "Run it again when some have ended.",
                retry_after=1,
            )
        if self._running.total() >= (CROWDED_CALLS if own else MOST_CALLS):
            raise server_busy()
        self._running[share] += 1
        try:
            yield
        finally:
            self._running[share] -= 1
            if not self._running[share]:
                del self._running[share]
