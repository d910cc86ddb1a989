"""Has a team server run a call, and lends it the caller's streams, terminal and named files."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import PurePosixPath
from typing import Any

from opscli.broker import frames, wire
from opscli.broker.address import PRESENTATION
from opscli.broker.errands import store_export
from opscli.broker.failures import failure_fields, failure_from
from opscli.broker.frames import Call
from opscli.caller import Caller
from opscli.errors import (
    BadCredentials,
    Failed,
    Interrupted,
    Invalid,
    OpsError,
    OutcomeUnknown,
    Unreachable,
)
from opscli.output.formats import width_of, write_bytes
from opscli.remote.link import Link
from opscli.safety.limits import STATEMENT_BYTES
from opscli.units import Size

# A server that is stuck cannot answer Ctrl-C, so the third one hangs up.
_MOST_INTERRUPTS = 3
# What `doctor` reads. Any other file must be named on the command line.
_AGENT_SETTINGS = (".agents", ".claude", ".codex", ".cursor", ".mcp.json", ".vscode")


def call_server(server: str, argv: Sequence[str], caller: Caller) -> int:
    """The call's exit code. Raises an OpsError if the server gave none."""
    relay = _Relay(server, argv, caller)
    with closing(relay.link):
        try:
            relay.link.open()
            return relay.attend()
        except KeyboardInterrupt:
            if relay.link.may_have_written:
                raise relay.link.lost() from None
            raise Interrupted(
                "interrupted", "Interrupted. Nothing changed.", "Run it again."
            ) from None


