"""Who holds a lock, as a host's lock script tells it."""

import json
from dataclasses import dataclass, field
from typing import Any

from opscli.units import Duration
from opscli.wording import listed, shortened

VERSION = 1
# The one step that is never stopped: half a migration is worse than a held lock.
MIGRATE = "migrate"


@dataclass(frozen=True)
class RunningStep:
    name: str
    pid: str
    file: str


@dataclass
class Holder:
    host: str
    token: str
    record: dict[str, str]
    # claiming, held, expired, or released: the claim is gone, but a step of it still runs.
    state: str = "released"
    age: int | None = None
    expires_in: int = 0
    steps: list[RunningStep] = field(default_factory=list)

    @property
    def who(self) -> str:
        return self.record.get("by", "someone")

    @property
    def running(self) -> list[str]:
        """One step can have several processes, as a migration and its launcher do."""
        pids: dict[str, list[str]] = {}
        for step in self.steps:
            pids.setdefault(step.name or "a step", []).append(step.pid)
        return [
            f"{name} ({'processes' if each[1:] else 'process'} {', '.join(each)})"
            for name, each in pids.items()
        ]

    def facts(self) -> dict[str, Any]:
        return {
            "host": self.host,
            "holder": self.who,
            **{
                key: self.record[key] for key in ("purpose", "id", "reason") if self.record.get(key)
            },
            "state": self.state,
            "age_seconds": self.age,
            "expires_in_seconds": self.expires_in,
            "running": self.running,
        }

    def __str__(self) -> str:
        text = f"{self.who} ({self.record.get('purpose', 'unknown purpose')})"
        if self.age is not None:
            text += f" for {Duration(self.age)}"
        if self.steps:
            return f"{text}; {listed(self.running)} is still running"
        if self.state == "expired":
            return f"{text}; its lease has ended"
        return f"{text}; unless renewed, its lease ends in {Duration(self.expires_in)}"


def holders_in(report: str, host: str) -> list[Holder]:
    """Other lines in `report` are passed over."""
    found: dict[str, Holder] = {}
    for line in report.splitlines():
        match line.split(" ", 3 if line.startswith("step ") else 5):
            case ["step", name, version, rest] if name.count(".") >= 3:
                _, token, pid, _ = name.split(".", 3)
                record = _record(version, rest)
                holder = found.setdefault(token, Holder(host, token, record))
                holder.steps.append(RunningStep(record.get("step", ""), pid, name))
            case [state, name, age, idle, version, rest] if name.startswith("claim."):
                token, lease = name.removeprefix("claim."), rest.partition(" ")[0]
                left = max(int(lease) - int(idle), 0)
                found[token] = Holder(host, token, _record(version, rest), state, int(age), left)
    return list(found.values())


def _record(version: str, rest: str) -> dict[str, str]:
    """A record that is damaged, or from a newer opscli, still holds the lock. It names no one."""
    try:
        record = json.loads(rest.partition(" ")[2]) if version == str(VERSION) else {}
        return {key: shortened(str(value), 200) for key, value in record.items()}
    except (ValueError, AttributeError):
        return {}
