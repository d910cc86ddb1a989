"""Runs a write in one transaction, guards its row count, and reports what became of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from opscli.config.databases import Database, Engine
from opscli.db.connect import writer
from opscli.db.engines.link import TimedOut
from opscli.db.guard import Statement
from opscli.db.hidden import Mask
from opscli.db.lexer import tokenize
from opscli.db.read import Page, with_masked_errors
from opscli.db.session import UNCONFIRMED_ROLLBACK, Outcome, SqlError, WriteSession
from opscli.db.values import shown
from opscli.errors import Failed, Interrupted, OpsError, OutcomeUnknown, Refused
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result
from opscli.wording import counted, listed, shortened

if TYPE_CHECKING:
    from opscli.db.preview.binding import Binding
    from opscli.db.preview.catalog import Tables
    from opscli.db.tally import MysqlTally, Tally
    from opscli.db.undo.recorder import Recorder

_MOST_WARNINGS = 3
_ROW_VERBS = {"INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"}
# On MySQL and MariaDB anything else commits by itself or, as CALL, is free to.
_INSIDE_MYSQL_TRANSACTIONS = _ROW_VERBS | {"SELECT", "DO", "LOAD"}
_COUNTED_VERBS = _INSIDE_MYSQL_TRANSACTIONS | {"CALL", "COPY", "EXPLAIN"}


@dataclass(frozen=True)
class Write:
    database: Database
    engine: Engine
    statements: Sequence[Statement]
    masks: Sequence[Mask]
    expect_rows: int | None
    undo: bool
    # What a preview showed, where there was one: each statement's rows, and that undo will work.
    bindings: Sequence["Binding | None"] = ()
    promised_undo: bool = False

    @property
    def irreversible(self) -> bool:
        """Whether the engine runs it outside a transaction. Such a statement is always alone."""
        first = self.statements[0]
        if self.engine == "sqlite":
            return first.verb in ("VACUUM", "PRAGMA", "ATTACH", "DETACH")
        if self.engine != "postgresql":
            return first.verb not in _INSIDE_MYSQL_TRANSACTIONS
        words = {token.key for token in first.tokens}
        subject = {token.key for token in first.tokens[1:2]}
        return first.verb in ("VACUUM", "CLUSTER", "REINDEX", "CHECKPOINT") or (
            first.verb in ("CREATE", "ALTER", "DROP")
            and (
                "CONCURRENTLY" in words
                or bool(subject & {"DATABASE", "TABLESPACE", "SYSTEM", "SUBSCRIPTION"})
            )
        )

    @property
    def counts_rows(self) -> bool:
        return not self.irreversible and self.statements[0].verb in _COUNTED_VERBS

    def refusal(self, access: ReadAccess, affected: int, touched: int) -> Refused | None:
        most = access.policy.ceilings.write_rows
        if self.counts_rows and touched > most:
            beyond = ", counting cascades and triggers" if touched > affected else ""
            return Refused(
                "too_many_rows",
                f"The write touches at least {counted(touched, 'row')}{beyond}, "
                f"and the policy's write_rows allows {most:,}.",
                "Change the rows in smaller batches.",
                affected=affected,
            )
        if self.expect_rows is not None and affected != self.expect_rows:
            return Refused(
                "unexpected_rows",
                f"The write matches {counted(affected, 'row')}, "
                f"and --expect-rows is {self.expect_rows}.",
                "Run it with --dry-run to see which rows match now.",
                affected=affected,
            )
        return None

    def run(self, access: WriteAccess) -> Result:
        attempt = _Attempt(self, access)
        try:
            with writer(access, self.database, transaction=not self.irreversible) as session:
                return attempt.run(session)
        except KeyboardInterrupt:
            if attempt.result:
                return attempt.result
            if attempt.sent:
                raise
            raise _interrupted() from None


@dataclass
class _Attempt:
    write: Write
    access: WriteAccess
    sent: int = 0
    committing: bool = False
    affected: int = 0
    # Tables, written by the statements sent so far, that keep a change whatever follows.
    unprotected: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    page: Page | None = None
    recorder: "Recorder | None" = None
    result: Result | None = None

    def run(self, session: WriteSession) -> Result:
        try:
            data = self._apply(session)
            self.committing = True
            session.commit()
        except OutcomeUnknown:
            raise
        except (OpsError, KeyboardInterrupt) as error:
            if self.committing and isinstance(error, KeyboardInterrupt):
                raise
            return self._failed(session, error)
        for text in self.warnings[:_MOST_WARNINGS]:
            self.access.warn(f"The write is committed. The server warned: {shortened(text, 200)}")
        if self.page and self.page.truncated:
            self.access.warn("The write is committed. The rows that it returned were cut.")
        self.result = Result(
            {"affected": self.affected} | (self.page.data if self.page else {}) | data,
            listing="rows" if self.page else None,
            headline="Committed.",
            audit={"affected": self.affected},
        )
        return self.result

    def _apply(self, session: WriteSession) -> dict[str, Any]:
        # Imported here, since every read loads this module.
        from opscli.db.preview.catalog import Tables
        from opscli.db.tally import MysqlTally, Tally

        write, access, tables = self.write, self.access, Tables(session)
        self._check_quoting(session)
        most = access.policy.ceilings.write_rows
        tally: Tally | MysqlTally | None = None
        if write.counts_rows:
            mysql = session.dialect.mysql_family
            tally = MysqlTally(session, tables, most) if mysql else Tally(session)
        unprotected = [tally.non_transactional(each) if tally else [] for each in write.statements]
        if any(unprotected):
            self._check_beforehand(sorted(set().union(*unprotected)))
        if write.undo and write.statements[0].effect == "rows":
            from opscli.db.undo.recorder import Recorder

            self.recorder = Recorder(access, session, tables, write.statements)
        deadline = monotonic() + access.limits.timeout
        for index in range(len(write.statements)):
            with with_masked_errors(write.masks[index]):
                self._statement(session, tables, tally, index, deadline, unprotected[index])
        with with_masked_errors(write.masks[-1]):
            if session.engine == "postgresql" and not write.irreversible:
                # COMMIT has no timeout, so deferred triggers run now, and no cursor is kept.
                session.execute("SET CONSTRAINTS ALL IMMEDIATE")
                if not tally:
                    session.execute("CLOSE ALL")
            touched = tally.total(self.affected) if tally else self.affected
        if tally and any(map(_hides_its_count, write.statements)):
            self.affected = max(self.affected, touched)
        self._check(touched)
        data = {"touched": touched} if touched > self.affected else {}
        if not self.recorder:
            return data
        unseen = tally.unseen if tally else None
        return data | {"undo": self.recorder.save(unseen, promised=write.promised_undo)}

    def _statement(
        self,
        session: WriteSession,
        tables: "Tables",
        tally: "Tally | MysqlTally | None",
        index: int,
        deadline: float,
        unprotected: Sequence[str],
    ) -> None:
        from opscli.db.bound_rows import hold, stale

        write, most = self.write, self.access.policy.ceilings.write_rows
        statement, earlier = write.statements[index], self.affected
        if tally and not (write.bindings and all(write.bindings)):  # or the preview has counted
            self._check_ahead(session, tables, index)
        binding = write.bindings[index] if write.bindings else None
        proof = hold(tables, statement, binding) if binding else None
        if tally:
            tally.before(statement)
            if tally.cascaded > most:
                self._check(tally.cascaded + self.affected)
        self.unprotected += unprotected
        outcome = self._send(tally.apply if tally else session.apply, index, deadline)
        self._note(index, outcome)
        if tally:
            tally.after(statement, self.affected - earlier, outcome.changed)
        if proof and not proof(outcome):
            raise stale()
        if tally and self.affected > most:
            self._check(self.affected)

    def _check_ahead(self, session: WriteSession, tables: "Tables", index: int) -> None:
        from opscli.db.count_ahead import count_ahead

        write = self.write
        room = self.access.policy.ceilings.write_rows - self.affected
        own, cascaded = count_ahead(session, tables, write.statements[index], room)
        affected = self.affected + own
        if own + cascaded > room and (
            refusal := write.refusal(self.access, affected, affected + cascaded)
        ):
            raise refusal

    def _check_quoting(self, session: WriteSession) -> None:
        """The write account may have settings of its own, under which the text means more."""
        for statement in self.write.statements:
            tokens = tokenize(statement.sql, session.dialect)
            if [each[:2] for each in tokens] != [each[:2] for each in statement.tokens]:
                raise Refused(
                    "quoting_differs",
                    "The write account reads quotes in this statement unlike the read account.",
                    "Give both accounts one quoting mode, or pass the text with --param.",
                )

    def _check_beforehand(self, tables: Sequence[str]) -> None:
        """With no rollback to rely on, the count has to be right before anything is sent."""
        from opscli.db.preview import preview_write

        write = self.write
        count = preview_write(self.access, write.database, write.statements, undo=False).affected
        if count is None:
            raise Refused(
                "cannot_roll_back",
                f"{listed(tables)} cannot roll back, and the rows cannot be counted beforehand.",
                "Use a simpler statement, one at a time; --dry-run says what is in the way.",
            )
        if refusal := write.refusal(self.access, count, count):
            raise refusal

    def _check(self, touched: int) -> None:
        if refusal := self.write.refusal(self.access, self.affected, touched):
            raise refusal

    def _send(self, apply: Callable[..., Outcome], index: int, deadline: float) -> Outcome:
        timeout = self.access.limits.timeout
        left = min(deadline - monotonic(), timeout) if index else timeout
        if left <= 0:
            raise TimedOut.after(timeout, answered=True)
        self.sent += 1
        try:
            if self.recorder:
                return self.recorder.run(index, partial(apply, timeout=left))
            return apply(self.write.statements[index].sql, timeout=left)
        except TimedOut as error:
            raise TimedOut.after(timeout, answered=error.answered) from error
        except SqlError as error:
            if len(self.write.statements) > 1:
                error.details["statement"] = index + 1
            raise

    def _note(self, index: int, outcome: Outcome) -> None:
        if self.write.statements[index].effect == "rows":
            self.warnings += map(self.write.masks[index].message, outcome.warnings)
        if self.write.statements[index].verb in _ROW_VERBS or not outcome.columns:
            self.affected += outcome.affected
        if not outcome.columns:
            return
        limits, names = self.access.limits, [column.name for column in outcome.columns]
        self.page = self.page or Page(outcome.columns, limits.rows, limits.bytes)
        if names == self.page.names and not self.page.truncated:
            if notice := self.write.masks[index].notice(names):
                self.access.warn(notice)
            rows = self.write.masks[index].rows(names, outcome.rows[: limits.rows + 1])
            self.page.add(shown(outcome.columns, rows))
        self.page.truncated |= outcome.truncated or names != self.page.names

    def _failed(self, session: WriteSession, cause: OpsError | KeyboardInterrupt) -> Result:
        error = _interrupted() if isinstance(cause, KeyboardInterrupt) else cause
        whole = session.rollback()
        answered = isinstance(error, SqlError | Refused) or (
            isinstance(error, TimedOut) and error.answered
        )
        if self.sent and not answered and (self.write.irreversible or self.unprotected):
            reason = "It was interrupted." if error is not cause else error.message
            raise OutcomeUnknown(
                "write_unknown",
                f"{reason} It cannot be rolled back, and may have been applied in whole or part.",
                "Do not repeat it yet: look with `opscli db activity`, `db describe` or a SELECT.",
            ) from cause
        if self.recorder:
            self.recorder.discard()
        # After a deadlock the server has rolled back already, and warns no more.
        if not whole or (self.unprotected and self.affected):
            return self._partly_applied(error)
        if self.sent and error is cause and error.code != "read_only_server":
            fate = "It was rolled back" if session.rollback_confirmed else UNCONFIRMED_ROLLBACK
            if self.write.irreversible:
                fate = "What it had done by then, if anything, is not rolled back"
            error.message = f"{error.message.rstrip('.')}. {fate}."
        raise error

    def _partly_applied(self, error: OpsError) -> Result:
        tables = sorted(set(self.unprotected))
        data = {"affected": self.affected, "statements_sent": self.sent, "not_rolled_back": tables}
        failure = Failed(
            "partly_applied",
            f"{error.message.rstrip('.')}. The rollback left the changes to "
            f"{listed(tables) or 'a non-transactional table'} in place.",
            "SELECT the rows to see what was applied before you repeat anything.",
        )
        return Result(data, failure=failure, audit=data)


def _hides_its_count(statement: Statement) -> bool:
    """The server reports nothing for rows that a routine changes, or a part of a WITH."""
    tokens = statement.tokens
    return statement.verb not in _ROW_VERBS or any(
        first.key == "(" and verb.key in _ROW_VERBS and after.kind in ("word", "name")
        for first, verb, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
    )


def _interrupted() -> Interrupted:
    return Interrupted(
        "interrupted", "Interrupted before the commit; nothing changed.", "Run it again."
    )
