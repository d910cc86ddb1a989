"""The policies, the skill and the starters that come with opscli."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
STARTERS = _PACKAGE / "starters"


def shipped(name: str) -> Path:
    """A checkout keeps these at its top level; a wheel carries them inside the package."""
    in_wheel = _PACKAGE / "_shipped"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parent) / name
