"""What trusting new files would change about what may be done, which a diff of TOML can hide."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from opscli.agents.rights import write_decisions, write_verbs
from opscli.config.inventory import Environment
from opscli.safety.command import Command
from opscli.safety.policy import STRICTNESS, Policy
from opscli.safety.project import Snapshot
from opscli.wording import listed

Verdicts = dict[tuple[str, str], str]  # by verb and target


def rights_changes(
    old: Snapshot | None, new: Snapshot, commands: Mapping[str, Command]
) -> list[dict[str, Any]]:
    """What each environment judges differently, grouped by the verdicts before and after."""
    changes: list[dict[str, Any]] = []
    for env in map(new.environment, new.inventory.env):
        policy, earlier = new.policies[env.policy], None
        if old and env.name in old.inventory.env:
            earlier = old.policies[old.environment(env.name).policy]
        for kind, judge in (("read", _reads), ("write", _writes)):
            before = judge(env, earlier, commands) if earlier else {}
            for (was, now), subjects in _grouped(before, judge(env, policy, commands)).items():
                changes.append(_change(env, kind, was, now) | {"commands": subjects})
        was_set, now_set = _settings(earlier or Policy()), _settings(policy)
        changes += [
            _change(env, key, was_set[key], value)
            for key, value in now_set.items()
            if value != was_set[key]
        ]
    return changes


def described(changes: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for change in changes:
        which = f" {listed(change['commands'], 12)}" if "commands" in change else ""
        before = f" (was {_spelled(change['before'])})" if change["before"] is not None else ""
        yield f"{change['env']}: {change['what']}{which}: {_spelled(change['after'])}{before}"


def _spelled(value: Any) -> str:
    return (", ".join(value) if isinstance(value, tuple) else str(value or "")) or "none"


def _change(env: Environment, what: str, before: Any, after: Any) -> dict[str, Any]:
    return {"env": env.name, "what": what, "before": before, "after": after}


def _reads(env: Environment, policy: Policy, commands: Mapping[str, Command]) -> Verdicts:
    return {
        (name, target): policy.decide_read(name, [target] if target else []).verdict
        for name, command in commands.items()
        if command.scope == "environment" and command.reads_as == name and command.effect != "write"
        for target in (env.targets(command.target_kind) if command.target_kind else [""])
    }


def _writes(env: Environment, policy: Policy, commands: Mapping[str, Command]) -> Verdicts:
    return {
        (verb, target): decision.verdict
        for verb, command in write_verbs(commands).items()
        for target, decision in write_decisions(command, verb, env, policy).items()
        if target or not command.target_kind
    }


def _grouped(before: Verdicts, after: Verdicts) -> dict[tuple[str | None, str], list[str]]:
    moves: dict[str, dict[str, tuple[str | None, str]]] = defaultdict(dict)
    for (verb, target), verdict in after.items():
        moves[verb][target] = before.get((verb, target)), verdict
    groups: dict[tuple[str | None, str], list[str]] = defaultdict(list)
    for verb, by_target in moves.items():
        uniform = len(set(by_target.values())) == 1
        for target, move in by_target.items():
            subject = verb if uniform else f"{verb}:{target}"
            if subject not in groups[move]:
                groups[move].append(subject)
    return {
        (was, now): subjects if len(groups) > 1 else ["*"]
        for (was, now), subjects in groups.items()
        if was != now
    }


def _settings(policy: Policy) -> dict[str, Any]:
    """Each key that is not a rule: limits, hidden columns, approvers."""
    found: dict[str, Any] = {}
    for section, table in msgspec.to_builtins(policy, enc_hook=str).items():
        if not isinstance(table, dict):
            found[section] = table
        elif section not in ("write", "profiles"):
            rules = ("default", *STRICTNESS)
            found |= {f"{section}.{key}": each for key, each in table.items() if key not in rules}
    del found["extends"]
    return found
