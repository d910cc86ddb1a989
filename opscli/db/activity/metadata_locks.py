"""Who blocks whom among MySQL's and MariaDB's metadata locks. The servers list only the locks."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_S, _SH, _SR, _SW = "SHARED", "SHARED_HIGH_PRIO", "SHARED_READ", "SHARED_WRITE"
_SWLP, _SU, _SRO = "SHARED_WRITE_LOW_PRIO", "SHARED_UPGRADABLE", "SHARED_READ_ONLY"
_SNW, _SNRW, _X, _IX = "SHARED_NO_WRITE", "SHARED_NO_READ_WRITE", "EXCLUSIVE", "INTENTION_EXCLUSIVE"

# For each request: the granted locks that stop it, and the waiting ones that go before it.
# A mode that is not listed is stopped by every granted lock.
_CONFLICTS: dict[str, tuple[set[str], set[str]]] = {
    _IX: ({_S, _X}, {_S, _X}),
    _S: ({_IX, _X}, {_X}),
    _SH: ({_X}, set()),
    _SR: ({_SNRW, _X}, {_SNRW, _X}),
    _SW: ({_SRO, _SNW, _SNRW, _X}, {_SNW, _SNRW, _X}),
    _SWLP: ({_SRO, _SNW, _SNRW, _X}, {_SRO, _SNW, _SNRW, _X}),
    _SU: ({_SU, _SNW, _SNRW, _X}, {_X}),
    _SRO: ({_SW, _SWLP, _SNW, _SNRW, _X}, {_SW, _SNRW, _X}),
    _SNW: ({_SW, _SWLP, _SU, _SNW, _SNRW, _X}, {_X}),
    _SNRW: ({_SR, _SW, _SWLP, _SU, _SRO, _SNW, _SNRW, _X}, {_X}),
}


class MetadataLock(NamedTuple):
    owner: int
    kind: str  # TABLE, SCHEMA, GLOBAL, USER LEVEL LOCK, …
    name: str
    mode: str
    granted: bool


def waits(locks: Iterable[MetadataLock]) -> Iterator[tuple[MetadataLock, set[int]]]:
    """Each waiting request, with the sessions that stand in its way."""
    by_object: dict[tuple[str, str], set[MetadataLock]] = {}
    for lock in locks:
        by_object.setdefault((lock.kind, lock.name), set()).add(lock)
    for queue in by_object.values():
        # A pile-up is thousands of requests in a few modes, so each mode is worked out once.
        for mode in {lock.mode for lock in queue if not lock.granted}:
            owners = {other.owner for other in queue if _stops(other, mode)}
            for lock in queue:
                if lock.mode == mode and not lock.granted:
                    yield lock, owners - {lock.owner}


def _stops(other: MetadataLock, mode: str) -> bool:
    if mode not in _CONFLICTS:
        return other.granted
    granted, waiting = _CONFLICTS[mode]
    return other.mode in (granted if other.granted else waiting)
