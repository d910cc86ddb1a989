"""The checks that run a command on a host: disk, and monitoring plugins."""

import re

from opscli.config.checks import Check
from opscli.health.report import Reading, Status
from opscli.health.thresholds import judged
from opscli.hosts.command import HostCommand, Output, renewed
from opscli.hosts.shell import Shell

_PLUGIN_STATUSES: dict[int, Status] = {0: "ok", 1: "warning", 2: "critical"}
# The names of a file system and its mount point may hold spaces, so count from the percentage.
_USAGE = re.compile(r" \d+ +\d+ +(-?\d+) +(\d+)% ")
_DF = 'export LC_ALL=C; df -Pk -- "$1" && { df -Pi -- "$1" 2>/dev/null || :; }'


def disk_command(check: Check) -> HostCommand:
    return HostCommand(script=_DF, argv=(check.subject,), effect="read")


def disk(check: Check, output: Output) -> Reading:
    usages = _USAGE.findall(output.stdout)
    if not (output.ok and usages):
        return Reading("unknown", output.tail(1) or "df gave no figures")
    free, used = map(int, usages[0])
    detail = f"{check.subject} is {used}% full, {free * 1024 / 1e9:,.1f} GB free"
    # A disk with no inodes left is as full as one with no blocks.
    if (inodes := int(usages[-1][1])) > used and judged(check, inodes, "").status != "ok":
        return judged(check, inodes, f"{detail}, and has used {inodes}% of its inodes")
    return judged(check, used, detail)


def plugin_command(shell: Shell, check: Check, name: str) -> HostCommand:
    return renewed(lambda: HostCommand(script=shell.declared(check.subject, name), effect="read"))


def plugin(output: Output, *, gates: bool) -> Reading:
    """The monitoring plugins' convention: exit 0 to 3, and one line with data after a bar.

    Ordinary programs exit 1 to say that they failed. So for a check that `gates` a service's
    restart, exit 1 is a warning only if the output says so, as a plugin's does.
    """
    first = output.redact(output.stdout).strip().partition("\n")[0].partition("|")[0].strip()
    status = _PLUGIN_STATUSES.get(output.status, "unknown")
    if gates and status == "warning" and not re.search("warn", output.stdout, re.IGNORECASE):
        status = "critical"
    if output.status > 3:
        return Reading(status, f"exit {output.status}: {first}".removesuffix(": "))
    return Reading(status, first or f"exit {output.status}")
