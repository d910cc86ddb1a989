"""Each host's journal, one JSON record a line, and the history that all of them add up to.

Runs are ordered by a number that is taken under the lock, never by anyone's clock.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from opscli.errors import Invalid

VERSION = 1
# A run's first record repeats the host's last good release, so older records are only history.
RECORDS_READ = 2000

# The step that looks again at hosts which have moved.
RECHECK = "recheck"

Action = Literal["deploy", "rollback"]
Ending = Literal["done", "rolled_back", "failed"]
MigrationState = Literal["not_started", "unknown", "failed", "applied"]


class Record(msgspec.Struct, frozen=True, kw_only=True, tag_field="event", omit_defaults=True):
    run: str

    def line(self) -> str:
        return f'{{"v":{VERSION},{msgspec.json.encode(self).decode()[1:]}'


class Begin(Record, frozen=True, kw_only=True, tag="begin"):
    number: int
    action: Action
    release: str
    replaces: str
    at: str
    by: str
    reason: str = ""
    digest: str | None = None
    commit: str | None = None
    skipped: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    migrates_on: str | None = None
    migrated: bool = False  # by an earlier run of this release
    fallback: str | None = None  # this host's last good release
    # The hosts that it set out to change, which bound a resumption. None in older journals.
    uploads: tuple[str, ...] | None = None
    moves: tuple[str, ...] | None = None


class Moving(Record, frozen=True, kw_only=True, tag="moving"):
    """Written before the drain. Until `Serving`, the host may be drained or not yet restarted."""


class Serving(Record, frozen=True, kw_only=True, tag="serving"):
    release: str


class Migration(Record, frozen=True, kw_only=True, tag="migration"):
    """`unknown` is written as it starts, and superseded when it ends or a person resolves it."""

    state: MigrationState
    status: int | None = None
    resolved_by: str | None = None


class End(Record, frozen=True, kw_only=True, tag="end"):
    result: Ending
    at: str
    step: str | None = None
    verified: bool = True  # false if the service's own checks were waived


AnyRecord = Begin | Moving | Serving | Migration | End
_DECODER = msgspec.json.Decoder(AnyRecord)
_OPENING = '{"v":'


def parse(lines: Iterable[str], host: str) -> list[AnyRecord]:
    records = []
    for line in lines:
        # A full disk can tear a record. The next one then follows it on the same line.
        text = _OPENING + line.rpartition(_OPENING)[2]
        version, comma, _ = text.removeprefix(_OPENING).partition(",")
        if comma and version.isdigit() and version != str(VERSION):
            raise Invalid(
                "newer_format",
                f"The deploy journal on {host} has format {version}; this opscli reads {VERSION}.",
                "Upgrade opscli.",
            )
        try:
            records.append(_DECODER.decode(text))
        except msgspec.DecodeError:
            continue
    return records


@dataclass
class Run:
    begin: Begin
    end: End | None = None
    hosts: list[str] = field(default_factory=list)
    migration: Migration | None = None

    @property
    def release(self) -> str:
        return self.begin.release

    @property
    def succeeded(self) -> bool:
        return self.end is not None and self.end.result == "done"


class History:
    def __init__(self, journals: Mapping[str, Sequence[AnyRecord]]) -> None:
        self._journals = journals
        runs: dict[str, Run] = {}
        for host, records in journals.items():
            for record in records:
                if isinstance(record, Begin):
                    runs.setdefault(record.run, Run(record)).hosts.append(host)
        for records in journals.values():
            for record in records:
                run = runs.get(record.run)
                if run and isinstance(record, End):
                    run.end = record
                elif run and isinstance(record, Migration):
                    run.migration = max(run.migration or record, record, key=_certainty)
        for run in runs.values():
            if run.begin.migrates_on and not run.migration:
                # The host that migrates records the start first, so its silence is proof.
                heard = run.begin.migrates_on in journals
                run.migration = Migration(
                    run=run.begin.run, state="not_started" if heard else "unknown"
                )
        self._runs = runs
        self.runs = sorted(runs.values(), key=lambda run: (run.begin.number, run.begin.at))

    @property
    def latest(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    @property
    def unfinished(self) -> Run | None:
        return self.latest if self.latest and not self.latest.end else None

    def line_of_releases(self) -> list[str]:
        """What was rolled out in full, oldest first. A rollback steps back along this line."""
        line: list[str] = []
        for run in self.runs:
            if not run.succeeded:
                continue
            if run.begin.action == "rollback" and run.release in line:
                del line[line.index(run.release) :]
            line = [*(each for each in line if each != run.release), run.release]
        return line

    def verified(self) -> list[str]:
        """Releases that were rolled out in full and healthy, newest first."""
        found = (run.release for run in reversed(self.runs) if _proves(run))
        return list(dict.fromkeys(found))

    def failed(self, release: str) -> bool:
        """The last run of this release that ended did not succeed."""
        ended = [run for run in self.runs if run.release == release and run.end]
        return bool(ended) and not ended[-1].succeeded

    def ways_back(self, line: Sequence[str]) -> list[str]:
        """Those of `line` that a rollback may pick, newest first."""
        unwell = {
            run.release: (run.end.step or "").startswith(("restart", RECHECK))
            for run in self.runs
            if run.end and (run.succeeded or run.begin.action == "deploy")
        }
        verified = self.verified()
        return [each for each in reversed(line) if each in verified and not unwell[each]]

    def last_good(self, host: str, current: str | None) -> str | None:
        """Before a host's first run, that is whatever someone else left it running."""
        begins = [record for record in self._journals[host] if isinstance(record, Begin)]
        if not begins:
            return current
        run = self._runs[begins[-1].run]
        return run.release if run.succeeded else begins[-1].fallback

    def unknown_migration(self) -> Run | None:
        """No deploy begins while one is unknown, so only the last deploy's can be."""
        for run in reversed(self.runs):
            if run.begin.action == "deploy":
                return run if run.migration and run.migration.state == "unknown" else None
        return None

    def has_migrated(self, release: str) -> bool:
        """The last migration that ran was this release's, and it succeeded."""
        for run in reversed(self.runs):
            if run.begin.migrated:
                return run.release == release
            if run.migration and run.migration.state != "not_started":
                return run.release == release and run.migration.state == "applied"
        return False


def _proves(run: Run) -> bool:
    return run.end is not None and run.succeeded and run.end.verified


def _certainty(record: Migration) -> tuple[bool, int]:
    order = ("not_started", "unknown", "failed", "applied")
    return record.resolved_by is not None, order.index(record.state)
