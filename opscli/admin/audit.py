"""`audit list|show|verify`."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, cast

import msgspec

from opscli.admin.records import visible_in
from opscli.errors import Failed, Invalid
from opscli.moments import period
from opscli.safety import approvals
from opscli.safety.access import ReadAccess
from opscli.safety.audit import AuditLog, Record
from opscli.safety.command import Command, Parameter
from opscli.safety.plan import Plan, Result, reading
from opscli.safety.serving import is_serving
from opscli.wording import counted, shortened, timestamp

DEFAULT_CALLS = 30
_PINS = ("digest", "expect_hosts", "replaces", "victim")  # long, and of no use in a list
_KINDS = ("account", "person", "token", "workload", "agent", "ci")
_CHAIN_KEYS = ("v", "event", "prev", "hash", "torn")


def _log(access: ReadAccess) -> AuditLog:
    return AuditLog(access.state_folder("audit"))


@dataclass(frozen=True)
class _Selection:
    writes: bool
    since: float | None
    until: float | None
    kind: str | None  # of the principal, or what it claimed to be
    name: str | None
    before: str | None

    def calls(self, access: ReadAccess) -> Iterator[Record]:
        """Newest first. Asking for a write, its grant and its run are one call to a reader."""
        reached, told = self.before is None, set[str]()
        for record in self._last_records(_log(access)):
            if self._wants(record) and visible_in(access, record.get("env")):
                request = _request_behind(record)
                if reached and request not in told:
                    yield record
                if "approved_by" in record or record.get("error") == "approval_required":
                    told.add(record.get("approval", ""))
            reached = reached or record.get("id") == self.before

    def _last_records(self, log: AuditLog) -> Iterator[Record]:
        """Each call's outcome or, for a write that has none, its intent."""
        oldest, ended = timestamp(self.since)[:-1] if self.since else "", set[str]()
        # The cheapest filter is a search of the bytes, which skips the rest unparsed.
        facts = {"write": True} if self.writes else {"user": self.name} if self.name else {}
        for record in log.newest_first(b"" if self.before else msgspec.json.encode(facts)[1:-1]):
            if record.get("at", "") < oldest:
                return
            call = record.get("id", "")
            if call in ended:
                ended.remove(call)
                continue
            if record.get("write") and record.get("event") == "outcome":
                ended.add(call)
            yield record

    def _wants(self, record: Record) -> bool:
        return (
            (bool(record.get("write")) or not self.writes)
            and self.name in (None, record.get("user"))
            and self.kind in (None, record.get("kind", "account"), record.get("claimed"))
            and (self.until is None or record.get("at", "")[:19] <= timestamp(self.until)[:19])
        )


def _request_behind(record: Record) -> str | None:
    """The approval request that this call only asked for, or granted."""
    if record.get("error") == "approval_required":
        return record.get("approval")
    granted = record.get("result", {}) if record.get("command") == "approvals.grant" else {}
    return cast(str | None, granted.get("approval"))


def plan_list(
    access: ReadAccess,
    writes: bool,
    since: str | None,
    until: str | None,
    user: str | None,
    before: str | None,
) -> Plan:
    kind, _, name = (user or "").partition(":")
    if kind not in _KINDS or ":" not in (user or ""):
        kind, name = "", user or ""
    start, end = period(since, until, access.caller.zone)
    selection = _Selection(
        writes, start, end, kind or None, None if name in ("", "*") else name, before
    )

    @cache
    def states() -> dict[str, str]:
        return {each.id: each.state for each in approvals.newest_first(access.location)}

    def run(access: ReadAccess) -> Result:
        limits = access.limits
        most = limits.rows if limits.rows_requested else min(limits.rows, DEFAULT_CALLS)
        rows: list[dict[str, Any]] = []
        room, more = limits.bytes - 300, False
        for record in islice(selection.calls(access), most + 1):
            row = _row(record, access.commands)
            if record.get("error") == "approval_required":
                state = states().get(record.get("approval", ""), "expired")
                row["outcome"] = "granted" if state in ("started", "used") else state
            elif "outcome" not in record and is_serving(access, record.get("id", "")):
                row["outcome"] = "running"
            room -= len(msgspec.json.encode(row)) + 1
            if more := len(rows) == most or room < 0:
                break
            rows.append(row)
        # Counting the rest would take reading the whole log, so its length stands in for them.
        total = next(_log(access).newest_first()).get("seq") if more else len(rows)
        data = {"calls": rows, "total": total, "truncated": more}
        data |= {key: timestamp(at) for key, at in (("since", start), ("until", end)) if at}
        if more and rows:
            data["more"] = f"For older calls, add --before {rows[-1]['id']}"
        return Result(data, listing="calls")

    return reading("List the audit log", "audit", run)


def _row(record: Record, commands: Mapping[str, Command]) -> dict[str, Any]:
    arguments, command = record.get("arguments", {}), commands.get(record.get("command", ""))
    parameters = {each.name: each for each in command.parameters} if command else {}
    words = [
        *["--write"] * bool(record.get("write")),
        (record.get("command") or record.get("attempted") or "?").replace(".", " "),
        *([f"--{record['mode']}"] if "mode" in record else []),
        *(
            _words(parameters.get(name), value)
            for name, value in arguments.items()
            if name not in _PINS
        ),
    ]
    return {
        "id": record.get("id"),
        "at": f"{record.get('at', '')[:19]}Z",
        "user": record.get("user"),
        "env": record.get("env"),
        "outcome": record.get("outcome", "unknown"),
        "command": shortened(" ".join(" ".join(words)[:1000].split()), 160),
    } | {
        key: shortened(record[key], 160)
        for key in ("claimed", "reason", "approved_by")
        if record.get(key)
    }


def _words(parameter: Parameter | None, value: Any) -> str:
    if isinstance(value, list):
        return " ".join(_words(parameter, each) for each in value)
    if parameter is None or parameter.flag is None:
        return str(value)
    return parameter.flag if value is True else f"{parameter.flag} {shlex.quote(str(value))}"


def plan_show(access: ReadAccess, call_id: str) -> Plan:
    def run(access: ReadAccess) -> Result:
        found = _log(access).newest_first(b'"id":' + msgspec.json.encode(call_id))
        record = next((each for each in found if each.get("id") == call_id), None)
        if record is None or not visible_in(access, record.get("env")):
            message = f"There is no call {call_id!r} that you may read."
            raise Invalid("unknown_name", message, "opscli audit list")
        data = {key: value for key, value in record.items() if key not in _CHAIN_KEYS}
        headline = None
        if record.get("event") == "intent" and is_serving(access, call_id):
            data["outcome"] = "running"
        elif record.get("event") == "intent":
            data["outcome"] = "unknown"
            headline = "This write started, and is still running or was killed."
        return Result(data, headline=headline, env=record.get("env"))

    return reading(f"Show the call {call_id}", "audit", run)


def plan_verify(access: ReadAccess) -> Plan:
    def run(access: ReadAccess) -> Result:
        log = _log(access)
        found = log.verify()
        if found.torn_lines and not found.fault:
            access.warn(f"A crash left {counted(found.torn_lines, 'line')} unfinished.")
        data = {"intact": not found.fault, "records": found.records, "head": found.head}
        if not found.fault:
            return Result(data, headline="The chain is whole.")
        failure = Failed(
            "audit_broken",
            f"The audit chain is broken: {found.fault}.",
            f"Keep a copy of {log.folder}, and find out who changed it.",
        )
        return Result(data, failure=failure)

    return reading("Check the audit log's chain", "audit", run)
