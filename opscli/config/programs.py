"""Runs a program that the trusted files name for opscli's own use: a secret's, or `notify`."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

OUTPUT_BYTES = 100_000


def run_program(
    command: str, cwd: Path, environ: Mapping[str, str], seconds: float, stdin: bytes = b""
) -> tuple[int | None, bytes]:
    """The exit status (None after a timeout) and the start of stdout."""
    # A file, because an agent that the program leaves behind would hold a pipe open.
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd=cwd,
            env=environ,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.DEVNULL,
            process_group=0,
        ) as process,
    ):
        try:
            process.communicate(stdin, timeout=seconds)
        except subprocess.TimeoutExpired:
            return None, b""
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return process.returncode, output.read(OUTPUT_BYTES)