class _Relay:
    def __init__(self, server: str, argv: Sequence[str], caller: Caller) -> None:
        self._argv = argv
        self._caller = caller
        self._stdin: str | OpsError | None = None
        self._wrote = False
        self._output_error: OSError | None = None
        self._stop_at: float | None = None
        variables = {os.fsencode(key): os.fsencode(value) for key, value in caller.environ.items()}
        stdin, stdout, stderr = (
            width_of(each) if each.isatty() else 0
            for each in (caller.stdin, caller.stdout, caller.stderr)
        )
        over_mcp = caller.interface == "mcp"
        call = Call(
            argv=[word.encode(errors="surrogateescape") for word in argv],
            variables={name: variables[name] for name in PRESENTATION & variables.keys()},
            terminals=(stdin, stdout, stderr),
            stdin=self._read_ahead(),
            utc_offset=time.localtime().tm_gmtoff,
            interface="mcp" if over_mcp else "cli",
            prompt=caller.prompt,
        )
        claimed = "agent" if over_mcp else caller.principal.claimed
        self.link = Link(server, caller.environ, call, claimed)

    def attend(self) -> int:
        while True:
            try:
                while (code := self._step()) is None:
                    pass
                return self._with_output_error(code)
            except KeyboardInterrupt:
                if self.link.interrupts + 1 >= _MOST_INTERRUPTS:
                    raise
                self.link.interrupt()

    def _step(self) -> int | None:
        kind, body = self.link.next_message()
        if kind == wire.EXIT:
            return int(body)
        if kind == wire.FAILURE:
            raise failure_from(body.split(b"\0"), BadCredentials, OutcomeUnknown, Unreachable)
        if kind == frames.OUT:
            self._print(body)
        elif kind == frames.ERR and not (self._output_error and self.link.interrupts):
            with suppress(OSError):
                write_bytes(self._caller.stderr, body)
        elif kind == frames.WRITING:
            self._wrote = True
        elif kind == wire.ERRAND:
            self._answer(json.loads(body))
        if self._stop_at and time.monotonic() > self._stop_at and not self._wrote:
            self._stop_at = None
            self.link.interrupt()
        return None

    def _print(self, content: bytes) -> None:
        try:
            write_bytes(self._caller.stdout, content)
        except OSError as error:
            # Most calls are about to end, with their own code. One that follows a log is not.
            self._output_error, self._stop_at = error, time.monotonic() + 1

    def _with_output_error(self, code: int) -> int:
        if not (error := self._output_error):
            return code
        note = f"The output could not be written: {error.strerror}."
        if self._wrote or code not in (0, Interrupted.exit_code):
            with suppress(OSError):
                write_bytes(self._caller.stderr, f"Warning: {note}\n".encode())
            return code
        raise Failed("output_failed", note, "Run it again with somewhere to write to.") from error

    def _read_ahead(self) -> str | None:
        """SQL on stdin goes with the call. After a flag, a dash may be that flag's value."""
        pairs = zip(self._argv, self._argv[1:], strict=False)
        dash = any(word == "-" and not before.startswith("-") for before, word in pairs)
        if not dash or "db" not in self._argv[:2] or self._caller.stdin.isatty():
            return None
        try:
            self._stdin = self._caller.read_stdin(STATEMENT_BYTES)
        except OpsError as error:
            self._stdin = error
            return None
        return self._stdin if len(self._stdin.encode()) < frames.PIECE_BYTES else None

    def _answer(self, errand: list[Any]) -> None:
        pending = bytearray()
        for message in self._answering(errand):
            pending += message
            while len(pending) > frames.PIECE_BYTES:
                if not self.link.answer(bytes(pending[: frames.PIECE_BYTES])):
                    return
                del pending[: frames.PIECE_BYTES]
        self.link.answer(bytes(pending))

    def _answering(self, errand: list[Any]) -> Iterator[bytes]:
        try:
            for content in self._content(*errand):
                for start in range(0, len(content), frames.PIECE_BYTES):
                    yield wire.packed(frames.DATA, content[start : start + frames.PIECE_BYTES])
        except (OutcomeUnknown, Unreachable):  # the link itself
            raise
        except OpsError as error:
            yield wire.packed(wire.FAILURE, *failure_fields(error))
        except OSError as error:
            failure = Failed("system_error", f"{error.strerror}.", "Mend that, and run it again.")
            yield wire.packed(wire.FAILURE, *failure_fields(failure))
        else:
            yield wire.packed(wire.ANSWER)

    def _content(self, name: str, *given: Any) -> Iterator[bytes]:
        caller = self._caller
        if name == "stdin":
            if isinstance(self._stdin, OpsError):
                raise self._stdin
            yield (caller.read_stdin(*given) if self._stdin is None else self._stdin).encode()
        elif name == "ask":
            yield caller.ask(given[0], hidden=given[1]).encode()
        elif name == "export":
            file, size, quota = given
            yield os.fsencode(store_export(caller, self._download(size), size, file, quota))
        elif name == "artifact":
            self._require_named(*given)
            with caller.open_artifact(*given) as artifact:
                while chunk := artifact.read(frames.PIECE_BYTES):
                    yield chunk
        elif name == "commits":
            if not any(word.partition("=")[0] == "--ref" for word in self._argv):
                raise _not_named()
            with caller.open_commits(*given) as commits:
                yield commits.read()
        else:
            yield self._file(*given)

    def _file(self, path: str) -> bytes:
        parts = PurePosixPath(path).parts
        checks_agents = self._argv[0] == "doctor"
        if not (checks_agents and parts[0] in _AGENT_SETTINGS and ".." not in parts):
            self._require_named(path)
        with self._caller.open(path) as file:
            content = file.read(frames.FILE_BYTES + 1)
        if len(content) > frames.FILE_BYTES:
            message = f"{path} is over {Size(frames.FILE_BYTES)}."
            raise Invalid("too_large", message, "Send less at a time.")
        return content

    def _require_named(self, *wanted: str | None) -> None:
        named = {word.partition("=")[2] if word[:2] == "--" else word for word in self._argv}
        given = {each for each in wanted if each is not None}
        if not given or "" in given or not given <= named:
            raise _not_named()

    def _download(self, size: int) -> Iterator[bytes]:
        while size > 0:
            kind, body = self.link.next_message()
            if kind == frames.DATA:
                size -= len(body)
                yield body
            elif kind != frames.BEAT:
                raise self.link.lost()


def _not_named() -> Invalid:
    message = "The team server asked for a file that this command does not name."
    return Invalid("unreadable_file", message, "Tell whoever runs the server.")
