"""PostgreSQL, directly or behind a pooler. Every setting is local to the transaction."""

import math
import os
import re
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, Self

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo
from psycopg.pq import PollingStatus, TransactionStatus
from psycopg.pq.abc import PGconn

from opscli.db.engines.link import (
    CANCEL_SECONDS,
    DRAIN_SECONDS,
    SILENCE_SECONDS,
    LockWait,
    Login,
    Mode,
    Request,
    TimedOut,
    connection_lost,
    login_refused,
    read_only_server,
    tls_refused,
    unreachable,
)
from opscli.db.engines.postgresql_wire import Wire, wait
from opscli.db.lexer import Dialect, tokenize
from opscli.db.session import Row, SqlError, Stream
from opscli.errors import OpsError

if TYPE_CHECKING:
    from opscli.hosts.tunnel import Tunnel

_CANCELLED, _LOCK_NOT_AVAILABLE, _READ_ONLY = "57014", "55P03", "25006"
_NO_FILE = "/dev/null/none"  # in place of libpq's defaults under ~/.pgpass and ~/.postgresql
_BEGIN = {"read": "BEGIN READ ONLY", "write": "BEGIN", "autocommit": "BEGIN"}
# ALTER ROLE and ALTER DATABASE reach only the sessions that begin afterwards.
_ROLE_SETTINGS = "ARRAY(SELECT s::text FROM pg_catalog.pg_db_role_setting s)::text"
# A CPU-bound query outlives a killed client unless the server looks. Windows servers cannot.
_WATCH_CLIENT = """, CASE WHEN pg_catalog.version() OPERATOR(pg_catalog.!~*) 'visual c|msvc|mingw'
    THEN pg_catalog.set_config('client_connection_check_interval', '250', true) END"""

_SERVER = "pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())::text"
_SETTINGS = f"""SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3;
    SET LOCAL gin_fuzzy_search_limit = 0;
    SET LOCAL idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s';"""
# Its waiters alone are asked who blocks them, since that is costly.
_QUEUED = """
    SELECT 1 FROM pg_catalog.pg_locks WHERE CASE WHEN NOT granted AND locktype = 'relation'
        THEN {process} = ANY (pg_catalog.pg_blocking_pids(pid)) END AND {identity} = '{server}'"""


