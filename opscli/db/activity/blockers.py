"""Who stood in the way of a statement that gave up waiting for a lock."""

from collections.abc import Collection

from opscli.db.activity import mysql, postgresql
from opscli.db.activity.report import age_of, look
from opscli.db.activity.snapshot import Client
from opscli.db.lexer import name_of, tokenize
from opscli.db.session import Session
from opscli.wording import counted, listed

_MOST_NAMED = 3


def blockers_of(session: Session, sql: str, waited: float) -> tuple[list[int], str] | None:
    """Their ids and a sentence. The wait is over, so they are known by what they still hold."""
    names = {
        name_of(token, session.dialect).casefold()
        for token in tokenize(sql, session.dialect)
        if token.kind in ("word", "name")
    }
    engine = postgresql if session.engine == "postgresql" else mysql
    held: dict[int, set[str]] = {}
    for holder, table in engine.table_locks(session):
        if table.casefold() in names:
            held.setdefault(holder, set()).add(table)
    clients = look(session).clients
    # Whoever took a lock after the wait began was not its cause. MySQL's clocks tick in seconds.
    older = [c for c in clients.values() if (age_of(c) or 0) >= max(waited - 0.5, 0.001)]
    older.sort(key=lambda client: (bool(client.waiting), -(age_of(client) or 0)))
    if holders := [client for client in older if client.id in held]:
        return _told(holders, {table for client in holders for table in held[client.id]})
    # LOCK TABLES opens no transaction, and an account may see locks but not their owners' ages.
    if unaged := [clients.get(n, Client(id=n)) for n in held]:
        return _told(unaged, set().union(*held.values()))
    older = [client for client in older if client.state != "background"]
    return _told(older, ()) if older else None


def _told(clients: list[Client], tables: Collection[str]) -> tuple[list[int], str]:
    named = [f"session {client.id} ({_doing(client)})" for client in clients[:_MOST_NAMED]]
    if more := len(clients[_MOST_NAMED:]):
        named.append(f"{more} more")
    who = listed(named)
    if tables:
        holds = "holds a lock" if len(clients) == 1 else "hold locks"
        sentence = f"{who[0].upper()}{who[1:]} {holds} on {listed(sorted(tables))}."
    else:
        sentence = f"The lock's holder cannot be seen. At work since before the wait: {who}."
    return [client.id for client in clients[:_MOST_NAMED]], sentence


def _doing(client: Client) -> str:
    facts = [client.user, None if client.state == "unknown" else client.state]
    if seconds := round(age_of(client) or 0):
        age = counted(seconds, "second") if seconds < 120 else counted(seconds // 60, "minute")
        facts.append(f"for {age}")
    return ", ".join(filter(None, facts)) or "not visible to this account"
