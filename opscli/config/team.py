"""`[team]`: whom a team server admits, beside those whom `team invite` and `team token` name."""

from fnmatch import fnmatchcase

import msgspec

from opscli.config.addresses import is_private_link
from opscli.config.table import SecretReferences, Table
from opscli.config.team_limits import TeamLimits

GROUP = "group:"


def _check_issuer(issuer: str) -> None:
    if not is_private_link(issuer):
        raise ValueError("the issuer is not an https:// URL\nPlain HTTP is for localhost only.")


class Oidc(Table, frozen=True, kw_only=True):
    """The team's identity provider, at which people then sign in."""

    issuer: str
    client_id: str
    client_secret: SecretReferences = ()
    groups_claim: str = "groups"

    def __post_init__(self) -> None:
        _check_issuer(self.issuer)


class Workload(Table, frozen=True, kw_only=True):
    """A CI job that shows its own system's OIDC token."""

    issuer: str
    claims: dict[str, str | bool | int]
    audience: str | None = None  # the server's URL, unless the CI system cannot set that
    groups: tuple[str, ...] = ()
    profile: str | None = None

    def __post_init__(self) -> None:
        _check_issuer(self.issuer)
        if not self.claims.keys() - {"iss", "aud"}:
            raise ValueError(
                "with no claims, every job of that issuer would get in\n"
                'Name yours, as in claims = { repository = "acme/shop", ref = "refs/heads/main" }.'
            )


class Team(Table, frozen=True, kw_only=True):
    oidc: Oidc | None = None
    admit: tuple[str, ...] = ()
    workloads: dict[str, Workload] = msgspec.field(default_factory=dict)
    limits: TeamLimits = TeamLimits()

    def __post_init__(self) -> None:
        if self.admit and not self.oidc:
            raise ValueError("admit is for those who sign in at a provider\nAdd the key oidc.")
        for entry in self.admit:
            domain = entry.partition("@")[2]
            if not entry.startswith(GROUP) and (not domain or _is_open_ended(domain)):
                raise ValueError(
                    f"{entry!r} in admit names no one domain, and no group\n"
                    'Write "ana@example.com", "*@example.com" or "group:sre".'
                )

    def admits(self, verified_address: str | None, groups: tuple[str, ...]) -> bool:
        return any(
            entry.removeprefix(GROUP) in groups
            if entry.startswith(GROUP)
            else fnmatchcase(verified_address or "", entry.lower())
            for entry in self.admit
        )


def _is_open_ended(domain: str) -> bool:
    """Anyone can register a domain that matches `*example.com` or `example.*`."""
    return any(wildcard in domain.removeprefix("*.") for wildcard in "*?[")
