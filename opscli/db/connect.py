"""Opens sessions: `with reader(access, database) as session`, and `writer` likewise."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from opscli.config.databases import Database
from opscli.db.engines.link import Link, Login, Mode
from opscli.db.engines.transaction import Transaction, WriteTransaction
from opscli.db.session import Session, WriteSession
from opscli.errors import OpsError, Unreachable
from opscli.pool import Pool
from opscli.safety.access import ReadAccess, WriteAccess

if TYPE_CHECKING:
    from opscli.hosts.tunnel import Tunnel

_RETRIES = 3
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
        with _placed_hints(access, database):
            yield Transaction(database, link, seconds)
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
        with _placed_hints(access, database):
            yield WriteTransaction(database, link, seconds)
    finally:
        link.reset()
        link.close()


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
    if database.via:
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


def _spare_links(access: ReadAccess, login: Login) -> list[Link]:
    spare: list[Link] = []

    def hand_back() -> None:
        for link in spare:
            if login.address.engine == "sqlite":
                link.close()  # the file may be replaced before the next call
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
        account = link.account
        try:
            # A connection that a firewall dropped is silent, and must not use up the timeout.
            link.begin("read", seconds, monotonic() + min(_login_time(seconds), 2))
        except BaseException as error:
            link.close()
            if not isinstance(error, OpsError):
                raise
            return None
        if link.account != account:
            link.close()
            return None
    return link


def _begun(access: ReadAccess, login: Login, mode: Mode, seconds: float) -> Link:
    link = _connected(access, login, mode, seconds)
    try:
        link.begin(mode, seconds, monotonic() + _login_time(seconds))
    except BaseException:
        link.close()
        raise
    return link


def _connected(access: ReadAccess, login: Login, mode: Mode, seconds: float) -> Link:
    access.display.debug("connecting", database=login.name, address=str(login.address))
    if login.address.engine == "sqlite":
        from opscli.db.engines.sqlite import SqliteLink

        return SqliteLink(login, mode)
    with ExitStack() as on_failure:
        tunnel = None
        if login.via:
            from opscli.hosts.tunnel import open_tunnel

            address = login.address
            tunnel = open_tunnel(
                access, login.via, address.host, address.port, _login_time(seconds)
            )
            on_failure.callback(tunnel.close)
        link = _patiently(lambda: _driver(login)(login, tunnel, monotonic() + _login_time(seconds)))
        on_failure.pop_all()
        return link


def _driver(login: Login) -> Callable[[Login, "Tunnel | None", float], Link]:
    if login.address.engine == "postgresql":
        from opscli.db.engines.postgresql import PostgresqlLink

        return PostgresqlLink
    from opscli.db.engines.mysql import MysqlLink

    return MysqlLink


def _patiently(connect: Callable[[], Link]) -> Link:
    """Tries again where the server is full or starting. A dead one fails at once."""

    def busy(error: BaseException) -> bool:
        return isinstance(error, Unreachable) and error.code == "database_busy"

    try:
        return connect()
    except Unreachable as error:
        if not busy(error):
            raise
    # Imported only now, because it costs more than a connection.
    from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

    return Retrying(
        retry=retry_if_exception(busy),
        stop=stop_after_attempt(_RETRIES),
        wait=wait_exponential(multiplier=0.1),
        reraise=True,
    )(connect)


def _login_time(seconds: float) -> float:
    """A second at least, so that a very short --timeout is about the query."""
    return min(max(seconds, 1), 10)
