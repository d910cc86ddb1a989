"""What the caller sees on stderr while a command runs."""

import io
import threading
from contextlib import suppress

from opscli.caller import Caller
from opscli.escaping import visible
from opscli.output.formats import write
from opscli.safety.plan import Result
from opscli.safety.redaction import redact_urls

_PROGRESS_LINES = 20  # more would scroll off a small terminal, where they cannot be redrawn


class CallerDisplay:
    def __init__(self, caller: Caller, *, verbose: bool) -> None:
        self._caller = caller
        self._verbose = verbose
        self._animated = caller.stderr.isatty() and caller.environ.get("TERM") != "dumb"
        self._subjects: dict[str, str] = {}
        self._drawn = 0
        self._lock = threading.Lock()

    def progress(self, subject: str, text: str) -> None:
        if self._animated and self._subjects.get(subject) != text:
            with self._lock:
                if len(self._subjects) >= _PROGRESS_LINES:  # show those that moved last
                    self._subjects.pop(subject, None)
                self._subjects[subject] = text
                shown = list(self._subjects.items())[-_PROGRESS_LINES:]
                width = max(len(name) for name, _ in shown)
                self._draw([visible(f"{name:{width}}  {line}") for name, line in shown])

    def live(self, result: Result) -> None:
        if self._animated:
            from opscli.output.screen import as_table

            lines = as_table(result, result.env, self._caller, self._caller.stderr).splitlines()
            hidden = len(lines) - _PROGRESS_LINES
            with self._lock:
                self._draw(lines[:_PROGRESS_LINES] + [f"… and {hidden} more lines"] * (hidden > 0))

    def ask(self, shown: Result, question: str) -> str:
        from opscli.output.screen import as_table

        self.clear()
        caller = self._caller
        terminal = caller.stderr if caller.stderr.isatty() else caller.stdin
        return caller.ask(f"{as_table(shown, None, caller, terminal)}\n{question}")

    def debug(self, event: str, **facts: object) -> None:
        if self._verbose:
            import structlog

            line = io.StringIO()
            processors: list[structlog.typing.Processor] = [
                structlog.processors.TimeStamper(fmt="%H:%M:%S.%f", key="at"),
                structlog.processors.LogfmtRenderer(key_order=["at", "event"]),
            ]
            structlog.wrap_logger(structlog.PrintLogger(line), processors).debug(event, **facts)
            with self._lock, suppress(OSError):
                self._draw([])
                write(self._caller.stderr, visible(redact_urls(line.getvalue()), keep_lines=True))

    def clear(self) -> None:
        with self._lock:
            self._subjects.clear()
            self._draw([])

    def _draw(self, lines: list[str]) -> None:
        if not (lines or self._drawn):
            return
        erase = f"\x1b[{self._drawn}F\x1b[J" if self._drawn else ""
        # With wrapping off, each line takes one row, so the count of rows to erase is right.
        body = "".join(f"{line}\n" for line in lines)
        with suppress(OSError):
            write(self._caller.stderr, f"{erase}\x1b[?7l{body}\x1b[?7h")
        self._drawn = len(lines)
