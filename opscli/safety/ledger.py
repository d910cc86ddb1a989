"""The SQLite file in which grants and idempotency keys are claimed, and plans are kept."""

import sqlite3
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import msgspec

from opscli.config.location import Location
from opscli.errors import Refused
from opscli.safety.sqlite_file import SqliteFile

PLAN_SECONDS = 86400

_FORMAT_1 = (
    """CREATE TABLE plans (
        id TEXT, uid INTEGER, command TEXT NOT NULL, env TEXT NOT NULL, arguments TEXT NOT NULL,
        expires REAL NOT NULL, PRIMARY KEY (id, uid))""",
    """CREATE TABLE approvals (
        id TEXT PRIMARY KEY, plan TEXT NOT NULL, env TEXT NOT NULL, uid INTEGER NOT NULL,
        requester TEXT NOT NULL, requested REAL NOT NULL, expires REAL NOT NULL,
        state TEXT NOT NULL, decided_by TEXT, note TEXT, shown TEXT NOT NULL)""",
    "CREATE INDEX approvals_by_plan ON approvals (plan)",
    """CREATE TABLE idempotency_keys (
        key TEXT PRIMARY KEY, request TEXT NOT NULL, call TEXT NOT NULL, claimed REAL NOT NULL,
        outcome TEXT)""",
)
# A principal's key takes the place of the uid.
_FORMAT_2 = (
    "ALTER TABLE plans RENAME TO old_plans",
    """CREATE TABLE plans (
        id TEXT, principal TEXT, command TEXT NOT NULL, env TEXT NOT NULL,
        arguments TEXT NOT NULL, expires REAL NOT NULL, PRIMARY KEY (id, principal))""",
    """INSERT INTO plans
        SELECT id, 'account:' || uid, command, env, arguments, expires FROM old_plans""",
    "DROP TABLE old_plans",
    "ALTER TABLE approvals RENAME TO old_approvals",
    """CREATE TABLE approvals (
        id TEXT PRIMARY KEY, plan TEXT NOT NULL, env TEXT NOT NULL, principal TEXT NOT NULL,
        requester TEXT NOT NULL, requested REAL NOT NULL, expires REAL NOT NULL,
        state TEXT NOT NULL, decided_by TEXT, note TEXT, shown TEXT NOT NULL)""",
    """INSERT INTO approvals SELECT id, plan, env, 'account:' || uid, requester, requested,
        expires, state, decided_by, note, shown FROM old_approvals""",
    "DROP TABLE old_approvals",
    "ALTER TABLE approvals ADD COLUMN passkey TEXT",
    "CREATE INDEX approvals_by_plan ON approvals (plan)",
    "ALTER TABLE idempotency_keys RENAME TO old_keys",
    """CREATE TABLE idempotency_keys (
        key TEXT, principal TEXT, request TEXT NOT NULL, call TEXT NOT NULL,
        claimed REAL NOT NULL, outcome TEXT, PRIMARY KEY (key, principal))""",
    # Format 1 does not say whose a key is, so each stays everyone's.
    "INSERT INTO idempotency_keys SELECT key, '', request, call, claimed, outcome FROM old_keys",
    "DROP TABLE old_keys",
    "CREATE INDEX idempotency_keys_by_call ON idempotency_keys (call)",
)
_FILE = SqliteFile("ledger", "plans, approvals and keys", (_FORMAT_1, _FORMAT_2))


def transaction(location: Location) -> AbstractContextManager[sqlite3.Connection]:
    return _FILE.transaction(location, write=True)


def store_plan(
    location: Location, plan_id: str, owner: str, command: str, env: str, values: Mapping[str, Any]
) -> None:
    with transaction(location) as ledger:
        ledger.execute("DELETE FROM plans WHERE expires < ?", [time.time()])
        ledger.execute(
            "REPLACE INTO plans VALUES (?, ?, ?, ?, ?, ?)",
            [plan_id, owner, command, env, msgspec.json.encode(values), time.time() + PLAN_SECONDS],
        )


def stored_plan(
    location: Location, plan_id: str, owner: str, command: str, env: str
) -> dict[str, Any]:
    with transaction(location) as ledger:
        row = ledger.execute(
            "SELECT arguments FROM plans"
            " WHERE id = ? AND principal = ? AND command = ? AND env = ? AND expires > ?",
            [plan_id, owner, command, env, time.time()],
        ).fetchone()
    if row is None:
        raise Refused(
            "stale_plan",
            f"There is no plan {plan_id} for this command in {env}. Plans are kept for a day.",
            "Run the statement with --dry-run again, and use the command that it prints.",
        )
    return msgspec.json.decode(row["arguments"], type=dict[str, Any])
