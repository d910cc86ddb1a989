"""Sessions, locks and replication on MySQL and MariaDB."""

import re
import time
from typing import Any

from opscli.db.activity.metadata_locks import MetadataLock, waits
from opscli.db.activity.snapshot import Client, Gap, Replication, Snapshot
from opscli.db.activity.statements import FETCHED_CHARACTERS
from opscli.db.session import Session, SqlError, account_of

# What monitoring reads in performance_schema. `db grants` grants exactly these.
_SHARED_TABLES = [
    "threads",
    "metadata_locks",
    "setup_instruments",
    "events_statements_current",
    "events_statements_summary_by_digest",
]
MONITORED_TABLES = {"mysql": [*_SHARED_TABLES, "data_lock_waits"], "mariadb": _SHARED_TABLES}

# InnoDB refreshes its table of transactions only after 0.1 s without a reader, so calls in quick
# succession would all see the first one's answer.
_REFRESH_SECONDS = 0.11

_BACKGROUND = re.compile(r"Daemon|Binlog Dump.*|Connect|Slave_.*|Register.*")
_LOCK_WAIT = re.compile(r"Waiting for (.*(?:lock|table flush))|(User lock)")

_CLIENTS = f"""
    SELECT ID, USER, DB, HOST, COMMAND, TIME, STATE, LEFT(INFO, {FETCHED_CHARACTERS}), {{query_id}}
    FROM information_schema.PROCESSLIST WHERE ID <> CONNECTION_ID()"""
# InnoDB gives its times in the server's own zone, whatever the session's is.
_TRANSACTIONS = """
    SELECT trx_mysql_thread_id, CONCAT(trx_id), trx_started, TIMESTAMPDIFF(SECOND,
            trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')),
        trx_requested_lock_id, trx_lock_structs > 0
    FROM information_schema.INNODB_TRX WHERE trx_mysql_thread_id <> CONNECTION_ID()"""
# A queue of n sessions is n²/2 pairs, so those that name a root blocker come first. Joining them
# to the transactions on the server takes cubic time.
_ROW_WAITS = {
    "mysql": """
        SELECT DISTINCT CONCAT(REQUESTING_ENGINE_TRANSACTION_ID),
            CONCAT(BLOCKING_ENGINE_TRANSACTION_ID), BLOCKING_ENGINE_TRANSACTION_ID IN ({}) AS queued
        FROM performance_schema.data_lock_waits ORDER BY queued LIMIT 20000""",
    "mariadb": """
        SELECT DISTINCT requested_lock_id, CONCAT(blocking_trx_id),
            blocking_trx_id IN ({}) AS queued
        FROM information_schema.INNODB_LOCK_WAITS ORDER BY queued LIMIT 20000""",
}
_INSTRUMENTED = """
    SELECT 1 FROM performance_schema.setup_instruments
    WHERE NAME = 'wait/lock/metadata/sql/mdl' AND ENABLED = 'YES'"""
_METADATA_LOCKS = """
    SELECT t.PROCESSLIST_ID, l.OBJECT_TYPE, CONCAT_WS('.', l.OBJECT_SCHEMA, l.OBJECT_NAME),
        l.LOCK_TYPE, l.LOCK_STATUS = 'GRANTED'
    FROM performance_schema.metadata_locks l
    JOIN performance_schema.threads t ON t.THREAD_ID = l.OWNER_THREAD_ID
    WHERE l.LOCK_STATUS IN ('GRANTED', 'PENDING') AND t.PROCESSLIST_ID IS NOT NULL"""
_STATEMENTS = f"""
    SELECT t.PROCESSLIST_ID, s.EVENT_ID, LEFT(s.SQL_TEXT, {FETCHED_CHARACTERS})
    FROM performance_schema.events_statements_current s
    JOIN performance_schema.threads t USING (THREAD_ID) ORDER BY s.EVENT_ID DESC"""
