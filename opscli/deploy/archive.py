"""Takes a private copy of the caller's archive, hashes it, and checks that it is safe to unpack.

The host's own tar unpacks these same bytes, so whatever two tars could read differently is
refused. `tarfile` forgives too much for that, and only parses the single headers here.
"""

import bz2
import gzip
import hashlib
import lzma
import os
import stat
import tarfile
import tempfile
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.units import Size
from opscli.wording import shortened

LARGEST = Size(4 * 10**9)
LARGEST_UNPACKED = Size(20 * 10**9)
MOST_ENTRIES = 500_000
_LARGEST_HEADER = 2**20
_LONGEST_NAME = 4096
_CHUNK = 2**18
_BLOCK = tarfile.BLOCKSIZE

# The first bytes of a format: tar's flag for it, and its reader.
_COMPRESSIONS: dict[bytes, tuple[str, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": ("z", gzip.open),
    b"BZh": ("j", bz2.open),
    b"\xfd7zXZ\0": ("J", lzma.open),
}
_LONG_FIELDS = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_FILES = (tarfile.REGTYPE, tarfile.AREGTYPE)


@dataclass(frozen=True)
class Archive:
    digest: str
    size: int
    tar_flag: str
    commit: str | None
    wrapper: str | None  # the one folder that holds everything, as `git archive --prefix` makes
    _copy: IO[bytes]

    @property
    def release(self) -> str:
        return self.digest[:12]

    @property
    def layout_warning(self) -> str | None:
        return self.wrapper and (
            f"All of the artifact is inside the folder {_shown(self.wrapper)}, which stays a "
            "folder in the release. If its content is the release: tar -czf app.tar.gz -C FOLDER ."
        )

    def chunks(self) -> Iterator[bytes]:
        """Reads by offset, so that every host can be sent the one copy at once."""
        for offset in range(0, self.size, _CHUNK):
            yield os.pread(self._copy.fileno(), _CHUNK, offset)


def take(access: ReadAccess, path: str | None, ref: str | None) -> Archive:
    """One copy a call: what a preview hashed is what the run then ships."""

    def copy() -> Archive:
        # Not in /tmp, which is often memory. The file has no name, so no one can change it.
        private = tempfile.TemporaryFile(dir=access.state_folder("artifacts"))  # noqa: SIM115
        access.resources.closing.enter_context(private)
        with access.caller.open_artifact(path, ref) as source:
            return examine(source, private)

    return access.resources.once(("artifact", path, ref), copy)


def examine(source: IO[bytes], private: IO[bytes]) -> Archive:
    digest = hashlib.sha256()
    while chunk := source.read(_CHUNK):
        digest.update(chunk)
        private.write(chunk)
        if private.tell() > LARGEST:
            raise _refusal(f"it is over {LARGEST}")
    size = private.tell()
    private.seek(0)
    start = private.read(8)
    private.seek(0)
    flag, reader = next(
        (found for magic, found in _COMPRESSIONS.items() if start.startswith(magic)),
        ("", lambda plain: plain),
    )
    notes: dict[str, str] = {}
    try:
        wrapper = _check_entries(_entries(reader(private), notes))
    except (tarfile.TarError, EOFError, OSError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise Invalid(
            "bad_artifact",
            f"The artifact is not a whole tar archive: {error}.",
            "Give a folder, or a .tar, .tar.gz, .tar.bz2 or .tar.xz file.",
        ) from error
    commit = notes.get("comment", "")  # where git archive puts it
    is_commit = len(commit) in (40, 64) and not commit.strip("0123456789abcdef")
    return Archive(digest.hexdigest(), size, flag, commit if is_commit else None, wrapper, private)


def _entries(stream: IO[bytes], notes: dict[str, str]) -> Iterator[tarfile.TarInfo]:
    extended: dict[str, str] = {}
    previous = b""
    while (block := _read(stream, _BLOCK)).strip(b"\0"):
        entry = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        if entry.size < 0 or (block[345] and block[257:263] != b"ustar\0"):
            raise _refusal(f"{_shown(entry.name)} has a header that tars read differently")
        if entry.type in (tarfile.XHDTYPE, tarfile.XGLTYPE, *_LONG_FIELDS):
            fields = _extension(entry, stream)
            if entry.type == tarfile.XGLTYPE:
                notes |= fields
                ambiguous = bool(previous or {"path", "linkpath", "size"} & fields.keys())
            else:
                ambiguous = entry.type in previous or bool(extended.keys() & fields.keys())
                extended |= fields
                previous += entry.type
            if ambiguous or any(key.startswith(("GNU.sparse", "SUN.holes")) for key in fields):
                raise _refusal("it has sparse files, or headers that tars read differently")
        else:
            entry.name = extended.get("path", entry.name)
            entry.linkname = extended.get("linkpath", entry.linkname)
            if extended.get("size", str(entry.size)) != str(entry.size):
                raise _refusal(f"{_shown(entry.name)} has two sizes, or is over 8GB")
            extended, previous = {}, b""
            yield entry
            for left in range(_padded(entry.size), 0, -_CHUNK):
                _read(stream, min(left, _CHUNK))
        _check_size(stream.tell())
    while rest := stream.read(_CHUNK):
        if rest.strip(b"\0"):
            raise _refusal("there is data after its end")
        _check_size(stream.tell())


def _extension(header: tarfile.TarInfo, stream: IO[bytes]) -> dict[str, str]:
    if header.size > _LARGEST_HEADER:
        raise _refusal(f"it has a header of over {_LARGEST_HEADER:,} bytes")
    content = _read(stream, _padded(header.size))[: header.size]
    if header.type in _LONG_FIELDS:
        if not content.endswith(b"\0"):
            raise ValueError("a long name has no end")
        return {_LONG_FIELDS[header.type]: _text(content.rstrip(b"\0"))}
    fields = {}
    while content:  # records of "LENGTH KEY=VALUE\n"
        length, _, _ = content[:20].partition(b" ")
        if not length.isdigit() or content[int(length) - 1 : int(length)] != b"\n":
            raise ValueError("an extended header is damaged")
        key, _, value = _text(content[len(length) + 1 : int(length) - 1]).partition("=")
        if key in fields or key != key.strip() or "\0" in key:
            raise ValueError("an extended header is damaged")
        fields[key] = value
        content = content[int(length) :]
    return fields


def _check_entries(entries: Iterator[tarfile.TarInfo]) -> str | None:
    """Gives the folder that holds every entry, if there is one."""
    # Hashes keep memory small. A collision could only refuse too much, or accept a hard link to
    # a missing file, which tar then refuses.
    files: set[int] = set()
    folders: set[int] = set()
    links: set[int] = set()
    tops: set[str | None] = set()
    for count, entry in enumerate(entries, start=1):
        name = _shown(entry.name)
        if count > MOST_ENTRIES or len(folders) > MOST_ENTRIES:
            raise _refusal(f"it has over {MOST_ENTRIES:,} entries")
        parts = _parts(entry.name)
        key = hash(parts)
        parents = {hash(parts[:depth]) for depth in range(len(parts))}
        if key in links or not links.isdisjoint(parents):
            raise _refusal(f"{name} would be written through a link")
        folders |= parents
        if parts and len(tops) < 2:
            top = next(part for part in entry.name.split("/") if part not in ("", "."))
            tops.add(top if entry.isdir() or len(parts) > 1 else None)
        is_file = entry.type in _FILES and not entry.name.endswith("/")
        if (entry.size and not is_file) or (not parts and not entry.isdir()):
            raise _refusal(f"{name} has a header that tars read differently")
        if entry.mode & (stat.S_ISUID | stat.S_ISGID) and not entry.isdir():
            raise _refusal(f"{name} is setuid or setgid")
        if entry.isdir():
            folders.add(key)
        elif entry.issym():
            if key in folders or key in files:
                raise _refusal(f"the link {name} would replace another entry")
            links.add(key)
        elif entry.islnk() and hash(_parts(entry.linkname)) not in files:
            raise _refusal(f"{name} is a hard link to something that is not one of its files")
        elif is_file or entry.islnk():
            files.add(key)
        else:
            raise _refusal(f"{name} is not a file, a folder or a link")
    if not files:
        raise _refusal("it holds no files")
    return tops.pop() if len(tops) == 1 else None


def _parts(name: str) -> tuple[str, ...]:
    """The path as the most forgiving file system compares it."""
    parts = unicodedata.normalize("NFD", name.casefold()).split("/")
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise _refusal(f"{_shown(name)} would be written outside the release")
    if len(name) > _LONGEST_NAME:
        raise _refusal(f"{_shown(name)} has a name of over {_LONGEST_NAME:,} characters")
    return tuple(part for part in parts if part not in ("", "."))


def _check_size(unpacked: int) -> None:
    if unpacked > LARGEST_UNPACKED:
        raise _refusal(f"it unpacks to over {LARGEST_UNPACKED}")


def _read(stream: IO[bytes], size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise EOFError("it ends too soon")
    return content


def _padded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _text(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def _shown(name: str) -> str:
    return repr(shortened(name, 200))


def _refusal(reason: str) -> Invalid:
    return Invalid(
        "bad_artifact",
        f"The artifact cannot be deployed: {reason}.",
        "Build it again from plain files, folders and links: tar -czf app.tar.gz -C FOLDER .",
    )
