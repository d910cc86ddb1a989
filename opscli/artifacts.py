"""The caller's side of a deploy: a tarball, a folder or a git ref becomes one tar stream.

It runs with the caller's rights, in the client when the broker has another account, so it uses
only the standard library. It vouches for nothing: `opscli.deploy.archive` checks the stream.
"""

import os
import re
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, cast

from opscli.errors import Invalid

# A folder's files all carry this time, so that the same files are always the same bytes. Hosts
# stamp files with the time of unpacking. It is 1980 because zip and wheel builders refuse older.
_EPOCH = 315619200
_GIT_SECONDS = 600
# Resolving a name could otherwise start a file monitor, or fetch what a partial clone lacks.
_INERT_OPTIONS = ("--no-pager", "--no-replace-objects", "-c", "core.fsmonitor=false")
_INERT_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}
# How a file begins in a commit if only a filter can give its content.
_FILTERED = {b"version https://git-lfs": "Git LFS", b"\0GITCRYPT\0": "git-crypt"}


def open_artifact(
    cwd: Path, environ: Mapping[str, str], path: str | None, ref: str | None
) -> BinaryIO:
    """A regular file at offset 0 that holds a tar archive, perhaps compressed. Raises Invalid.

    Give `path` (a tarball or a folder) or `ref` (a commit of the repository that holds `cwd`).
    """
    if ref is not None:
        return _spooled(lambda out: _archive_commit(cwd, environ, ref, out))
    if path is None:
        raise ValueError("an artifact needs a path or a ref")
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


def open_commits(
    cwd: Path, environ: Mapping[str, str], commit: str, live: str | None, most: int
) -> BinaryIO:
    """A line for each commit that only `commit` has (`>`) or only `live` has (`<`), newest first.

    With no `live`, that is `commit` alone. Raises Invalid if the repository lacks either.
    """
    if not all(re.fullmatch(r"[0-9a-f]{40,64}", each) for each in (commit, live or commit)):
        raise Invalid("bad_ref", "That is not a commit's id.", "Tell whoever runs the server.")
    span = f"--max-count={int(most) if live else 1}", f"{live}...{commit}" if live else commit
    form = "--encoding=UTF-8", "--format=%m%H %<(100,trunc)%s"
    lines = _git(commit, cwd, environ, "rev-list", *form, *span, "--").split("\n")
    listing = os.fsencode("\n".join(line for line in lines if line.startswith(("<", ">"))))
    return _spooled(lambda out: out.write(listing))


def _spooled(write: Callable[[IO[bytes]], object]) -> BinaryIO:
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
    """A repository's settings name programs to run, and no one has trusted them.

    So the caller's repository only resolves names. An empty one that borrows its objects does
    the rest, and no personal setting can change the bytes either.
    """
    theirs = partial(_git, ref, cwd, environ)
    commit = theirs("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    objects, shallow = (
        cwd / theirs("rev-parse", "--git-path", name) for name in ("objects", "shallow")
    )
    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder)
        variables = {"PATH": environ.get("PATH", os.defpath), "GIT_DIR": folder, **_NO_SETTINGS}
        hashing = "sha256" if len(commit) == 64 else "sha1"
        _git(ref, empty, variables, "init", "--bare", "--template=", f"--object-format={hashing}")
        # For `export-subst`, which may describe the commit by its tags.
        tags = theirs("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (empty / "packed-refs").write_bytes(os.fsencode(f"{tags}\n" if tags else ""))
        if shallow.is_file():
            (empty / "shallow").symlink_to(shallow)
        ours = partial(_git, ref, empty, variables | {"GIT_OBJECT_DIRECTORY": str(objects)})
        entries = ours("ls-tree", "-rz", commit).split("\0")
        for entry in entries:
            if entry.startswith("160000 "):
                name = entry.partition("\t")[2]
                raise _incomplete(f"{ref} has the submodule {name}, which git would leave out")
        ours("-c", "tar.umask=022", "archive", "--format=tar", commit, into=out)
    if any(entry.endswith(".gitattributes") for entry in entries):
        _refuse_filtered(ref, out)


def _refuse_filtered(ref: str, packed: IO[bytes]) -> None:
    packed.seek(0)
    with tarfile.open(fileobj=packed) as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            start = content.read(64) if content else b""
            for opening, tool in _FILTERED.items():
                if start.startswith(opening):
                    raise _incomplete(f"In {ref}, only {tool} has the content of {member.name}")


def _incomplete(reason: str) -> Invalid:
    hint = "Check it out in full, and deploy that folder with --artifact."
    return Invalid("bad_ref", f"{reason}.", hint)


def _git(
    ref: str,
    folder: Path,
    environ: Mapping[str, str],
    *arguments: str,
    into: IO[bytes] | int = subprocess.PIPE,
) -> str:
    try:
        done = subprocess.run(
            ["git", *_INERT_OPTIONS, *arguments],
            cwd=folder,
            env={**environ, **_INERT_VARIABLES},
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
            "Run this inside the repository, with a branch, tag or commit that it has in full: "
            "nothing is fetched.",
        )
    return os.fsdecode(done.stdout or b"").removesuffix("\n")
