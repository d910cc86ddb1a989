"""`db activity`: the sessions that matter, root blockers first."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from opscli.db.activity import mysql, postgresql
from opscli.db.activity.snapshot import Client, Gap, Snapshot, require_server
from opscli.db.activity.statements import shown_statement
from opscli.db.connect import reader
from opscli.db.session import Session
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading
from opscli.wording import counted, listed

# In a queue for one row, each session waits for all before it. More ids would add only bytes.
_MOST_IDS = 10


def plan_activity(access: ReadAccess, db: str | None) -> Plan:
    database = access.env.database(db)

    def run(access: ReadAccess) -> Result:
        require_server(database, "sessions")
        with reader(access, database) as session:
            snapshot = look(session)
            engine = postgresql if session.engine == "postgresql" else mysql
            with snapshot.part("replication lag", hides_blocking=False):
                engine.add_replication(session, snapshot)
        return _report(access, database.name, snapshot)

    summary = f"Read the sessions, locks and replication state of {database.name}'s server"
    return reading(summary, database.name, run)


def look(session: Session) -> Snapshot:
    sessions = postgresql.sessions if session.engine == "postgresql" else mysql.sessions
    snapshot = sessions(session)
    clients = snapshot.clients
    for holder in {holder for client in clients.values() for holder in client.blocked_by}:
        clients.setdefault(holder, Client(id=holder))
    unexplained = [c for c in clients.values() if c.waiting and not c.blocked_by]
    free = [c for c in clients.values() if _is_free(c) and age_of(c) is not None]
    for client in unexplained:
        # Whoever holds the lock took it before the wait began. These clocks tick in seconds.
        older = {c.id for c in free if (age_of(c) or 0) + 1 >= (client.seconds or 0)}
        client.suspects = client.suspects or older
    if unexplained and not any(gap.hides_blocking for gap in snapshot.gaps):
        what = f"what blocks {listed(str(client.id) for client in unexplained)}"
        snapshot.gaps.append(Gap(what, "The server names no holder. Look again, and see suspects"))
    return snapshot


def blocked_through(clients: Mapping[int, Client], holder: int) -> set[int]:
    """Every session that waits for `holder`, directly or behind another."""
    found, reached = {holder}, {holder}
    while reached:
        reached = {c.id for c in clients.values() if not c.blocked_by.isdisjoint(reached)} - found
        found |= reached
    return found - {holder}


def described(access: ReadAccess, client: Client, blocks: int) -> dict[str, Any]:
    return {
        "id": client.id,
        "user": client.user,
        "database": client.database,
        "client": " ".join(filter(None, [client.address, client.application])) or None,
        "state": client.state,
        "seconds": client.seconds,
        "transaction_seconds": client.transaction_seconds,
        "waiting": client.waiting,
        "blocked_by": sorted(client.blocked_by)[:_MOST_IDS],
        "blocks": blocks,
        "statement": shown_statement(access, client.statement),
    }


def _is_free(client: Client) -> bool:
    return not (client.waiting or client.blocked_by)


def age_of(client: Client) -> float | None:
    """How long it has been at work, or None if it is not."""
    if client.transaction_seconds is None and client.state == "active":
        return client.seconds or 0
    return client.transaction_seconds


def _report(access: ReadAccess, database: str, snapshot: Snapshot) -> Result:
    clients = snapshot.clients
    holders = {holder for client in clients.values() for holder in client.blocked_by}
    suspects = {suspect for client in clients.values() for suspect in client.suspects}
    reach = {h: len(blocked_through(clients, h)) for h in holders if _is_free(clients[h])}
    roots = sorted(reach, key=lambda root: (-reach[root], root))

    def rank(client: Client) -> tuple[object, ...]:
        marks = (client.id in holders, client.id in suspects, bool(client.waiting))
        return -reach.get(client.id, 0), [not mark for mark in marks], -(age_of(client) or 0)

    busy = [c for c in clients.values() if c.id in holders or c.waiting or age_of(c) is not None]
    busy.sort(key=rank)
    rows = [
        described(access, c, len(blocked_through(clients, c.id)) if c.id in holders else 0)
        for c in busy[: access.limits.rows]
    ]
    # The gate cuts these, and counts them.
    rows += [{"id": client.id} for client in busy[len(rows) :]]
    for gap in snapshot.gaps:
        access.warn(f"Cannot see {gap.what}. To mend it: {gap.mend}")
    likely = [client.id for client in busy if client.id in suspects][:_MOST_IDS]
    summary = _summary(snapshot, roots, reach, likely)
    return Result(
        {
            "database": database,
            "summary": summary,
            "complete": not snapshot.gaps,
            "root_blockers": roots[:_MOST_IDS],
            "suspects": likely,
            "idle": sum(client.state == "idle" for client in clients.values()),
            "replication": [asdict(each) for each in snapshot.replication],
            "sessions": rows,
        },
        listing="sessions",
        headline=summary,
    )


def _summary(snapshot: Snapshot, roots: list[int], reach: dict[int, int], likely: list[int]) -> str:
    clients = snapshot.clients
    sentences = [
        f"Session {root} ({clients[root].state}) blocks {counted(reach[root], 'session')}."
        for root in roots[:3]
    ]
    waiting = [client for client in clients.values() if not _is_free(client)]
    if unexplained := sum(not client.blocked_by for client in waiting):
        sentences.append(f"The lock's holder cannot be seen for {counted(unexplained, 'session')}.")
        sentences += [f"Suspects, by age: {listed(map(str, likely))}."] if likely else []
    elif waiting and not roots:
        sentences.append(f"{counted(len(waiting), 'session')} wait for each other: a deadlock.")
    if not waiting:
        blind = any(gap.hides_blocking for gap in snapshot.gaps)
        sentences.append(
            "This account cannot see everything, so blocking cannot be ruled out."
            if blind
            else "Nothing is blocked."
        )
    for each in snapshot.replication[:3]:
        lag = "lag unknown" if each.lag_seconds is None else f"lag {each.lag_seconds:g} s"
        lag += f", {each.lag_bytes:,} bytes behind" if each.lag_bytes else ""
        sentences.append(f"Replication {each.role} {each.name}: {each.state}, {lag}.")
    return " ".join(sentences)
