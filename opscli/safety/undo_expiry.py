"""Saved rows hold whole rows unencrypted, so every call deletes those whose time is up."""

import os
import re
import time
from contextlib import suppress
from urllib.parse import unquote

from opscli.config.location import Location
from opscli.safety.project import Project

_HEAD_BYTES = 8192  # a record's times come ahead of its rows
_EXPIRES = re.compile(rb'[{,]\s*"expires":\s*([0-9.]+)')
_HALF_WRITTEN_SECONDS = 3600


def delete_expired_rows(location: Location, project: Project | None) -> None:
    """Ids sort by time, so it opens only each environment's oldest record that is still good."""
    root, now = os.path.join(location.state, "undo"), time.time()
    for env in _names(root):
        kept_for = float("inf")
        if project and (environment := project.inventory.env.get(unquote(env))):
            kept_for = project.snapshot.policies[environment.policy].undo.expire
        for name in sorted(_names(os.path.join(root, env))):
            path = os.path.join(root, env, name)
            with suppress(OSError, ValueError):
                if name.startswith("."):
                    if os.stat(path).st_mtime + _HALF_WRITTEN_SECONDS < now:
                        os.unlink(path)
                elif _expiry(path, kept_for) <= now:
                    os.unlink(path)
                else:
                    break


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _expiry(path: str, kept_for: float) -> float:
    """Its own, or sooner if the policy has been shortened since."""
    with open(path, "rb", buffering=0) as file:
        stated = _EXPIRES.search(file.read(_HEAD_BYTES))
        by_policy = os.fstat(file.fileno()).st_mtime + kept_for
    return min(float(stated[1]), by_policy) if stated else by_policy
