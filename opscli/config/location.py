"""Where a project's files are, and where its records are kept."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opscli import places
from opscli.caller import Caller

LOCAL_OVERRIDES = "opscli.local.toml"


@dataclass(frozen=True)
class Location:
    config: Path  # the inventory; it need not exist
    state_home: Path

    @classmethod
    def find(cls, caller: Caller) -> "Location":
        return cls.of(Path(places.find_inventory(str(caller.cwd), caller.environ)), caller)

    @classmethod
    def of(cls, config: Path, caller: Caller) -> "Location":
        return cls(config.parent.resolve() / config.name, Path(places.state_home(caller.environ)))

    @property
    def root(self) -> Path:
        return self.config.parent

    @cached_property
    def in_main_worktree(self) -> Path:
        return Path(places.in_main_worktree(str(self.config)))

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
