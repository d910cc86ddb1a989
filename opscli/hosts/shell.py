"""Running a command on a host, and opening a TCP stream from it."""

import os
import socket
import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from opscli.config.hosts import Host
from opscli.errors import (
    Interrupted,
    LimitReached,
    OpsError,
    OutcomeUnknown,
    Refused,
    Unreachable,
)
from opscli.hosts import secret_files, wrapper
from opscli.hosts.capture import Capture
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.deadline import Deadline
from opscli.hosts.link import Forwarder, Link, Session
from opscli.hosts.local import LocalLink
from opscli.hosts.piped import piped
from opscli.hosts.templates import fill, fill_script, variables_of
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.foreign_text import Edge, redact_foreign
from opscli.safety.programs import Programs, Use

OUTPUT_BYTES = 256 * 1024
_CUT_SHORT = 141  # what `| head` would have made of it
_TIMED_OUT = 124  # as from `timeout`
_THIS_MACHINE = Host(name="this machine", local=True)


def shell_for(access: ReadAccess, host: Host | None) -> "Shell":
    """Cheap, and connects to nothing yet. With no host, this machine: a check with no role."""
    access.require_read()
    if host and host.local and access.caller.separate_account:
        raise Refused(
            "local_host_refused",
            f"{host.name} is local, so its commands would run as the broker's own account.",
            'Reach that machine over SSH as another account: ssh = "user@localhost".',
        )
    return Shell(access, host or _THIS_MACHINE)


@dataclass(frozen=True)
class Shell:
    """Safe to use from many threads. All shells of one host in one call share a connection."""

    access: ReadAccess
    host: Host

    def declared(
        self,
        text: str,
        where: str = "",
        *,
        use: Use = "read",
        cwd: str = "",
        **more: str | int,
    ) -> str:
        """Shell text from the inventory, as a `script` to run at once on this host.

        Its placeholders are filled and, on this machine, the project's programs are the trusted
        ones. `cwd` is where it will run, if not in the project.
        """
        owner = f"{where} on {self.host.name}" if where else self.host.name
        variables = variables_of(self.host, **more)
        if self.host.local:
            programs = Programs(
                self.access.project,
                use=use,
                fill=lambda word: fill(word, variables, owner),
            )
            text = programs.command(text, cwd) if cwd else programs.script(text)
        return fill_script(text, variables, owner)

    def run(
        self,
        command: HostCommand,
        timeout: float | None = None,
        max_bytes: int = OUTPUT_BYTES,
        *,
        stop_when_full: bool = False,
        partial: bool = False,
    ) -> Output:
        """Any exit status is an Output. `timeout`, by default the call's, includes connecting.

        `max_bytes` caps each stream; `stop_when_full` ends a read as soon as one is cut. At the
        deadline the command is killed, unless it streams its stdin; with `partial`, a read then
        gives its output so far, truncated and with status 124. Raises:

        Unreachable, BadCredentials  it never started, or a read's connection was lost
        LimitReached                 a read timed out
        OutcomeUnknown               a write was sent, then timed out (`write_timeout`), lost its
                                     connection (`connection_lost`) or, in a fan-out, was
                                     interrupted (`interrupted`). In the last two it runs on.

        An error's `details["output"]` is the end of what the command had printed.
        """
        command = command.current()
        if command.effect == "write" and not isinstance(self.access, WriteAccess):
            raise Refused(
                "write_required",
                f"A command that changes {self.host.name} cannot run as part of a read.",
                "Put --write first.",
            )
        deadline = Deadline(self.access.limits.timeout if timeout is None else timeout)
        self.access.display.debug("run", host=self.host.name, effect=command.effect)
        # A kept connection may have died unnoticed. Nothing has been sent, so this is no retry.
        last = False
        while True:
            run = _Run(self, command, deadline, max_bytes, stop_when_full)
            link = self._link(deadline)
            try:
                with closing(link.start(wrapper.opening(run.marker), deadline)) as session:
                    return run.through(session, partial)
            except (OSError, EOFError) as error:
                if last or link.alive:
                    raise run.not_started(error) from error
            last = True

    def connect(self, address: str, port: int, timeout: float | None = None) -> socket.socket:
        """A stream to `address` as this host sees it. A real socket: `ssl` can wrap it.

        The caller closes it. Its timeout is what is left of `timeout`. Raises Unreachable
        (`connect_failed`) or LimitReached for the address, and any other code for the host.
        """
        deadline = Deadline(self.access.limits.timeout if timeout is None else timeout)
        link = self._link(deadline)
        try:
            stream = link.connect(address, port, deadline)
        except Unreachable as error:
            if error.code != "forwarding_refused":
                raise
            stream = piped(link, self.host.name, address, port, deadline)
        stream.settimeout(max(deadline.left, 0.001))
        return stream

    def reach(self, deadline: Deadline) -> None:
        """Logs in, and runs nothing. Raises Unreachable or BadCredentials."""
        self._link(deadline)

    def forwarder(self, deadline: Deadline) -> Forwarder:
        """For streams that outlive this call. The caller closes it."""
        return Forwarder(self._link(deadline))

    def _link(self, deadline: Deadline) -> Link:
        if not self.host.ssh:
            return LocalLink(self.access.project.root, self.access.caller.environ)
        from opscli.hosts.ssh.links import link_to

        return link_to(self.access, self.host.name, self.host.ssh, deadline)


