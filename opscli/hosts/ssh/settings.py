"""One destination's SSH settings, as `ssh -G` resolves them: Include, Match and all."""

import hashlib
import os
import pwd
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opscli.config.hosts import Destination
from opscli.errors import Invalid, Unreachable

_SECONDS = 10
_MOST_KEPT = 4096
_FILE_READ = re.compile(r"Reading configuration data (.+?)\r?$|include (.+) matched no files", re.M)
# With these, the same files can resolve differently from one call to the next.
_UNSTEADY = re.compile(
    rb"^[ \t]*(?:match\b.*\b(?:exec|localnetwork)\b|canonicalizehostname\b|include\b.*[*?].*/"
    rb"|[^#\n]*\$\{)",
    re.I | re.M,
)

Stamp = tuple[int, ...]


def stamp(path: Path | str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class Settings:
    alias: str
    text: str  # what ssh printed
    root: Path  # relative paths start here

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
        named = f"~{self._tokens['u']}{text[1:]}" if text.startswith("~/") else text
        return self.root / os.path.expanduser(named)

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


# A resident process asks ssh again only when a file that ssh read, or its folder, has changed.
_resolved: dict[object, tuple[Settings, dict[str, Stamp]]] = {}


def resolve(
    destination: Destination, config: Path | None, root: Path, environ: Mapping[str, str]
) -> Settings:
    key = destination, config, root, environ.get("PATH"), environ.get("HOME")
    if (kept := _resolved.get(key)) and all(stamp(path) == was for path, was in kept[1].items()):
        return kept[0]
    options = {"-F": config, "-l": destination.user, "-p": destination.port}
    words = [str(word) for option in options.items() if option[1] for word in option]
    answer = _ask_ssh([*words, "--", destination.name], root, environ)
    settings = Settings(destination.name, answer.stdout, root)
    named = [root / (read or missing) for read, missing in _FILE_READ.findall(answer.stderr)]
    named += [] if config else [settings.path("~/.ssh/config")]
    if not any(_UNSTEADY.search(path.read_bytes()) for path in named if os.path.isfile(path)):
        if len(_resolved) >= _MOST_KEPT:
            _resolved.clear()
        # A new file in an included folder counts too. The first file is no include.
        watched = {*map(str, named), *(str(path.parent) for path in named[1:])}
        _resolved[key] = settings, {path: stamp(path) for path in watched}
    return settings


def _ask_ssh(
    words: Sequence[str], root: Path, environ: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    try:
        answer = run_tool(["ssh", "-G", "-T", "-v", *words], root, environ)
    except FileNotFoundError as error:
        raise Invalid(
            "ssh_missing", "There is no `ssh` on the PATH.", "Install the OpenSSH client."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise Unreachable(
            "host_unreachable",
            f"`ssh -G {words[-1]}` did not end within {_SECONDS}s.",
            "Look for a slow `Match exec` or CanonicalizeHostname in the SSH configuration.",
        ) from error
    if answer.returncode:
        said = [line for line in answer.stderr.splitlines() if not re.match("debug|OpenSSH_", line)]
        raise Invalid(
            "bad_ssh_config",
            f"ssh rejects its configuration: {' '.join(said)[:500]}",
            f"Mend it, and test it with: ssh -G {words[-1]}",
        )
    return answer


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
        timeout=_SECONDS,
        start_new_session=True,
    )
