"""What to run next for a service that is not well. Each command works as it is printed."""

from opscli.config.services import Service
from opscli.safety.access import ReadAccess


def look_into(access: ReadAccess, service: Service, host: str | None) -> str:
    place = f"--env {access.env.name} {service.name}{f' --host {host}' if host else ''}"
    allowed = access.policy.decide_read("services.logs", [service.name]).verdict == "allow"
    if service.has_logs and allowed:
        return f"Read its log: opscli services logs {place}"
    return f"Preview a restart: opscli services restart {place} --dry-run"
