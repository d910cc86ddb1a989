"""A Compose service's state, from what `compose_scripts.STATUS` printed."""

from dataclasses import dataclass, replace
from datetime import datetime

from opscli.hosts.command import Output
from opscli.managers.manager import Phase, State, unknown
from opscli.wording import counted

# A container that was restarted this lately is a warning. Twice, and within a minute, it is a loop.
_LATELY, _LOOPING = 600, 60
_KILLED = 137
# What `stop` leaves: a clean exit, or an end by SIGINT, SIGQUIT, SIGKILL or SIGTERM.
_STOP_CODES = (0, 130, 131, _KILLED, 143)
_WORST_FIRST: tuple[Phase, ...] = (
    "unknown",
    "failed",
    "stopping",
    "starting",
    "stopped",
    "running",
)


@dataclass(frozen=True)
class _Death:
    code: int
    oom: bool
    unasked: bool = False  # the events show that nobody stopped or killed it


@dataclass(frozen=True)
class _Container:
    id: str
    name: str
    status: str
    pid: int
    end: _Death  # says nothing while it runs
    memory: int
    restarts: int
    started: str
    health: str

    @classmethod
    def parse(cls, fields: list[str]) -> "_Container":
        id, name, status, pid, code, oom, memory, restarts, started, health = fields
        end = _Death(int(code), oom == "true")
        numbers = int(pid), end, int(memory), int(restarts)
        return cls(id, name.lstrip("/"), status, *numbers, started.strip('"'), health)

    def died(self, death: _Death) -> str:
        limit = f"at its memory limit of {self.memory / 2**20:.10g}MiB"
        if death.oom:
            return f"was OOMKilled {limit if self.memory else 'by its host, and has no limit'}"
        if death.code == _KILLED and death.unasked and self.memory:
            return f"was killed, probably OOMKilled {limit}"  # Podman does not always record it
        return f"exited with code {death.code}"


def state_of(output: Output, file: str, service: str, *, deployed: bool) -> State:
    """A `deployed` service is never missing: its next release may bring it."""
    rows = [line.split("|") for line in output.stdout.splitlines()]
    try:
        [(project, now)] = [row[1:] for row in rows if row[0] == "project"]
        containers = [_Container.parse(row[1:]) for row in rows if row[0] == "container"]
        deaths = _last_deaths([row[1:] for row in rows if row[0] == "event"])
        states = [_of_one(each, deaths.get(each.id), int(now)) for each in containers]
    except ValueError:
        return unknown(output)
    if not output.ok or output.truncated:
        return unknown(output)
    if states:
        return _of_all(states)
    if ["no-file"] in rows and not deployed:
        return State("missing", f"cannot read {file}")
    if ["no-service"] in rows and not deployed:
        return State("missing", f"{file} has no service {service}")
    return State("stopped", f"no container in the project {project}")


def _last_deaths(events: list[list[str]]) -> dict[str, _Death]:
    """Podman records a stop after the death that it caused, and Docker before."""
    deaths: dict[str, _Death] = {}
    runs: dict[str, dict[str, str]] = {}
    for container, action, code in events:
        if action == "start":
            runs[container] = {}
        run = runs.setdefault(container, {})
        run["die" if action == "died" else action] = code
        if "die" in run:
            unasked = run.keys().isdisjoint(("stop", "kill"))
            deaths[container] = _Death(int(run["die"]), "oom" in run, unasked)
    return deaths


def _of_one(container: _Container, last: _Death | None, now: int) -> State:
    name, status, end = container.name, container.status, container.end
    if last and last.code == end.code:
        end = replace(end, oom=end.oom or last.oom, unasked=last.unasked)
    restarts = f", after {counted(container.restarts, 'restart')}" if container.restarts else ""
    if status == "running":
        running = _of_running(container, last, now)
        instance = f"{container.id} {container.started}"
        return replace(running, pids=(container.pid,), instance=instance, lingers=True)
    if status == "restarting":
        return _failed(f"{name} {container.died(end)}{restarts}", lingers=True)
    if status == "paused":
        return _failed(f"{name} is paused", lingers=True)
    if status in ("stopping", "removing"):
        return State("stopping", name)
    if status in ("created", "configured", "initialized") and not end.code:
        return State("stopped", f"{name} has never run")
    if status == "created":
        return _failed(f"{name} could not be started (code {end.code})")
    if status not in ("exited", "stopped", "dead"):
        return State("unknown", f"{name} is {status}")
    if end.code in _STOP_CODES and not (end.code == _KILLED and (end.oom or end.unasked)):
        return State("stopped", f"{name} exited with code {end.code}")
    return _failed(f"{name} {container.died(end)}{restarts}")


def _of_running(container: _Container, last: _Death | None, now: int) -> State:
    name, restarts = container.name, counted(container.restarts, "restart")
    age = now - datetime.fromisoformat(container.started).timestamp()
    crash = ""
    if container.restarts and age < _LATELY:
        crash = (
            f"{name} {container.died(last) if last else 'died'}, and runs again after {restarts}"
        )
    if container.restarts > 1 and age < _LOOPING:
        return _failed(crash)
    if container.health == "unhealthy":
        return _failed(f"{name} fails its health check")
    if container.health == "starting":
        return State("starting", crash or f"the health check of {name} has not passed yet")
    facts = [name, container.health, restarts if container.restarts else ""]
    return State("running", crash or ", ".join(filter(None, facts)), cause=crash)


def _failed(cause: str, *, lingers: bool = False) -> State:
    return State("failed", cause, lingers=lingers, cause=cause)


def _of_all(states: list[State]) -> State:
    worst = min(states, key=lambda each: (_WORST_FIRST.index(each.state), not each.cause))
    if len(states) == 1:
        return worst
    running = sum(each.state == "running" for each in states)
    return replace(
        worst,
        state="failed" if running and worst.state == "stopped" else worst.state,
        detail=f"{running} of {len(states)} containers run; {worst.detail}",
        pids=tuple(pid for each in states for pid in each.pids),
        instance=" ".join(sorted(each.instance for each in states)),
        lingers=any(each.alive for each in states),
    )
