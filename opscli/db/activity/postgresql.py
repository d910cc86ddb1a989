"""Sessions, locks and replication on PostgreSQL. Nothing here takes a lock on a table."""

from opscli.db.activity.snapshot import Client, Gap, Replication, Snapshot
from opscli.db.activity.statements import FETCHED_CHARACTERS
from opscli.db.session import Session, SqlError, account_of

SERVER_MARK = "SELECT extract(epoch FROM pg_postmaster_start_time())::text"
PREPARED = 0  # what pg_blocking_pids calls a prepared transaction

# pg_locks and pg_blocking_pids are open to every account, so who blocks whom is always known.
# The function is costly, and is asked only about sessions that wait.
_WAITS = """
    SELECT pid, waiting, array_to_string(pg_blocking_pids(pid), ' ') FROM (
        SELECT coalesce(leader_pid, pid) AS pid, min(CASE locktype
            WHEN 'relation' THEN mode || ' on ' || CASE WHEN datname = current_database()
                THEN relation::regclass::text ELSE 'relation ' || relation END
            WHEN 'transactionid' THEN 'row lock' WHEN 'tuple' THEN 'row lock'
            WHEN 'virtualxid' THEN 'end of a transaction' ELSE locktype || ' lock' END) AS waiting
        FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted GROUP BY 1
    ) waits"""
_CLIENTS = f"""
    SELECT pid, usename, datname, host(client_addr) || ':' || client_port,
        nullif(application_name, ''),
        CASE WHEN backend_type IS NULL OR state = 'disabled' THEN 'unknown'
            WHEN backend_type NOT IN ('client backend', 'autovacuum worker') THEN 'background'
            WHEN state LIKE 'idle in%' THEN 'idle in transaction'
            WHEN state = 'idle' OR state IS NULL THEN 'idle' ELSE 'active' END,
        extract(epoch FROM clock_timestamp() - state_change),
        extract(epoch FROM clock_timestamp() - xact_start),
        CASE WHEN backend_type IS NOT NULL THEN left(query, {FETCHED_CHARACTERS}) END,
        extract(epoch FROM backend_start), extract(epoch FROM xact_start),
        extract(epoch FROM query_start)
    FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND backend_type IS DISTINCT FROM 'parallel worker'"""
_PREPARED = """
    SELECT gid, owner, database, extract(epoch FROM clock_timestamp() - prepared)
    FROM pg_prepared_xacts ORDER BY prepared"""
_TABLE_LOCKS = f"""
    SELECT DISTINCT coalesce(pid, {PREPARED}), relname
    FROM pg_locks JOIN pg_class c ON c.oid = relation JOIN pg_database d ON d.oid = database
    WHERE granted AND datname = current_database() AND pid IS DISTINCT FROM pg_backend_pid()"""
_SIGHT = (
    "SELECT pg_has_role('pg_read_all_stats', 'USAGE'), current_setting('track_activities')::bool"
)
_HERE = """here AS (
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
        ELSE pg_current_wal_lsn() END AS lsn)"""
# The age of the last replayed commit is lag only while there is something left to replay.
_SOURCE = f"""
    WITH {_HERE}, receiver AS (
        SELECT *, CASE WHEN coalesce(status, 'streaming') = 'streaming'
            THEN greatest(pg_last_wal_receive_lsn(), latest_end_lsn) END AS source_lsn
        FROM pg_stat_wal_receiver
    )
    SELECT 'source', coalesce(sender_host || ':' || sender_port, 'primary'),
        CASE WHEN pg_is_wal_replay_paused() THEN 'paused' WHEN pid IS NULL THEN 'disconnected'
            ELSE coalesce(status, 'connected') END,
        CASE WHEN source_lsn <= lsn THEN 0
            ELSE extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp()) END,
        CASE WHEN source_lsn <= lsn THEN 0 ELSE source_lsn - lsn END
    FROM here LEFT JOIN receiver ON true WHERE pg_is_in_recovery()"""
