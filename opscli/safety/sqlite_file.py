"""A versioned SQLite file among a project's records, readable by its owner alone."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from opscli.config.location import Location
from opscli.errors import Refused
from opscli.safety.records import check_version


@dataclass(frozen=True)
class SqliteFile:
    name: str
    holds: str
    # The statements that lead to each format. A new file takes every step, so that it cannot
    # differ from a migrated one.
    formats: Sequence[Sequence[str]]

    @contextmanager
    def transaction(self, location: Location, *, write: bool) -> Iterator[sqlite3.Connection]:
        """`write` holds the lock throughout, so that looking and claiming are one step."""
        try:
            path = location.state_folder(self.name) / f"{self.name}.db"
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
            with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
                connection.row_factory = sqlite3.Row
                connection.execute("PRAGMA secure_delete = ON")  # a plan may hold a password
                if self._version(connection) < len(self.formats):
                    self._migrate(connection)
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise Refused(
                f"{self.name}_unavailable",
                f"opscli's record of {self.holds} cannot be used: {error}.",
                f"Free some space, or mend the rights on {location.state}.",
            ) from error

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        check_version(f"The record of {self.holds}", version, len(self.formats))
        return version

    def _migrate(self, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN IMMEDIATE")
        version = self._version(connection)  # again: another process may have been first
        for reached, statements in enumerate(self.formats[version:], start=version + 1):
            for statement in (*statements, f"PRAGMA user_version = {reached}"):
                connection.execute(statement)
        connection.execute("COMMIT")
