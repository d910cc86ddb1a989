"""Programs under supervisord."""

import re
from dataclasses import dataclass, replace

from opscli.config.services import Supervisor
from opscli.hosts.command import HostCommand, Output
from opscli.managers.manager import LogSource, Phase, State, Verb, unknown
from opscli.safety.plan import Effect

_PHASES: dict[str, Phase] = {
    "RUNNING": "running",
    "STARTING": "starting",
    "STOPPING": "stopping",
    "STOPPED": "stopped",
    "BACKOFF": "failed",
    "EXITED": "failed",
    "FATAL": "failed",
    "UNKNOWN": "unknown",
}
_WORST_FIRST: tuple[Phase, ...] = (
    "unknown",
    "failed",
    "stopping",
    "starting",
    "stopped",
    "running",
)
_PROCESS = re.compile(rf"^(\S+) +({'|'.join(_PHASES)})\b *(.*)$", re.MULTILINE)

# `tail` takes one process, so a group's members are listed first. "$@" is supervisorctl.
_TAIL_GROUP = r"""
group=$1 size=$2 channel=$3; shift 3
listing=$("$@" status "$group"); [ $? -eq 4 ] && { echo "$listing"; exit 1; }
for name in $(echo "$listing" | cut -d' ' -f1); do
  text=$("$@" tail "$size" "$name" "$channel") ||
    case $text in *'(no log file)') continue;; *) echo "$text"; exit 1;; esac
  [ -z "$text" ] || printf '%s\n' "$text"
done
echo
"""

# `tail` fails on a log with colour codes or bytes that are not UTF-8, since XML cannot carry them.
# Then supervisorctl's own Python asks where the files are, and they are read directly.
_LOG_PATHS = """
import sys
sys.path[:] = filter(None, sys.path)
from supervisor.options import ClientOptions, split_namespec
group, name = split_namespec(sys.argv[1])
options = ClientOptions()
options.realize(sys.argv[3:] + ["status"])
for process in options.getServerProxy().supervisor.getAllProcessInfo():
    if process["group"] == group and name in (None, process["name"]):
        print(process[sys.argv[2] + "_logfile"])
"""
_TAIL_FILES = r"""
code=$1 size=$2; shift 2
read -r python <"$(command -v supervisorctl)" || exit
paths=$(${python#??} -c "$code" "$@" 2>&1) || { echo "$paths" | tail -n 1; exit 1; }
echo "$paths" | while read -r path; do
  [ ! -f "$path" ] || tail -c "$size" -- "$path" || exit
done && echo
"""

# Supervisor's only reload is a signal, which ends a process that does not expect it. Linux tells
# which signals a process catches, blocks or ignores. Elsewhere this passes.
_LINUX_SIGNALS = {"HUP": 1, "USR1": 10, "USR2": 12}
_SURVIVES_SIGNAL = r"""
name=$1 number=$2; shift 2
for pid; do
  masks=$(sed -nE 's/^Sig(Cgt|Blk|Ign):.*(....)$/|0x\2/p' "/proc/$pid/status" 2>/dev/null)
  [ -z "$masks" ] || [ $(((0 $masks) >> (number - 1) & 1)) = 1 ] ||
    { echo "it does not handle SIG$name, which would end it"; exit 1; }
done
"""


@dataclass(frozen=True)
class SupervisorManager:
    declared: Supervisor
    config: str | None  # the declared file, or its trusted copy
    tracks_process = True

    @property
    def description(self) -> str:
        return f"as the supervisor program {self.declared.program}"

    def status(self) -> HostCommand:
        # Of every program: supervisorctl is slow to start, and one answer serves all services.
        return self._supervisorctl("read", "status")

    def state(self, output: Output) -> State:
        listed = _PROCESS.findall(output.stdout)
        own = [process for process in listed if self._owns(process[0])]
        if output.truncated or not (listed or output.ok):
            return unknown(output)
        if not own:
            program = self.declared.program
            grouped = any(name.startswith(f"{program}:") for name, _, _ in listed)
            advice = f'; for the group, write "{program}:*"' if grouped else ""
            return State("missing", f"supervisor has no program {program}{advice}")
        _, word, text = min(own, key=lambda each: _WORST_FIRST.index(_PHASES[each[1]]))
        phase = _PHASES[word]
        detail = f"{word} {text}" if phase == "failed" else text
        running = [each for each in own if each[1] == "RUNNING"]
        if len(own) > 1:
            detail = f"{len(running)} of {len(own)} processes run"
            phase = "failed" if running and phase == "stopped" else phase
        pids = tuple(int(pid) for each in running for pid in re.findall(r"^pid (\d+)", each[2]))
        lingers = any(each[1] in ("RUNNING", "STARTING", "BACKOFF") for each in own)
        return State(phase, detail.strip(), pids, instance=str(pids), lingers=lingers)

    def change(self, verb: Verb) -> HostCommand:
        words = ("signal", self.declared.reload_signal) if verb == "reload" else (verb,)
        return self._supervisorctl("write", *words, self.declared.program)

    def reload_test(self, state: State) -> HostCommand:
        signal = self.declared.reload_signal
        argv = (signal, str(_LINUX_SIGNALS[signal]), *map(str, state.pids))
        return HostCommand(script=_SURVIVES_SIGNAL, argv=argv, effect="read")

    def shown(self, verb: Verb) -> str:
        return str(replace(self, config=self.declared.config).change(verb))

    def logs(self, lines: int, most_bytes: int, since: float | None) -> list[LogSource]:
        program, size = self.declared.program, f"-{most_bytes}"

        def tail(channel: str) -> HostCommand:
            if not program.endswith((":", ":*")):
                return self._supervisorctl("read", "tail", size, program, channel, keep_end=True)
            sudo = ("sudo", "-n", "--") if self.declared.sudo else ()
            argv = (program, size, channel, *sudo, *self._supervisorctl("read").argv)
            return HostCommand(script=_TAIL_GROUP, argv=argv, effect="read", keep="tail")

        def files(channel: str) -> HostCommand:
            config = self._supervisorctl("read").argv[1:]
            argv = (_LOG_PATHS, str(most_bytes), program, channel, *config)
            sudo = self.declared.sudo
            return HostCommand(script=_TAIL_FILES, argv=argv, effect="read", sudo=sudo, keep="tail")

        return [LogSource(each, tail(each), fallback=files(each)) for each in ("stdout", "stderr")]

    def log_text(self, output: Output) -> str | None:
        if output.stdout.endswith("ERROR (no log file)\n") and not output.ok:
            return ""
        return output.stdout.removesuffix("\n") if output.ok else None

    def _owns(self, name: str) -> bool:
        def split(spec: str) -> tuple[str, str]:
            group, colon, process = spec.partition(":")
            return group, process if colon else group

        group, process = split(self.declared.program)
        return split(name)[0] == group and process in ("", "*", split(name)[1])

    def _supervisorctl(self, effect: Effect, *words: str, keep_end: bool = False) -> HostCommand:
        config = ("-c", self.config) if self.config else ()
        return HostCommand(
            argv=("supervisorctl", *config, *words),
            effect=effect,
            sudo=self.declared.sudo,
            keep="tail" if keep_end else "head",
        )
