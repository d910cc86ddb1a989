"""Makes the project's own programs run as they were trusted, whenever they run.

Comparing a file and then running it leaves time for an edit, and a shell goes on reading its
script as it runs. So a command line's programs are replaced by their copies in a mirror.
"""

import os
import re
import shlex
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal

from opscli.config.named_files import is_deployed, module_files, programs_in, project_path
from opscli.safety.mirror import is_listed, language_of, mirror_of
from opscli.safety.project import Project, is_policy_file, read_live
from opscli.safety.records import write_whole

# Which files run where they are, if unchanged at that moment:
# read      those that look for their own path, unless they are shell or Python
# write     all but shell and Python, since what they start may outlive the mirror
# by_path   all, since sudo's rules or a service's `pgrep` know them by their path
Use = Literal["read", "write", "by_path"]

_FINDS_ITSELF = re.compile(rb"(?i)__(?:dir|file)(?:name|__)|FindBin|import\.meta|dirname\W+\$\{?0")
# `python -m unittest` makes a module's name of the path that it is given.
_AFTER_A_MODULE = re.compile(r"python[^;&|\n]*\s-m\s[^;&|\n]*\Z")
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
        self._module_changed = False

    def script(self, text: str) -> str:
        """Shell text that starts in the project's root."""
        command, folder = self.command(text), self.working_folder()
        entering = "" if folder == self._root else f"cd {shlex.quote(str(folder))} || exit 126; "
        return entering + command

    def working_folder(self) -> Path:
        """Where to run the commands so far: the mirror, if what they load from here has changed."""
        if self._module_changed or self._listed_file_changed:
            return mirror_of(self._project, real_paths=False)
        return self._root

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
            elif after == "-m" and (files := module_files(bare, folders[-1], self._root)):
                names = {project_path(file, self._root) for file in files}
                trusted = filter(names.__contains__, self._snapshot.files)
                self._module_changed |= any(map(self._changed, trusted))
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
        changed = self._listed_file_changed or self._changed(name)
        is_started = is_program and not _AFTER_A_MODULE.search(before)
        if not changed and (not is_started or self._runs_in_place(name)):
            return None
        # From its real path, a script would reach the edited files.
        real_paths = not (changed or self._names_a_changed_file(name))
        return mirror_of(self._project, real_paths=real_paths) / name

    def _runs_in_place(self, name: str) -> bool:
        content = self._snapshot.files[name]
        # A link's target, such as a virtualenv's Python, needs its own surroundings.
        if self._use == "by_path" or os.path.islink(self._root / name):
            return True
        if language_of(name, content):
            return False
        return self._use == "write" or bool(_FINDS_ITSELF.search(content))

    @cached_property
    def _file_names(self) -> set[str]:
        return set(map(os.path.basename, (*self._snapshot.files, *self._snapshot.absent)))

    @cached_property
    def _listed_file_changed(self) -> bool:
        listed = (name for name in self._snapshot.files if is_listed(self._project, name))
        return any(map(self._changed, listed))

    def _names_a_changed_file(self, name: str) -> bool:
        text = os.fsdecode(self._snapshot.files[name])
        return any(
            re.search(rf"(?<!\w){re.escape(Path(each).stem)}(?!\w)", text) and self._changed(each)
            for each in self._snapshot.files
            if not each.endswith(".toml")
        )

    def _changed(self, name: str) -> bool:
        return read_live(self._project.location, name) != self._snapshot.files[name]
