"""The one lock that deploys and service changes take. It lives on the hosts.

    with locked(access, [(service, host), ...], "services restart") as lock:
        script = lock.guard(service, host) + script

It is leased: the holder renews it, and once renewals stop someone else may take it over, though
never while one of the holder's steps still runs. A service that is deployed is locked inside its
deploy path, together with its `with` companions. Any other is locked under /tmp, which every
account on the host can reach.
"""

import hashlib
import json
import os
import random
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from opscli.config.deploys import LEASE
from opscli.config.hosts import Host
from opscli.config.placeholders import placeholders
from opscli.config.services import Service
from opscli.errors import Failed, OpsError, OutcomeUnknown, Refused, Unreachable
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.deadline import Deadline, pause
from opscli.hosts.fanout import fan_out
from opscli.hosts.shell import shell_for
from opscli.hosts.templates import fill, variables_of
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Effect
from opscli.services import lock_scripts
from opscli.services.lock_holders import MIGRATE, VERSION, Holder, holders_in
from opscli.units import Duration
from opscli.wording import shortened

# Two claims that meet both withdraw. Within this time, one of them wins.
_TIE_BREAK = 8.0


@dataclass(frozen=True)
class Place:
    """One lock's folder on one host."""

    host: Host = field(compare=False)
    host_name: str
    service: str
    folder: str
    lease: float
    everyones: bool

    def holders(self, access: ReadAccess) -> list[Holder]:
        return holders_in(self.run(access, "read", lock_scripts.INSPECT).stdout, self.host_name)

    def run(self, access: ReadAccess, effect: Effect, script: str, *arguments: str) -> Output:
        command = HostCommand(effect=effect, script=script, argv=(self.folder, *arguments))
        return shell_for(access, self.host).run(command)


def owner_of(access: ReadAccess, service: Service) -> Service:
    return access.project.inventory.owner_of(service, access.env.name)


def deploy_path(owner: Service, host: Host) -> str:
    if owner.deploy is None:
        raise ValueError(f"{owner.name} has no deploy section")
    where = f"services.{owner.name}.deploy.path on {host.name}"
    return fill(owner.deploy.path, variables_of(host), where).rstrip("/")


def place_of(access: ReadAccess, service: Service, host: Host) -> Place:
    owner = owner_of(access, service)
    if owner.deploy:
        folder = f"{deploy_path(owner, host)}/.opscli/lock"
        return Place(host, host.name, owner.name, folder, owner.deploy.lease, everyones=False)
    # Nothing personal, such as an SSH alias, may enter the name: every operator must find it.
    manager = msgspec.json.encode(owner.manager).decode()
    used = [host.vars.get(name) for name in placeholders(manager)]
    key = [access.project.name, access.env.name, owner.name, host.name, manager, used]
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    folder = f"/tmp/opscli-lock-{digest[:24]}"
    return Place(host, host.name, owner.name, folder, LEASE, everyones=True)


def signature(access: ReadAccess) -> dict[str, str]:
    """What the hosts are told about whoever changes them."""
    return {
        "by": access.caller.principal.signature,
        "reason": shortened(access.secrets.redact(access.options.reason or ""), 200),
    }


@contextmanager
def locked(
    access: WriteAccess, changed: Iterable[tuple[Service, Host]], purpose: str
) -> Iterator["Lock"]:
    """Takes every lock or none, waiting up to --wait. Raises Refused, or a host's own error."""
    lock = Lock(access, {place_of(access, service, host) for service, host in changed}, purpose)
    try:
        lock.acquire()
        yield lock
    finally:
        lock.close()


