"""Many reads on one host as one command, so that one that hangs holds up no other.

An SSH connection has ten sessions, and each costs round trips. So the commands run as background
jobs of one script, and each reports when it ends, in numbered lines short enough to stay whole.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from opscli.errors import LimitReached
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.shell import Shell
from opscli.safety.foreign_text import redact_foreign

_JOB_BYTES = 65_536
_JOB_LINES = 1000
_LINE_BYTES = 480
# After much output, a last line with no end may be one that `head` cut, and is left out.
_JOB = rf"""
job() {{
  number=$1; shift
  {{ "$@" 2>&1 3>&-; echo "$number=$?" >&3; }} | head -c {_JOB_BYTES} | {{
    left={_JOB_LINES} size=0
    while IFS= read -r line || {{ [ -n "$line" ] && [ $size -lt {_JOB_BYTES // 4} ]; }}; do
      size=$((size + ${{#line}}))
      [ $((left -= 1)) -lt 0 ] || printf '%s:%.{_LINE_BYTES}s\n' "$number" "$line"
    done
  }}
}}
exec 3>&1
"""
_REPORT = re.compile(r"^(\d+)(?:=(\d+)|:(.*))$", re.MULTILINE)


def run_together(
    shell: Shell, commands: Sequence[HostCommand], seconds: float
) -> list[Output | None]:
    """Each command's output, with stderr in stdout; None if it had not ended in time.

    Not for sudo: at the deadline, this account could not end what runs as root.
    """
    commands = [command.current() for command in commands]
    if any(command.effect != "read" or command.sudo for command in commands):
        raise ValueError("only reads without sudo can run together")
    if len(commands) == 1:
        return [_run_alone(shell, commands[0], seconds)]
    # Words travel in variables. In the script's arguments, `pgrep -f` would find itself.
    variables: dict[str, str] = {}

    def variable(word: str) -> str:
        name = f"opscli_word{len(variables)}"
        variables[name] = word
        return f'"${name}"'

    jobs = []
    for number, command in enumerate(commands):
        shell_words = f"sh -c 'eval {variable(command.script)}' sh" if command.script else ""
        jobs.append(f"job {number} {shell_words} {' '.join(map(variable, command.argv))} &\n")
    batch = HostCommand(script=f"{_JOB}{''.join(jobs)}wait", variables=variables, effect="read")
    most = len(commands) * (_JOB_BYTES + 8 * _JOB_LINES)
    printed: dict[int, list[str]] = {}
    statuses: dict[int, int] = {}
    whole = shell.run(batch, seconds, most, partial=True)
    for job, status, line in _REPORT.findall(whole.stdout):
        if status:
            statuses[int(job)] = int(status)
        else:
            printed.setdefault(int(job), []).append(f"{line}\n")

    def output(number: int) -> Output:
        lines = printed.get(number, [])
        return _output(shell, statuses[number], lines)

    # A job is also lost if the script dies, as it does on a host that cannot fork.
    lost = None if whole.truncated else _output(shell, 126, [f"it could not run: {whole.stderr}"])
    return [output(number) if number in statuses else lost for number in range(len(commands))]


def _run_alone(shell: Shell, command: HostCommand, seconds: float) -> Output | None:
    """The same answer as a job's, without the five processes that a job costs the host."""
    script = {"opscli_word": command.script or 'exec "$@"'}
    alone = replace(command, script='exec 2>&1; eval "$opscli_word"', variables=script)
    try:
        whole = shell.run(alone, seconds, _JOB_BYTES, stop_when_full=True)
    except LimitReached:
        return None
    lines = whole.stdout.encode().removesuffix(b"\n").split(b"\n") if whole.stdout else []
    if whole.truncated and lines and len(lines[-1]) < _LINE_BYTES:
        lines.pop()  # it was cut
    kept = [f"{line[:_LINE_BYTES].decode(errors='replace')}\n" for line in lines[:_JOB_LINES]]
    return _output(shell, whole.status, kept)


def _output(shell: Shell, status: int, lines: Sequence[str]) -> Output:
    def redact(text: str) -> str:
        secrets = shell.access.secrets
        mended = (
            redact_foreign(line, secrets, "end") or "(a long line)"
            if len(line.encode()) >= _LINE_BYTES
            else line
            for line in text.split("\n")
        )
        return redact_foreign("\n".join(mended), secrets)

    return Output(status, "".join(lines), "", len(lines) >= _JOB_LINES, redact)
