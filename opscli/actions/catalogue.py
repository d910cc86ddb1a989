"""`actions list` and `actions show`. Neither reaches a host, a database or a secret."""

import shlex

from opscli.actions.plans import database_of
from opscli.config.actions import Action
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading


def plan_list(access: ReadAccess) -> Plan:
    def run(access: ReadAccess) -> Result:
        rows = [_summary(access, action) for action in access.env.actions.values()]
        return Result({"actions": rows}, listing="actions")

    return reading("List the declared actions", access.env.name, run)


def plan_show(access: ReadAccess, name: str) -> Plan:
    action = access.env.actions[name]

    def run(access: ReadAccess) -> Result:
        parameters = [
            {
                "name": name,
                "type": parameter.type,
                "expects": parameter.expected,
                "default": parameter.default,
                "description": parameter.description,
            }
            for name, parameter in action.params.items()
        ]
        intent = "--write " if action.effect == "write" else ""
        usage = f"opscli {intent}actions run --env {access.env.name} {name} {action.signature}"
        more = {"params": parameters, "usage": usage.strip()}
        return Result(_summary(access, action) | _definition(access, action) | more)

    return reading(f"Show the action {name}", name, run)


def _summary(access: ReadAccess, action: Action) -> dict[str, object]:
    decide = access.policy.decide_write if action.effect == "write" else access.policy.decide_read
    return {
        "name": action.name,
        "effect": action.effect,
        "policy": decide("actions.run", [action.name]).verdict,
        "params": action.signature,
        "description": action.description,
    }


def _definition(access: ReadAccess, action: Action) -> dict[str, object]:
    facts: dict[str, object] = {"kind": action.kind}
    if action.sql:
        from opscli.safety.redaction import redact_sql

        facts |= {"db": database_of(access, action).name, "sql": redact_sql(action.sql)}
    elif action.service:
        facts |= {"service": action.service, "command": shlex.join(action.command)}
    elif action.role:
        hosts = [host.name for host in access.env.hosts_in(action.role)]
        facts |= {"hosts": hosts, "command": shlex.join(action.command), "sudo": action.sudo}
    else:
        facts |= {"method": action.http_method, "url": action.http, "json": action.json}
    return {key: value for key, value in facts.items() if value is not None}
