"""Where a project's files are, and where its records are kept."""

import hashlib
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opscli.caller import Caller

INVENTORY = "opscli.toml"
LOCAL_OVERRIDES = "opscli.local.toml"


@dataclass(frozen=True)
class Location:
    config: Path  # the inventory; it need not exist
    state_home: Path

    @classmethod
    def find(cls, caller: Caller) -> "Location":
        """OPSCLI_CONFIG, or the nearest inventory at or above the working directory."""
        if named := caller.environ.get("OPSCLI_CONFIG"):
            path = caller.cwd / named
            return cls.of(path / INVENTORY if path.is_dir() else path, caller)
        for folder in (caller.cwd, *caller.cwd.parents):
            if os.path.isfile(folder / INVENTORY):
                return cls.of(folder / INVENTORY, caller)
        return cls.of(caller.cwd / INVENTORY, caller)

    @classmethod
    def of(cls, config: Path, caller: Caller) -> "Location":
        return cls(config.parent.resolve() / config.name, _state_home(caller))

    @property
    def root(self) -> Path:
        return self.config.parent

    @cached_property
    def in_main_worktree(self) -> Path:
        return _in_main_worktree(self.config)

    @cached_property
    def state(self) -> Path:
        """One folder a project, which its git worktrees share."""
        identity = os.fsencode(self.in_main_worktree)
        return self.state_home / "projects" / hashlib.sha256(identity).hexdigest()[:16]

    def state_folder(self, name: str) -> Path:
        folder = self.state / name
        if not folder.is_dir():
            self.state_home.parent.mkdir(parents=True, exist_ok=True)
            for each in (self.state_home, self.state.parent, self.state, folder):
                each.mkdir(mode=0o700, exist_ok=True)
        return folder


def _state_home(caller: Caller) -> Path:
    # From the caller's variables, which in a broker's worker are not the process's own.
    named = caller.environ.get("XDG_STATE_HOME", "")
    if os.path.isabs(named):
        return Path(named, "opscli")
    home = caller.environ.get("HOME") or Path.home()
    below = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    return Path(home, below, "opscli")


def _in_main_worktree(config: Path) -> Path:
    for folder in config.parents:
        marker = folder / ".git"
        if os.path.isdir(marker):
            break
        if os.path.isfile(marker):
            try:
                own = folder / os.fsdecode(marker.read_bytes()).removeprefix("gitdir:").strip()
                common = (own / os.fsdecode((own / "commondir").read_bytes()).strip()).resolve()
            except (OSError, ValueError):
                break  # a submodule, which has no commondir and is its own project
            main = common.parent if common.name == ".git" else common
            return main / config.relative_to(folder)
    return config
