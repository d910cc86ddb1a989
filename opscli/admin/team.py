"""`team list|invite|token|revoke`."""

import re
import time
from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace

from opscli.errors import Invalid, unknown_name
from opscli.principal import Principal
from opscli.safety import approvals
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading
from opscli.team import members, store, tickets
from opscli.team.members import Member
from opscli.team.store import Store
from opscli.units import Duration
from opscli.wording import counted, listed, shortened, timestamp

_START_SECONDS = 8
# ASCII, so that no name can pass for another on the approval page.
_NAME = re.compile(r"\w[\w.@+:|-]{0,199}", re.ASCII)
LONGEST = {"token": Duration(366 * 86400), "invitation": Duration(7 * 86400)}


def plan_list() -> Plan:
    def run(access: ReadAccess) -> Result:
        with store.opened(access.location) as opened:
            rows = [_row(access, opened, member) for member in members.everyone(opened)]
        for name, workload in access.project.inventory.team.workloads.items():
            facts = {"groups": list(workload.groups), "profile": workload.profile}
            rows.append({"name": name, "kind": "workload", "state": "active", **facts})
        return Result({"members": rows, "total": len(rows)}, listing="members")

    return reading("List the team", "team", run)


def _row(access: ReadAccess, opened: Store, member: Member) -> dict[str, Any]:
    is_token = member.kind == "token"
    open_until = tickets.expiries(opened, member.name, "token" if is_token else "invitation")
    passkeys = len(members.passkey_ids(opened, member.name))
    if member.revoked:
        state = "revoked"
    elif is_token or not (passkeys or member.vouched):
        state = "expired" if not open_until else "active" if is_token else "invited"
    else:
        state = "active" if member.principal(access.project.inventory.team, "") else "not admitted"
    row = {"name": member.name, "kind": member.kind, "state": state, "groups": list(member.groups)}
    facts = {"profile": member.profile} if is_token else {"passkeys": passkeys}
    return {**row, **facts, "expires": timestamp(max(open_until)) if open_until else None}


def _server_url(access: ReadAccess) -> str:
    """The first invitation often follows the server's first start at once, so this waits a bit."""
    deadline = time.monotonic() + (access.options.timeout or _START_SECONDS)
    while True:
        with store.opened(access.location) as opened:
            if url := store.server_url(opened):
                return url
        if time.monotonic() > deadline:
            raise Invalid(
                "no_server",
                "No team server has run for this project under this account, so there is no link.",
                "opscli --write broker serve --listen 127.0.0.1:8420",
            )
        access.display.progress("server", "waiting for it to start")
        time.sleep(0.1)


def plan_invite(access: ReadAccess, name: str, groups: Sequence[str], expires: Duration) -> Plan:
    _check(access, name, groups, "invitation", expires)
    with store.opened(access.location) as opened:
        known = _member(access, opened, name, "person")
    url = _server_url(access)
    if access.project.inventory.team.oidc and "@" not in name and not known.vouched:
        access.warn(f"People sign in at the provider, which knows no {name}. Invite an address.")

    def run(access: WriteAccess) -> Result:
        with store.opened(access.location, write=True) as opened:
            member = _member(access, opened, name, "person")
            if member.revoked:  # the address may have passed to a new account at the provider
                member = replace(member, revoked=False, vouched=None)
            given = tuple(sorted(set(groups))) or member.given_groups
            members.save(opened, replace(member, invited=True, given_groups=given))
            tickets.withdraw(opened, member.name, "invitation")
            secret = tickets.issue(opened, "invitation", expires, member=member.name)
        facts = _facts(member.name, given, expires)
        link = f"{url}/invite/{secret}"
        headline = f"Give {member.name} this link. It works once, for {expires}."
        return Result({**facts, "url": link}, headline=headline, text=[link], audit=facts)

    step = Step(f"Invite {name}{_in(groups)} to create a passkey", "team", "write")
    return WritePlan(steps=[step], because="An invitation lets someone in", run=run)


