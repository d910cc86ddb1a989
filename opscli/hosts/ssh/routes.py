"""Everything that a connection to one destination is made from."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opscli.config.hosts import Destination
from opscli.errors import Invalid
from opscli.hosts.ssh.agent import Agent, agent_socket, list_agent
from opscli.hosts.ssh.resolution import resolve, stamp_in_call
from opscli.hosts.ssh.settings import Settings
from opscli.safety.access import ReadAccess

_MOST_JUMPS = 8


@dataclass(frozen=True)
class Route:
    settings: Settings
    environ: Mapping[str, str]
    jump: "Route | None"
    agent: Agent
    identity_files: Sequence[Path]
    certificate_files: Sequence[Path]
    known_hosts_files: Sequence[Path]
    revoked_keys_file: Path | None
    # A kept connection is reused only while this is the same.
    key: Hashable


def route_to(access: ReadAccess, destination: str) -> Route:
    return _route(access, [destination], _MOST_JUMPS)


def _route(access: ReadAccess, hops: Sequence[str], jumps_left: int) -> Route:
    """The last of `hops` is the destination, and any others replace its own proxy, as `-J` does."""

    def make() -> Route:
        environ = access.caller.environ
        settings = resolve(access, _parsed(hops[-1]))
        before = hops[:-1] or settings.expand(settings["proxyjump"]).replace(",", " ").split()
        if before and not jumps_left:
            raise Invalid(
                "bad_ssh_config",
                f"ProxyJump loops, or passes more than {_MOST_JUMPS} hosts, at {hops[-1]}.",
                "Give the jump host `ProxyJump none` in the SSH configuration.",
            )
        jump = _route(access, before, jumps_left - 1) if before else None
        address = agent_socket(settings, environ)
        agent = access.resources.once(("ssh agent", address), lambda: list_agent(address))
        identities = settings.paths("identityfile", environ)
        certificates = settings.paths("certificatefile", environ) or [
            Path(f"{str(path).removesuffix('.pub')}-cert.pub") for path in identities
        ]
        known = settings.known_hosts_files()
        revoked = settings.paths("revokedhostkeys", environ)
        files = [*identities, *certificates, *known, *revoked]
        stamps = tuple(stamp_in_call(access, str(path)) for path in files)
        # What a command says may change with no file changing, so those are never reused.
        call = access.id if settings["knownhostscommand"] else None
        key = settings.text, settings.root, jump and jump.key, agent, stamps, call
        revoked_file = revoked[0] if revoked else None
        return Route(
            settings, environ, jump, agent, identities, certificates, known, revoked_file, key
        )

    return access.resources.once(("ssh route", *hops, jumps_left), make)


def _parsed(text: str) -> Destination:
    try:
        return Destination.parse(text)
    except ValueError as error:
        raise Invalid(
            "bad_ssh_config", f"ProxyJump: {error}.", "Mend the SSH configuration."
        ) from error
