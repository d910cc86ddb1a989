"""`policies/NAME.toml`: limits, and what may be read and written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Literal

import msgspec

from opscli.config.secrets import listed_references
from opscli.config.table import Table
from opscli.principal import Principal
from opscli.units import Duration, Size

Verdict = Literal["allow", "ask", "approve", "deny"]
STRICTNESS: tuple[Verdict, ...] = ("allow", "ask", "approve", "deny")
ADMIN_VERB = "db.admin"

Count = Annotated[int, msgspec.Meta(ge=0)]


class DefaultLimits(Table, frozen=True, kw_only=True):
    """What a call gets when it asks for nothing."""

    timeout: Duration = Duration(10)
    rows: Count = 200
    bytes: Size = Size(24_000)


class Ceilings(Table, frozen=True, kw_only=True):
    """The most that a flag may ask for."""

    timeout: Duration = Duration(120)
    rows: Count = 10_000
    bytes: Size = Size(1_000_000)
    write_rows: Count = 1000
    export_bytes: Size = Size(10**9)
    export_timeout: Duration = Duration(600)
    export_quota: Size = Size(5 * 10**9)
    # To one database, from all of one account's or one server's calls.
    connections: Annotated[int, msgspec.Meta(ge=1)] = 8
    # The longest that the application may queue behind one of opscli's lock requests.
    lock_wait: Duration = Duration(1)


class ReadRules(Table, frozen=True, kw_only=True):
    default: Literal["allow", "deny"] | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    show: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()


class WriteRules(Table, frozen=True, kw_only=True):
    default: Verdict | None = None
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    approve: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Profile(Table, frozen=True, kw_only=True):
    """Replaces the write section for a machine, a token or a workload that has this profile."""

    write: WriteRules


class ApprovalSettings(Table, frozen=True, kw_only=True):
    expire: Duration = Duration(900)
    group: str | None = None
    # Each is a command to run, or a secret reference to a webhook's URL.
    notify: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if any(each.startswith(("http://", "https://")) for each in self.notified):
            raise ValueError(
                "a webhook's URL is a secret, and secrets stay out of this file\n"
                'Refer to it, as in notify = "file:/etc/opscli/webhook".'
            )

    @property
    def notified(self) -> tuple[str, ...]:
        return listed_references(self.notify or ())


class UndoSettings(Table, frozen=True, kw_only=True):
    expire: Duration = Duration(7 * 86400)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    rule: str


class Policy(Table, frozen=True, kw_only=True):
    """Limits, and what may be read and written, in the environments that name this policy."""

    version: Literal[1] = 1
    extends: str | None = None
    # On a team server, the groups that may use it. Without the key, the whole team may.
    members: tuple[str, ...] | None = None
    limits: DefaultLimits = DefaultLimits()
    ceilings: Ceilings = Ceilings()
    read: ReadRules = ReadRules()
    write: WriteRules = WriteRules()
    profiles: dict[str, Profile] = msgspec.field(default_factory=dict)
    approvals: ApprovalSettings = ApprovalSettings()
    undo: UndoSettings = UndoSettings()

    def admits(self, principal: Principal) -> bool:
        if self.members is None or principal.kind == "account":
            return True
        return any(map(principal.is_in, self.members))

    def for_principal(self, principal: Principal) -> "Policy":
        if not self.admits(principal):
            return _NotAMember(**msgspec.structs.asdict(self))
        if principal.profile in self.profiles:
            return msgspec.structs.replace(self, write=self.profiles[principal.profile].write)
        return self

    def decide_read(self, verb: str, targets: Sequence[str] = ()) -> Decision:
        return _decide("read", self.read, verb, targets)

    def decide_both(self, verb: str, amounts_to: str, targets: Sequence[str]) -> Decision:
        own, other = self.decide_write(verb, targets), self.decide_write(amounts_to, targets)
        # The host's rule for `verb` lets it through, so no one would be asked.
        if (own.verdict, other.verdict) == ("allow", "ask"):
            return Decision("approve", f"{other.rule}, raised because {verb} is allowed")
        return strictest([other, own])

    def decide_write(self, verb: str, targets: Sequence[str] = ()) -> Decision:
        decision = _decide("write", self.write, verb, targets)
        if verb != ADMIN_VERB or decision.verdict not in ("allow", "ask"):
            return decision
        # One host rule covers db.query and db.admin, so where it allows, no one would be asked.
        if self.decide_write("db.query", targets).verdict == "allow":
            return Decision("approve", f"{decision.rule}, raised because db.query is allowed")
        if decision.verdict == "allow":
            return Decision("ask", f"{decision.rule}, raised because db.admin is never allowed")
        return decision


class _NotAMember(Policy, frozen=True, kw_only=True):
    def decide_read(self, verb: str, targets: Sequence[str] = ()) -> Decision:
        return Decision("deny", "you are in none of the groups under members")

    def decide_write(self, verb: str, targets: Sequence[str] = ()) -> Decision:
        return self.decide_read(verb, targets)


def strictest(decisions: Iterable[Decision]) -> Decision:
    return max(decisions, key=lambda decision: STRICTNESS.index(decision.verdict))


def _decide(
    section: str, rules: ReadRules | WriteRules, verb: str, targets: Sequence[str]
) -> Decision:
    def for_one(target: str | None) -> Decision:
        for verdict in reversed(STRICTNESS):
            for pattern in getattr(rules, verdict, ()):
                if _matches(pattern, verb, target):
                    return Decision(verdict, f'{section}.{verdict} = "{pattern}"')
        if rules.default:
            return Decision(rules.default, f'{section}.default = "{rules.default}"')
        return Decision("deny", f"nothing under [{section}] matches")

    return strictest(map(for_one, targets)) if targets else for_one(None)


def _matches(pattern: str, verb: str, target: str | None) -> bool:
    verbs, _, names = pattern.partition(":")
    return fnmatchcase(verb, verbs) and fnmatchcase(target or "", names or "*")
