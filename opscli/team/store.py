"""The SQLite file of a team's members, their passkeys, and the hashes of what they hold."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from opscli.config.location import Location
from opscli.errors import Refused
from opscli.safety.records import check_version

FORMAT_VERSION = 1

Store = sqlite3.Connection

_SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE members (name TEXT PRIMARY KEY COLLATE NOCASE, facts TEXT NOT NULL)",
    """CREATE TABLE passkeys (
        id TEXT PRIMARY KEY, member TEXT NOT NULL, public_key BLOB NOT NULL,
        sign_count INTEGER NOT NULL)""",
    """CREATE TABLE tickets (
        hash TEXT PRIMARY KEY, kind TEXT NOT NULL, member TEXT, login TEXT,
        expires REAL NOT NULL, facts TEXT NOT NULL)""",
    "CREATE INDEX tickets_by_member ON tickets (member, kind, expires)",
    "CREATE INDEX tickets_by_login ON tickets (login)",
    "CREATE INDEX tickets_by_expiry ON tickets (expires)",
)


@contextmanager
def opened(location: Location, *, write: bool = False) -> Iterator[Store]:
    """One transaction. `write` holds the lock, so that looking and spending are one step."""
    try:
        path = location.state_folder("team") / "team.db"
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as store:
            store.row_factory = sqlite3.Row
            if _version(store) == 0:
                _create(store)
            store.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield store
            store.execute("COMMIT")
    except (sqlite3.Error, OSError) as error:
        raise Refused(
            "team_unavailable",
            f"The team's record of people and tokens cannot be used: {error}.",
            f"Free some space, or mend the rights on {location.state}.",
        ) from error


def _version(store: Store) -> int:
    version: int = store.execute("PRAGMA user_version").fetchone()[0]
    check_version("The team's record", version, FORMAT_VERSION)
    return version


def _create(store: Store) -> None:
    store.execute("BEGIN IMMEDIATE")
    if _version(store) == 0:
        for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT_VERSION}"):
            store.execute(statement)
    store.execute("COMMIT")


def server_url(store: Store) -> str | None:
    """Where the server last said that it can be reached."""
    row = store.execute("SELECT value FROM settings WHERE name = 'url'").fetchone()
    return row["value"] if row else None


def set_server_url(store: Store, url: str) -> None:
    store.execute("REPLACE INTO settings VALUES ('url', ?)", [url])
