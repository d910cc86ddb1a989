"""Anything else: the inventory gives the commands."""

from dataclasses import dataclass

from opscli.config.services import PlainCommands
from opscli.hosts.command import HostCommand, Output, renewed
from opscli.hosts.shell import Shell
from opscli.hosts.templates import fill, variables_of
from opscli.managers.manager import LogSource, State, Verb, sudo_refused, unknown

# The command comes on stdin, so that `pkill -f NAME` does not find it in a process's arguments.
# A daemon that it leaves inherits its output, and would die of SIGPIPE once the session ends: the
# second `cat` goes on reading. The pause lets the first one pass on a failure's last words.
_DETACHED = r"""
opscli_script=$(cat); exec 5>&1
status=$(
  exec 6>&1 >/dev/null
  { (exec </dev/null 2>&1 5>&- 6>&-; eval "$opscli_script"); echo $? >&6; } |
    { exec 7<&0 6>&- 2>&1; (exec <&7; cat >&5; exec cat 5>&-) & }
)
[ "$status" = 0 ] || sleep 1
exit "$status"
"""
# LSB's "status unknown", and the shell's "cannot run".
_CANNOT_TELL = (4, 126, 127)


@dataclass(frozen=True)
class PlainManager:
    declared: PlainCommands
    service: str
    shell: Shell
    description = "under its own commands"
    tracks_process = False

    def status(self) -> HostCommand:
        def make() -> HostCommand:
            sudo = self.declared.sudo
            script = self.shell.declared(self.declared.status, self.service)
            return HostCommand(script=script, effect="read", sudo=sudo)

        return renewed(make)

    def state(self, output: Output) -> State:
        if output.ok:
            return State("running")
        if output.status in _CANNOT_TELL or (self.declared.sudo and sudo_refused(output)):
            return unknown(output)
        return State("stopped", f"its status command exits {output.status}")

    def change(self, verb: Verb) -> HostCommand | None:
        if (text := getattr(self.declared, verb)) is None:
            return None
        script = self.shell.declared(text, self.service, use="by_path")
        return HostCommand(
            script=_DETACHED,
            stdin=script.encode(),
            effect="write",
            sudo=self.declared.sudo,
            keep="tail",
        )

    def reload_test(self, state: State) -> None:
        return None

    def shown(self, verb: Verb) -> str:
        text = fill(getattr(self.declared, verb), variables_of(self.shell.host), self.service)
        return f"sudo {text}" if self.declared.sudo else text

    def logs(self, lines: int, most_bytes: int, since: float | None) -> list[LogSource]:
        if self.declared.logs is None:
            return []
        script = self.shell.declared(self.declared.logs, self.service, lines=lines)
        command = HostCommand(
            script=f"exec 2>&1; {script}", effect="read", sudo=self.declared.sudo, keep="tail"
        )
        return [LogSource("command", command)]

    def log_text(self, output: Output) -> str | None:
        return output.stdout if output.ok else None
