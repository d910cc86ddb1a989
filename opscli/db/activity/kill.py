"""`db kill`: cancels a statement or ends a session, if it is still the one that was shown."""

import hashlib
import time
from dataclasses import dataclass, replace
from typing import Any

from opscli.config.databases import Database
from opscli.db.activity import mysql, postgresql
from opscli.db.activity.report import blocked_through, described, look
from opscli.db.activity.snapshot import Client, Snapshot, require_server
from opscli.db.activity.statements import shown_statement
from opscli.db.connect import place_of, reader, writer
from opscli.db.session import Session, SqlError, WriteSession, account_of
from opscli.errors import Failed, Invalid, OpsError, OutcomeUnknown, Refused
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Explanation, Plan, Result, Step, WritePlan
from opscli.wording import counted

_CONFIRM_SECONDS = 5.0
_POLL_SECONDS = 0.05
_GONE = ("1094", "1957")
_NOT_PERMITTED = ("1095", "1227", "1979", "42501")


@dataclass(frozen=True)
class _Victim:
    client: Client
    server: str
    fingerprint: str
    shown: dict[str, Any]


@dataclass(frozen=True)
class _Kill:
    database: Database
    number: int
    terminate: bool
    expected: str | None

    def plan(self, access: ReadAccess) -> WritePlan:
        name = self.database.name
        action = "End session" if self.terminate else "Cancel the statement of session"
        return WritePlan(
            steps=[Step(f"{action} {self.number} on {name}", name, "write")],
            because=f"this {'ends a session' if self.terminate else 'cancels a statement'}",
            run=self._run,
            preview=lambda: self._preview(access),
            explain=lambda: self._explain(self._find(access)),
        )

    def _preview(self, access: ReadAccess) -> WritePlan:
        victim = self._find(access)
        pinned = replace(self, expected=victim.fingerprint).plan(access)
        [step] = pinned.steps
        return replace(
            pinned,
            # Its state and statement may move on within the transaction that is to be ended.
            steps=[replace(step, summary=f"{step.summary}: {_login(victim)}")],
            state={"victim": victim.fingerprint},
            pins={"victim": victim.fingerprint},
            details={"victim": victim.shown},
            preview=None,
            explain=lambda: self._explain(victim),
        )

    def _explain(self, victim: _Victim) -> Explanation:
        effect = (
            "Its connection is closed, its transaction is rolled back and its locks are released."
            if self.terminate
            else "Its statement fails, and its connection stays open."
        )
        sentences = [
            f"Session {self.number} on {self.database.name} is {_who(victim)}.",
            f"It blocks {counted(victim.shown['blocks'], 'session')}.",
            effect,
        ]
        return Explanation(sentences, [self.database.name])

    def _find(self, access: ReadAccess) -> _Victim:
        require_server(self.database, "sessions")
        with reader(access, self.database) as session:
            server, snapshot = _server_mark(session), look(session)
        client = snapshot.clients.get(self.number)
        if client is None or client.state == "unknown":
            raise self._missing(access, snapshot)
        fingerprint = self._fingerprint(access, server, client)
        if self.expected not in (None, fingerprint):
            raise self._changed(access, "is no longer doing what was shown")
        if client.state == "prepared transaction":
            raise Refused(
                "not_a_session",
                f"{self.number} stands for a prepared transaction, which has no session.",
                "Its owner must commit it or roll it back: ROLLBACK PREPARED, or XA ROLLBACK.",
            )
        if not self.terminate and client.state.startswith("idle"):
            raise Refused(
                "nothing_to_cancel",
                f"Session {self.number} is {client.state}: cancelling would release nothing. "
                "--terminate ends the session and rolls back its transaction.",
                f"opscli db kill {place_of(access, self.database)} "
                f"--terminate --dry-run {self.number}",
            )
        blocks = len(blocked_through(snapshot.clients, self.number))
        return _Victim(client, server, fingerprint, described(access, client, blocks))

    def _fingerprint(self, access: ReadAccess, server: str, client: Client) -> str:
        """A pool lends one connection to many requests, so the work is part of who it is."""
        # Redacted, or the hash would confirm guesses at a hidden literal.
        statement = client.statement_mark or shown_statement(access, client.statement)
        work = (self.terminate and client.transaction_mark) or statement
        marks = (server, client.id, client.connection_mark, work)
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]

    def _missing(self, access: ReadAccess, snapshot: Snapshot) -> OpsError:
        if gap := next((gap for gap in snapshot.gaps if gap.hides_blocking), None):
            return Refused(
                "session_not_visible",
                f"Session {self.number} is gone, or hidden: this account cannot see {gap.what}.",
                gap.mend,
            )
        if self.expected:
            return self._changed(access, "has ended")
        message = f"There is no session {self.number} on {self.database.name}."
        return Invalid("unknown_session", message, self._look_again(access))

    def _changed(self, access: ReadAccess, how: str) -> Refused:
        message = f"Session {self.number} {how}. Nothing was killed."
        return Refused("victim_changed", message, self._look_again(access))

    def _look_again(self, access: ReadAccess) -> str:
        return f"opscli db activity {place_of(access, self.database)}"

    def _run(self, access: WriteAccess) -> Result:
        require_server(self.database, "sessions")
        with writer(access, self.database, transaction=False) as session:
            server = _server_mark(session)
            # Last of all, so that as little as possible lies between this look and the signal.
            victim = self._find(access)
            if server != victim.server:
                raise Refused(
                    "different_server",
                    "Two connections reached different servers, where one id means two sessions.",
                    "Point the database's url at one server, not at a load balancer.",
                )
            self._signal(access, session, victim.client)
        stopped = self._confirm(access, victim)
        done = "terminated" if self.terminate else "cancelled"
        return Result(
            {"session": self.number, "action": done, "stopped": stopped, "victim": victim.shown},
            headline=f"Session {self.number}: {done if stopped else 'signalled'}",
            audit={"session": self.number, "account": victim.client.user, "stopped": stopped},
        )

    def _signal(self, access: WriteAccess, session: WriteSession, client: Client) -> None:
        try:
            if session.engine == "postgresql":
                function = "pg_terminate_backend" if self.terminate else "pg_cancel_backend"
                if not session.fetch(f"SELECT {function}({self.number})")[0][0]:
                    raise self._changed(access, "has ended, or is part of the server")
            elif self.terminate:
                session.execute(f"KILL CONNECTION {self.number}")
            elif session.engine == "mariadb":  # it can name the statement, which leaves no race
                session.execute(f"KILL QUERY ID {client.statement_mark}")
            else:
                session.execute(f"KILL QUERY {self.number}")
        except SqlError as error:
            if error.number in _GONE:
                raise self._changed(access, "has finished") from error
            if error.number in _NOT_PERMITTED:
                message = f"{error.message.rstrip('.')}. Nothing was killed."
                raise Failed("kill_denied", message, _grant(session)) from error
            raise
        except Refused:
            raise
        except OpsError as error:
            message = f"The server may or may not have got the signal. {error.message}"
            raise OutcomeUnknown("outcome_unknown", message, self._look_again(access)) from error

    def _confirm(self, access: ReadAccess, victim: _Victim) -> bool:
        """A signal is only a request, and a large rollback takes a while."""
        deadline = time.monotonic() + min(access.limits.timeout, _CONFIRM_SECONDS)
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            try:
                with reader(access, self.database) as session:
                    now = look(session).clients.get(self.number)
            except OpsError:
                break
            if now is None or now.connection_mark != victim.client.connection_mark:
                return True
            moved_on = self._fingerprint(access, victim.server, now) != victim.fingerprint
            if not self.terminate and (moved_on or now.state.startswith("idle")):
                if now.transaction_mark and now.transaction_mark == victim.client.transaction_mark:
                    access.warn("Its transaction is still open, with its locks. See --terminate.")
                return True
        access.warn(f"It was signalled, but not seen to stop. Check: {self._look_again(access)}")
        return False


