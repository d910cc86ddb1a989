"""Asking `ssh -G`, which alone knows all of Include and Match, and remembering its answer.

Starting ssh costs as much as logging in, so it is asked again only when a file that it read, or a
folder that it included, has changed.
"""

import hashlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from opscli.config.hosts import Destination
from opscli.errors import Invalid, Unreachable
from opscli.hosts.ssh.settings import TOOL_SECONDS, Settings, Stamp, run_tool, stamp
from opscli.safety.access import ReadAccess
from opscli.safety.programs import Programs

_FILE_READ = re.compile(r"Reading configuration data (.+?)\r?$|include (.+) matched no files", re.M)
# With these, the same files can resolve differently from one call to the next.
_UNSTEADY = re.compile(
    rb"^[ \t]*(?:match\b.*\b(?:exec|localnetwork)\b|canonicalizehostname\b|include\b.*[*?].*/"
    rb"|[^#\n]*\$\{)",
    re.I | re.M,
)


_settings = lru_cache(maxsize=1024)(Settings)


class _Answer(msgspec.Struct):
    """`ssh/HASH.json` in the project's state. Any other version is simply asked for again."""

    version: Literal[1]
    text: str
    stamps: dict[str, Stamp]


def resolve(access: ReadAccess, destination: Destination) -> Settings:
    root, environ = access.project.root, access.caller.environ
    config = access.resources.once("ssh config", Programs(access.project).ssh_config)
    program = access.resources.once("ssh program", lambda: _find_ssh(environ))
    options = {"-F": config, "-l": destination.user, "-p": destination.port}
    words = tuple(str(word) for option in options.items() if option[1] for word in option)
    argv = [program, "-G", "-T", "-v", *words, "--", destination.name]
    if declared := access.project.inventory.ssh_config:  # hints name the file, not its copy
        words = ("-F", str(root / os.path.expanduser(declared)), *words[2:])

    question = repr((argv, str(root), socket.gethostname(), environ.get("HOME")))
    folder = access.resources.once("ssh answers", lambda: access.state_folder("ssh"))
    file = folder / f"{hashlib.sha256(question.encode()).hexdigest()[:32]}.json"
    with suppress(OSError, msgspec.DecodeError):
        kept = msgspec.json.decode(file.read_bytes(), type=_Answer)
        if all(stamp_in_call(access, path) == was for path, was in kept.stamps.items()):
            return _settings(destination.name, kept.text, root, words)

    asked = time.time_ns()
    answer = _ask_ssh(argv, root, environ)
    settings = _settings(destination.name, answer.stdout, root, words)
    named = [root / (read or missing) for read, missing in _FILE_READ.findall(answer.stderr)]
    named += [] if config else [settings.path("~/.ssh/config")]
    # A full disk must not stop a read. A torn file does not parse, and so is asked for again.
    with suppress(OSError, UnicodeError):
        if not any(_UNSTEADY.search(path.read_bytes()) for path in named if path.is_file()):
            # The first file is no include, so a new file beside it changes nothing.
            watched = [program, *map(str, named), *(str(path.parent) for path in named[1:])]
            stamps = {path: stamp_in_call(access, path) for path in watched}
            if any(was and was[-1] >= asked for was in stamps.values()):
                return settings  # it changed while ssh was reading it
            with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as out:
                out.write(msgspec.json.encode(_Answer(1, answer.stdout, stamps)))
    return settings


def stamp_in_call(access: ReadAccess, path: str) -> Stamp:
    return access.resources.once(("ssh file", path), lambda: stamp(path))


def _find_ssh(environ: Mapping[str, str]) -> str:
    if found := shutil.which("ssh", path=environ.get("PATH", os.defpath)):
        return found
    raise Invalid("ssh_missing", "There is no `ssh` on the PATH.", "Install the OpenSSH client.")


def _ask_ssh(
    words: Sequence[str], root: Path, environ: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    try:
        answer = run_tool(words, root, environ)
    except subprocess.TimeoutExpired as error:
        raise Unreachable(
            "host_unreachable",
            f"`ssh -G {words[-1]}` did not end within {TOOL_SECONDS}s.",
            "Look for a slow `Match exec` or CanonicalizeHostname in the SSH configuration.",
        ) from error
    if answer.returncode:
        said = [line for line in answer.stderr.splitlines() if not re.match("debug|OpenSSH_", line)]
        raise Invalid(
            "bad_ssh_config",
            f"ssh rejects its configuration: {' '.join(said)[:500]}",
            f"Mend it, and test it with: {shlex.join(['ssh', *words[1:]])}",
        )
    return answer
