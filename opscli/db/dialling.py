"""Makes a new link: through a tunnel if need be, and patiently where the server is full."""

from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic
from typing import TYPE_CHECKING

from opscli.config.clusters import forwarded_service
from opscli.db.engines.link import Link, Login, Mode
from opscli.errors import Unreachable
from opscli.safety.access import ReadAccess

if TYPE_CHECKING:
    from opscli.hosts.tunnel import Tunnel

_RETRIES = 3


def dialled(access: ReadAccess, login: Login, mode: Mode, seconds: float) -> Link:
    access.display.debug("connecting", database=login.name, address=str(login.address))
    if login.address.engine == "sqlite":
        from opscli.db.engines.sqlite import SqliteLink

        return SqliteLink(login, mode)
    with ExitStack() as on_failure:
        if tunnel := _tunnel(access, login, login_time(seconds)):
            on_failure.callback(tunnel.close)
        link = _patiently(lambda: _driver(login)(login, tunnel, monotonic() + login_time(seconds)))
        on_failure.pop_all()
        return link


def _tunnel(access: ReadAccess, login: Login, seconds: float) -> "Tunnel | None":
    if service := forwarded_service(login.via):
        from opscli.cluster.forwarding import open_forward

        return open_forward(access, service, login.address.port, seconds)
    if login.via:
        from opscli.hosts.tunnel import open_tunnel

        return open_tunnel(access, login.via, login.address.host, login.address.port, seconds)
    return None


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


def login_time(seconds: float) -> float:
    """A second at least, so that a very short --timeout is about the query."""
    return min(max(seconds, 1), 10)