class PostgresqlLink:
    dialect: Dialect
    schema: str | None
    account: object
    server = ""
    lock_wait: float | None = None
    may_twin = False

    def __init__(self, login: Login, tunnel: "Tunnel | None", deadline: float) -> None:
        self._login, self.tunnel = login, tunnel
        self._pq = _connect(login, tunnel, deadline)
        self._wire = Wire(self._pq)
        self._open = True
        self._pooled = True
        self._mode: Mode = "read"
        self._seconds = 0.0
        self._process = 0
        self._lifted = False
        self._unread: Iterator[list[Row]] = iter(())

    @cached_property
    def _driver(self) -> Any:
        connection = psycopg.Connection(self._pq)
        connection._autocommit, connection.prepare_threshold = True, None
        return connection

    @property
    def descriptor(self) -> int | None:
        return self._wire.descriptor if self._open else None

    @property
    def _unchecked_text(self) -> bool:
        return self._pq.parameter_status(b"server_encoding") == b"SQL_ASCII"

    @property
    def raw(self) -> Any:
        self._resume(self._seconds, monotonic() + CANCEL_SECONDS)
        if self._unchecked_text:  # the driver would give bytes for all text
            self._own("SET LOCAL client_encoding = UTF8", monotonic() + CANCEL_SECONDS)
        return self._driver

    def begin(self, mode: Mode, seconds: float, deadline: float) -> None:
        if self._wire.busy:
            self._wire.deadline = deadline
            with self._translated(None):
                self._wire.reply()  # to the reset that ended the last session
        self._mode, self._seconds, self._lifted = mode, seconds, False
        version = self._pq.server_version
        settings = f"{_SETTINGS} SET LOCAL statement_timeout = {_milliseconds(seconds)};"
        if version >= 120000:  # a statement's timeout does not end a wait to send rows
            settings += f"SET LOCAL tcp_user_timeout = '{SILENCE_SECONDS}s';"
        if self.lock_wait is not None:
            settings += f"SET LOCAL lock_timeout = {_milliseconds(self.lock_wait)};"
        if mode == "read" and self._unchecked_text:
            settings += "SET LOCAL client_encoding = SQL_ASCII;"  # or a stray byte is an error
        # The SELECT also takes the first snapshot, after which READ ONLY cannot be lifted.
        quoting, schema, process, server, *account = self._own(
            f"""{_BEGIN[mode]}; {settings}
            SELECT pg_catalog.current_setting('standard_conforming_strings'),
                pg_catalog.current_schema(), pg_catalog.pg_backend_pid(), {_SERVER},
                {_ROLE_SETTINGS}, pg_catalog.pg_is_in_recovery()
            {_WATCH_CLIENT if version >= 140000 else ""}""",
            deadline,
        )[0]
        self.dialect = Dialect.of("postgresql", version, str(quoting))
        self.schema = None if schema is None else str(schema)
        self.server, self.account, self._process = str(server), account, int(str(process))
        self._pooled = self._process != self._pq.backend_pid  # a pooler makes up its own number
        if mode == "autocommit":
            self._own("ROLLBACK", deadline)

    def _resume(self, seconds: float, deadline: float) -> None:
        """No read runs outside a read-only transaction, even after an error has ended the last."""
        if self._mode == "read" and self._pq.transaction_status != TransactionStatus.INTRANS:
            self._own("ROLLBACK", deadline)
            self.begin("read", seconds, deadline)
        if self._lifted:
            self._own("ROLLBACK TO SAVEPOINT opscli_settings", deadline)
            self._lifted = False
        if seconds != self._seconds:
            self._own(f"SET LOCAL statement_timeout = {_milliseconds(seconds)}", deadline)
            self._seconds = seconds

    def _limit_session(self, request: Request) -> None:
        """Outside a transaction, only the session can carry a statement's limits."""
        lock_wait = 0
        if self.lock_wait is not None and not _queues_no_one(request.sql, self.dialect):
            lock_wait = _milliseconds(self.lock_wait)
        limits = f"""SELECT pg_catalog.set_config('lock_timeout', '{lock_wait}', false),
            pg_catalog.set_config('statement_timeout', '{_milliseconds(request.seconds)}', false)
            {_WATCH_CLIENT.replace("true", "false") if self.dialect.version >= 140000 else ""}"""
        if not self._pooled:
            self._own(limits, request.watchdog)
        elif request.changes:
            self._wire.pin()
            for sql in ("BEGIN", limits, "COMMIT"):
                self._own(sql, request.watchdog)

    def _own(self, sql: str, deadline: float) -> list[Row]:
        with self._translated(None):
            self._wire.send(sql, deadline, several=True)
            return [row for batch in self._wire.reply().batches for row in batch]

    def run(self, request: Request) -> Stream:
        self._unread = iter(())
        if self._mode == "autocommit":
            self._limit_session(request)
        else:
            self._resume(request.seconds, request.watchdog)
        if request.lifted:
            lifting = "".join(f"; SET LOCAL {name} TO DEFAULT" for name in request.lifted)
            self._own(f"SAVEPOINT opscli_settings{lifting}", request.watchdog)
            self._lifted = True
        with self._translated(request):
            self._wire.send(request.sql, request.watchdog)
            self._wire.row_bytes = request.row_bytes
            stream = self._wire.reply()
        self._unread = stream.batches
        stream.batches = self._watched(stream.batches, request)
        return stream

    def _watched(self, batches: Iterator[list[Row]], request: Request) -> Iterator[list[Row]]:
        with self._translated(request):
            # Not `yield from`, which would close the batches that `settle` may yet drain.
            for batch in batches:  # noqa: UP028
                yield batch

    @contextmanager
    def _translated(self, request: Request | None) -> Iterator[None]:
        try:
            yield
        except SqlError as error:
            if request and error.number == _CANCELLED and request.expired:
                raise TimedOut.after(request.seconds, answered=True) from error
            if error.number == _LOCK_NOT_AVAILABLE and self.lock_wait is not None:
                raise LockWait(self.lock_wait, request.sql if request else "") from error
            if error.number == _READ_ONLY and self._mode != "read":
                raise read_only_server(self._login) from error
            raise
        except (OSError, psycopg.Error) as error:
            if request and isinstance(error, TimeoutError):
                raise TimedOut.after(request.seconds) from error
            self.close()
            raise connection_lost(self._login) from error

    def settle(self) -> None:
        if self._wire.busy and self._open:
            self._wire.deadline = monotonic() + DRAIN_SECONDS
            with suppress(OpsError, OSError, psycopg.Error):
                for _ in self._unread:
                    pass
        if self._wire.busy and self._open:
            # If this fails, the closed socket and the server's own timeout still end it.
            with suppress(OSError, psycopg.Error):
                cancel = self._pq.cancel_conn()
                cancel.start()
                _poll(cancel.poll, lambda: cancel.socket, monotonic() + CANCEL_SECONDS)
            self.close()

    def doubt(self) -> None:
        pass

    def ping(self) -> None:
        if not self._wire.pinned:
            self._own("", monotonic() + SILENCE_SECONDS)

    def twin(self, deadline: float) -> Self:
        twin = type(self)(self._login, self.tunnel, deadline)
        twin.tunnel = None  # it is only borrowed
        return twin

    def _queue_behind(self, other: Self) -> str:
        return _QUEUED.format(process=other._process, identity=_SERVER, server=other.server)

    def sees_queue_behind(self, other: Self, sql: str, seconds: float) -> bool:
        if not self._own(self._queue_behind(other), monotonic() + SILENCE_SECONDS):
            return False
        sleep(seconds)
        return bool(self._own(self._queue_behind(other), monotonic() + SILENCE_SECONDS))

    def end(self, other: Self) -> None:
        # Behind a pooler, a process that has finished the read soon serves someone else.
        self._own(
            f"""SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity
            WHERE pid = {other._process} AND application_name = 'opscli'
                AND EXISTS ({self._queue_behind(other)})""",
            monotonic() + SILENCE_SECONDS,
        )

    def commit(self, seconds: float) -> None:
        if self._mode == "write" or self._wire.pinned:
            self._own("COMMIT", monotonic() + seconds + CANCEL_SECONDS)
            if self._wire.tag != b"COMMIT":
                raise SqlError.of("25P02", "The transaction had failed, and was rolled back.")

    def rollback(self) -> bool:
        if self._wire.pinned:
            self.close()
        elif self._pq.transaction_status != TransactionStatus.IDLE:
            self._own("ROLLBACK", monotonic() + CANCEL_SECONDS)
        return True

    def reset(self) -> bool:
        if self._open and not (self._wire.busy or self._wire.pinned):
            with suppress(OpsError), self._translated(None):
                self.rollback()
                # Behind a pooler this would land in some other client's session. Its answer is
                # read by the next `begin`, to save a wait.
                if not self._pooled:
                    self._wire.send("DISCARD ALL", monotonic() + CANCEL_SECONDS, several=True)
                return True
        self.close()
        return False

    def close(self) -> None:
        if self._open:
            self._open = False
            self._wire.close()
        if self.tunnel:
            self.tunnel.close()


