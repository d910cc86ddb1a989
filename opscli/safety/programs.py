"""Makes the project's own programs run as they were trusted, whenever they run.

Comparing a file and then running it leaves time for an edit, and a shell goes on reading its
script as it runs. So programs run from a mirror of the project, in which the trusted files are
copies and all else is a link to the real thing: a program still finds what lies beside it.
"""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal

from opscli.config.named_files import is_deployed, programs_in, project_path
from opscli.safety.project import Project, is_policy_file, read_live
from opscli.safety.records import write_whole

# Which files run where they are, if unchanged at that moment:
# read      none
# write     those that may make files beside themselves: all but shell scripts that ignore "$0"
# by_path   all, since sudo's rules or a service's `pgrep` know them by their path
Use = Literal["read", "write", "by_path"]

_SHELL_SCRIPT = re.compile(rb"#!.*\b(?:ba|da|k|z)?sh\b")
_FINDS_ITSELF = re.compile(rb"\$\{?0|BASH_SOURCE")
_WORD = re.compile(r"""'[^']*'|"[^"]*"|[()>]|[^\s;&|()<>`'"]+""")
_SSH_LINE = re.compile(
    r"(?im)^([ \t]*(include|match|(?:proxy|knownhosts)command|\w+knownhostsfile|revokedhostkeys)"
    r"[ \t=]+)(.*)"
)


