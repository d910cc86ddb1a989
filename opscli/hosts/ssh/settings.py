"""One destination's SSH settings, as `ssh -G` prints them."""

import hashlib
import os
import pwd
import re
import shlex
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

TOOL_SECONDS = 10

Stamp = tuple[int, ...]


def stamp(path: Path | str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=1024)
def _joined(root: Path, name: str) -> Path:
    """All hosts name the same few files, in every call, and pathlib is slow."""
    return root / name


@dataclass(frozen=True)
class Settings:
    alias: str
    text: str  # what ssh printed
    root: Path  # relative paths start here
    options: tuple[str, ...]  # what ssh was asked with

    def command(self, *more: str) -> str:
        """For a hint: the same destination through ssh itself."""
        return shlex.join(["ssh", *more, *self.options, self.alias])

    @cached_property
    def _values(self) -> dict[str, list[str]]:
        values: dict[str, list[str]] = {}
        for line in self.text.splitlines():
            name, _, value = line.partition(" ")
            if value != "none" or name == "identityagent":
                values.setdefault(name, []).append(value)
        return values

    def __getitem__(self, name: str) -> str:
        """Empty where it is unset or `none`."""
        return self._values.get(name, [""])[0]

    def enabled(self, name: str) -> bool:
        return self[name] in ("yes", "true")

    def number(self, name: str) -> int:
        return int(self[name] or 0)

    def paths(self, name: str, environ: Mapping[str, str]) -> list[Path]:
        def variable(found: re.Match[str]) -> str:
            return environ.get(found[1], "")

        return [
            self.path(re.sub(r"\$\{(\w+)\}", variable, self.expand(value)))
            for value in self._values.get(name, [])
        ]

    def path(self, text: str) -> Path:
        # As for ssh, ~ is the account's home, whatever $HOME says.
        named = f"{self._tokens['d']}{text[1:]}" if text.startswith("~/") else text
        return _joined(self.root, os.path.expanduser(named))

    def known_hosts_files(self) -> list[Path]:
        """ssh prints them joined by spaces, which a path may hold too."""
        words = f"{self['userknownhostsfile']} {self['globalknownhostsfile']}".split(" ")
        runs = (
            " ".join(words[start : end + 1])
            for start in range(len(words))
            for end in range(start, len(words))
            if not any(word.startswith(("/", "~")) for word in words[start + 1 : end + 1])
        )
        found: list[str] = []
        for run in runs:
            if os.path.isfile(self.path(run)) and not (found and found[-1].endswith(f" {run}")):
                found = [*(shorter for shorter in found if not run.startswith(f"{shorter} ")), run]
        return [self.path(run) for run in found]

    def expand(self, text: str, **more: str) -> str:
        """The %-tokens of ssh_config(5)."""
        if "%" not in text:
            return text
        tokens = self._tokens | more
        return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), text)

    @cached_property
    def _tokens(self) -> dict[str, str]:
        account, here = pwd.getpwuid(os.getuid()), socket.gethostname()
        connection = f"{here}{self['hostname']}{self['port']}{self['user']}"
        return {
            "%": "%",
            "C": hashlib.sha1(connection.encode(), usedforsecurity=False).hexdigest(),
            "d": account.pw_dir,
            "h": self["hostname"],
            "i": str(account.pw_uid),
            "j": self["proxyjump"],
            "k": self["hostkeyalias"] or self.alias,
            "L": here.partition(".")[0],
            "l": here,
            "n": self.alias,
            "p": self["port"],
            "r": self["user"],
            "u": account.pw_name,
        }


def run_tool(
    argv: Sequence[str], root: Path, environ: Mapping[str, str], stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        input=stdin,
        capture_output=True,
        errors="surrogateescape",
        cwd=root,
        env=environ,
        timeout=TOOL_SECONDS,
        start_new_session=True,
    )