def _milliseconds(seconds: float) -> int:
    return min(max(math.ceil(seconds * 1000), 1), 2**31 - 1)  # 0 would mean no limit


def _queues_no_one(sql: str, dialect: Dialect) -> bool:
    """A concurrent index build waits for old transactions, and giving up leaves it invalid."""
    words = [token.key for token in tokenize(sql, dialect)]
    return words[0] in ("CREATE", "DROP", "REINDEX") and "CONCURRENTLY" in words


def _poll(step: Callable[[], int], descriptor: Callable[[], int], deadline: float) -> bool:
    state: int = PollingStatus.WRITING
    while state in (PollingStatus.READING, PollingStatus.WRITING):
        events = select.POLLIN if state == PollingStatus.READING else select.POLLOUT
        wait(descriptor(), events, deadline)
        state = step()
    return state == PollingStatus.OK


def _connect(login: Login, tunnel: "Tunnel | None", deadline: float) -> PGconn:
    # libpq reads the C environment, and no argument turns off PGSERVICE or PGTZ. `os.environ`
    # keeps its own copy, so `env:PGPASSWORD` and child processes still see them.
    for name in os.environ:
        if name.startswith("PG"):
            os.unsetenv(name)
    address = login.address
    options = make_conninfo(
        host=address.socket or address.host,  # the name that the certificate must bear
        hostaddr="127.0.0.1" if tunnel else None,
        port=tunnel.local_port(deadline - monotonic()) if tunnel else address.port,
        dbname=address.database or address.user,
        user=login.user,
        password=login.password,
        passfile=_NO_FILE,
        sslmode="disable" if login.tls == "off" else login.tls,
        sslrootcert=_authorities(login),
        sslcrl=_NO_FILE,
        sslcertmode="disable",
        gssencmode="disable",
        client_encoding="UTF8",
        application_name="opscli",
    )
    connection = pq.PGconn.connect_start(options.encode())
    try:
        with suppress(psycopg.Error):  # a connection that has failed has no socket
            if _poll(connection.connect_poll, lambda: connection.socket, deadline):
                connection.nonblocking = 1
                return connection
        raise _connect_error(login, connection.error_message.decode(errors="replace"))
    except BaseException as error:
        connection.finish()
        if isinstance(error, TimeoutError):
            raise unreachable(login, "timed out") from error
        raise


def _authorities(login: Login) -> str:
    if login.ca or login.tls != "verify-full":
        return str(login.ca or _NO_FILE)
    import ssl

    # The OpenSSL inside psycopg's wheel does not know where this system keeps its authorities.
    return ssl.get_default_verify_paths().cafile or "system"


def _connect_error(login: Login, text: str) -> OpsError:
    """libpq gives no code for a failed login, only its text."""
    reason = (
        text.strip().rpartition("failed: ")[2].partition("\n")[0].removeprefix("FATAL:").strip()
    )
    if re.search(
        r"password|authentication|pg_hba|role \"|no such user|permission denied for", text
    ):
        return login_refused(login, reason)
    if re.search(r"certificate|does not support SSL|SSL error", text):
        return tls_refused(login, reason)
    busy = re.search(r"too many|slots are reserved|starting up|no more connections", text)
    return unreachable(login, reason, busy=bool(busy))