_TURN_ON = (
    "Start the server with performance_schema=ON and "
    "performance_schema_instrument='wait/lock/metadata/sql/mdl=ON'"
)


def server_mark(session: Session) -> str:
    """Ids are never reused while a server runs, so its name and start tell sessions apart."""
    schema = "information_schema" if session.engine == "mariadb" else "performance_schema"
    return f"""
        SELECT CONCAT_WS(' ', @@hostname, @@port, UNIX_TIMESTAMP() - VARIABLE_VALUE)
        FROM {schema}.global_status WHERE VARIABLE_NAME = 'Uptime'"""


def replication_privilege(session: Session) -> str:
    separate = session.engine == "mariadb" and session.version >= (10, 5, 9)
    return "SLAVE MONITOR" if separate else "REPLICATION CLIENT"


def sessions(session: Session) -> Snapshot:
    time.sleep(_REFRESH_SECONDS)
    snapshot = Snapshot()
    _add_clients(session, snapshot)
    with snapshot.part("transactions and row locks"):
        _add_row_locks(session, snapshot)
    with snapshot.part("who holds metadata locks"):
        _add_metadata_locks(session, snapshot)
    with snapshot.part("idle sessions' last statements", hides_blocking=False):
        for number, event, text in _permitted(session, _STATEMENTS) or ():
            if client := snapshot.clients.get(number):
                client.statement = client.statement or text
                if session.engine == "mysql":
                    client.statement_mark = str(event)  # the outermost comes last
    return snapshot


def _add_row_locks(session: Session, snapshot: Snapshot) -> None:
    # The process list hides other accounts without a word. This table needs the same privilege.
    transactions = _permitted(session, _TRANSACTIONS)
    if transactions is None:
        what = "other accounts' sessions, and all transactions and row locks"
        grants = [f"GRANT PROCESS ON *.* TO {account_of(session)}"]
        grants += [_grant_select(session, "data_lock_waits")] if session.engine == "mysql" else []
        snapshot.gaps.append(Gap(what, "; ".join(grants)))
    else:
        _add_transactions(session, snapshot, transactions)


def _permitted(session: Session, sql: str) -> list[tuple[Any, ...]] | None:
    try:
        return session.fetch(sql)
    except SqlError as error:
        if error.denied:
            return None
        raise


def _grant_select(session: Session, *tables: str) -> str:
    account = account_of(session)
    return "; ".join(f"GRANT SELECT ON performance_schema.{name} TO {account}" for name in tables)


def _add_clients(session: Session, snapshot: Snapshot) -> None:
    sql = _CLIENTS.format(query_id="QUERY_ID" if session.engine == "mariadb" else "NULL")
    for number, user, database, host, command, seconds, doing, text, query in session.fetch(sql):
        background = user == "system user" or _BACKGROUND.fullmatch(command)
        wait = _LOCK_WAIT.fullmatch(doing or "")
        snapshot.clients[number] = Client(
            id=number,
            user=user,
            database=database,
            address=host or None,
            state="background" if background else "idle" if command == "Sleep" else "active",
            seconds=seconds,
            statement=text,
            waiting=wait and (wait[1] or wait[2]).lower(),
            connection_mark=f"{user}@{host}",
            statement_mark=None if query is None else str(query),
        )
        if command.startswith("Binlog Dump"):
            snapshot.replication.append(Replication(role="replica", name=host, state="connected"))


