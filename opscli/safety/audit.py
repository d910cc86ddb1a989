"""The audit log: JSON Lines, each record carrying the hash of the one before.

`audit.jsonl` is the newest segment, and older ones are `audit.SEQ.jsonl`. `head` is the lock,
and repeats the last record's number and hash so that a log cut short is noticed.
"""

import fcntl
import hashlib
import mmap
import os
import re
import time
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

FORMAT_VERSION = 1
SEGMENT_BYTES = 8_000_000
CURRENT = "audit.jsonl"
_SEAL = re.compile(rb',"hash":"([0-9a-f]{64})"\}')
_SEAL_BYTES = len(',"hash":""}') + 64

Record = dict[str, Any]


class Link(msgspec.Struct, frozen=True):
    seq: int
    hash: str
    prev: str = ""
    torn: str = ""  # the hash of an unfinished line that lies before this record


_START = Link(0, "0" * 64)


def new_id() -> str:
    """Sorts by time."""
    return f"{time.time_ns() // 10**6:011x}{os.urandom(3).hex()}"


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _link_of(line: bytes) -> Link | None:
    """None unless `line` is a whole record that matches its own hash."""
    seal = _SEAL.fullmatch(line[-_SEAL_BYTES:])
    if seal and seal[1].decode() == _sha256(line[:-_SEAL_BYTES] + b"}"):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(line, type=Link)
    return None


@dataclass(frozen=True)
class Verification:
    records: int
    head: str
    torn_lines: int
    fault: str | None


