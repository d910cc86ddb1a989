"""MySQL and MariaDB."""

import math
import re
import socket
import ssl
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

import pymysql
from pymysql.constants import CLIENT, COMMAND

from opscli.db.engines.link import (
    CANCEL_SECONDS,
    DRAIN_SECONDS,
    GRACE_SECONDS,
    SILENCE_SECONDS,
    LockWait,
    Login,
    Mode,
    Request,
    TimedOut,
    connection_lost,
    login_refused,
    other_server,
    read_only_server,
    tls_refused,
    unreachable,
)
from opscli.db.engines.long_sorts import MARIADB_SORT_BYTES
from opscli.db.engines.mysql_wire import Wire
from opscli.db.lexer import Dialect
from opscli.db.session import ROW_BYTES, Row, SqlError, Stream
from opscli.errors import LimitReached, OpsError

if TYPE_CHECKING:
    from opscli.hosts.tunnel import Tunnel

_RESET_CONNECTION = 0x1F
_ALL_ROWS = 2**64 - 1
_LOCK_TIMEOUT = "1205"
_TIMEOUTS = {"3024", "1969", _LOCK_TIMEOUT}  # MySQL's and MariaDB's
_READ_ONLY = {"1792", "1836", "1874"}
_PREVENTED_BY_OPTION = "1290"
# Warnings that stand for a wrong answer, with the limit behind each.
_CUTS = {
    "1139": "its limit on regular expressions",
    "1256": "max_allowed_packet",
    "1260": "group_concat_max_len",
    "1301": "max_allowed_packet",
    "1931": "max_recursive_iterations, or LIMIT ROWS EXAMINED",
    "4040": "its limit on the depth of JSON",
    "4202": "max_sort_length",
}
_ONLY_NOTES = re.compile(r"\s*(EXPLAIN|SHOW WARNINGS)\b", re.I)
_SERVER = "CONCAT_WS(' ', @@hostname, @@port, @@server_id)"
# An administrator may write to a read-only server, but not in a read-only session.
_SERVER_IS_READ_ONLY = "CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only OR @@{}"
_AT_LEAST = "CAST(GREATEST(@@{}, {}) AS UNSIGNED)"
_SETTINGS = {
    **dict.fromkeys(("wait_timeout", "net_read_timeout", "net_write_timeout"), SILENCE_SECONDS),
    "group_concat_max_len": _AT_LEAST.format("group_concat_max_len", ROW_BYTES),
}
_MARIADB_SETTINGS = {
    "max_sort_length": _AT_LEAST.format("max_sort_length", MARIADB_SORT_BYTES),
    # It must hold 15 keys, each of as many as 16 such values.
    "sort_buffer_size": _AT_LEAST.format("sort_buffer_size", 256 * MARIADB_SORT_BYTES),
}
_BACKSTOP_SECONDS = 3  # past a statement's timeout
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
    server = ""
    lock_wait: float | None = None
    may_twin = False

    def __init__(self, login: Login, tunnel: "Tunnel | None", deadline: float) -> None:
        self._login, self.tunnel = login, tunnel
        self._connection = _connect(login, tunnel, deadline)
        self._wire = Wire(self._connection._sock)
        self.dialect = self._connection.dialect
        self._settings: dict[str, object] = {}
        self._thread = 0
        self._backstop: tuple[MysqlLink, float] | None = None  # and when it strikes
        self._doubt: str | None = None
        self._early_twin: Future[MysqlLink] | None = None
        self._sql = ""
        self._at_login: object = None
        self.account: object = None
        self._mode: Mode = "read"
        self._failed = False
        self._unread: Iterator[list[Row]] = iter(())

    @property
    def descriptor(self) -> int | None:
        return self._connection._sock.fileno() if self._connection.open else None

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
        self._mode, self._failed = mode, False
        self._set_up(seconds, deadline, autocommit=mode == "autocommit")
        self._connection._read_timeout = seconds + CANCEL_SECONDS
        if mode != "autocommit":
            self._own(f"START TRANSACTION{' READ ONLY' if mode == 'read' else ''}", deadline)
        facts = f"@@sql_mode, DATABASE(), @@init_connect, @@read_only, CONNECTION_ID(), {_SERVER}"
        quoting, schema, self._at_login, replica, thread, server = self._own(
            f"SELECT {facts}", deadline
        )[0]
        self._thread, self.server = int(str(thread)), str(server)
        if mode == "read":
            # A session keeps the global and default schema's rights that it logged in with.
            self.account = None
            with suppress(SqlError):  # a proxy may not know the statement
                self.account = self._own("SHOW GRANTS", deadline), self._at_login, replica
        self.dialect = Dialect.of(self.dialect.engine, self.dialect.version, str(quoting or ""))
        self.schema = None if schema is None else str(schema)
        if mode == "write" and self.may_twin and self.dialect.engine == "mysql":
            self._early_twin = self._twin_meanwhile(deadline)

    def _set_up(self, seconds: float, deadline: float, *, autocommit: bool) -> None:
        old_name = self.dialect.engine == "mariadb" and self.dialect.version < 110100
        # A read-only transaction alone lets DDL through, since DDL commits it first.
        read_only = "tx_read_only" if old_name else "transaction_read_only"
        settings = self._limits(seconds, None) | {"autocommit": int(autocommit)}
        settings[read_only] = 1 if self._mode == "read" else _SERVER_IS_READ_ONLY.format(read_only)
        self._settings = {}
        self._set(settings, deadline, "NAMES utf8mb4")

    def _limits(self, seconds: float, most_rows: int | None) -> dict[str, object]:
        whole = max(1, math.ceil(seconds))
        if self.lock_wait is not None:  # MySQL, unlike MariaDB, cannot wait for less than 1 s
            whole = max(min(whole, int(self.lock_wait)), int(self.dialect.engine == "mysql"))
        limits: dict[str, object] = {
            **_SETTINGS,
            "lock_wait_timeout": whole,
            "innodb_lock_wait_timeout": whole,
            "sql_select_limit": _ALL_ROWS if most_rows is None else most_rows,
        }
        if self.dialect.engine == "mariadb":
            timeout = {"max_statement_time": max(round(seconds, 3), 0.001)}
            return limits | _MARIADB_SETTINGS | timeout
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
        self._sql = request.sql
        if not _ONLY_NOTES.match(request.sql):  # another statement would clear the warnings
            self._call_off_backstop(before=request.watchdog)
        if request.changes and self.dialect.engine == "mysql" and not self._backstop:
            self._set_backstop(request)
        limits = self._limits(request.seconds, request.most_rows)
        lifted = {name: "DEFAULT" for name in limits if name in request.lifted}
        self._set(limits | lifted, request.watchdog)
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
            expired = request is not None and request.expired
            if error.number == _LOCK_TIMEOUT and self.lock_wait is not None and not expired:
                raise LockWait(self.lock_wait, self._sql) from error
            if request and (error.number in _TIMEOUTS or expired):
                raise TimedOut.after(request.seconds, answered=True) from error
            if self._mode != "read" and _says_read_only(error):
                raise read_only_server(self._login) from error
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
        # If this fails, the closed socket and the server's own timeout still end the statement.
        with suppress(OpsError), closing(self.twin(monotonic() + CANCEL_SECONDS)) as killer:
            killer.end(self)

    def doubt(self) -> str | None:
        doubt, self._doubt = self._doubt, None
        count = self._wire.warnings
        if not count or self._mode == "autocommit" or _ONLY_NOTES.match(self._sql):
            return doubt
        said = self._own("SHOW WARNINGS LIMIT 1024", monotonic() + SILENCE_SECONDS)
        for _, code, _ in said:
            if code in _CUTS:
                raise LimitReached(
                    "result_cut",
                    f"The server cut a value or a result short at {_CUTS[code]}.",
                    "Work on fewer or shorter values at a time, or have that limit raised.",
                    server_code=code,
                )
        if len(said) < count:
            return f"The server kept {len(said)} of its warnings. The rest may say it cut a value."
        return doubt

    def ping(self) -> None:
        with self._translated(None):
            self._wire.send(COMMAND.COM_PING, b"", monotonic() + SILENCE_SECONDS)
            self._wire.reply()

    def twin(self, deadline: float) -> Self:
        twin = type(self)(self._login, self.tunnel, deadline)
        twin.tunnel = None  # it is only borrowed
        with ExitStack() as on_failure:
            on_failure.callback(twin.close)
            thread, server = twin._own(f"SELECT CONNECTION_ID(), {_SERVER} LIMIT 1", deadline)[0]
            # Behind a load balancer, a session's number on another server is someone else.
            if server != self.server:
                raise other_server(self._login)
            twin._thread = int(str(thread))
            on_failure.pop_all()
        return twin

    def _twin_meanwhile(self, deadline: float) -> "Future[MysqlLink]":
        """The backstop logs in while the write reads the catalog, and before it holds any lock."""
        coming: Future[MysqlLink] = Future()

        def log_in() -> None:
            try:
                coming.set_result(self.twin(deadline))
            except Exception as error:
                coming.set_exception(error)

        threading.Thread(target=log_in, name="backstop login", daemon=True).start()
        return coming

    def end(self, other: "MysqlLink") -> None:
        with suppress(SqlError):  # it has ended already
            self._own(f"KILL {other._thread}", monotonic() + CANCEL_SECONDS)
        if other._backstop:
            self.end(other._backstop[0])

    def sees_queue_behind(self, other: Self, sql: str, seconds: float) -> bool:
        """Queues as the application would: seeing others' locks would take privileges."""
        deadline = monotonic() + seconds + SILENCE_SECONDS
        if not self._settings:
            self._set_up(seconds, deadline, autocommit=True)
        try:
            self._own(f"SELECT 1 FROM DUAL WHERE 0 AND EXISTS ({sql}\n)", deadline)
        except SqlError as error:
            if error.number in _TIMEOUTS:
                waits = f"""SELECT 1 FROM information_schema.PROCESSLIST
                    WHERE ID = {other._thread} AND STATE LIKE 'Waiting for table%'"""
                return not self._own(waits, deadline)  # then it is in the queue too, not its cause
        return False

    def _set_backstop(self, request: Request) -> None:
        """MySQL times only SELECT. So a second session sleeps on the server, then ends this one."""
        if request.sql.startswith("KILL "):
            return
        reason = "the policy allows a single connection"
        if self.may_twin:
            try:
                early, self._early_twin = self._early_twin, None
                twin = early.result() if early else self.twin(request.watchdog + CANCEL_SECONDS)
            except OpsError as error:
                reason = error.message.rstrip(".")
            else:
                strikes = request.started + request.seconds + _BACKSTOP_SECONDS
                self._backstop = twin, strikes
                kill = f"KILL IF(SLEEP({strikes - monotonic():.3f}), 0, {self._thread})"
                with twin._translated(None):
                    twin._wire.send(COMMAND.COM_QUERY, kill.encode(), strikes)
                return
        self._doubt = f"Had opscli died, MySQL would not have timed this write out: {reason}."

    def _call_off_backstop(self, before: float) -> None:
        if self._backstop and self._backstop[1] < before:
            twin, self._backstop = self._backstop[0], None
            with closing(twin):
                self.end(twin)

    def commit(self, seconds: float) -> None:
        self._call_off_backstop(before=monotonic() + GRACE_SECONDS)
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
            with suppress(OSError, OpsError):
                self._call_off_backstop(before=math.inf)
                self._wire.send(_RESET_CONNECTION, b"", monotonic() + CANCEL_SECONDS)
                if not self._at_login:  # a reset undoes what init_connect set
                    return True
        self.close()
        return False

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()
        if self._backstop:
            self._backstop[0].close()
        if self._early_twin:
            self._early_twin.add_done_callback(_close_unused)
        if self.tunnel:
            self.tunnel.close()


def _close_unused(twin: Future[MysqlLink]) -> None:
    if not twin.exception():
        twin.result().close()


def _says_read_only(error: SqlError) -> bool:
    by_option = error.number == _PREVENTED_BY_OPTION and "read-only" in error.message
    return by_option or error.number in _READ_ONLY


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
