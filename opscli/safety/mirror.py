"""A mirror of the project: the trusted files are copies, and all else links to the real thing.

A script that looks for the project from its own path would find the mirror, where `find` sees only
links and a new file is lost. So the copy of a shell or Python script can be told its real path.
"""

import hashlib
import os
import re
import shlex
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from opscli.safety.project import Project
from opscli.safety.records import write_whole

_INTERPRETER = re.compile(rb"#!.*?\b(?:(?P<sh>(?:ba|da)?sh)|(?P<py>python[\d.]*|uv))\b")
_LEADING_COMMENTS = re.compile(rb"(?:(?:#.*|\r?)\n)*")


def mirror_of(project: Project, *, real_paths: bool) -> Path:
    """With `real_paths`, its scripts take themselves for the project's own."""
    root, files = project.root, project.snapshot.files
    # Worktrees share a snapshot, and tools such as Compose name things after the project's folder.
    variant = hashlib.sha256(os.fsencode(f"{root} {real_paths}")).hexdigest()[:8]
    mirrors = project.copies.with_suffix(".run")
    mirrors.mkdir(mode=0o700, exist_ok=True)
    mirror = mirrors / variant / root.name
    for name, content in files.items():
        if os.path.lexists(mirror / name):
            continue
        language = language_of(name, content) if real_paths else None
        if language == "sh":
            content = _shell_script(content, mirror / name, root / name)
        elif language == "py":
            content = _python_script(content, root / name, bool(project.inventory.trust))
        elif b"[supervisorctl]" in content:  # a socket's path must stay short
            content = content.replace(b"%(here)s", os.fsencode((root / name).parent))
        write_whole(mirror / name, content, mode=0o500)
    for folder in {parent for name in files for parent in Path(name).parents}:
        _link_the_rest(project, folder, mirror)
    return mirror


def language_of(name: str, content: bytes) -> str | None:
    """`sh` or `py`, for a script whose copy can be told its real path."""
    if b"\0" in content:
        return None
    if content.startswith(b"#!"):
        return found.lastgroup if (found := _INTERPRETER.match(content)) else None
    return name[-2:] if name.endswith((".sh", ".py")) else None


def is_listed(project: Project, name: str) -> bool:
    """Whether the inventory's `trust` covers this path."""
    patterns = (os.path.normpath(each).replace("**/", "*") for each in project.inventory.trust)
    return any(fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in patterns)


def _shell_script(content: bytes, copy: Path, real: Path) -> bytes:
    """Only `sh -c` can set $0, and nothing can set BASH_SOURCE. Lines keep their numbers."""
    if not re.search(rb"\$\{?0|BASH_SOURCE", content):
        return content
    here, there = shlex.quote(str(copy)), shlex.quote(str(real))
    again = """'eval "set -'$-""" + shlex.quote(f'; $(cat {here})"')  # with this shell's options
    prelude = (
        f"opscli_source={there}; case $0${{ZSH_VERSION-}}${{KSH_VERSION-}} in {here}) "
        f'exec "${{BASH:-/bin/sh}}" -c {again} {there} "$@";; esac; '
    )
    start = content.find(b"\n") + 1 if content.startswith(b"#!") else 0
    body = content[start:].replace(b"BASH_SOURCE", b"opscli_source")
    return content[:start] + os.fsencode(prelude) + body


def _python_script(content: bytes, real: Path, imports_copies: bool) -> bytes:
    """The leading comments stay, since they name the interpreter and what it must install."""
    launcher = f"""
if __name__ == "__main__":
    import os, sys
    sys.argv[0] = {str(real)!a}
    if {not imports_copies} and sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = {str(real.parent)!a}
__file__ = {str(real)!a}
opscli_source = {content!a}  # on a line that no traceback quotes
exec(compile(opscli_source, __file__, "exec"))
"""
    comments = _LEADING_COMMENTS.match(content)
    return (comments[0] if comments else b"") + launcher.encode()


def _link_the_rest(project: Project, folder: Path, mirror: Path) -> None:
    real = project.root / folder
    live = set(os.listdir(real)) if real.is_dir() else set()
    mirrored = set(os.listdir(mirror / folder))
    # Python would run a cached module in place of the trusted source.
    for entry in live - mirrored - {"__pycache__"}:
        name = str(folder / entry)
        if name not in project.snapshot.absent and not is_listed(project, name):
            with suppress(FileExistsError):  # another call was first
                (mirror / name).symlink_to(real / entry)
    for entry in mirrored - live:
        if (gone := mirror / folder / entry).is_symlink():
            gone.unlink(missing_ok=True)
