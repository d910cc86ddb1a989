"""MySQL and MariaDB."""

import math
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.constants import CLIENT, COMMAND

from opscli.db.engines.link import (
    CANCEL_SECONDS,
    DRAIN_SECONDS,
    Login,
    Mode,
    Request,
    TimedOut,
    connection_lost,
    login_refused,
    tls_refused,
    unreachable,
)
from opscli.db.engines.mysql_wire import Wire
from opscli.db.lexer import Dialect
from opscli.db.session import Row, SqlError, Stream
from opscli.errors import OpsError

if TYPE_CHECKING:
    from opscli.hosts.tunnel import Tunnel

_RESET_CONNECTION = 0x1F
_ALL_ROWS = 2**64 - 1
_TIMEOUTS = {"3024", "1969", "1205"}  # MySQL's, MariaDB's, and a wait for a lock
_DISCONNECTS = {"1053", "1927", "3169", "4031"}
_LOGIN_ERRORS = {1044, 1045, 1130, 1226, 1698, 1820, 1862, 2059, 3118, 3159, 4151}
_TOO_MANY_CONNECTIONS = {1040, 1203}
_NO_TLS = 2026


class _Connection(pymysql.Connection):
    def set_character_set(self, charset: str, collation: str | None = None) -> None:
        """The driver's last step at login. `begin` sets NAMES, so this trip can ask who is there.

        A proxy's greeting can name any server. Only MariaDB's own parser runs the comment.
        """
        with self.cursor() as cursor:
            cursor.execute("SELECT 0 /*M! + 1 */, CAST(@@version AS BINARY) LIMIT 1")
            is_mariadb, banner = cursor.fetchall()[0]
        numbers = map(int, re.findall(b"[0-9]+", banner.removeprefix(b"5.5.5-")))
        version = sum(part * unit for part, unit in zip(numbers, (10000, 100, 1), strict=False))
        self.dialect = Dialect("mariadb" if is_mariadb else "mysql", version)


