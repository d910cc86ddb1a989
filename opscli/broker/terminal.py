"""Job control for a worker, which the kernel lets read a caller's terminal at any time.

Without it, a call in the background would take what is typed at the shell for its SQL or answer.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from opscli.broker.signals import Signals
from opscli.caller import Caller


@dataclass(frozen=True, kw_only=True)
class ServedCaller(Caller):
    """Reads the terminal only while the client is its foreground job."""

    signals: Signals
    await_foreground: Callable[[int], None]

    def read_stdin(self, most: int) -> str:
        if not self.stdin.isatty():
            return super().read_stdin(most)
        with self._reading(self.stdin):
            return super().read_stdin(most)

    def ask(self, prompt: str, *, hidden: bool = False) -> str:
        with self._reading(self.stdin if self.stdin.isatty() else self.stderr):
            return super().ask(prompt, hidden=hidden)

    @contextmanager
    def _reading(self, terminal: BinaryIO) -> Iterator[None]:
        keyboard = terminal.fileno()
        with self.signals.reading_terminal(lambda: self.await_foreground(keyboard)):
            yield


def await_foreground(terminal: int) -> None:
    """The client's end: stops its job, as a read would, and returns after the shell's `fg`."""
    with suppress(OSError):  # not this process's controlling terminal, so no shell shares it
        if os.tcgetpgrp(terminal) != os.getpgrp():
            os.killpg(os.getpgrp(), signal.SIGTTIN)
        # Stopping only once lets the SIGTERM of `kill %1` be forwarded.
        while os.tcgetpgrp(terminal) != os.getpgrp():
            time.sleep(0.05)
