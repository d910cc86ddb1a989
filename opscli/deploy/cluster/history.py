"""The runs of one container's deploys: a JSON document in a ConfigMap beside the workload.

It names templates by a digest. The templates themselves stay in the workload's own revisions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from opscli.cluster.client import Reader, Writer
from opscli.cluster.objects import Object, empty
from opscli.deploy.journal import Action, Ending, MigrationState
from opscli.errors import Failed, Invalid

VERSION = 1
RUNS_KEPT = 100
MIGRATE, ROLL = "migrate", "roll out"

MigrationOutcome = MigrationState | Literal["running"]


class Version(msgspec.Struct, frozen=True):
    image: str
    settings: str  # a digest of the rest of the template


class Release(msgspec.Struct, frozen=True):
    image: str
    workloads: dict[str, Version]  # the service's and its companions', as in deployment/api


class Run(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    action: Action
    at: str
    by: str
    target: Release
    found: Release  # as the workloads stood
    fallback: Release  # where a failure returns to
    replaces: str
    adopts: bool = False  # the fallback was serving, which verifies it, whoever deployed it
    reason: str = ""
    ignored: tuple[str, ...] = ()
    job: str | None = None
    migration: MigrationState | None = None
    resolved_by: str | None = None
    result: Ending | None = None
    step: str | None = None  # the one that failed
    verified: bool = True  # false if the service's own checks were waived

    @property
    def release(self) -> str:
        return self.target.image

    @property
    def discredits(self) -> bool:
        """Its release was rolled out in place of another, and proved unhealthy."""
        rolled = (self.step or "").startswith(ROLL)
        return self.action == "deploy" and rolled and self.release != self.fallback.image


class _Header(msgspec.Struct):
    v: int


class _Document(_Header):
    runs: list[Run]
    # What the runs that were dropped added up to.
    line: list[Release] = []
    migrated: str | None = None


class _ConfigMap(Object, frozen=True):
    resource = "configmaps"
    data: dict[str, str] = empty()


@dataclass(frozen=True)
class History:
    name: str
    key: str
    resource_version: str | None = None
    runs: Sequence[Run] = ()
    earlier_line: Sequence[Release] = ()
    earlier_migrated: str | None = None

    @property
    def latest(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    @property
    def unfinished(self) -> Run | None:
        return self.latest if self.latest and not self.latest.result else None

    @property
    def in_doubt(self) -> Run | None:
        """No other migration starts while one is unknown, so there is at most one."""
        return next((run for run in self.runs if run.migration == "unknown"), None)

    def line(self) -> list[Release]:
        """What was verified, oldest first. A rollback steps back along this line."""
        line = list(self.earlier_line)
        for run in self.runs:
            if run.adopts:
                line = [*_without(line, run.fallback.image), run.fallback]
            images = [each.image for each in line]
            if run.result == "done" and run.action == "rollback" and run.release in images:
                del line[images.index(run.release) + 1 :]
            if run.result == "done" and run.verified:
                line = [*_without(line, run.release), run.target]
            elif run.discredits:
                line = _without(line, run.release)
        return line

    def verified(self) -> dict[str, Release]:
        """By image: the line, and what rollbacks have left behind."""
        found = [*self.earlier_line]
        for run in self.runs:
            found += [run.fallback] if run.adopts else []
            found += [run.target] if run.result == "done" and run.verified else []
        return {each.image: each for each in found}

    def distrusts(self, image: str) -> bool:
        """Ready pods do not verify it: its last rollout failed, or skipped its checks."""
        for run in reversed(self.runs):
            if run.release == image and (run.result == "done" or run.discredits):
                return not (run.result == "done" and run.verified)
        return False

    def migrated(self) -> str | None:
        """The image whose migration ran last, if it succeeded."""
        for run in reversed(self.runs):
            if run.migration not in (None, "not_started"):
                return run.release if run.migration == "applied" else None
        return self.earlier_migrated

    def with_run(self, run: Run) -> "History":
        """In place of the run with its id, or as the latest."""
        if any(each.id == run.id for each in self.runs):
            return replace(self, runs=[run if each.id == run.id else each for each in self.runs])
        return replace(self, runs=[*self.runs, run])

    def saved(self, client: Writer) -> "History":
        """Raises `conflict` if anyone else has written it since it was read."""
        kept, doubt = self.runs[-RUNS_KEPT:], self.in_doubt
        dropped = replace(self, runs=[run for run in self.runs[:-RUNS_KEPT] if run is not doubt])
        runs = [doubt, *kept] if doubt and doubt not in kept else list(kept)
        document = _Document(VERSION, runs, dropped.line()[-RUNS_KEPT:], dropped.migrated())
        data = {self.key: msgspec.json.encode(document).decode()}
        if self.resource_version:
            patch = {"metadata": {"resourceVersion": self.resource_version}, "data": data}
            written = client.patch(_ConfigMap, self.name, patch)
        else:
            metadata = {"name": self.name, "labels": {"app.kubernetes.io/managed-by": "opscli"}}
            written = client.create(_ConfigMap, {"metadata": metadata, "data": data})
        return replace(self, resource_version=written.metadata.resource_version)


def read_history(client: Reader, name: str, container: str) -> History:
    found, key = client.get(_ConfigMap, name), f"{container}.json"
    version = found.metadata.resource_version if found else None
    if found is None or key not in found.data:
        return History(name, key, version)
    try:
        if (format_ := msgspec.json.decode(found.data[key], type=_Header).v) != VERSION:
            raise Invalid(
                "newer_format",
                f"configmap/{name} has format {format_}; this opscli reads {VERSION}.",
                "Upgrade opscli.",
            )
        document = msgspec.json.decode(found.data[key], type=_Document)
    except msgspec.DecodeError as error:
        raise Failed(
            "history_damaged",
            f"{key} in configmap/{name} is not a history of deploys.",
            "Restore it or, once no migration is in doubt, delete it to start anew.",
        ) from error
    return History(name, key, version, document.runs, document.line, document.migrated)


def _without(line: Sequence[Release], image: str) -> list[Release]:
    return [each for each in line if each.image != image]
