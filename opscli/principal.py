"""Who calls: a Unix account or, on a team server, a person, a token or a workload."""

import grp
import os
import pwd
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from opscli.claims import claim_of

Kind = Literal["account", "person", "token", "workload"]


@dataclass(frozen=True)
class Principal:
    name: str
    kind: Kind
    groups: tuple[str, ...] = ()  # a team's; those of an account are looked up
    profile: str | None = None  # of the policies, whose write rules it gets
    uid: int | None = None
    server: str | None = None  # the address of the team server that admitted it
    passkey: str | None = None  # with which it signed this very call; only the page sets it
    # What its own variables say that it is. Nothing proves it, so it earns no right.
    claimed: Literal["agent", "ci"] | None = None

    @classmethod
    def of_account(cls, uid: int, environ: Mapping[str, str]) -> Self:
        try:
            name = pwd.getpwuid(uid).pw_name
        except KeyError:
            name = f"uid {uid}"
        return cls(name, "account", uid=uid, claimed=claim_of(environ))

    @property
    def key(self) -> str:
        """What owns plans, requests and idempotency keys. An account can be renamed."""
        return f"{self.kind}:{self.uid if self.kind == 'account' else self.name}"

    @property
    def share(self) -> str:
        """What a limit counts against. A person's busy agent must leave the person room."""
        return f"{self.key} agent" if self.claimed == "agent" else self.key

    @property
    def is_owner(self) -> bool:
        """Whether it is the account that holds the records and the secrets."""
        return self.kind == "account" and self.uid == os.geteuid()

    @property
    def signature(self) -> str:
        """Its name in a host's locks and journals, which callers on other machines read."""
        name = f"{self.name}@{os.uname().nodename}" if self.kind == "account" else self.name
        return f"{name} (claimed {self.claimed})" if self.claimed else name

    def is_in(self, group: str) -> bool:
        if self.uid is None:
            return group in self.groups
        try:
            account = pwd.getpwuid(self.uid)
            return grp.getgrnam(group).gr_gid in os.getgrouplist(account.pw_name, account.pw_gid)
        except KeyError:
            return False
