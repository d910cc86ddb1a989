"""What opscli's stored formats share."""

import os
from pathlib import Path

from opscli.errors import Failed, Invalid


def check_version(what: str, found: int, supported: int) -> None:
    if found > supported:
        raise Invalid(
            "newer_format",
            f"{what} has format {found}, and this opscli reads up to {supported}.",
            "Upgrade opscli.",
        )


def write_whole(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Readers see the old content or the new, even after a crash or on a full disk."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """`write_whole` for one of the project's files, which keeps its rights and its links."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content, path.stat().st_mode & 0o777 if path.exists() else 0o666)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        raise Failed("system_error", message, "Mend that, and run it again.") from error
