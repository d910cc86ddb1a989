"""The commits that a deploy by --ref brings and takes away, for whoever decides on it."""

from typing import Any

from opscli.deploy.fleet import NO_RELEASE
from opscli.deploy.journal import History
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.wording import shortened

_SHOWN = 20
_COUNTED = 1000
_LISTING_BYTES = 500 * _COUNTED
_CLAIM = "As the caller's repository tells it."


def commits_of(access: ReadAccess, commit: str, replaces: str, history: History) -> dict[str, Any]:
    begins = (run.begin for run in reversed(history.runs) if run.release == replaces)
    live = next((begin.commit for begin in begins if begin.commit), None)
    note = _CLAIM
    lines = _listing(access, commit, live) if live else None
    if lines is None:
        lines = _listing(access, commit, None) or []
        if live:
            note += f" It lacks the live commit {live[:12]}, so this deploy may take away others."
        elif replaces not in ("", NO_RELEASE):
            note += " No one commit is known to be live, so only the newest is shown."
    elif len(lines) >= _COUNTED:
        note += f" Only the newest {_COUNTED:,} are counted."
    return {"added": _side(lines, ">"), "removed": _side(lines, "<"), "note": note}


def _listing(access: ReadAccess, commit: str, live: str | None) -> list[str] | None:
    try:
        with access.caller.open_commits(commit, live, _COUNTED) as listing:
            return listing.read(_LISTING_BYTES).decode(errors="replace").split("\n")
    except Invalid:
        return None


def _side(lines: list[str], mark: str) -> list[str]:
    own = [line[1:].partition(" ") for line in lines if line.startswith(mark)]
    shown = [f"{id_[:8]} {shortened(subject.strip(), 100)}" for id_, _, subject in own[:_SHOWN]]
    return [*shown, f"and {len(own) - _SHOWN:,} more"] if len(own) > _SHOWN else shown
