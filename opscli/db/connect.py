"""Opens sessions: `with reader(access, database) as session`, and `writer` likewise."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

from opscli.config.databases import Database
from opscli.db.engines.link import Link, Login, Mode
from opscli.db.engines.transaction import Transaction, WriteTransaction
from opscli.db.session import Session, WriteSession
from opscli.errors import OpsError, Unreachable
from opscli.pool import Pool
from opscli.safety.access import ReadAccess, WriteAccess

_ATTEMPTS = 3
_kept: Pool[Link] = Pool()


@contextmanager
def reader(
    access: ReadAccess, database: Database, *, timeout: float | None = None
) -> Iterator[Session]:
    """A read-only session, for one thread. Sessions that follow each other share a connection."""
    access.require_read()
    login = _login(access, database, writes=False)
    seconds = timeout or access.limits.timeout
    spare = access.resources.once(("database", login), partial(_spare_links, access, login))
    link = _resumed(spare, login, seconds) or _begun(access, login, "read", seconds)
    try:
        yield Transaction(database, link, seconds, access.secrets.redact)
    finally:
        if link.reset():
            spare.append(link)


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
    link = _begun(access, login, "write" if transaction else "autocommit", seconds)
    try:
        yield WriteTransaction(database, link, seconds, access.secrets.redact)
    finally:
        link.reset()
        link.close()


def _login(access: ReadAccess, database: Database, *, writes: bool) -> Login:
    address = database.address
    account = database.write if writes else None
    references = account.password if account else database.password
    ca = database.tls.ca
    return Login(
        name=database.name,
        address=address,
        user=account.user if account else address.user,
        password=access.secrets.resolve(references) if references else "",
        tls=database.tls_mode,
        ca=access.project.trusted_path(ca) if ca else None,
        via=database.via,
        root=access.project.root,
        digest=access.project.digest,
    )


def _spare_links(access: ReadAccess, login: Login) -> list[Link]:
    spare: list[Link] = []

    def hand_back() -> None:
        for link in spare:
            # A file may be replaced between calls, and a tunnel ends with its call.
            if login.address.engine == "sqlite" or login.via:
                link.close()
            else:
                _kept.release(login, link)

    access.resources.closing.callback(hand_back)
    return spare


def _resumed(spare: list[Link], login: Login, seconds: float) -> Link | None:
    try:
        link: Link | None = spare.pop()
    except IndexError:
        link = _kept.take(login)
    if link:
        try:
            # A connection that a firewall dropped is silent, and must not use up the timeout.
            link.begin("read", seconds, monotonic() + min(seconds, 2))
        except OpsError:
            link.close()
            return None
    return link


def _begun(access: ReadAccess, login: Login, mode: Mode, seconds: float) -> Link:
    # Logging in gets a second at least, so that a short --timeout is about the query.
    deadline = monotonic() + min(max(seconds, 1), 10)
    link = _connected(access, login, mode, deadline)
    try:
        link.begin(mode, seconds, deadline)
    except BaseException:
        link.close()
        raise
    return link


def _connected(access: ReadAccess, login: Login, mode: Mode, deadline: float) -> Link:
    access.display.debug("connecting", database=login.name, address=str(login.address))
    if login.address.engine == "sqlite":
        from opscli.db.engines.sqlite import SqliteLink

        return SqliteLink(login, mode)
    route = login.address.host, login.address.port
    if login.address.engine == "postgresql":
        from opscli.db.engines.postgresql import PostgresqlLink

        connect: partial[Link] = partial(PostgresqlLink, login, route, deadline)
    else:
        from opscli.db.engines.mysql import MysqlLink

        connect = partial(MysqlLink, login, route, deadline)
    try:
        return connect()
    except Unreachable as error:
        if error.code != "database_busy":
            raise
    # Imported only now, because it costs more than a connection.
    from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

    return Retrying(
        retry=retry_if_exception(lambda error: getattr(error, "code", "") == "database_busy"),
        stop=stop_after_attempt(_ATTEMPTS),
        wait=wait_exponential(multiplier=0.1),
        reraise=True,
    )(connect)
