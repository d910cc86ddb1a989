"""The saved rows of one write, on disk: `undo/ENV/ID.json` in the project's state folder."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote

import msgspec

from opscli.config.databases import Database
from opscli.db.preview.catalog import Column, Table
from opscli.db.preview.cells import MOST_BYTES, ExactRow
from opscli.db.session import Session
from opscli.errors import Failed, Invalid, Refused
from opscli.safety.access import ReadAccess
from opscli.safety.records import check_version, write_whole
from opscli.units import Size
from opscli.wording import shortened, timestamp

VERSION = 1
_ID = re.compile(r"[0-9A-Za-z_-]{1,64}")


class Rows(msgspec.Struct, frozen=True, kw_only=True):
    """What one statement changed. For an UPDATE, `before` and `after` pair up in order."""

    verb: str
    schema: str
    table: str
    columns: list[tuple[str, str]]  # names and types, without generated columns
    key: list[str]
    before: list[ExactRow]
    after: list[ExactRow]
    rowids: list[ExactRow] = []  # SQLite's, for deleted rows
    typed_json: bool = False  # MySQL's documents are saved with their types

    @property
    def count(self) -> int:
        return max(len(self.before), len(self.after))


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    id: str
    env: str
    database: str
    address: str
    engine: str
    created: float
    expires: float
    # The PostgreSQL settings under which the values were printed.
    settings: dict[str, str]
    changes: list[Rows]
    undone_by: str | None = None
    caveat: str = ""  # why these may not be all the rows that the write changed, as a clause

    @classmethod
    def of(
        cls, access: ReadAccess, session: Session, changes: list[Rows], caveat: str = ""
    ) -> Self:
        now = time.time()
        return cls(
            id=access.id,
            env=access.env.name,
            database=session.database.name,
            address=address_of(access, session.database),
            engine=session.engine,
            created=now,
            expires=now + access.policy.undo.expire,
            settings=_settings(session),
            changes=changes,
            caveat=caveat,
        )

    @property
    def count(self) -> int:
        return sum(rows.count for rows in self.changes)

    def offer(self) -> dict[str, object]:
        """What the result of the write says about undoing it."""
        command = f"opscli --write db undo --env {self.env} {self.id}"
        if self.caveat:
            reason = f"{self.caveat}. The statement's own rows are saved, for: {command}"
            return {"possible": None, "reason": reason, "expires": timestamp(self.expires)}
        return {"possible": True, "command": command, "expires": timestamp(self.expires)}


def cannot_restore(reason: str) -> Refused:
    return Refused(
        "undo_not_saved",
        f"Undo would not put the rows back: {reason}.",
        "Add --no-undo to write without it.",
    )


def cannot_save(reason: str) -> Refused:
    return Refused(
        "undo_not_saved",
        f"The rows could not be saved for undo: {reason}.",
        "Try again, with ORDER BY a key if it has a LIMIT; or add --no-undo to write without.",
    )


def too_large() -> Refused:
    return Refused(
        "undo_not_saved",
        f"The rows take more than the {Size(MOST_BYTES)} that can be saved for undo, "
        "or hold a value that is larger than the server will send.",
        "Change fewer rows at a time, or add --no-undo to write without saving them.",
    )


def saved_columns(table: Table) -> list[Column]:
    return [column for column in table.columns if not column.generated]


def signature(table: Table) -> list[tuple[str, str]]:
    return [(column.name, column.type) for column in saved_columns(table)]


def address_of(access: ReadAccess, database: Database) -> str:
    address = database.address
    if address.engine == "sqlite":
        return str((access.project.root / address.database).resolve())
    return f"{f'{database.via} to ' if database.via else ''}{address}/{address.database}"


def _settings(session: Session) -> dict[str, str]:
    if session.engine != "postgresql":
        return {}
    return dict(
        session.fetch(
            "SELECT name, current_setting(name) FROM unnest(ARRAY"
            "['TimeZone', 'DateStyle', 'IntervalStyle', 'lc_monetary']) AS name"
        )
    )


def _folder(access: ReadAccess) -> Path:
    folder = access.state_folder("undo") / quote(access.env.name, safe="")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _path(access: ReadAccess, write_id: str) -> Path:
    return _folder(access) / f"{write_id}.json"


def store(access: ReadAccess, record: Record) -> None:
    """Returns once the record would survive a power cut. Raises OSError."""
    path = _path(access, record.id)
    write_whole(path, msgspec.json.encode(record))
    for folder in path.parents[:3]:  # any of which may be new
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(access: ReadAccess, write_id: str) -> None:
    # One that stays is harmless: its rows are not as it says that they were left.
    with suppress(OSError):
        _path(access, write_id).unlink()


def load(access: ReadAccess, write_id: str) -> Record:
    """The record, if this environment may still undo it."""
    record = _read(access, write_id)
    if record.env != access.env.name:
        raise Refused(
            "wrong_environment",
            f"The write {write_id} was made in {record.env}, not in {access.env.name}.",
            f"opscli db undo --env {record.env} --dry-run {write_id}",
        )
    expires = min(record.expires, record.created + access.policy.undo.expire)
    if expires <= time.time():
        raise Refused(
            "undo_expired",
            f"The saved rows of {write_id} expired at {timestamp(expires)}.",
            "Restore the rows from a backup. The policy's undo.expire says how long they are kept.",
        )
    if record.undone_by:
        raise Refused(
            "already_undone",
            f"The write {write_id} was already undone by {record.undone_by}.",
            f"opscli audit show {record.undone_by}",
        )
    return record


class _Versioned(msgspec.Struct):
    version: int


def _read(access: ReadAccess, write_id: str) -> Record:
    try:
        pattern = f"*/{write_id}.json" if _ID.fullmatch(write_id) else None
        if not (path := pattern and next(access.state_folder("undo").glob(pattern), None)):
            raise FileNotFoundError
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=_Versioned).version
        check_version(f"The record of {write_id}", version, VERSION)
        return msgspec.json.decode(content, type=Record)
    except FileNotFoundError:
        raise Invalid(
            "no_saved_rows",
            f"No rows are saved under {shortened(write_id, 64)!r}. "
            "It is no write's id, the write could not be undone, or its rows have expired.",
            "Find the write's id with: opscli audit list",
        ) from None
    except (OSError, ValueError) as error:
        # A decoder's message could quote a saved value.
        reason = error.strerror if isinstance(error, OSError) else "the file is damaged"
        raise Failed(
            "unreadable_rows",
            f"The saved rows of {write_id} cannot be read: {reason}.",
            "Restore the rows from a backup.",
        ) from None