@dataclass(frozen=True)
class AuditLog:
    folder: Path

    def append(self, event: str, fields: Mapping[str, Any], *, durable: bool) -> None:
        """Raises OSError unless the whole record is written and, if `durable`, on disk."""
        from opscli.safety.logs import structlog

        with self._locked(fcntl.LOCK_EX) as head:
            last, unfinished = self._last_link(head)

            def linked(_: object, __: str, record: MutableMapping[str, Any]) -> Record:
                torn = {"torn": _sha256(unfinished)} if unfinished else {}
                start = {"v": FORMAT_VERSION, "seq": last.seq + 1, "at": record.pop("at")}
                return {**start, "event": record.pop("event"), **record, **torn, "prev": last.hash}

            body: bytes = structlog.wrap_logger(
                structlog.ReturnLogger(),
                processors=[
                    structlog.processors.TimeStamper(fmt="iso", utc=True, key="at"),
                    linked,
                    structlog.processors.JSONRenderer(_encode),
                ],
                wrapper_class=structlog.BoundLogger,
            ).info(event, **fields)
            link = Link(last.seq + 1, _sha256(body))
            line = b'%s,"hash":"%s"}\n' % (body[:-1], link.hash.encode())
            size = self._write(line, durable)
            os.pwrite(head, b"%020d %s\n" % (link.seq, link.hash.encode()), 0)
            if size > SEGMENT_BYTES:
                os.rename(self.folder / CURRENT, self.folder / f"audit.{link.seq:012d}.jsonl")

    def newest_first(self, containing: bytes = b"") -> Iterator[Record]:
        """Reads only as far back as the caller goes."""
        for line in self._lines_backwards(containing):
            with suppress(msgspec.DecodeError):  # a torn line; verify reports on those
                yield msgspec.json.decode(line, type=Record)

    def after(self, seq: int) -> list[tuple[int, bytes]]:
        """The lines that follow record `seq`, with their numbers, up to a segment's end."""
        with self._locked(fcntl.LOCK_SH) as lock:  # so that no segment is renamed meanwhile
            if _read_head(lock).seq == seq:
                return []
            later = (each for each in self._older_segments() if int(each.suffixes[0][1:]) > seq)
            lines = _backwards(next(later, self.folder / CURRENT), b"")
            last = next(lines, b"")  # opens the file, which then stays readable
        found = []
        for line in chain([last], lines):
            if link := _link_of(line.rstrip(b"\n")):
                if link.seq <= seq:
                    break
                found.append((link.seq, line.rstrip(b"\n") + b"\n"))
        return found[::-1]

    def verify(self) -> Verification:
        with self._locked(fcntl.LOCK_SH) as lock:  # not held while reading, or calls would wait
            head = _read_head(lock)
            segments = self._older_segments()
            current = self.folder / CURRENT
            newest = current.read_bytes() if current.exists() else b""
        last, pending, torn_lines = _START, b"", 0

        def result(fault: str | None) -> Verification:
            return Verification(last.seq, last.hash, torn_lines + bool(pending), fault)

        for path in (*segments, current):
            content = newest if path == current else path.read_bytes()
            for number, line in enumerate(content.split(b"\n"), start=1):
                if not line:
                    continue
                link = _link_of(line)
                if link is None and not pending:
                    pending, place = line, f"{path.name} line {number}"
                elif pending and (link is None or link.torn != _sha256(pending)):
                    return result(f"{place} was altered")
                elif link is not None:
                    if (link.prev, link.seq) != (last.hash, last.seq + 1):
                        return result(
                            f"{path.name} line {number} does not follow record {last.seq}"
                        )
                    last, torn_lines, pending = link, torn_lines + bool(pending), b""
        if pending and newest.endswith(b"\n"):
            return result(f"{place} was altered")
        if head.seq > last.seq + bool(pending) or (head.seq == last.seq and head.hash != last.hash):
            return result(f"the log ends at record {last.seq}, but record {head.seq} was written")
        return result(None)

    @contextmanager
    def _locked(self, mode: int) -> Iterator[int]:
        head = os.open(os.path.join(self.folder, "head"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(head, mode)
            yield head
        finally:
            os.close(head)

    def _last_link(self, lock: int) -> tuple[Link, bytes]:
        """What the next record follows, and the unfinished line that a crash left, if any."""
        last, unfinished = _START, b""
        for index, line in enumerate(self._lines_backwards()):
            if link := _link_of(line.rstrip(b"\n")):
                last = link
                break
            if index == 0 and not line.endswith(b"\n"):
                unfinished = line
        head = _read_head(lock)
        # Following the head keeps a gap in the chain where records have been removed.
        lost = head.seq > last.seq + bool(unfinished)
        return head if lost or head.seq == last.seq else last, unfinished

    def _write(self, line: bytes, durable: bool) -> int:
        path = os.path.join(self.folder, CURRENT)
        file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            size = os.fstat(file).st_size
            if size and os.pread(file, 1, size - 1) != b"\n":
                line = b"\n" + line
            if os.write(file, line) < len(line):
                os.ftruncate(file, size)
                raise OSError(28, os.strerror(28))
            if durable:
                os.fsync(file)
                folder = os.open(self.folder, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
            return size + len(line)
        finally:
            os.close(file)

    def _older_segments(self) -> list[Path]:
        return sorted(self.folder.glob("audit.[0-9]*.jsonl"))

    def _lines_backwards(self, containing: bytes = b"") -> Iterator[bytes]:
        yield from _backwards(self.folder / CURRENT, containing)
        for path in reversed(self._older_segments()):
            yield from _backwards(path, containing)


def _encode(record: Record, **_: object) -> bytes:
    return msgspec.json.encode(record, enc_hook=str)


def _read_head(lock: int) -> Link:
    found = re.fullmatch(rb"(\d{20}) ([0-9a-f]{64})\n", os.pread(lock, 100, 0))
    return Link(int(found[1]), found[2].decode()) if found else _START


def _backwards(path: Path, containing: bytes) -> Iterator[bytes]:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if not (end := os.fstat(file.fileno()).st_size):
            return
        with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as content:
            while end:
                if containing:
                    if (found := content.rfind(containing, 0, end)) < 0:
                        return
                    end = content.find(b"\n", found) + 1 or end
                start = content.rfind(b"\n", 0, end - 1) + 1
                yield content[start:end]
                end = start
