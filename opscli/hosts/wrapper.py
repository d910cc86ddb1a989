"""The shell text around every command. All quoting for hosts happens here.

A login shell may be csh or fish, so it sees only a fixed line that all shells read alike. That
starts `sh`, which prints a marker and reads the real command from stdin, as one line. So:

- what the login's start-up files print comes before the marker, and is dropped;
- a line that was not sent whole has not run;
- a second marker ends the output, even if the command left a daemon holding it open;
- stdin then stays open, and a watchdog reads it to learn when to kill the command.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from opscli.errors import Invalid
from opscli.hosts.command import HostCommand
from opscli.hosts.secret_files import FILE_BYTES

UNREADABLE = "\1"
STOP = b"\n"
_NEWLINE = "opscli_newline=${IFS#??}"
# The wrapper's own stderr is dropped, so that the shell's "Killed" is not the command's output.
_PROLOGUE = f"{_NEWLINE}; exec 3<&0 4>&2 2>/dev/null"
_INLINE_BYTES = 16 * 1024
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def opening(marker: str) -> str:
    """Has no newline, backslash, single quote or `!`, which login shells treat differently."""
    # In two halves, or a command such as `ps` would print the marker from this shell's arguments.
    halves = f'"{marker[:8]}"{marker[8:]}'
    return f'echo {halves}; echo {halves} >&2; IFS= read -r opscli_line && eval "$opscli_line"'


def becoming(*argv: str) -> bytes:
    """A line that hands the session over to a program, which must end when its stdin does."""
    return f"{_NEWLINE}; exec {' '.join(map(_quote, argv))}\n".encode()


def streams_input(command: HostCommand) -> bool:
    """Its stdin is the session's own, so it has no watchdog."""
    return not isinstance(command.stdin, bytes) or len(command.stdin) > _INLINE_BYTES


def line(command: HostCommand, marker: str, files: Sequence[str] = ()) -> bytes:
    """`files` are printed first, each followed by a NUL, and then one more marker."""
    if streams_input(command) and command.effect == "read":
        raise ValueError("a read's stdin must be small enough to leave room for the watchdog")
    if command.sudo and command.script is not None and not streams_input(command):
        # Only root can kill what root runs. A rule that allows a script allows any `sh`.
        inner = f"{_guarded(replace(command, sudo=False, cwd=None), '$1')}; exit $opscli_status"
        outer = replace(command, script=inner, argv=(), variables={})
        body = f"{_PROLOGUE}; ({_invocation(outer)} $$) 2>&4 3<&- 4>&-; opscli_status=$?"
    else:
        body = _guarded(command, "$$")
    if files:
        show = f'head -c {FILE_BYTES} "$opscli_file" 2>/dev/null || printf "\\1"'
        each = f'[ ! -f "$opscli_file" ] || {show}; printf "\\0"'
        paths = " ".join(map(_folder, files))
        body = f"{_NEWLINE}; for opscli_file in {paths}; do {each}; done; echo {marker}; {body}"
    text = f"{body}; echo {marker}$opscli_status; echo {marker} >&4\n"
    if "\0" in text:
        raise Invalid("bad_argument", "A command cannot hold a NUL character.", "Remove it.")
    return text.encode(errors="surrogateescape")


def _guarded(command: HostCommand, leader: str) -> str:
    """`leader` expands to the id of the session's first process."""
    run = f"({_invocation(command)}) 2>&4 3<&- 4>&-"
    if streams_input(command) or not isinstance(command.stdin, bytes):
        return f"{_PROLOGUE}; {run}; opscli_status=$?"
    fed = f"printf '{_octal(command.stdin)}' | {run}" if command.stdin else f"{run} </dev/null"
    return f"{_PROLOGUE}; {_watchdog(command, leader)} {fed}; opscli_status=$?; kill -9 $!"


def _watchdog(command: HostCommand, leader: str) -> str:
    # A read also dies with its connection. A write is never torn by a lost connection.
    then = ";" if command.effect == "read" else " || exit;"
    # sudo passes TERM on to what it runs, but cannot pass KILL on.
    gently = f"trap '' TERM; kill -TERM -{leader}; sleep 1; " if command.sudo else ""
    # The session also holds children that made their own process group, as `timeout` does. The
    # watchdog's own group goes last.
    others = f"for each in $(pgrep -s {leader}); do [ $each = {leader} ] || kill -KILL -$each; done"
    kill = f"{gently}{others}; kill -KILL -{leader}"
    return f"{{ read -r opscli_line <&3{then} {kill}; }} >/dev/null 4>&- &"


def _invocation(command: HostCommand) -> str:
    if unfit := [name for name in command.variables if not _NAME.fullmatch(name)]:
        raise Invalid(
            "bad_variable", f"{unfit[0]!r} cannot name a variable.", "Use letters, digits and _."
        )
    words = list(command.argv)
    if command.script is not None:
        words = ["sh", "-c", command.script, "sh", *words]
    settings = [f"{name}={value}" for name, value in command.variables.items()]
    steps = [f"cd {_folder(command.cwd)} || exit 126"] if command.cwd else []
    if command.sudo:
        words = ["sudo", "-n", "--", *(["env", *settings] if settings else []), *words]
    else:
        steps += [f"export {_quote(setting)}" for setting in settings]
    return "; ".join([*steps, f"exec {' '.join(map(_quote, words))}"])


def _folder(path: str) -> str:
    if path == "~" or path.startswith("~/"):
        return f'"$HOME"{_quote(path[1:])}'
    return _quote(path if path.startswith("/") else f"./{path}")


def _quote(word: str) -> str:
    return shlex.quote(word).replace("\n", "'\"$opscli_newline\"'")


def _octal(data: bytes) -> str:
    return re.sub(rb"[^A-Za-z0-9 ]", lambda found: b"\\%03o" % found[0][0], data).decode()
