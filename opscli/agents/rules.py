"""Permission rules in no host's own syntax: a verdict for each prefix of the command line."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from opscli.agents.rights import write_decisions, write_verbs
from opscli.safety.command import Command
from opscli.safety.project import Snapshot

HostVerdict = Literal["allow", "ask", "deny"]
HOST_VERDICTS: tuple[HostVerdict, ...] = ("allow", "ask", "deny")  # the strictest match wins


@dataclass(frozen=True)
class Rule:
    prefix: tuple[str, ...]  # the words after `opscli`
    verdict: HostVerdict


def derive_rules(commands: Mapping[str, Command], snapshot: Snapshot) -> list[Rule]:
    nouns = dict.fromkeys(command.words[0] for command in commands.values())
    rules = [Rule((word,), "allow") for word in ("--help", "--version", *nouns)]
    writes: list[Rule] = []
    for command in commands.values():
        if command.scope == "environment" and command.effect != "write":
            rules += _denied_reads(command, snapshot)
        if command.effect != "read":
            writes += _write_rules(command, commands, snapshot)
    # A blanket ask also covers commands and environments that are added later. It would cancel
    # an allow, so it is left out where there is one.
    if all(rule.verdict != "allow" for rule in writes):
        writes.append(Rule(("--write",), "ask"))
    return rules + writes


def _denied_reads(command: Command, snapshot: Snapshot) -> list[Rule]:
    """The gate refuses these however they are spelled. The rules only spare a futile call."""
    rules = []
    for env in map(snapshot.environment, snapshot.inventory.env):
        targets = env.targets(command.target_kind) if command.target_kind else []
        decide = snapshot.policies[env.policy].decide_read
        judged = [[target] for target in targets] or [[]]
        if all(decide(command.name, each).verdict == "deny" for each in judged):
            rules.append(Rule((*command.words, "--env", env.name), "deny"))
    return rules


def _write_rules(
    command: Command, commands: Mapping[str, Command], snapshot: Snapshot
) -> list[Rule]:
    prefix = ("--write", *command.words)
    if command.scope != "environment":
        return [Rule(prefix, "deny" if command.administrative else "ask")]
    verbs = [verb for verb, runner in write_verbs(commands).items() if runner is command]
    rules = []
    for env in map(snapshot.environment, snapshot.inventory.env):
        policy = snapshot.policies[env.policy]
        verdicts = {
            verb: {each.verdict for each in write_decisions(command, verb, env, policy).values()}
            for verb in verbs
        }
        verdict: HostVerdict = "ask"
        if verdicts[command.name] == {"allow"}:  # db.admin then needs a grant, or is denied
            verdict = "allow"
        elif all(each == {"deny"} for each in verdicts.values()):
            verdict = "deny"
        rules.append(Rule((*prefix, "--env", env.name), verdict))
    if all(rule.verdict != "allow" for rule in rules):
        rules.append(Rule(prefix, "ask"))
    return rules