class MysqlLink:
    dialect: Dialect
    schema: str | None

    def __init__(self, login: Login, tunnel: "Tunnel | None", deadline: float) -> None:
        self._login, self.tunnel = login, tunnel
        self._connection = _connect(login, tunnel, deadline)
        self._wire = Wire(self._connection._sock)
        self.dialect = self._connection.dialect
        self._settings: dict[str, object] = {}
        self._identity: Row = ()
        self._at_login: object = None
        self.account: object = None
        self._mode: Mode = "read"
        self._failed = False
        self._unread: Iterator[list[Row]] = iter(())

    @property
    def raw(self) -> Any:
        self._set({"sql_select_limit": _ALL_ROWS}, monotonic() + CANCEL_SECONDS)
        self._connection._current_timeout = None  # the wire has moved the socket's timeout
        return self._connection

    def begin(self, mode: Mode, seconds: float, deadline: float) -> None:
        if self._wire.busy:
            self._wire.deadline = deadline
            with self._translated(None):
                self._wire.reply()  # to the reset that ended the last session
                # A reset copies the server's settings, which may have changed since that one.
                self._wire.send(_RESET_CONNECTION, b"", deadline)
                self._wire.reply()
        old_name = self.dialect.engine == "mariadb" and self.dialect.version < 110100
        # A read-only transaction alone lets DDL through, since DDL commits it first.
        read_only = "tx_read_only" if old_name else "transaction_read_only"
        self._settings, self._mode, self._failed = {}, mode, False
        settings = self._limits(seconds, None) | ({read_only: 1} if mode == "read" else {})
        self._set(settings | {"autocommit": int(mode == "autocommit")}, deadline, "NAMES utf8mb4")
        self._connection._read_timeout = seconds + CANCEL_SECONDS
        if mode != "autocommit":
            self._own(f"START TRANSACTION{' READ ONLY' if mode == 'read' else ''}", deadline)
        facts = "SELECT @@sql_mode, DATABASE(), @@init_connect, CONNECTION_ID(), @@hostname, @@port"
        quoting, schema, self._at_login, *self._identity = self._own(facts, deadline)[0]
        if mode == "read":
            # A session keeps the global and default schema's rights that it logged in with.
            self.account = None
            with suppress(SqlError):  # a proxy may not know the statement
                self.account = self._own("SHOW GRANTS", deadline), self._at_login
        self.dialect = Dialect.of(self.dialect.engine, self.dialect.version, str(quoting or ""))
        self.schema = None if schema is None else str(schema)

    def _limits(self, seconds: float, most_rows: int | None) -> dict[str, object]:
        whole = max(1, math.ceil(seconds))
        limits: dict[str, object] = {
            "lock_wait_timeout": whole,
            "innodb_lock_wait_timeout": whole,
            "sql_select_limit": _ALL_ROWS if most_rows is None else most_rows,
        }
        if self.dialect.engine == "mariadb":
            return limits | {"max_statement_time": max(round(seconds, 3), 0.001)}
        return limits | {"max_execution_time": math.ceil(seconds * 1000)}

    def _set(self, wanted: dict[str, object], deadline: float, *first: str) -> None:
        changes = [
            f"SESSION {name} = {value}"
            for name, value in wanted.items()
            if self._settings.get(name) != value
        ]
        if changes:
            self._own(f"SET {', '.join([*first, *changes])}", deadline)
            self._settings |= wanted

    def _own(self, sql: str, deadline: float) -> list[Row]:
        with self._translated(None):
            self._wire.send(COMMAND.COM_QUERY, sql.encode(), deadline)
            return [row for batch in self._wire.reply().batches for row in batch]

    def run(self, request: Request) -> Stream:
        self._set(self._limits(request.seconds, request.most_rows), request.watchdog)
        if self._failed and self._mode == "read":
            # Even refused DDL ends the transaction, outside which READ ONLY could be lifted.
            self._own("START TRANSACTION READ ONLY", request.watchdog)
            self._failed = False
        self._unread = iter(())
        with self._translated(request):
            self._wire.send(COMMAND.COM_QUERY, request.sql.encode(), request.watchdog)
            self._wire.row_bytes = request.row_bytes
            stream = self._wire.reply()
        self._unread = stream.batches
        stream.batches = self._watched(stream.batches, request, bool(stream.columns))
        return stream

    def _watched(
        self, batches: Iterator[list[Row]], request: Request, returns_rows: bool
    ) -> Iterator[list[Row]]:
        with self._translated(request):
            for batch in batches:
                # A SLEEP, BENCHMARK or EXPLAIN ANALYZE that the server cut short reports success.
                if request.expired:
                    raise TimedOut.after(request.seconds)
                yield batch
        if returns_rows and request.expired:
            raise TimedOut.after(request.seconds)

    @contextmanager
    def _translated(self, request: Request | None) -> Iterator[None]:
        try:
            yield
        except SqlError as error:
            self._failed = True
            if error.number in _DISCONNECTS:
                self.close()
                raise connection_lost(self._login) from error
            if request and (error.number in _TIMEOUTS or request.expired):
                raise TimedOut.after(request.seconds, answered=True) from error
            raise
        except OSError as error:
            if request and isinstance(error, TimeoutError):
                raise TimedOut.after(request.seconds) from error
            self.close()
            raise connection_lost(self._login) from error

    def settle(self) -> None:
        if self._wire.busy and self._connection.open:
            self._wire.deadline = monotonic() + DRAIN_SECONDS
            with suppress(OpsError, OSError):
                for _ in self._unread:
                    pass
        if self._wire.busy and self._connection.open:
            self._kill()
            self.close()

    def _kill(self) -> None:
        thread, *server = self._identity
        deadline = monotonic() + CANCEL_SECONDS
        # If this fails, the closed socket and the server's own timeout still end the statement.
        with suppress(OpsError):
            killer = MysqlLink(self._login, self.tunnel, deadline)
            killer.tunnel = None  # it is only borrowed
            try:
                # Behind a load balancer, that number on another server is someone else.
                if list(killer._own("SELECT @@hostname, @@port LIMIT 1", deadline)[0]) == server:
                    killer._own(f"KILL {thread!s}", deadline)
            finally:
                killer.close()

    def commit(self, seconds: float) -> None:
        try:
            self._own("COMMIT", monotonic() + seconds + CANCEL_SECONDS)
        except SqlError as error:
            if error.number in ("1213", "3101"):  # a cluster's conflict, which rolls back
                raise
            raise connection_lost(self._login) from error

    def rollback(self) -> bool:
        deadline = monotonic() + CANCEL_SECONDS
        self._own("ROLLBACK", deadline)
        warnings = self._own("SHOW WARNINGS", deadline) if self._wire.warnings else []
        return not any(code == "1196" for _, code, _ in warnings)

    def reset(self) -> bool:
        # The server rolls back at once. Its answer is read by the next `begin`, to save a wait.
        if self._connection.open and not self._wire.busy:
            with suppress(OSError):
                self._wire.send(_RESET_CONNECTION, b"", monotonic() + CANCEL_SECONDS)
                if not self._at_login:  # a reset undoes what init_connect set
                    return True
        self.close()
        return False

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()
        if self.tunnel:
            self.tunnel.close()