def plan_kill(
    access: ReadAccess, db: str | None, session: int, terminate: bool, victim: str | None
) -> Plan:
    return _Kill(access.env.database(db), session, terminate, victim).plan(access)


def _server_mark(session: Session) -> str:
    sql = postgresql.SERVER_MARK if session.engine == "postgresql" else mysql.server_mark(session)
    return str(session.fetch(sql)[0][0])


def _login(victim: _Victim) -> str:
    user, client = victim.shown["user"], victim.shown["client"]
    return f"{user} from {client}" if client else str(user)


def _who(victim: _Victim) -> str:
    shown = victim.shown
    statement = f", statement: {shown['statement']}" if shown["statement"] else ""
    return f"{_login(victim)}, {shown['state']}{statement}"


def _grant(session: Session) -> str:
    account = account_of(session)
    if session.engine == "postgresql":
        if session.fetch("SELECT pg_has_role('pg_signal_backend', 'USAGE')")[0][0]:
            return "A superuser's session takes a superuser."
        return f"GRANT pg_signal_backend TO {account}"
    if session.engine == "mariadb":
        return f"GRANT CONNECTION ADMIN ON *.* TO {account}"
    # An administrator's session takes SYSTEM_USER as well.
    held = any("CONNECTION_ADMIN" in line for (line,) in session.fetch("SHOW GRANTS"))
    return f"GRANT {'SYSTEM_USER' if held else 'CONNECTION_ADMIN'} ON *.* TO {account}"