class _Run:
    def __init__(
        self, shell: Shell, command: HostCommand, deadline: Deadline, most: int, stop: bool
    ) -> None:
        self.marker = f"opscli{os.urandom(12).hex()}"
        self._files = secret_files.secret_files(shell.access, shell.host)
        self._line = wrapper.line(command, self.marker, self._files)
        self._name = shell.host.name
        self._access = shell.access
        self._most = most
        self._command = command
        self._writes = command.effect == "write"
        self._deadline = deadline
        self._stop_when_full = stop and not self._writes
        preface_bytes = len(self._files) * (secret_files.FILE_BYTES + 2)
        self._stdout = Capture(self.marker, most, command.keep, preface_bytes)
        self._stderr = Capture(self.marker, most, command.keep)
        self._input_error: BaseException | None = None

    def through(self, session: Session, partial: bool) -> Output:
        """Raises OSError or EOFError only if the command cannot have changed anything."""

        def receive(seconds: float) -> bool:
            stdout, stderr = session.receive(seconds)
            self._stdout.feed(stdout)
            self._stderr.feed(stderr)
            return self._stdout.began

        def ended(seconds: float) -> bool:
            receive(seconds)
            if self._input_error:
                raise self._input_error
            both = self._stdout.ending is not None and self._stderr.ending is not None
            return both or (self._stop_when_full and self._truncated)

        # A write is sent only to a shell that has answered, so a dead link leaves no doubt.
        if self._writes and not self._deadline.wait(receive):
            raise TimeoutError
        threading.Thread(target=self._feed, args=(session,), daemon=True).start()
        try:
            finished = self._deadline.wait(ended)
        except (OSError, EOFError) as error:
            if not self._stdout.began:
                raise
            if not self._stdout.ending:
                raise self._cut_off("connection_lost", "lost its connection or shell") from error
            finished = True
        except Interrupted as error:
            raise (
                self._cut_off("interrupted", "was interrupted") if self._writes else error
            ) from None
        if finished or self._stdout.ending:
            return self._output(int(self._stdout.ending or _CUT_SHORT))
        if not self._stdout.began:
            raise TimeoutError
        if partial and not self._writes:
            return replace(self._output(_TIMED_OUT), truncated=True)
        if self._writes and not wrapper.streams_input(self._command):
            self._stop(session)
        raise self._cut_off("timeout", f"did not end within {self._deadline.length}")

    def _feed(self, session: Session) -> None:
        def sent(data: bytes) -> bool:
            try:
                session.send(data)
            except (OSError, EOFError, ValueError):
                return False  # the command ended early, or the link did: `through` finds out
            return True

        if not sent(self._line) or not wrapper.streams_input(self._command):
            return
        stdin = self._command.stdin
        chunks: Iterable[bytes] = [stdin] if isinstance(stdin, bytes) else stdin
        try:
            if all(map(sent, chunks)):
                with suppress(OSError, EOFError):
                    session.end_input()
        except BaseException as error:
            self._input_error = error

    def _stop(self, session: Session) -> None:
        """Waits for the session's end, so that a caller's next step does not race the command."""
        dying = Deadline(2)
        with suppress(OSError, EOFError, Interrupted):
            session.send(wrapper.STOP)
            while seconds := dying.glance():
                session.receive(seconds)

    @property
    def _truncated(self) -> bool:
        return self._stdout.truncated or self._stderr.truncated

    def _output(self, status: int) -> Output:
        stdout, stderr = self._stdout.text(), self._stderr.text()
        contents = self._stdout.preface.decode(errors="replace").split("\0")
        for content in filter(None, contents):
            secret_files.learn(self._access, content)
        files = zip(self._files, contents, strict=False)
        unread = tuple(path for path, content in files if content == wrapper.UNREADABLE)
        output = Output(status, stdout, stderr, self._truncated, self._redact, unread)
        return self._command.sift(output) if self._command.sift else output

    def _redact(self, text: str) -> str:
        edge: Edge = "end" if self._command.keep == "head" else "start"
        full = self._truncated and len(text.encode()) >= self._most
        # Ending a read because one stream is full also cuts the other.
        stopped = self._stop_when_full and self._stdout.ending is None and text[-1:] != "\n"
        cut = edge if full else "end" if stopped else None
        return redact_foreign(text, self._access.secrets, cut)

    def _printed(self) -> str:
        # Cut with care, since the caller may yet learn of more secrets.
        printed = self._output(_CUT_SHORT).tail(most=OUTPUT_BYTES)
        return redact_foreign(printed[-1000:], cut="start") if len(printed) > 1000 else printed

    def _cut_off(self, code: str, what: str) -> OpsError:
        message, output = f"The command on {self._name} {what}.", self._printed()
        if self._writes:
            return OutcomeUnknown(
                "write_timeout" if code == "timeout" else code,
                f"{message} It may have done all, part or none of its work.",
                f"Look at {self._name} before you run it again.",
                output=output,
            )
        if code == "timeout":
            return LimitReached(code, message, "Raise --timeout.", output=output)
        return Unreachable(code, message, "Run it again.", output=output)

    def not_started(self, error: Exception) -> Unreachable:
        if isinstance(error, TimeoutError):
            reason = f"no answer within {self._deadline.length}"
        else:
            reason = " ".join(self._printed().split()) or str(error) or "the session ended"
        return Unreachable(
            "host_unreachable",
            f"No shell started on {self._name}: {reason.rstrip('.')}.",
            "Check that the host is up, and that the account can run `sh`.",
        )
