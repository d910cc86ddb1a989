"""The one lock that deploys and service changes take in a cluster: a Lease for each workload.

    with leased(client, services, "deploy") as leases:
        leases.require()    # before each change

Times are the API server's, so a laptop's wrong clock neither steals a lease nor keeps one.
"""

import math
import os
import random
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from opscli.cluster.client import Reader, Writer
from opscli.cluster.objects import Object, Part
from opscli.config.clusters import CLUSTER
from opscli.config.deploys import LEASE
from opscli.config.services import Service
from opscli.errors import Failed, OpsError, OutcomeUnknown, Refused, Unreachable
from opscli.hosts.deadline import Deadline, pause
from opscli.services.lock import owner_of, signature
from opscli.services.lock_holders import Holder
from opscli.units import Duration
from opscli.wording import shortened

_FACTS = ("by", "reason", "purpose", "id")
_RACES = 5


class _LeaseSpec(Part, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: datetime | None = None
    renew_time: datetime | None = None


class Lease(Object, frozen=True):
    resource = "leases"
    spec: _LeaseSpec = _LeaseSpec()


def holder_of(client: Reader, service: Service) -> Holder | None:
    lease = client.get(Lease, service.kubernetes.record_name)
    return _holder(client, lease) if lease and lease.spec.holder_identity else None


def revoke(client: Writer, service: Service, token: str) -> bool:
    """Removes the Lease, if `token` still holds it."""
    for _ in range(_RACES):
        lease = client.get(Lease, service.kubernetes.record_name)
        if lease is None or lease.spec.holder_identity != token:
            return False
        with _unless_overtaken():
            client.delete(Lease, lease.name, resourceVersion=lease.metadata.resource_version)
            return True
    raise Failed("lock_failed", f"The lock of {service.name} keeps changing.", "Run it again.")


@contextmanager
def leased(client: Writer, services: Iterable[Service], purpose: str) -> Iterator["Leases"]:
    """Takes every lease or none, waiting up to --wait."""
    leases = Leases(client, services, purpose)
    try:
        leases.acquire()
        yield leases
    finally:
        leases.close()


class Leases:
    def __init__(self, client: Writer, services: Iterable[Service], purpose: str) -> None:
        self._client, self._access = client, client.access
        self._token = os.urandom(8).hex()
        # Rivals go in one order, so they cannot each win some.
        by_name = {service.kubernetes.record_name: service for service in services}
        self._services = [by_name[name] for name in sorted(by_name)]
        self._facts = signature(client.access) | {"purpose": purpose, "id": client.access.id}
        self._claimed: list[Service] = []
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)

    def acquire(self) -> None:
        patience = Deadline(self._access.options.wait or 0)
        while blocked := self._attempt():
            self._release()
            if not patience.left:
                raise self._held(*blocked)
            self._access.display.progress(CLUSTER, "waiting for the lock")
            pause(min(patience.left, random.uniform(0.3, 0.7)))
        self._renewer.start()

    def require(self) -> None:
        """Renews them, so that what follows has a whole lease. Raises `lock_lost`."""
        for service in self._services:
            try:
                self._renew(self._client, service)
            except OpsError as error:
                if not isinstance(error, Failed) or self._is_ours(service):
                    raise _not_locked(error) from error
                raise Failed(
                    "lock_lost",
                    f"The lock of {service.name} was removed or taken over. Whoever has it now "
                    "decides what the cluster runs.",
                    f"See: opscli deploy status --env {self._access.env.name} {service.name}",
                ) from error

    def close(self) -> None:
        self._closed.set()
        if self._renewer.is_alive():
            self._renewer.join()
        self._release()

    def _attempt(self) -> tuple[Service, Holder] | None:
        for service in self._services:
            if holder := self._claim(service):
                return service, holder
        return None

    def _claim(self, service: Service) -> Holder | None:
        """Who is in the way, or None once the lease is ours."""
        client, name = self._client, service.kubernetes.record_name
        for _ in range(_RACES):
            found = client.get(Lease, name)
            holder = _holder(client, found) if found else None
            if holder and holder.state == "held":
                return holder
            annotations = {f"opscli/{key}": value for key, value in self._facts.items()}
            metadata: dict[str, Any] = {"name": name, "annotations": annotations}
            spec = {
                "holderIdentity": self._token,
                "leaseDurationSeconds": math.ceil(self._length(service)),
                "acquireTime": _now(client),
                "renewTime": _now(client),
            }
            try:
                with _unless_overtaken():
                    if found:
                        metadata["resourceVersion"] = found.metadata.resource_version
                        client.patch(Lease, name, {"metadata": metadata, "spec": spec})
                    else:
                        client.create(Lease, {"metadata": metadata, "spec": spec})
                    self._claimed.append(service)
                    if holder and holder.token:
                        self._access.warn(f"Took over the expired lock of {holder.who}.")
                    return None
            except OutcomeUnknown as error:
                self._claimed.append(service)
                raise _not_locked(error) from error
        return Holder(CLUSTER, "", {}, "held")

    def _renew(self, client: Writer, service: Service) -> None:
        patch = [
            {"op": "test", "path": "/spec/holderIdentity", "value": self._token},
            {"op": "replace", "path": "/spec/renewTime", "value": _now(client)},
        ]
        client.patch(Lease, service.kubernetes.record_name, patch, "json")

    def _is_ours(self, service: Service) -> bool:
        holder = holder_of(self._client, service)
        return holder is not None and holder.token == self._token

    def _keep_renewing(self) -> None:
        shortest = min(map(self._length, self._services), default=LEASE)
        while not self._closed.wait(shortest / 4):
            for service in self._services:
                with suppress(OpsError):  # `require` decides, before the next change
                    self._renew(self._client.until(Deadline(shortest / 2)), service)

    def _release(self) -> None:
        while self._claimed:
            service = self._claimed.pop()
            try:
                revoke(self._client, service, self._token)
            except OpsError:
                self._access.warn(
                    f"The lock of {service.name} could not be released. "
                    f"It expires within {self._length(service)}."
                )

    def _length(self, service: Service) -> Duration:
        deploy = owner_of(self._access, service).deploy
        return deploy.lease if deploy else LEASE

    def _held(self, service: Service, holder: Holder) -> Refused:
        unlock = f"opscli --write deploy unlock --env {self._access.env.name} {service.name}"
        return Refused(
            "lock_held",
            f"{service.name} is locked by {holder}.",
            f"Wait for it with --wait 10m. If its holder is gone: {unlock}",
            lock=holder.facts(),
        )


def _holder(client: Reader, lease: Lease) -> Holder:
    spec, annotations, now = lease.spec, lease.metadata.annotations, client.endpoint.now()
    record = {
        key: shortened(annotations[f"opscli/{key}"], 200)
        for key in _FACTS
        if f"opscli/{key}" in annotations
    }
    end = spec.renew_time.timestamp() + spec.lease_duration_seconds if spec.renew_time else 0
    state = "held" if spec.holder_identity and end > now else "expired"
    age = max(int(now - spec.acquire_time.timestamp()), 0) if spec.acquire_time else None
    return Holder(CLUSTER, spec.holder_identity, record, state, age, max(math.ceil(end - now), 0))


def _now(client: Reader) -> str:
    return datetime.fromtimestamp(client.endpoint.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _not_locked(error: OpsError) -> OpsError:
    """Whether a lease was written says nothing about the service."""
    if not isinstance(error, OutcomeUnknown):
        return error
    message = "The cluster did not answer about the lock."
    return Unreachable("connection_lost", message, "Run it again, with --wait 2m.")


@contextmanager
def _unless_overtaken() -> Iterator[None]:
    try:
        yield
    except Failed as error:
        if error.code not in ("conflict", "not_found"):
            raise
