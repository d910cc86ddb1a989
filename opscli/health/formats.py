"""A report in the formats that monitoring systems read."""

import time
from collections.abc import Mapping

from opscli.health.report import Finding, Report, Status
from opscli.wording import shortened

PLUGIN_CODES: Mapping[Status, int] = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}

_NAGIOS_BYTES = 4000  # Nagios reads the first 4 KB of a plugin's output


def nagios(report: Report, environment: str) -> str:
    counts = " ".join(f"{status}={count};;;0" for status, count in report.counts.items())
    headline = _without_bars(shortened(report.headline, 600))
    lines = [f"OPSCLI {report.status.upper()} - {environment}: {headline} | {counts}"]
    notable = [each for each in report.findings if each.status != "ok"]
    room = _NAGIOS_BYTES - len(lines[0].encode()) - len("\n… and 1000000 more\n")
    for shown, finding in enumerate(notable):
        line = _without_bars(f"{finding.status.upper()} {finding}")
        room -= len(line.encode()) + 1
        if room < 0:
            lines.append(f"… and {len(notable) - shown} more")
            break
        lines.append(line)
    return "\n".join(lines) + "\n"


def prometheus(report: Report, environment: str) -> str:
    def series(value: float, **labels: str) -> str:
        pairs = {"env": environment, **labels}.items()
        return "{" + ",".join(f'{key}="{_escaped(text)}"' for key, text in pairs) + f"}} {value}"

    def of(finding: Finding, value: float) -> str:
        return series(value, name=finding.name, host=finding.host or "", check=finding.check)

    codes = "0 ok, 1 warning, 2 critical, 3 unknown"
    findings = report.findings
    families = {
        "health_status": (f"The worst status: {codes}.", [series(PLUGIN_CODES[report.status])]),
        "health_timestamp_seconds": ("When the checks ran.", [series(int(time.time()))]),
        "check_up": (
            "1 if the check is ok or warning.",
            [of(each, int(each.passing)) for each in findings],
        ),
        "check_status": (f"{codes}.", [of(each, PLUGIN_CODES[each.status]) for each in findings]),
        "check_value": (
            "A query's value, a disk's percentage used, or a certificate's seconds left.",
            [of(each, each.value) for each in findings if each.value is not None],
        ),
        "root_cause": (
            "1 for each failure that no other explains.",
            [series(1, name=name) for name in report.root_causes],
        ),
    }
    return "".join(
        f"# HELP opscli_{name} {meaning}\n# TYPE opscli_{name} gauge\n"
        + "".join(f"opscli_{name}{sample}\n" for sample in samples)
        for name, (meaning, samples) in families.items()
        if samples
    )


def _without_bars(text: str) -> str:
    # After a bar, Nagios reads performance data.
    return text.replace("|", "¦")


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