_REPLICAS = f"""
    WITH {_HERE}
    SELECT 'replica', concat_ws(' at ', application_name, host(client_addr)),
        coalesce(state, 'connected'),
        CASE WHEN replay_lsn >= lsn THEN 0 ELSE extract(epoch FROM replay_lag) END, lsn - replay_lsn
    FROM pg_stat_replication, here"""
_SLOTS = f"""
    WITH {_HERE}
    SELECT 'slot', slot_name::text, 'inactive', NULL::float8, lsn - restart_lsn
    FROM pg_replication_slots, here WHERE NOT active"""
_SUBSCRIPTIONS = """
    SELECT 'subscription', subname::text, CASE WHEN pid IS NULL THEN 'stopped' ELSE 'streaming' END,
        extract(epoch FROM clock_timestamp() - latest_end_time), NULL::numeric
    FROM pg_stat_subscription WHERE relid IS NULL"""
_REPLICATION = {
    "this server's own lag": _SOURCE,
    "replicas": _REPLICAS,
    "inactive replication slots": _SLOTS,
    "subscriptions": _SUBSCRIPTIONS,
}


def sessions(session: Session) -> Snapshot:
    snapshot = Snapshot()
    _add_clients(session, snapshot)
    with snapshot.part("who waits for a lock, and who holds it"):
        for pid, waiting, blockers in session.fetch(_WAITS):
            if client := snapshot.clients.get(pid):
                client.waiting, client.blocked_by = waiting, set(map(int, blockers.split()))
    with snapshot.part("prepared transactions", hides_blocking=False):
        _add_prepared(session, snapshot)
    with snapshot.part("whether this account sees every session"):
        sees_all, tracked = session.fetch(_SIGHT)[0]
        if not sees_all:
            what = "other accounts' statements and transactions, and replicas' lag"
            snapshot.gaps.append(Gap(what, f"GRANT pg_read_all_stats TO {account_of(session)}"))
        if not tracked:
            snapshot.gaps.append(Gap("statements", "Set track_activities = on on the server"))
    return snapshot


def _add_clients(session: Session, snapshot: Snapshot) -> None:
    for row in session.fetch(_CLIENTS):
        pid, user, database, address, application, state, seconds, open_for, statement = row[:9]
        connected, began, started = row[9:]
        snapshot.clients[pid] = Client(
            id=pid,
            user=user,
            database=database,
            address=address,
            application=application,
            state=state,
            seconds=_seconds(seconds),
            transaction_seconds=_seconds(open_for),
            statement=statement,
            connection_mark=connected,
            transaction_mark=began,
            statement_mark=started,
        )


def _add_prepared(session: Session, snapshot: Snapshot) -> None:
    if prepared := session.fetch(_PREPARED):
        _, owner, database, age = prepared[0]
        snapshot.clients[PREPARED] = Client(
            id=PREPARED,
            user=owner,
            database=database,
            state="prepared transaction",
            transaction_seconds=_seconds(age),
            statement="; ".join(f"PREPARE TRANSACTION {session.literal(p[0])}" for p in prepared),
        )


def table_locks(session: Session) -> list[tuple[int, str]]:
    """Each session, with the tables and indexes of this database that it has locked."""
    return session.fetch(_TABLE_LOCKS)


def add_replication(session: Session, snapshot: Snapshot) -> None:
    try:
        rows = session.fetch(" UNION ALL ".join(f"({sql})" for sql in _REPLICATION.values()))
    except SqlError:
        rows = []
        for what, sql in _REPLICATION.items():
            with snapshot.part(what, hides_blocking=False):
                rows += session.fetch(sql)
    snapshot.replication += [
        Replication(
            role=role,
            name=name,
            state=state,
            lag_seconds=_seconds(seconds),
            lag_bytes=None if behind is None else int(behind),
        )
        for role, name, state, seconds, behind in rows
    ]


def _seconds(text: str | None) -> float | None:
    return None if text is None else round(max(float(text), 0.0), 1)