class Programs:
    """It remembers what it has compared, so make one whenever something is about to run."""

    def __init__(
        self, project: Project, *, use: Use = "read", fill: Callable[[str], str] = str
    ) -> None:
        self._project, self._root, self._snapshot = project, project.root, project.snapshot
        self._use = use
        self._fill = fill

    def script(self, text: str) -> str:
        """Shell text that starts in the project's root."""
        folder = self.working_folder()
        entering = "" if folder == self._root else f"cd {shlex.quote(str(folder))} || exit 126; "
        return entering + self.command(text)

    def working_folder(self) -> Path:
        """The mirror once a file under `trust` has changed, which a script may load from here."""
        return self._mirror if self._listed_file_changed else self._root

    def command(self, text: str, cwd: str = "") -> str:
        """`text`, in which each of the project's programs is named by its trusted path."""
        folders, previous = [cwd], ""

        def redirect(found: re.Match[str]) -> str:
            nonlocal previous
            word, bare, after, previous = found[0], found[0].strip("'\""), previous, found[0]
            if word == "(":
                folders.append(folders[-1])
            elif word == ")" and len(folders) > 1:
                folders.pop()
            elif after == "cd":
                folders[-1] = os.path.join(folders[-1], self._fill(bare))
            elif after != ">":
                if path := self._trusted(text[: found.start()], bare, folders[-1]):
                    return shlex.quote(str(path))
                if bare != word:  # a command line after `sh -c`, and perhaps one elsewhere
                    is_code = re.fullmatch(r"-\w*c|exec", after)
                    reader = self if is_code else Programs(self._project, use="by_path")
                    inner = reader.command(word[1:-1], folders[-1])
                    if inner == word[1:-1]:
                        return word
                    return shlex.quote(inner) if word[0] == "'" else f'"{inner}"'
            return word

        return _WORD.sub(redirect, text)

    def ssh_config(self) -> Path | None:
        """A copy of the project's SSH configuration, naming the copies of what it includes."""
        declared = self._project.inventory.ssh_config
        if not declared or (name := project_path(declared, self._root)) is None:
            return self._project.trusted_path(declared) if declared else None
        folder = self._project.copies.with_suffix(".ssh")
        pending, written = [name], set()

        def included(pattern: str) -> str:
            inside = pattern.startswith(("/", "~")) and project_path(pattern, self._root)
            pending.extend(each for each in self._snapshot.files if fnmatchcase(each, inside or ""))
            return f'"{folder / inside}"' if inside else f'"{pattern}"'

        def redirect(line: re.Match[str]) -> str:
            keyword = line[2].lower()
            if keyword == "include":
                words = re.findall(r'"([^"]*)"|(\S+)', line[3].partition(" #")[0])
                return line[1] + " ".join(included(quoted or bare) for quoted, bare in words)
            is_data = keyword.endswith(("file", "keys"))  # a hint tells people to edit it
            return line[1] + Programs(self._project, use="by_path" if is_data else "read").command(
                line[3]
            )

        while pending:
            if (each := pending.pop()) in self._snapshot.files and each not in written:
                written.add(each)
                content = os.fsencode(
                    _SSH_LINE.sub(redirect, os.fsdecode(self._snapshot.files[each]))
                )
                if not (folder / each).exists() or (folder / each).read_bytes() != content:
                    write_whole(folder / each, content)
        return folder / name

    def _trusted(self, before: str, word: str, folder: str) -> Path | None:
        """None if the word, which follows the text `before`, can stay as it is."""
        path = self._fill(word)
        if "{{" not in word and os.path.basename(path) not in self._file_names:
            return None
        earlier = len(list(programs_in(before, self._root)))
        is_program = len(list(programs_in(before + shlex.quote(path), self._root))) > earlier
        if "{{" in word and not is_program:
            return None
        # As in `bin/{{name}}.sh`, which stands for the files that matched it at the time of trust.
        varies = "{{" in word and bool(re.sub(r"\{\{.*?\}\}|/", "", word))
        name = project_path(os.path.join(folder, os.path.expanduser(path)), self._root)
        if name is None or name == self._snapshot.inventory_file or is_policy_file(name):
            return None
        if name not in self._snapshot.files:
            named = name in self._snapshot.absent or (
                varies and not is_deployed(self._project.inventory, self._root, name)
            )
            appeared = named and os.path.isfile(self._root / name)
            return self._project.copies / name if appeared else None  # where it is missing
        # A link's target, such as a virtualenv's Python, needs its own surroundings.
        stays = self._prefers_its_place(name) or not is_program or os.path.islink(self._root / name)
        if stays and not (self._changed(name) or self._listed_file_changed):
            return None
        return self._mirror / name

    def _prefers_its_place(self, name: str) -> bool:
        if self._use != "write":
            return self._use == "by_path"
        content = self._snapshot.files[name]
        is_shell = name.endswith(".sh") or _SHELL_SCRIPT.match(content)
        return not is_shell or bool(_FINDS_ITSELF.search(content))

    @cached_property
    def _file_names(self) -> set[str]:
        return set(map(os.path.basename, (*self._snapshot.files, *self._snapshot.absent)))

    @cached_property
    def _listed_file_changed(self) -> bool:
        return any(self._is_listed(name) and self._changed(name) for name in self._snapshot.files)

    def _is_listed(self, name: str) -> bool:
        patterns = (
            os.path.normpath(each).replace("**/", "*") for each in self._project.inventory.trust
        )
        return any(fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in patterns)

    def _changed(self, name: str) -> bool:
        return read_live(self._project.location, name) != self._snapshot.files[name]

    @cached_property
    def _mirror(self) -> Path:
        # Tools such as Compose name things after the project's folder.
        mirror = self._project.copies.with_suffix(".run") / self._root.name
        mirror.parent.mkdir(mode=0o700, exist_ok=True)
        for name, content in self._snapshot.files.items():
            if not os.path.lexists(mirror / name):
                if b"[supervisorctl]" in content:  # a socket's path must stay short
                    content = content.replace(b"%(here)s", os.fsencode((self._root / name).parent))
                write_whole(mirror / name, content, mode=0o500)
        for folder in {parent for name in self._snapshot.files for parent in Path(name).parents}:
            self._link_the_rest(folder, mirror)
        return mirror

    def _link_the_rest(self, folder: Path, mirror: Path) -> None:
        live = set(os.listdir(self._root / folder)) if (self._root / folder).is_dir() else set()
        mirrored = set(os.listdir(mirror / folder))
        # Python would run a cached module in place of the trusted source.
        for entry in live - mirrored - {"__pycache__"}:
            name = str(folder / entry)
            if name not in self._snapshot.absent and not self._is_listed(name):
                with suppress(FileExistsError):  # another call was first
                    (mirror / name).symlink_to(self._root / name)
        for entry in mirrored - live:
            if (gone := mirror / folder / entry).is_symlink():
                gone.unlink(missing_ok=True)
