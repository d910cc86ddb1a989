"""What the gate would say, asked ahead of time: `can`, `capabilities`, and the host rules."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from opscli.config.inventory import Environment
from opscli.errors import unknown_name
from opscli.safety.access import ReadAccess
from opscli.safety.command import Command
from opscli.safety.gate import FIXED_RULE
from opscli.safety.plan import Plan, Result, reading
from opscli.safety.policy import ADMIN_VERB, Decision, Policy, strictest
from opscli.safety.project import choose_environment


def write_decisions(
    command: Command, verb: str, env: Environment, policy: Policy
) -> dict[str, Decision]:
    """The decision for each target that the command can change. With none, its key is ""."""
    judged: dict[str, list[str]] = {}
    for name in env.targets(command.target_kind) if command.target_kind else ():
        if command.target_kind == "action" and env.actions[name].effect == "read":
            continue
        if command.name == "services.scale" and not env.services[name].in_cluster:
            continue
        if command.words[0] != "deploy":
            judged[name] = [name]
        elif deploy := env.services[name].deploy:
            judged[name] = [name, *(each for each in deploy.companions if each in env.services)]
        elif env.services[name].in_cluster:
            judged[name] = [name]
    return {name: policy.decide_write(verb, names) for name, names in (judged or {"": []}).items()}


def write_verbs(commands: Mapping[str, Command]) -> dict[str, Command]:
    """The policy's verbs for writes, each with the command that runs it."""
    writing = (each for each in commands.values() if each.effect != "read")
    verbs = {each.name: each for each in writing if each.scope == "environment"}
    return verbs | {ADMIN_VERB: commands["db.query"]}


def plan_can(access: ReadAccess, name: str, target: str | None) -> Plan:
    verb, _, after_colon = name.replace(" ", ".").partition(":")
    target = target or after_colon or None
    commands = {**access.commands, ADMIN_VERB: access.commands["db.query"]}
    verb = "health.check" if verb == "health" else verb
    if verb not in commands:
        raise unknown_name("command", verb, commands)
    command = commands[verb]
    fixed = command.scope != "environment"
    env = None if fixed else choose_environment(access.project, access.options.env)
    known = env.targets(command.target_kind) if env and command.target_kind else []
    if target is not None and target not in known:
        raise unknown_name(command.target_kind or "target", target, known, env.name if env else "")

    def decisions() -> tuple[Decision, Decision]:
        never = Decision("deny", f"{verb} never changes {target or 'anything'}")
        if env is None:
            rule = "a person's command, denied to agents" if command.administrative else None
            write = Decision("deny", rule) if rule else FIXED_RULE
            return Decision("allow", FIXED_RULE.rule), never if command.effect == "read" else write
        policy = access.project.policy_of(env)
        read = policy.decide_read(command.reads_as, [target] if target else known)
        if command.effect == "read":
            return read, never
        writes = write_decisions(command, verb, env, policy)
        return read, writes.get(target, never) if target else strictest(writes.values())

    def run(access: ReadAccess) -> Result:
        read, write = decisions()
        data = {"command": verb, "target": target, "read": read.verdict, "write": write.verdict}
        data |= {"read_rule": read.rule, "write_rule": write.rule}
        if env:
            data["policy"] = env.policy
        text = [f"read:  {read.verdict} ({read.rule})", f"write: {write.verdict} ({write.rule})"]
        headline = " on ".join(filter(None, [verb, target]))
        return Result(data, headline=headline, text=text, env=env.name if env else None)

    return reading(f"Ask the policy about {verb}", "policy", run)


def plan_capabilities(access: ReadAccess) -> Plan:
    def run(access: ReadAccess) -> Result:
        project = access.project
        names = [access.options.env] if access.options.env else project.inventory.env
        environments = {name: _describe(access, project.environment(name)) for name in names}
        used = {name for each in environments.values() for name in each.get("actions", ())}
        actions = {
            name: f"{action.effect}: {action.description}"
            + f" ({action.signature})" * bool(action.params)
            for name, action in project.inventory.actions.items()
            if name in used
        }
        data = {"project": project.name, "default_env": project.inventory.default_env}
        return Result(
            {**data, "environments": environments} | ({"actions": actions} if used else {})
        )

    return reading("List what exists and what may be done", "policy", run)


def _describe(access: ReadAccess, env: Environment) -> dict[str, Any]:
    policy = access.project.policy_of(env)
    if not policy.admits(access.caller.principal):
        return {"policy": env.policy, "read": "nothing: you are not among its members"}
    writes: dict[str, list[str]] = defaultdict(list)
    for verb, command in write_verbs(access.commands).items():
        decisions = write_decisions(command, verb, env, policy)
        uniform = len({decision.verdict for decision in decisions.values()}) == 1
        for target, decision in decisions.items():
            label = verb if uniform else f"{verb}:{target}"
            if target and label not in writes[decision.verdict]:
                writes[decision.verdict].append(label)
    denied_reads = []
    for command in access.commands.values():
        if command.scope == "environment" and command.effect != "write" and command.target_kind:
            targets = env.targets(command.target_kind)
            denied = [
                f"{command.name}:{target}"
                for target in targets
                if policy.decide_read(command.name, [target]).verdict == "deny"
            ]
            denied_reads += [command.name] if denied and len(denied) == len(targets) else denied
    limits = policy.limits
    described = {
        "policy": env.policy,
        "databases": {name: database.engine for name, database in env.databases.items()},
        "hosts": list(env.hosts),
        "cluster": env.cluster and f"{env.cluster.context}, namespace {env.cluster.namespace}",
        "services": list(env.services),
        "checks": list(env.checks),
        "actions": list(env.actions),
        "limits": f"{limits.timeout}, {limits.rows} rows, {limits.bytes}",
        "read": f"all but {', '.join(denied_reads)}" if denied_reads else "all",
        "hidden_columns": list(policy.read.hide),
        "write": dict(writes),
    }
    return {key: value for key, value in described.items() if value}
