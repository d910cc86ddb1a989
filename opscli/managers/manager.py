"""What every manager offers."""

from dataclasses import dataclass
from typing import Literal, Protocol

from opscli.hosts.command import HostCommand, Output

Verb = Literal["start", "stop", "restart", "reload"]
Phase = Literal["running", "starting", "stopping", "stopped", "failed", "missing", "unknown"]


@dataclass(frozen=True)
class State:
    state: Phase
    detail: str = ""
    pids: tuple[int, ...] = ()
    # Differs once the process was replaced, which shows a crash between two looks.
    instance: str = ""
    # It failed, but some of it still runs or its manager is about to start it again.
    lingers: bool = False
    reloads: bool = True
    replicas: tuple[int, int] | None = None  # in a cluster: how many are ready, and wanted
    cause: str = ""  # why it failed or, if it runs, why it lately died

    @property
    def alive(self) -> bool:
        return self.lingers or self.state in ("running", "starting", "stopping")

    def __str__(self) -> str:
        return f"{self.state} ({self.detail})" if self.detail else self.state


@dataclass(frozen=True)
class LogSource:
    name: str
    command: HostCommand
    # The command itself leaves out what is older than --since.
    knows_time: bool = False
    # Tried when `command` cannot read the log.
    fallback: HostCommand | None = None


class Manager(Protocol):
    @property
    def description(self) -> str:
        """How it runs, such as "as the systemd unit shop-api"."""

    @property
    def tracks_process(self) -> bool:
        """False if a service that is still starting looks the same as a stopped one."""

    def status(self) -> HostCommand:
        """Services that share a manager may return equal commands, which then run once."""

    def state(self, output: Output) -> State: ...

    def change(self, verb: Verb) -> HostCommand | None:
        """None if the manager has no such command. A restart is then a stop and a start."""

    def reload_test(self, state: State) -> HostCommand | None:
        """A read that fails, and prints why, if a reload would end the process instead."""

    def shown(self, verb: Verb) -> str:
        """The command for `verb` as a plan shows it."""

    def logs(self, lines: int, most_bytes: int, since: float | None) -> list[LogSource]: ...

    def log_text(self, output: Output) -> str | None:
        """What a source's command printed of the log. None if it could not be read."""


def sudo_refused(output: Output) -> bool:
    lines = (output.stdout + output.stderr).strip().splitlines()
    return not output.ok and bool(lines) and ("sudo: " in lines[-1] or "sudoers" in lines[-1])


def unknown(output: Output) -> State:
    return State("unknown", " ".join(output.tail(2, 400).split()) or f"exit {output.status}")
