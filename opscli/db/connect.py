"""Opens sessions: `with reader(access, database) as session`, and `writer` likewise."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import cast

from opscli.config.clusters import forwarded_service
from opscli.config.databases import Database
from opscli.db.engines.give_way import giving_way
from opscli.db.engines.link import LockWait, Login, ServerLink
from opscli.db.engines.transaction import Transaction, WriteTransaction
from opscli.db.opening import Opening
from opscli.db.session import Session, WriteSession
from opscli.errors import OpsError
from opscli.safety.access import ReadAccess, WriteAccess

_BLOCKER_SECONDS = 3.0


@contextmanager
def reader(
    access: ReadAccess, database: Database, *, timeout: float | None = None
) -> Iterator[Session]:
    """A read-only session, for one thread. Sessions that follow each other share a connection."""
    access.require_read()
    login = _login(access, database, writes=False)
    gives_way = access.command.exports and database.engine != "sqlite"
    with (
        _placed_hints(access, database),
        closing(Opening(access, login, "read", timeout or access.limits.timeout)) as opening,
    ):
        link = opening.link(with_twin=gives_way)
        session = Transaction(database, link, opening.seconds_left, access.warn)
        if gives_way:
            lock_wait = access.policy.ceilings.lock_wait
            session.watch = partial(giving_way, cast(ServerLink, link), lock_wait, access.warn)
        with opening.serving(session):
            yield session


@contextmanager
def writer(
    access: WriteAccess,
    database: Database,
    *,
    timeout: float | None = None,
    transaction: bool = True,
) -> Iterator[WriteSession]:
    """A session of the write account, on a connection of its own that is never kept.

    With `transaction=False` each statement commits by itself, as KILL and VACUUM need.
    """
    if not isinstance(access, WriteAccess):
        raise TypeError("only the gate's WriteAccess opens a session that writes")
    access.require_read()
    seconds = timeout or access.limits.timeout
    login = _login(access, database, writes=True)
    with (
        _placed_hints(access, database),
        _named_blockers(access, database),
        closing(
            Opening(access, login, "write" if transaction else "autocommit", seconds)
        ) as opening,
    ):
        # MySQL needs a second connection to time a write, and either url may lead to it.
        link = opening.link(with_twin=database.engine in ("mysql", "mariadb"))
        session = WriteTransaction(database, link, opening.seconds_left, access.warn)
        session.autocommit = not transaction
        with opening.serving(session):
            yield session


def place_of(access: ReadAccess, database: Database) -> str:
    """The options that point a command at this database."""
    several = len(access.env.databases) > 1
    return f"--env {access.env.name}{f' --db {database.name}' if several else ''}"


@contextmanager
def _placed_hints(access: ReadAccess, database: Database) -> Iterator[None]:
    """An engine knows no environment, and its hints would look at the default one."""
    try:
        yield
    except OpsError as error:
        for command, place in (
            ("opscli db activity", place_of(access, database)),
            ("opscli health", f"--env {access.env.name}"),
        ):
            error.hint = error.hint.replace(f"`{command}`", f"`{command} {place}`")
        raise


def _login(access: ReadAccess, database: Database, *, writes: bool) -> Login:
    address = database.address
    account = database.write if writes else None
    references = account.password if account else database.password
    ca = database.tls.ca
    route = None
    if forwarded_service(database.via):
        from opscli.cluster.forwarding import forward_key

        route = forward_key(access)
    elif database.via:
        from opscli.hosts.tunnel import tunnel_key

        route = tunnel_key(access, database.via)
    return Login(
        name=database.name,
        address=address,
        user=account.user if account else address.user,
        password=access.secrets.resolve(references) if references else "",
        tls=database.tls_mode,
        ca=access.project.trusted_path(ca) if ca else None,
        via=database.via,
        route=route,
        root=access.project.root,
        digest=access.project.digest,
    )


@contextmanager
def _named_blockers(access: ReadAccess, database: Database) -> Iterator[None]:
    """Goes outside the write's session, whose own locks must not wait for the lookup."""
    try:
        yield
    except LockWait as error:
        from opscli.db.activity.blockers import blockers_of

        if access.policy.decide_read("db.activity", [database.name]).verdict == "allow":
            with suppress(OpsError), reader(access, database, timeout=_BLOCKER_SECONDS) as session:
                if found := blockers_of(session, error.sql, error.seconds):
                    error.details["blockers"], sentence = found
                    error.message = error.message.replace(LockWait.UNNAMED, sentence)
        raise
