"""An action that runs a command on a role's hosts."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opscli.actions.arguments import arguments
from opscli.actions.bounds import (
    OVERREAD,
    SAMPLE_BYTES,
    fitted,
    timeout_of,
    too_much_output,
)
from opscli.actions.plans import plan_of
from opscli.actions.values import Values
from opscli.config.actions import Action
from opscli.config.hosts import Host
from opscli.errors import Failed, OpsError, OutcomeUnknown, unknown_name
from opscli.health.secrets import learn_all
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.deadline import Deadline
from opscli.hosts.fanout import Outcome, fan_out
from opscli.hosts.shell import shell_for
from opscli.hosts.templates import fill, variables_of
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, Step
from opscli.safety.programs import Programs
from opscli.wording import listed

_ROW_BYTES = 100


@dataclass(frozen=True, kw_only=True)
class CommandStep(Step):
    host: Host | None = None  # none in a pod
    command: HostCommand


_Ended = Outcome[CommandStep, Output]


def plan_command(access: ReadAccess, action: Action, values: Values, only: Sequence[str]) -> Plan:
    in_role = {host.name: host for host in access.env.hosts_in(action.role or "")}
    for name in only:
        if name not in in_role:
            raise unknown_name("host", name, in_role, f"the role {action.role}")
    hosts = [host for name, host in in_role.items() if name in only or not only]
    steps = [_step(access, action, values, host) for host in hosts]
    order = (
        "Every host is reached first. They then run one at a time, and the first failure halts it."
        if action.effect == "write"
        else "The hosts run at the same time."
    )
    how = [
        f"It runs `{steps[0].command}` on {listed(host.name for host in hosts)}, "
        f"of the role {action.role}, for at most {timeout_of(access, action)}"
        f"{' each' if len(hosts) > 1 else ''}.",
        *([order] if len(hosts) > 1 else []),
    ]
    run = _write if action.effect == "write" else _read
    return plan_of(action, values, steps, lambda granted: run(granted, action, steps), how)


def _step(access: ReadAccess, action: Action, values: Values, host: Host) -> CommandStep:
    where, variables = f"the action {action.name} on {host.name}", variables_of(host)
    command = HostCommand(
        effect=action.effect,
        argv=arguments(action, list(action.command), variables, values, where),
        sudo=action.sudo,
        cwd=action.cwd and fill(action.cwd, variables, where),
        keep="tail" if action.effect == "write" else "head",
    )

    def trusted() -> HostCommand:
        programs = Programs(
            access.project,
            use="by_path" if action.sudo else action.effect,
            fill=lambda word: fill(word, {**variables, **values}, where),
        )
        words = shlex.split(programs.command(shlex.join(action.command), command.cwd or ""))
        cwd = os.path.join(programs.working_folder(), command.cwd or "")
        return replace(
            command,
            argv=arguments(action, words, variables, values, where),
            cwd=command.cwd if (command.cwd or "").startswith("~") else cwd,
        )

    runs = replace(command, renew=trusted) if host.local else command
    return CommandStep(f"Run {command}", host.name, action.effect, host=host, command=runs)


def _run(access: ReadAccess, action: Action, step: CommandStep) -> Output:
    access.display.progress(step.target, "running")
    output = shell_for(access, step.host).run(
        step.command,
        timeout_of(access, action),
        access.limits.bytes + OVERREAD,
        stop_when_full=True,
    )
    access.display.progress(step.target, f"exit {output.status}")
    return output


def _read(access: ReadAccess, action: Action, steps: Sequence[CommandStep]) -> Result:
    learn_all(access)
    ended = fan_out(steps, lambda step: _run(access, action, step))
    errors = [each.error for each in ended if each.error]
    failed = [
        each.item.target
        for each in ended
        if each.error or (each.value and not (each.value.ok or each.value.truncated))
    ]
    failure = None
    if len(errors) == len(ended) or (errors and len(errors) == len(failed)):
        failure = errors[0]
    elif failed:
        failure = _failed(f"{action.name} failed on {listed(failed)}.")
    result = result_of(access, ended, [], failure)
    if result.data["truncated"] and not failure:
        return result_of(access, ended, [], too_much_output(access, action))
    return result


def _write(access: ReadAccess, action: Action, steps: Sequence[CommandStep]) -> Result:
    learn_all(access)
    reach = Deadline(access.limits.timeout)
    for reached in fan_out(steps, lambda step: shell_for(access, step.host).reach(reach)):
        reached.unwrap()

    ended: list[_Ended] = []
    for step in steps:
        try:
            last: _Ended = Outcome(step, _run(access, action, step))
        except OpsError as error:
            last = Outcome(step, error=error)
        except KeyboardInterrupt:
            message = f"Interrupted while the command ran on {step.target}, where it may run on."
            unknown = OutcomeUnknown("interrupted", message, f"Look at {step.target} first.")
            last = Outcome(step, error=unknown)
        ended.append(last)
        if not (last.value and last.value.ok):
            skipped = steps[len(ended) :]
            return result_of(access, ended, skipped, _halted(action, ended, skipped))
    return result_of(access, ended, [], None)


def _halted(action: Action, ended: Sequence[_Ended], skipped: Sequence[CommandStep]) -> OpsError:
    *done, last = ended
    parts = {
        "Done on": [each.item.target for each in done],
        "Not run on": [step.target for step in skipped],
    }
    progress = "".join(f" {what} {listed(names)}." for what, names in parts.items() if names)
    if last.error is None:
        status = last.unwrap().status
        return _failed(f"{action.name} exited {status} on {last.item.target}.{progress}")
    # A host that was never reached is exit 6 only while nothing has changed.
    kind = Failed if done and not isinstance(last.error, OutcomeUnknown) else type(last.error)
    return kind(last.error.code, last.error.message + progress, last.error.hint)


def _failed(message: str) -> Failed:
    return Failed("action_failed", message, "Read its output. --host NAME runs it on one host.")


def result_of(
    access: ReadAccess,
    ended: Sequence[_Ended],
    skipped: Sequence[CommandStep],
    failure: OpsError | None,
) -> Result:
    rows = [_row(each) for each in ended]
    rows += [{"host": step.target, "status": "skipped"} for step in skipped]
    room = SAMPLE_BYTES if failure else access.limits.bytes - _ROW_BYTES * (len(rows) + 2)
    places = [(row, key) for row in rows for key in ("stdout", "stderr") if key in row]
    keep_end = ended[0].item.command.keep == "tail"
    texts = fitted([row[key] for row, key in places], room, keep_end=keep_end)
    for (row, key), text in zip(places, texts, strict=True):
        if text != row[key]:
            row |= {key: text, "truncated": True}
    if failure:
        rows.sort(key=lambda row: row["status"] in ("ok", "skipped"))
    lines = []
    for row in rows:
        notes = [row["status"], f"exit {row['exit']}" if row.get("exit") else "", row.get("error")]
        lines.append(f"{row['host']}: {', '.join(filter(None, notes))}")
        printed = [line for key in ("stdout", "stderr") for line in row.get(key, "").splitlines()]
        lines += [f"  {line}" for line in printed + ["…"] * row.get("truncated", False)]
    return Result(
        {"hosts": rows, "truncated": any(row.get("truncated") for row in rows)},
        listing="hosts",
        text=lines,
        failure=failure,
        audit={"hosts": {row["host"]: row["status"] for row in rows}},
    )


def _row(ended: _Ended) -> dict[str, Any]:
    row: dict[str, Any] = {"host": ended.item.target}
    if error := ended.error:
        status = "unknown" if isinstance(error, OutcomeUnknown) else "failed"
        return row | {
            "status": status,
            "error": error.message,
            "stdout": error.details.get("output", ""),
        }
    output = ended.unwrap()
    stopped = output.truncated and ended.item.effect == "read"
    row |= {"status": "ok" if output.ok else "stopped" if stopped else "failed"}
    row |= {"exit": None if stopped and not output.ok else output.status}
    for key, text in (("stdout", output.stdout), ("stderr", output.stderr)):
        row[key] = output.redact(text)
    return row | ({"truncated": True} if output.truncated else {})
