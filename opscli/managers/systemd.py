"""System and user units."""

import math
from dataclasses import dataclass

from opscli.config.services import Systemd
from opscli.hosts.command import HostCommand, Output
from opscli.managers.manager import LogSource, Phase, State, Verb, unknown
from opscli.safety.plan import Effect

_PROPERTIES = (
    "LoadState,ActiveState,SubState,MainPID,InvocationID,Result,ExecMainCode,ExecMainStatus,"
    "CanReload,ActiveEnterTimestamp"
)
_PHASES: dict[str, Phase] = {
    "active": "running",
    "reloading": "running",
    "refreshing": "running",
    "activating": "starting",
    "deactivating": "stopping",
    "inactive": "stopped",
    "failed": "failed",
}
# A login without pam_systemd, such as cron's, does not say where the user's manager listens.
_AS_USER = 'export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-/run/user/$(id -u)}"; exec "$@"'


@dataclass(frozen=True)
class SystemdManager:
    declared: Systemd
    tracks_process = True

    @property
    def description(self) -> str:
        return f"as the systemd {'user ' if self.declared.user else ''}unit {self.declared.unit}"

    def status(self) -> HostCommand:
        return self._systemctl("read", "show", f"--property={_PROPERTIES}")

    def state(self, output: Output) -> State:
        facts = dict(line.split("=", 1) for line in output.stdout.splitlines() if "=" in line)
        phase = _PHASES.get(facts.get("ActiveState", ""))
        if not output.ok or phase is None:
            return unknown(output)
        # A unit that does not exist is "inactive" too. Only LoadState tells.
        load = facts.get("LoadState")
        if phase == "stopped" and load == "not-found":
            return State("missing", f"systemd has no unit {self.declared.unit}")
        if phase == "stopped":
            return State(phase, "" if load == "loaded" else f"the unit is {load}")
        retrying = facts.get("SubState", "").startswith("auto-restart")
        if phase == "failed" or retrying:
            ending = {"1": "exit", "2": "signal", "3": "signal"}.get(facts.get("ExecMainCode", ""))
            reasons = [facts.get("Result"), ending and f"{ending} {facts.get('ExecMainStatus')}"]
            reasons.append("systemd will retry" if retrying else None)
            return State("failed", ", ".join(filter(None, reasons)), lingers=retrying)
        pid = int(facts.get("MainPID") or 0)
        since = facts.get("ActiveEnterTimestamp") if phase == "running" else None
        return State(
            phase,
            ", ".join(filter(None, [f"pid {pid}" if pid else None, since and f"since {since}"])),
            pids=(pid,) if pid else (),
            instance=facts.get("InvocationID") or str(pid),
            reloads=facts.get("CanReload") == "yes",
        )

    def change(self, verb: Verb) -> HostCommand:
        return self._systemctl("write", verb)

    def reload_test(self, state: State) -> None:
        return None

    def shown(self, verb: Verb) -> str:
        sudo = "sudo " if self.declared.sudo else ""
        return sudo + " ".join(self.change(verb).argv)

    def logs(self, lines: int, most_bytes: int, since: float | None) -> list[LogSource]:
        argv = (
            *("journalctl", "--no-pager", "--utc", "--output=short-iso", f"--lines={lines}"),
            *([f"--since=-{math.ceil(since)}s"] if since else []),
            # Newest first, or with --since some versions give the first lines, not the last.
            "--reverse",
            f"--{'user-unit' if self.declared.user else 'unit'}={self.declared.unit}",
        )
        plain = HostCommand(argv=argv, effect="read")
        if not self.declared.sudo:
            return [LogSource("journal", plain, knows_time=True)]
        # A sudo rule for restarts seldom covers logs.
        elevated = HostCommand(argv=argv, effect="read", sudo=True)
        return [LogSource("journal", elevated, knows_time=True, fallback=plain)]

    def log_text(self, output: Output) -> str | None:
        entries: list[str] = []
        for line in output.stdout.splitlines(keepends=True):
            if line.startswith(" ") and entries:
                entries[-1] += line
            elif line.endswith("\n") and not line.startswith("-- "):
                entries.append(line)
        # Without the right to a system unit's journal, journalctl only hints, and may exit 0.
        hidden = "not seeing messages" in output.stderr and not self.declared.user
        if hidden or not (output.ok or entries):
            return None
        return "".join(reversed(entries))

    def _systemctl(self, effect: Effect, *words: str) -> HostCommand:
        unit = self.declared.unit
        if self.declared.user:
            argv = ("systemctl", "--user", *words, unit)
            return HostCommand(script=_AS_USER, argv=argv, effect=effect)
        sudo = self.declared.sudo and effect == "write"
        return HostCommand(argv=("systemctl", *words, unit), effect=effect, sudo=sudo)
