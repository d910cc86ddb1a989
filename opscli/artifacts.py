"""The caller's side of a deploy: a tarball, a folder or a git ref becomes one tar stream.

It runs with the caller's rights, in the client when the broker has another account, so it uses
only the standard library. It vouches for nothing: `opscli.deploy.archive` checks the stream.
"""

import os
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, BinaryIO, cast

from opscli.errors import Invalid

# A folder's files all carry this time, so that the same files are always the same bytes. Hosts
# stamp files with the time of unpacking. It is 1980 because zip and wheel builders refuse older.
_EPOCH = 315619200
_GIT_SECONDS = 600


def open_artifact(
    cwd: Path, environ: Mapping[str, str], path: str | None, ref: str | None
) -> BinaryIO:
    """A regular file at offset 0 that holds a tar archive, perhaps compressed. Raises Invalid.

    Give `path` (a tarball or a folder) or `ref` (a commit of the repository that holds `cwd`).
    """
    if ref is not None:
        return _spooled(lambda out: _archive_commit(cwd, environ, ref, out))
    assert path is not None
    source = cwd / path
    try:
        mode = source.stat().st_mode
        if stat.S_ISDIR(mode):
            return _spooled(lambda out: _archive_folder(source, out))
        if stat.S_ISREG(mode):
            return source.open("rb")
    except OSError as error:
        raise Invalid(
            "unreadable_artifact",
            f"Cannot read {error.filename or path}: {error.strerror or error}.",
            "Give --artifact a tarball or a folder that you can read.",
        ) from error
    raise _not_a_file(path)


def _spooled(write: Callable[[IO[bytes]], None]) -> BinaryIO:
    out = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    try:
        write(out)
        out.seek(0)
    except BaseException:
        out.close()
        raise
    return cast(BinaryIO, out)


def _archive_folder(root: Path, out: IO[bytes]) -> None:
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for entry in _walk(root):
            facts = entry.lstat()
            member = tarfile.TarInfo(entry.relative_to(root).as_posix())
            member.mtime = _EPOCH
            # As in git, only the executable bit counts: the caller's umask is not content.
            member.mode = 0o755 if facts.st_mode & stat.S_IXUSR else 0o644
            if stat.S_ISREG(facts.st_mode):
                member.size = facts.st_size
                with entry.open("rb") as content:
                    archive.addfile(member, content)
                continue
            if stat.S_ISLNK(facts.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry)
            elif stat.S_ISDIR(facts.st_mode):
                member.type = tarfile.DIRTYPE
            else:
                raise _not_a_file(str(entry))
            archive.addfile(member)


def _walk(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name != ".git":
            yield entry
            if entry.is_dir() and not entry.is_symlink():
                yield from _walk(entry)


def _not_a_file(path: str) -> Invalid:
    return Invalid(
        "bad_artifact",
        f"{path} is not a file, a folder or a link.",
        "Sockets, pipes and devices cannot be deployed. Give a tarball or a build folder.",
    )


def _archive_commit(cwd: Path, environ: Mapping[str, str], ref: str, out: IO[bytes]) -> None:
    def git(folder: Path, *arguments: str, into: IO[bytes] | int = subprocess.PIPE) -> bytes:
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=folder,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=into,
                stderr=subprocess.PIPE,
                timeout=_GIT_SECONDS,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise Invalid(
                "git_failed", f"Cannot run git: {error}.", "Install git, or use --artifact PATH."
            ) from error
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-300:] or "there is no such commit"
            raise Invalid(
                "bad_ref",
                f"Cannot archive the git ref {ref!r}: {said}.",
                "Run this inside the repository, with a branch, tag or commit that it has.",
            )
        return done.stdout

    # From a subfolder, git would archive that folder alone.
    top = cwd / os.fsdecode(git(cwd, "rev-parse", "--show-cdup").strip())
    found = git(top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    commit = found.decode().strip()
    for entry in git(top, "ls-tree", "-rz", commit).split(b"\0"):
        if entry.startswith(b"160000 "):
            name = os.fsdecode(entry.partition(b"\t")[2])
            raise Invalid(
                "bad_ref",
                f"{ref} has the submodule {name}, which git would leave out of the archive.",
                "Check it out with its submodules, and deploy that folder with --artifact.",
            )
    # Personal settings must not change the bytes.
    settings = ("tar.umask=022", "core.autocrlf=false", "core.attributesFile=/dev/null")
    options = [word for setting in settings for word in ("-c", setting)]
    git(top, *options, "archive", "--format=tar", commit, into=out)
