"""A command for a host, as a value, and what running it gave."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from opscli.safety.foreign_text import redact_foreign
from opscli.safety.plan import Effect


@dataclass(frozen=True, kw_only=True)
class HostCommand:
    """A program and its arguments, or trusted shell text and its data.

    HostCommand(argv=("systemctl", "restart", unit), effect="write", sudo=True)
    HostCommand(script='tail -n "$1" -- "$2"', argv=("50", path), effect="read")
    """

    effect: Effect
    # Without `script`, the program and its arguments. With it, "$1", "$2"... Always data.
    argv: tuple[str, ...] = ()
    # POSIX shell text: a constant, or inventory text that went through `templates.fill_script`.
    script: str | None = None
    # `sudo -n`. An argument list reaches sudo as it is, so that a narrow sudoers rule matches.
    sudo: bool = False
    # By default the login folder or, on a local host, the project's root. `~/` is the home folder.
    cwd: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    # Bytes or, for a write only, chunks of any total size: `iter(lambda: file.read(1 << 18), b"")`.
    # A read takes at most 16 KiB.
    stdin: bytes | Iterable[bytes] = b""
    # Which end of each stream is kept when there is more than the cap.
    keep: Literal["head", "tail"] = "head"
    # Makes the command again as it is about to run: see `renewed`.
    renew: Callable[[], "HostCommand"] | None = field(default=None, compare=False, repr=False)
    # For a command that prints secrets so that they can be hidden. Nothing sees its output first.
    sift: Callable[["Output"], "Output"] | None = field(default=None, compare=False, repr=False)

    def current(self) -> "HostCommand":
        return self.renew() if self.renew else self

    def __str__(self) -> str:
        """For plans and messages. Never run."""
        words = shlex.join(self.argv)
        text = words if self.script is None else self.script
        return f"sudo {text}" if self.sudo else text


def renewed(make: Callable[[], HostCommand]) -> HostCommand:
    """For a command that may run long after its plan, when the project's files have changed."""
    return replace(make(), renew=make)


@dataclass(frozen=True)
class Output:
    """A command that ended. The text is raw: show only what `redact` or `tail` gives."""

    status: int  # 128 + N after signal N; 127 for a missing program; 126 for a missing cwd
    stdout: str
    stderr: str
    truncated: bool = False
    # For all of one stream. It knows where that was cut, and the secrets known when it is called.
    redact: Callable[[str], str] = field(default=redact_foreign, compare=False, repr=False)
    unread_secret_files: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status == 0

    def tail(self, lines: int = 10, most: int = 1000) -> str:
        """The end of what it printed, redacted and with stderr last, for an error's message."""
        streams = map(self.redact, (self.stdout, self.stderr))
        printed = [line for text in streams for line in text.strip().splitlines()]
        return "\n".join(printed[-lines:])[-most:]
