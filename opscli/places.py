"""Finds a project and the user's state. Every call asks, so this imports nothing slow."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

INVENTORY = "opscli.toml"


def state_home(environ: "Mapping[str, str]") -> str:
    named = environ.get("XDG_STATE_HOME", "")
    if os.path.isabs(named):
        return os.path.join(named, "opscli")
    below = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    return os.path.join(environ.get("HOME") or os.path.expanduser("~"), below, "opscli")


def upwards(folder: str) -> "Iterator[str]":
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)


def find_inventory(cwd: str, environ: "Mapping[str, str]") -> str:
    """OPSCLI_CONFIG, or the nearest inventory at or above `cwd`. It need not exist."""
    if named := environ.get("OPSCLI_CONFIG"):
        path = os.path.join(cwd, named)
        return os.path.join(path, INVENTORY) if os.path.isdir(path) else path
    for folder in upwards(cwd):
        if os.path.isfile(path := os.path.join(folder, INVENTORY)):
            return path
    return os.path.join(cwd, INVENTORY)


def in_main_worktree(path: str) -> str:
    """Where a file of a linked git worktree lies in the main one."""
    for folder in upwards(os.path.dirname(path)):
        marker = os.path.join(folder, ".git")
        if os.path.isdir(marker):
            break
        if os.path.isfile(marker):
            try:
                own = os.path.join(folder, _text_of(marker).removeprefix("gitdir:").strip())
                common = os.path.join(own, _text_of(os.path.join(own, "commondir")).strip())
                common = os.path.realpath(common)
            except (OSError, ValueError):
                break  # a submodule, which has no commondir and is its own project
            main = os.path.dirname(common) if os.path.basename(common) == ".git" else common
            return os.path.join(main, os.path.relpath(path, folder))
    return path


def _text_of(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())
