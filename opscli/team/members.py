"""The people and tokens of a team. They share one set of names, so that a log is not ambiguous."""

from typing import Literal

import msgspec

from opscli.config.team import Team
from opscli.principal import Principal
from opscli.team import tickets
from opscli.team.store import Store


class Vouched(msgspec.Struct, frozen=True):
    """What the identity provider said of a person when they last signed in."""

    issuer: str
    subject: str
    address: str | None  # only if verified
    groups: tuple[str, ...]


class Member(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["person", "token"]
    invited: bool = False  # the server's own account named it
    revoked: bool = False  # kept, or the provider would let the person straight back in
    given_groups: tuple[str, ...] = ()
    profile: str | None = None
    vouched: Vouched | None = None

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(sorted({*self.given_groups, *(self.vouched.groups if self.vouched else ())}))

    def principal(self, team: Team, url: str) -> Principal | None:
        """None unless the team's settings, as they are now, admit it."""
        admitted, groups = self.invited, self.given_groups
        if self.kind == "person" and team.oidc:
            # One way in for each person. With a second name, one could approve one's own request.
            if not self.vouched or self.vouched.issuer != team.oidc.issuer:
                return None
            admitted = admitted or team.admits(self.vouched.address, self.vouched.groups)
            groups = self.groups
        if self.revoked or not admitted:
            return None
        return Principal(self.name, self.kind, groups, self.profile, server=url)


def find(store: Store, name: str | None) -> Member | None:
    row = store.execute("SELECT facts FROM members WHERE name = ?", [name]).fetchone()
    return msgspec.json.decode(row["facts"], type=Member) if row else None


def everyone(store: Store) -> list[Member]:
    rows = store.execute("SELECT facts FROM members ORDER BY name")
    return [msgspec.json.decode(row["facts"], type=Member) for row in rows]


def save(store: Store, member: Member) -> None:
    store.execute("REPLACE INTO members VALUES (?, ?)", [member.name, msgspec.json.encode(member)])


def passkey_ids(store: Store, name: str) -> list[str]:
    return [row["id"] for row in store.execute("SELECT id FROM passkeys WHERE member = ?", [name])]


def revoke(store: Store, member: Member) -> None:
    tickets.withdraw(store, member.name)
    store.execute("DELETE FROM passkeys WHERE member = ?", [member.name])
    save(store, msgspec.structs.replace(member, invited=False, revoked=True, given_groups=()))


def vouched_for(store: Store, vouched: Vouched) -> Member | None:
    """The person whom the provider means. None if their name is already someone else's."""
    for member in everyone(store):
        # An address can change, and the person must stay the same one.
        if member.vouched and _account(member.vouched) == _account(vouched):
            return msgspec.structs.replace(member, vouched=vouched)
    name = vouched.address or f"id:{vouched.subject}"
    member = find(store, name) or Member(name=name, kind="person")
    if member.kind != "person" or (member.vouched and member.vouched.issuer == vouched.issuer):
        return None
    return msgspec.structs.replace(member, vouched=vouched)


def _account(vouched: Vouched) -> tuple[str, str]:
    return vouched.issuer, vouched.subject
