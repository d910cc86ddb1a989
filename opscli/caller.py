"""Whoever made this call. Commands reach its stdin, terminal, files and variables only here."""

import os
import sys
import termios
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import BinaryIO, Literal, Protocol, Self

from opscli.errors import Invalid, Refused
from opscli.principal import Principal
from opscli.units import Size

Prompt = Literal["passed", "skipped", "declined"]


class Client(Protocol):
    """The process that the caller started, when the call runs in a broker's worker."""

    def open(self, path: str) -> BinaryIO: ...

    def open_artifact(self, path: str | None, ref: str | None) -> BinaryIO: ...

    def open_commits(self, commit: str, live: str | None, most: int) -> BinaryIO: ...

    def store_export(self, export: Path, quota: int) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Derive one from another with `dataclasses.replace`, which keeps who it is and its client."""

    cwd: Path
    environ: Mapping[str, str]
    principal: Principal
    stdin: BinaryIO
    stdout: BinaryIO
    stderr: BinaryIO
    interface: str = "cli"
    # The agent host's prompt about this call. Only over MCP can opscli know that it did not pass.
    prompt: Prompt = "passed"
    # Under a separate-account broker, `cwd` and `environ` are the broker's own.
    separate_account: bool = False
    client: Client | None = None
    # On a team server: the audit id that the caller has been told, and where they call from.
    call_id: str | None = None
    address: str | None = None
    zone: tzinfo | None = None  # of the caller's clock, where that is not this machine's

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(
            cwd=Path.cwd(),
            environ=os.environ,
            principal=Principal.of_account(os.getuid(), os.environ),
            stdin=sys.stdin.buffer,
            stdout=sys.stdout.buffer,
            stderr=sys.stderr.buffer,
        )

    @property
    def user(self) -> str:
        return self.principal.name

    @property
    def has_terminal(self) -> bool:
        return self.stdin.isatty() or self.stderr.isatty()

    def begin_write(self) -> None:
        """The gate is about to spend a write's key and grant, and to run it."""

    def read_stdin(self, most: int) -> str:
        return as_text(self.stdin.read(most + 1), "Standard input", most)

    def open(self, path: str) -> BinaryIO:
        """A file that the caller named, opened for reading with the caller's own rights."""
        if client := self._client():
            return client.open(path)
        try:
            return (self.cwd / path).open("rb")
        except OSError as error:
            raise Invalid(
                "unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path."
            ) from error

    def open_artifact(self, path: str | None, ref: str | None) -> BinaryIO:
        """A tarball, a folder or a git ref of the caller's, as one archive.

        Only the bytes cross from a client, so they are all that may be relied on.
        """
        if client := self._client():
            return client.open_artifact(path, ref)
        from opscli.artifacts import open_artifact

        return open_artifact(self.cwd, self.environ, path, ref)

    def open_commits(self, commit: str, live: str | None, most: int) -> BinaryIO:
        """What the caller's repository says lies between two commits. Nothing proves it."""
        if client := self._client():
            return client.open_commits(commit, live, most)
        from opscli.artifacts import open_commits

        return open_commits(self.cwd, self.environ, commit, live, most)

    def hand_over(self, export: Path, quota: int) -> str:
        """Gives the caller a finished export, and returns the path at which they find it.

        Under a separate account it moves to the caller's own export folder, which `quota` bounds.
        """
        if self.separate_account and (client := self._client()):
            try:
                return client.store_export(export, quota)
            finally:
                export.unlink(missing_ok=True)
        return str(export)

    def _client(self) -> Client | None:
        if self.separate_account and not self.client:
            raise Refused(
                "no_client",
                "The broker opens no path that a caller names.",
                "Run the command from a shell.",
            )
        return self.client

    def ask(self, prompt: str, *, hidden: bool = False) -> str:
        """One line from the terminal. Stdin may be a pipe, so stderr's terminal serves too."""
        keyboard = (self.stdin if self.stdin.isatty() else self.stderr).fileno()
        screen = (self.stderr if self.stderr.isatty() else self.stdin).fileno()
        saved = termios.tcgetattr(keyboard)
        try:
            if hidden:
                quiet = termios.tcgetattr(keyboard)
                quiet[3] = quiet[3] & ~termios.ECHO | termios.ECHONL
                # No Ctrl-Z: the shell would turn the echo back on before this call resumed.
                quiet[6][termios.VSUSP] = os.fpathconf(keyboard, "PC_VDISABLE")
                termios.tcsetattr(keyboard, termios.TCSANOW, quiet)
            with open(screen, "wb", closefd=False) as stream:
                stream.write(prompt.encode())
            return as_text(os.read(keyboard, 4096), "The answer", 4096).rstrip("\r\n")
        finally:
            termios.tcsetattr(keyboard, termios.TCSANOW, saved)


def as_text(content: bytes, source: str, most: int) -> str:
    if len(content) > most:
        raise Invalid("too_large", f"{source} is over {Size(most)}.", "Send less at a time.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Invalid(
            "not_utf8", f"{source} is not UTF-8 text (line {line}).", "Save it as UTF-8."
        ) from error