def _connect(login: Login, tunnel: "Tunnel | None", deadline: float) -> Any:
    seconds = max(deadline - monotonic(), 0.01)
    try:
        connection: Any = _Connection(
            host=login.address.host,  # the name that the certificate must bear
            user=login.user,
            password=login.password.encode(),
            database=login.address.database or None,
            charset="utf8mb4",
            client_flag=CLIENT.FOUND_ROWS,
            autocommit=None,
            read_timeout=seconds,
            write_timeout=CANCEL_SECONDS,
            program_name="opscli",
            ssl_disabled=True,
            defer_connect=True,
        )
        # Set afterwards, because PyMySQL's own optional TLS spends 35 ms on CAs that it never uses.
        if login.tls != "off":
            connection.ssl, connection.ctx = True, _tls_context(login)
            connection._ssl_required = login.tls != "prefer"
        connection._secure = bool(login.address.socket)
        connection.connect(_dial(login, tunnel, seconds))
    except OSError as error:
        raise unreachable(login, error.strerror or str(error)) from error
    except (pymysql.Error, ValueError, IndexError) as error:
        raise _connect_error(login, error) from error
    return connection


def _dial(login: Login, tunnel: "Tunnel | None", seconds: float) -> socket.socket:
    if tunnel:
        return tunnel.socket(seconds)
    if not login.address.socket:
        dialled = socket.create_connection((login.address.host, login.address.port), seconds)
        dialled.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return dialled
    with socket.socket(socket.AF_UNIX) as dialled:
        dialled.settimeout(seconds)
        dialled.connect(login.address.socket)
        return dialled.dup()


def _tls_context(login: Login) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = login.tls == "verify-full"
    if not login.tls.startswith("verify"):
        context.verify_mode = ssl.CERT_NONE
    elif not login.ca:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(login.ca)
        except OSError as error:
            raise tls_refused(login, f"{login.ca.name} holds no certificate") from error
    return context


def _connect_error(login: Login, error: Exception) -> OpsError:
    cause = getattr(error, "original_exception", None)
    if isinstance(cause, ssl.SSLError):
        return tls_refused(login, getattr(cause, "verify_message", None) or str(cause))
    if not isinstance(error, pymysql.Error) or len(error.args) < 2:
        return unreachable(login, "it does not answer as MySQL does")
    number, reason = error.args[:2]
    if number == _NO_TLS:
        return tls_refused(login, reason)
    if number in _LOGIN_ERRORS:
        return login_refused(login, reason)
    return unreachable(login, reason, busy=number in _TOO_MANY_CONNECTIONS)
