"""The SQLite file of a team's members, their passkeys, and the hashes of what they hold."""

import sqlite3
from contextlib import AbstractContextManager

from opscli.config.location import Location
from opscli.safety.sqlite_file import SqliteFile

Store = sqlite3.Connection

_FORMAT_1 = (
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
_FILE = SqliteFile("team", "the team's people and tokens", [_FORMAT_1])


def opened(location: Location, *, write: bool = False) -> AbstractContextManager[Store]:
    return _FILE.transaction(location, write=write)


def server_url(store: Store) -> str | None:
    """Where the server last said that it can be reached."""
    row = store.execute("SELECT value FROM settings WHERE name = 'url'").fetchone()
    return row["value"] if row else None


def set_server_url(store: Store, url: str) -> None:
    store.execute("REPLACE INTO settings VALUES ('url', ?)", [url])
