"""Who needs whom among one environment's databases, services and checks."""

from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter

from opscli.config.inventory import Environment


class Graph:
    """A need that does not exist in this environment is left out. Loading refuses cycles."""

    def __init__(self, env: Environment) -> None:
        declared: dict[str, tuple[str, ...]] = dict.fromkeys(env.databases, ())
        declared |= {name: service.needs for name, service in env.services.items()}
        for name, check in env.checks.items():
            queried = [check.db] if check.db else list(env.databases) if check.sql else []
            declared[name] = (*check.needs, *queried)
        self._needs = {
            name: [need for need in dict.fromkeys(needs) if need in declared]
            for name, needs in declared.items()
        }
        self._dependents: dict[str, list[str]] = {name: [] for name in declared}
        for name, needs in self._needs.items():
            for need in needs:
                self._dependents[need].append(name)
        depth: dict[str, int] = {}
        for name in TopologicalSorter(self._needs).static_order():
            depth[name] = 1 + max((depth[need] for need in self._needs[name]), default=0)
        self._rank = {name: (depth[name], place) for place, name in enumerate(declared)}

    def needs(self, name: str) -> list[str]:
        return self._needs[name]

    def dependents(self, name: str) -> list[str]:
        return self._dependents[name]

    def order(self, names: Iterable[str]) -> list[str]:
        """Each name once, after all that it needs, even indirectly. Ties keep the file's order."""
        return sorted(set(names), key=self._rank.__getitem__)

    def all_needs(self, names: Iterable[str]) -> list[str]:
        """What `names` need, however indirectly, in order and without `names`."""
        return self._reach(set(names), self.needs)

    def all_dependents(self, names: Iterable[str]) -> list[str]:
        """What needs `names`, however indirectly, in order and without `names`."""
        return self._reach(set(names), self.dependents)

    def _reach(self, start: set[str], neighbours: Callable[[str], list[str]]) -> list[str]:
        found, pending = set(start), list(start)
        while pending:
            new = set(neighbours(pending.pop())) - found
            found |= new
            pending += new
        return self.order(found - start)