def _add_transactions(session: Session, snapshot: Snapshot, rows: list[tuple[Any, ...]]) -> None:
    clients = snapshot.clients
    waiters: dict[str, list[Client]] = {}
    holders: dict[str, set[int]] = {}
    queued = ["-1"]
    for number, transaction, started, seconds, wanted_lock, has_locks in rows:
        if number == 0 and has_locks:  # no session: XA, or a rollback after a crash
            clients.setdefault(0, Client(id=0, state="prepared transaction"))
        if not (client := clients.get(number)):
            continue
        client.transaction_seconds, client.transaction_mark = seconds, started
        client.state = "idle in transaction" if client.state == "idle" else client.state
        if has_locks:
            holders.setdefault(transaction, set()).add(number)
        if wanted_lock:
            client.waiting = "row lock"
            queued.append(transaction)
            key = wanted_lock if session.engine == "mariadb" else transaction
            waiters.setdefault(key, []).append(client)
    pairs = _permitted(session, _ROW_WAITS[session.engine].format(", ".join(queued)))
    if pairs is None:
        snapshot.gaps.append(Gap("who holds row locks", _grant_select(session, "data_lock_waits")))
    for wanted, holding, _ in pairs or ():
        for client in waiters.get(wanted, ()):
            # MariaDB numbers every transaction 0 until it writes, so there may be several.
            candidates = holders.get(holding, set()) - {client.id}
            (client.blocked_by if len(candidates) == 1 else client.suspects).update(candidates)


def _add_metadata_locks(session: Session, snapshot: Snapshot) -> None:
    what = "who holds metadata locks"
    instrumented = _permitted(session, _INSTRUMENTED)
    locks = _permitted(session, _METADATA_LOCKS)
    # The process list names every such wait, so these gaps matter only while there is one.
    waited_for = any(c.waiting and not c.blocked_by for c in snapshot.clients.values())
    if instrumented is None or locks is None:
        mend = _grant_select(session, "metadata_locks", "threads", "setup_instruments")
        snapshot.gaps.append(Gap(what, mend, hides_blocking=waited_for))
    elif not instrumented:
        snapshot.gaps.append(Gap(what, _TURN_ON, hides_blocking=waited_for))
    for lock, owners in waits(MetadataLock(*row) for row in locks or ()):
        if client := snapshot.clients.get(lock.owner):
            client.blocked_by |= owners
            on_table = lock.kind == "TABLE"
            client.waiting = f"metadata lock on {lock.name if on_table else lock.kind.lower()}"


def table_locks(session: Session) -> list[tuple[int, str]]:
    """Each session, with the tables that it has locked, where the server records that."""
    locks = [MetadataLock(*row) for row in _permitted(session, _METADATA_LOCKS) or ()]
    return [
        (lock.owner, lock.name.partition(".")[2])
        for lock in locks
        if lock.granted and lock.kind == "TABLE" and not lock.name.startswith("performance_schema.")
    ]


def add_replication(session: Session, snapshot: Snapshot) -> None:
    if session.engine == "mariadb":
        sql = "SHOW ALL SLAVES STATUS"
    else:
        sql = f"SHOW {'REPLICA' if session.version >= (8, 0, 22) else 'SLAVE'} STATUS"
    try:
        with session.stream(sql) as stream:
            names = [
                column.name.replace("Master", "Source").replace("Slave", "Replica")
                for column in stream.columns
            ]
            rows = [dict(zip(names, row, strict=True)) for part in stream.batches for row in part]
    except SqlError as error:
        if not error.denied:
            raise
        mend = f"GRANT {replication_privilege(session)} ON *.* TO {account_of(session)}"
        snapshot.gaps.append(Gap("replication lag", mend, hides_blocking=False))
        return
    snapshot.replication += map(_source, rows)


def _source(status: dict[str, Any]) -> Replication:
    receiving, applying = status["Replica_IO_Running"], status["Replica_SQL_Running"]
    if applying != "Yes":
        state = "stopped"
    else:
        state = "streaming" if receiving == "Yes" else "disconnected"
    lag = status["Seconds_Behind_Source"]
    # Only the number: the text quotes the statement or the row that failed.
    number = int(status["Last_SQL_Errno"]) or int(status["Last_IO_Errno"])
    return Replication(
        role="source",
        name=f"{status['Source_Host']}:{status['Source_Port']}",
        state=state,
        lag_seconds=None if lag is None else int(lag),
        error=f"error {number}" if number else None,
    )
