"""Who calls a running team server. Nothing is cached, so a revocation holds at once."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeVar

import anyio

from opscli.caller import Caller
from opscli.config.team import Team
from opscli.principal import Principal
from opscli.safety.access import WriteAccess
from opscli.safety.plan import Result
from opscli.safety.project import Project, load_project, untrusted
from opscli.safety.recording import Recording
from opscli.team import issuers, members, store, tickets
from opscli.team.store import Store

Value = TypeVar("Value")
TOKEN_CHARACTERS = 16_000


class Identity:
    def __init__(self, access: WriteAccess, url: str) -> None:
        self.access = access
        self.url = url
        # Apart, so that neither a slow issuer nor a flood of sign-ins holds up those who are in.
        self._for_tokens = anyio.CapacityLimiter(8)
        self._for_issuers = anyio.CapacityLimiter(8)
        self._for_sign_ins = anyio.CapacityLimiter(8)
        self._for_pages = anyio.CapacityLimiter(16)
        with self.store(write=True) as opened:
            store.set_server_url(opened, url)

    def store(self, *, write: bool = False) -> AbstractContextManager[Store]:
        return store.opened(self.access.location, write=write)

    @property
    def project(self) -> Project:
        """As it is trusted now, which may differ from when the server started."""
        if project := load_project(self.access.location):
            return project
        raise untrusted(self.access.location)

    @property
    def team(self) -> Team:
        return self.project.inventory.team

    async def in_thread(
        self, work: Callable[..., Value], *arguments: Any, public: bool = False
    ) -> Value:
        limiter = self._for_sign_ins if public else self._for_pages
        return await anyio.to_thread.run_sync(work, *arguments, limiter=limiter)

    async def principal(self, bearer: str) -> Principal | None:
        """Whom a bearer token proves. An OpsError means that it cannot be told just now."""
        if len(bearer) > TOKEN_CHARACTERS:
            return None
        if "." in bearer:
            return await anyio.to_thread.run_sync(self._workload, bearer, limiter=self._for_issuers)
        return await anyio.to_thread.run_sync(
            self.holder_of, bearer, "token", "access", limiter=self._for_tokens
        )

    def holder_of(self, secret: str, *kinds: tickets.Kind) -> Principal | None:
        with self.store() as opened:
            ticket = tickets.find(opened, secret, *kinds)
            return self.admitted(opened, ticket.member) if ticket else None

    def admitted(self, opened: Store, name: str | None) -> Principal | None:
        member = members.find(opened, name)
        return member.principal(self.team, self.url) if member else None

    def still_admitted(self, principal: Principal) -> bool:
        """For a long call, which outlives its token's expiry but not a revocation."""
        if principal.kind == "workload":
            return principal.name in self.team.workloads
        with self.store() as opened:
            return self.admitted(opened, principal.name) is not None

    def caller(self, principal: Principal, **streams: Any) -> Caller:
        own = self.access.caller
        return replace(own, principal=principal, interface="page", separate_account=True, **streams)

    def record(self, principal: Principal, event: str, **facts: object) -> None:
        """Puts into the audit log what changes who can get in, and is not a command."""
        recording = Recording(self.caller(principal), self.access.location)
        recording.facts |= {"command": event, "write": False, "terminal": False}
        recording.record_outcome(Result(audit=facts), str)

    def _workload(self, bearer: str) -> Principal | None:
        return issuers.workload_of(self.team, self.url, bearer)