class Lock:
    def __init__(self, access: WriteAccess, places: Iterable[Place], purpose: str) -> None:
        self._access = access
        self._id = os.urandom(8).hex()
        ordered = sorted(places, key=lambda place: (place.service, place.host_name))
        self._tokens = {place: f"{self._id}-{index}" for index, place in enumerate(ordered)}
        self._claimed: set[Place] = set()
        self._closed = threading.Event()
        self._holder = signature(access) | {"purpose": purpose, "id": access.id}
        # Hosts that found another of these hosts in their folder: they share a file system.
        self.twins: list[str] = []

    def guard(self, service: Service, host: Host, step: str = "") -> str:
        """Shell to put in front of a script that changes the host, outside any sudo.

        It exits unless the lock is still ours, and holds off a takeover until the script ends.
        """
        place = place_of(self._access, service, host)
        return lock_scripts.guard(place.folder, self._tokens[place], self._record(place, step=step))

    def is_lost(self, service: Service, host: Host) -> bool:
        """Asks the host, since a failed step's output and status may be a hook's own."""
        place = place_of(self._access, service, host)
        try:
            holders = place.holders(self._access)
        except OpsError:
            return False  # each further step's guard still decides
        ours = (each for each in holders if each.token == self._tokens[place])
        return all(each.state == "released" for each in ours)

    def await_steps(self, service: Service, host: Host, seconds: float) -> bool:
        """Waits for steps that a lost connection left running. False if they still are."""
        place, patience = place_of(self._access, service, host), Deadline(seconds)
        while any(holder.steps for holder in place.holders(self._access)):
            if not patience.left:
                return False
            pause(0.2)
        return True

    def acquire(self) -> None:
        if not self._tokens:
            return
        threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
        patience, tie_break = Deadline(self._access.options.wait or 0), Deadline(_TIE_BREAK)
        while blocked := self._attempt():
            place, holders = blocked
            self._release()
            if all(holder.state == "claiming" for holder in holders) and tie_break.left:
                pause(random.uniform(0.01, 0.25))
            elif patience.left:
                self._access.display.progress(place.host_name, "waiting for the lock")
                pause(min(patience.left, random.uniform(0.3, 0.7)))
                tie_break = Deadline(_TIE_BREAK)
            else:
                raise held(self._access, place, holders)

    def close(self) -> None:
        self._closed.set()
        self._release()

    def _attempt(self) -> tuple[Place, list[Holder]] | None:
        # Rivals all start at the same place, so they cannot each win some of the hosts.
        first, *others = self._tokens

        def begin(place: Place) -> list[Holder] | None:
            if place is first:
                return self._claim(place)
            shell_for(self._access, place.host).reach(Deadline(self._access.limits.timeout))
            return None

        for places, work in ((list(self._tokens), begin), (others, self._claim)):
            outcomes = [(each.item, each.unwrap()) for each in fan_out(places, work)]
            for place, holders in outcomes:
                if holders is not None:
                    return place, holders
        return None

    def _claim(self, place: Place) -> list[Holder] | None:
        """Who is in the way, or None once the lock is ours."""
        arguments = self._id, self._tokens[place], self._record(place), "777" * place.everyones
        self._claimed.add(place)
        try:
            output = place.run(self._access, "write", lock_scripts.ACQUIRE, *arguments)
        except OutcomeUnknown as error:
            raise Unreachable(
                "connection_lost",
                f"{place.host_name} stopped answering while it was locked. Nothing was changed.",
                f"Run it again. If the lock was left, add --wait {Duration(2 * place.lease)}.",
            ) from error
        except OpsError:
            self._claimed.discard(place)
            raise
        lines = output.stdout.splitlines()
        holders = holders_in(output.stdout, place.host_name)
        if "won" in lines:
            self.twins += [place.host_name] * ("twin" in lines)
            for holder in holders:
                self._access.warn(f"Took over the expired lock of {holder.who}.")
            return None
        self._claimed.discard(place)
        # The last holder removes the folder, perhaps just as this claim entered it.
        if output.ok or (output.status == lock_scripts.RETRY and "denied" not in output.stderr):
            return holders
        raise Failed(
            "lock_failed",
            f"Cannot lock {place.service} on {place.host_name}: {output.tail(2)}",
            f"The account that opscli logs in as must be able to write {place.folder}.",
        )

    def _keep_renewing(self) -> None:
        def renew(place: Place) -> None:
            place.run(self._access, "write", lock_scripts.RENEW, self._tokens[place])

        interval = min(place.lease for place in self._tokens) / 4
        while not self._closed.wait(interval):
            # A renewal that fails needs no answer here: the guard of the next step decides.
            fan_out(self._claimed.copy(), renew, timeout=interval)

    def _release(self) -> None:
        def release(place: Place) -> None:
            place.run(self._access, "write", lock_scripts.RELEASE, self._tokens[place])

        claimed, self._claimed = self._claimed, set()
        for outcome in fan_out(claimed, release):
            if outcome.error:
                place = outcome.item
                self._access.warn(
                    f"The lock on {place.host_name} could not be released. "
                    f"It expires within {Duration(place.lease)}."
                )

    def _record(self, place: Place, **more: str) -> str:
        return f"{VERSION} {place.lease:.0f} {json.dumps(self._holder | more)}"


def held(access: ReadAccess, place: Place, holders: Sequence[Holder]) -> Refused:
    subject = f"{place.service} is locked on {place.host_name}"
    if not holders:
        return Refused("lock_held", f"{subject}: it cannot be claimed.", f"Look at {place.folder}.")
    holder = max(holders, key=lambda each: (bool(each.steps), each.state == "held"))
    unlock = f"opscli --write deploy unlock --env {access.env.name} {place.service}"
    hint = "Wait for it with --wait 10m."
    if not holder.steps:
        hint += f" If its holder is gone: {unlock}"
    elif all(step.name != MIGRATE for step in holder.steps):
        hint += f" If that step hangs: {unlock} --stop-steps"
    return Refused("lock_held", f"{subject} by {holder}.", hint, lock=holder.facts())