def plan_token(
    access: ReadAccess, name: str, groups: Sequence[str], profile: str | None, expires: Duration
) -> Plan:
    _check(access, name, groups, "token", expires)
    policies = access.project.snapshot.policies.values()
    profiles = {each for policy in policies for each in policy.profiles}
    if profile is not None and profile not in profiles:
        raise unknown_name("profile", profile, profiles, "this project's policies")
    with store.opened(access.location) as opened:
        known = _member(access, opened, name, "token")
        replaces = bool(tickets.expiries(opened, known.name, "token"))

    def run(access: WriteAccess) -> Result:
        given = tuple(sorted(set(groups)))
        with store.opened(access.location, write=True) as opened:
            member = replace(_member(access, opened, name, "token"), invited=True, revoked=False)
            members.save(opened, replace(member, given_groups=given, profile=profile))
            tickets.withdraw(opened, member.name)
            token = tickets.issue(opened, "token", expires, member=member.name)
        if replaces:
            access.warn(f"The token that {member.name} had until now has stopped working.")
        facts = {**_facts(member.name, given, expires), "profile": profile}
        headline = f"OPSCLI_TOKEN for {member.name}. It is shown only now, and lasts {expires}."
        return Result({**facts, "token": token}, headline=headline, text=[token], audit=facts)

    action = "Replace the token of" if replaces else "Make a token for"
    step = Step(f"{action} {name}{_in(groups)}", "team", "write")
    return WritePlan(steps=[step], because="A token lets its holder in", run=run)


def plan_revoke(access: ReadAccess, name: str) -> Plan:
    with store.opened(access.location) as opened:
        member = members.find(opened, name)
        if member is None and name in access.project.inventory.team.workloads:
            raise Invalid(
                "declared_workload",
                f"{name} is a workload, which holds nothing of this server's.",
                f"Take [team.workloads.{name}] out of opscli.toml, and trust the project again.",
            )
        if member is None:
            known = [each.name for each in members.everyone(opened)]
            raise unknown_name("person or token", shortened(name, 200), known)

    def run(access: WriteAccess) -> Result:
        with store.opened(access.location, write=True) as opened:
            members.revoke(opened, member)
        ended = approvals.end_those_of(access, Principal(member.name, member.kind))
        facts = {"name": member.name, "kind": member.kind, "requests_ended": ended}
        also = f" That ended {counted(len(ended), 'open request')}." if ended else ""
        return Result(facts, headline=f"Revoked {member.name}.{also}", text=[], audit=facts)

    summary = f"End the tokens, logins, passkeys, requests and unused grants of {member.name}"
    return WritePlan(
        steps=[Step(summary, "team", "write")], because="This shuts someone out", run=run
    )


def _check(
    access: ReadAccess, name: str, groups: Sequence[str], what: str, expires: Duration
) -> None:
    if access.options.idempotency_key:
        message = f"--idempotency-key would store the {what}, which is shown only once."
        raise Invalid("usage", message, "Leave it out: a repeat replaces the one before.")
    for each in (name, *groups):
        if not _NAME.fullmatch(each):
            raise Invalid(
                "bad_name",
                f"{shortened(each, 60)!r} cannot be the name of a member or a group.",
                "Use up to 200 ASCII letters, digits and _.@+- characters.",
            )
    if expires > LONGEST[what]:
        message = f"The {what} must expire, in {LONGEST[what]} at most."
        raise Invalid("bad_expiry", message, "Give another --expires.")


def _member(
    access: ReadAccess, opened: Store, name: str, kind: Literal["person", "token"]
) -> Member:
    member = members.find(opened, name) or Member(name=name, kind=kind)
    taken_by = "workload" if name in access.project.inventory.team.workloads else member.kind
    if taken_by != kind:
        raise Invalid("name_taken", f"{name} is the name of a {taken_by}.", "Choose another.")
    return member


def _in(groups: Sequence[str]) -> str:
    return f" (in {listed(groups)})" if groups else ""


def _facts(name: str, groups: Sequence[str], expires: Duration) -> dict[str, Any]:
    return {"name": name, "groups": list(groups), "expires": timestamp(time.time() + expires)}
