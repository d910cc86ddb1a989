"""A measured value, held against a check's `warning` and `critical`."""

from opscli.config.checks import Check
from opscli.health.report import Reading


def judged(check: Check, value: float, detail: str) -> Reading:
    for threshold in check.thresholds():
        if threshold.crossed_by(value):
            limit = f"{threshold.status} {threshold.sign} {threshold.text}"
            return Reading(threshold.status, f"{detail} ({limit})", value)
    return Reading("ok", detail, value)
