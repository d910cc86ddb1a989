"""Fetches the end of each of a service's logs on one host: the manager's, then declared files."""

import math
import os
import time
from dataclasses import dataclass, field, replace
from functools import partial

from opscli.config.hosts import Host
from opscli.config.services import Service
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.deadline import Deadline
from opscli.hosts.fanout import fan_out
from opscli.hosts.shell import shell_for
from opscli.hosts.templates import fill, variables_of
from opscli.managers import manager_for
from opscli.managers.manager import LogSource
from opscli.safety.access import ReadAccess
from opscli.safety.foreign_text import redact_foreign
from opscli.services.log_times import newer_than
from opscli.wording import shortened

MOST_FILES = 20

# A pattern is expanded as a glob and as nothing else. Files come newest first.
_FILES = rf"""
marker=$opscli_marker lines=$1 size=$2 minutes=$3; shift 3
echo "$marker zone $(date +%z)"
count=$#; IFS=
for pattern; do
  case $pattern in "~/"*) pattern=$HOME/${{pattern#??}};; esac
  found=
  for file in $pattern; do [ -f "$file" ] && found=1 && set -- "$@" "$file"; done
  [ -n "$found" ] || echo "$marker absent $pattern"
done
shift "$count"
[ $# -gt 0 ] || exit 0
[ $# -le {MOST_FILES} ] || echo "$marker many $#"
size=$((size / ($# < {MOST_FILES} ? $# : {MOST_FILES})))
ls -1dLt -- "$@" | head -n {MOST_FILES} | while read -r file; do
  case $file in /*) path=$file;; *) path=./$file;; esac
  [ -r "$path" ] || {{ echo "$marker denied $file"; continue; }}
  [ "$minutes" = 0 ] || [ -n "$(find -L "$path" -mmin "-$minutes")" ] || continue
  echo "$marker $size $file"; tail -c "$size" "$path" | tail -n "$lines"; echo
done
"""


@dataclass(frozen=True)
class Window:
    """How much of each log to fetch."""

    lines: int
    size: int
    since: float | None = None


@dataclass(frozen=True)
class Log:
    host: str
    source: str
    lines: list[str]  # redacted, oldest first
    clipped: bool  # the window ended before the log did
    knows_time: bool = False
    times: list[str] | None = None  # of each line, where that is known, so that logs can be merged


@dataclass
class Fetched:
    logs: list[Log] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # logs that could not be read
    remarks: list[str] = field(default_factory=list)
    whole: bool = True  # False if some logs were not asked for


def fetch(access: ReadAccess, service: Service, host: Host, window: Window) -> Fetched:
    """Raises the host's own errors. The caller has made the secrets known."""
    return _Fetch(access, service, host, window).everything()


class _Fetch:
    def __init__(self, access: ReadAccess, service: Service, host: Host, window: Window) -> None:
        self._secrets = access.secrets
        self._service = service
        self._host = host
        self._window = window
        self._shell = shell_for(access, host)
        self._manager = manager_for(service, self._shell)
        self._deadline = Deadline(access.limits.timeout)
        self._zone = "Z"
        self._fetched = Fetched()

    def everything(self) -> Fetched:
        window = self._window
        sources = self._manager.logs(window.lines, window.size, window.since)
        tasks = [partial(self._from_manager, source) for source in sources]
        if self._service.logs or window.since:
            tasks.append(partial(self._from_files))
        for outcome in fan_out(tasks, lambda task: task()):
            self._fetched.logs += map(self._recent, outcome.unwrap())
        return self._fetched

    def _from_manager(self, source: LogSource) -> list[Log]:
        size = self._window.size
        output = self._run(source.command, size)
        text = self._manager.log_text(output)
        if text is None and source.fallback:
            output = self._run(source.fallback, size)
            text = self._manager.log_text(output)
        if text is None:
            said = " ".join(output.redact(output.stderr or output.stdout).split())
            self._problem(source.name, shortened(said, 200) or f"exit {output.status}")
            return []
        log = self._log(source.name, text, cut=output.truncated and source.command.keep == "tail")
        return [replace(log, knows_time=source.knows_time, clipped=log.clipped or output.truncated)]

    def _from_files(self) -> list[Log]:
        window, marker = self._window, os.urandom(12).hex()
        where = f"{self._service.name} on {self._host.name}"
        patterns = [fill(each, variables_of(self._host), where) for each in self._service.logs]
        minutes = math.ceil((window.since or 0) / 60)
        argv = (str(window.lines), str(window.size), str(minutes), *patterns)
        # Not an argument, which the log of a host's commands would repeat.
        variables = {"opscli_marker": marker}
        command = HostCommand(script=_FILES, argv=argv, variables=variables, effect="read")
        output = self._run(command, window.size + 100_000)
        logs = []
        for section in output.stdout.split(f"{marker} ")[1:]:
            heading, _, text = section.partition("\n")
            kind, _, name = heading.partition(" ")
            if kind == "zone":
                self._zone = name
            elif kind == "absent":
                self._fetched.remarks.append(f"No file on {self._host.name} matches {name}.")
            elif kind == "many":
                self._fetched.remarks.append(
                    f"{name} files match on {self._host.name}; the newest {MOST_FILES} were read."
                )
            elif kind == "denied":
                self._problem(name, "permission denied")
            else:
                text = text.removesuffix("\n")
                logs.append(self._log(name, text, cut=len(text.encode()) >= int(kind)))
        return logs

    def _log(self, source: str, text: str, *, cut: bool) -> Log:
        # A line that lost its beginning could hold the end of a secret, which redaction would miss.
        whole = text.partition("\n")[2] if cut else text
        redacted = redact_foreign(whole, self._secrets)
        lines = [line.removesuffix("\r") for line in redacted.split("\n")]
        if not lines[-1]:
            lines.pop()
        return Log(self._host.name, source, lines, cut or len(lines) >= self._window.lines)

    def _recent(self, log: Log) -> Log:
        if log.knows_time or not (self._window.since and log.lines):
            return log
        lines = newer_than(log.lines, time.time() - self._window.since, self._zone)
        if lines is None:
            self._fetched.remarks.append(
                f"The lines of {log.source} on {log.host} have no times, so --since left them all."
            )
            return log
        return replace(log, lines=lines, clipped=log.clipped and len(lines) == len(log.lines))

    def _run(self, command: HostCommand, size: int) -> Output:
        output = self._shell.run(command, self._deadline.left, size)
        self._fetched.remarks += [
            f"Cannot read {path} on {self._host.name}, so its secrets may show."
            for path in output.unread_secret_files
        ]
        return output

    def _problem(self, source: str, reason: str) -> None:
        self._fetched.problems.append(f"Cannot read {source} on {self._host.name}: {reason}")
