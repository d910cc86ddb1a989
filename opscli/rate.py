"""A limit on how often something happens, for each of many keys."""

import time

MOST_KEYS = 10_000


class Rate:
    """Allows `burst` at once, then `per_second`. For one thread."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval = 1 / per_second
        self._slack = (burst - 1) * self._interval
        # When each key will have its whole burst again. The least recently used comes first.
        self._rested: dict[str, float] = {}

    def wait(self, key: str) -> float:
        """The seconds until `key` may go, or 0."""
        return max(self._rested.get(key, 0) - self._slack - time.monotonic(), 0)

    def take(self, key: str) -> float:
        """Counts one and returns 0, or counts nothing and returns the seconds to wait."""
        if seconds := self.wait(key):
            return seconds
        self._rested[key] = max(self._rested.pop(key, 0), time.monotonic()) + self._interval
        if len(self._rested) > MOST_KEYS:
            del self._rested[next(iter(self._rested))]
        return 0
