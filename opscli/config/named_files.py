"""The project's files that the inventory names, and that so decide what runs and who is trusted."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from opscli.config.compose import Compose
from opscli.config.hosts import Host
from opscli.config.inventory import Inventory
from opscli.config.kubeconfig import CREDENTIAL_FILES, PUBLIC_FILES, named_by
from opscli.config.placeholders import PLACEHOLDER
from opscli.config.secrets import listed_references
from opscli.config.services import PlainCommands, Service, Supervisor
from opscli.config.validation import secret_references

# These run a later word, so that word is a program too.
_RUNNERS = re.compile(
    r"(ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|php|awk|env|exec|nohup|setsid|sudo|timeout|nice"
    r"|uv|make|docker|docker-compose|source|\.|if|then|else|do|while|until|!|\{|\w+=.*"
    r"|\{\{.*\}\}"
)
# What these are given is data, even after a runner.
_READERS = {"pgrep", "pkill", "grep", "test", "[", "echo", "cat", "tail", "curl"}
_SSH_LINE = re.compile(r"^\s*(\w+)[\s=]+(.*?)\s*$", re.MULTILINE)
_SSH_FILES = {"userknownhostsfile", "globalknownhostsfile", "revokedhostkeys"}
_SSH_PROGRAMS = {"proxycommand", "knownhostscommand"}


def named_files(
    inventory: Inventory, root: Path, commands: Iterable[str], *, credentials: bool = True
) -> set[str]:
    """Paths relative to `root`, whether or not they exist yet.

    `commands` are further local command lines, such as `notify`. Without `credentials`, a
    kubeconfig and its keys and tokens are left out, unless something else names them too.
    """
    paths = list(_certificates(inventory))
    for pattern in inventory.trust:
        paths += glob.glob(pattern, root_dir=root, recursive=True)
        paths += glob.glob(f"{pattern.rstrip('/')}/**", root_dir=root, recursive=True)
    if inventory.ssh_config:
        paths += _ssh_files(root / os.path.expanduser(inventory.ssh_config), root, set())
    for kubeconfig in kubeconfigs(inventory, root):
        paths += _kubeconfig_files(kubeconfig, root)
        paths += (
            [str(kubeconfig), *named_by(kubeconfig, CREDENTIAL_FILES)[0]] if credentials else []
        )
    local = [host for env in inventory.env.values() for host in env.hosts.values() if host.local]
    for command in (*commands, *_local_commands(inventory)):
        for text in {command, *(_with_variables(command, host) for host in local)}:
            paths += programs_in(text, root)
    # A host's variable may be part of a path.
    paths += [match for path in paths for match in _filled(path, root) if "{{" in path]
    return {
        name
        for path in paths
        if "{{" not in path and (name := project_path(path, root))
        if not os.path.isdir(root / name) and not is_deployed(inventory, root, name)
    }


def is_deployed(inventory: Inventory, root: Path, name: str) -> bool:
    """What a deploy puts in place is not the project's."""
    deploys = [service.deploy.path for service in _services(inventory) if service.deploy]
    folders = filter(None, (project_path(_glob(path), root) for path in deploys if path))
    return any(fnmatchcase(name, f"{folder}/*") for folder in folders)


def _with_variables(command: str, host: Host) -> str:
    return PLACEHOLDER.sub(lambda found: str(host.vars.get(found[1], found[0])), command)


def _services(inventory: Inventory) -> list[Service]:
    return [service for _, service in inventory.declared_services()]


def kubeconfigs(inventory: Inventory, root: Path) -> set[Path]:
    named = (env.cluster.kubeconfig for env in inventory.env.values() if env.cluster)
    return {Path(os.path.normpath(root / os.path.expanduser(each))) for each in named if each}


def _kubeconfig_files(kubeconfig: Path, root: Path) -> list[str]:
    files, plugins = named_by(kubeconfig, PUBLIC_FILES)
    programs = [path for argv in plugins for path in programs_in(shlex.join(argv), root)]
    # Unlike a command's, a plugin's data files decide who it logs in as.
    words = [word.rpartition("=")[2] for argv in plugins for word in argv[1:]]
    return [*files, *programs, *filter(lambda w: os.path.isfile(root / w), words)]


def _glob(path: str) -> str:
    return PLACEHOLDER.sub("*", path)


def _filled(path: str, root: Path) -> list[str]:
    return glob.glob(_glob(glob.escape(path)), root_dir=root) if _glob(path).strip("*/") else []


def project_path(path: str, root: Path) -> str | None:
    """`path` relative to `root`, if it lies inside it."""
    if "\0" in path:
        return None
    full = Path(os.path.normpath(root / os.path.expanduser(path)))
    for candidate in (full, Path(os.path.realpath(full.parent), full.name)):
        if candidate.is_relative_to(root):
            return str(candidate.relative_to(root))
    return None


def _certificates(inventory: Inventory) -> Iterator[str]:
    tables = [*inventory.checks.values(), *inventory.actions.values()]
    tables += [check for service in _services(inventory) for check in service.checks]
    tls = [database.tls for env in inventory.env.values() for database in env.databases.values()]
    for table in (*tables, *tls):
        yield from filter(None, (getattr(table, key, None) for key in ("ca", "cert")))


def _local_commands(inventory: Inventory) -> Iterator[str]:
    for _, references, _ in secret_references(inventory):
        for reference in listed_references(references):
            if reference.startswith("command:"):
                yield reference.removeprefix("command:")
    hosts = [host for env in inventory.env.values() for host in env.hosts.values()]
    local_roles = {None, *(role for host in hosts if host.local for role in host.roles)}
    for check in inventory.checks.values():
        if check.command and check.role in local_roles:
            yield check.command
    for action in inventory.actions.values():
        if action.role and action.role in local_roles:
            yield f"cd {shlex.quote(action.cwd or '.')}; {shlex.join(action.command)}"
    for service in _services(inventory):
        if (service.role or None) not in local_roles:
            continue
        yield from (check.command for check in service.checks if check.command)
        if isinstance(service.manager, PlainCommands):
            values = msgspec.structs.astuple(service.manager)
            yield from (value for value in values if isinstance(value, str))
        elif isinstance(service.manager, Supervisor) and service.manager.config:
            yield shlex.quote(service.manager.config)
        elif isinstance(service.manager, Compose):
            yield shlex.quote(service.manager.file)
        if deploy := service.deploy:  # these run in the release, so only a full path is ours
            for hook in (*deploy.prepare, *deploy.migrate, *deploy.drain, *deploy.undrain):
                yield re.sub(r"(?<!\S)(?!/)[^\s/]*/\S*", "release-file", hook)


def programs_in(command: str, root: Path) -> Iterator[str]:
    """The project's files that a shell line runs. Those that it only reads or writes are data."""
    words = shlex.shlex(command.replace("\n", ";"), posix=True, punctuation_chars=";&|()<>`")
    words.whitespace_split = True
    first, wanted, previous, folder = True, False, "", ""
    try:
        for word in words:
            if not word.strip(";&|()`"):
                first, wanted = True, False
            elif previous == "cd":
                folder = os.path.join(folder, word)
            elif previous == "-c" and wanted and not os.path.isfile(root / word):
                yield from programs_in(word, root)
                wanted = False
            elif previous == "-m" and wanted and (files := module_files(word, folder, root)):
                yield from files
                wanted = False
            elif (first or wanted) and not previous.endswith(">"):
                runner = bool(_RUNNERS.fullmatch(os.path.basename(word)))
                looks_like_file = re.fullmatch(r"[^-=$][^=$]*(/[^=$]+|\.[a-z]+)", word)
                # Both, since the `cd` may have been in a subshell.
                places = {word, os.path.join(folder, word)}
                named = [each for each in places if looks_like_file or os.path.isfile(root / each)]
                yield from named
                first, wanted = False, runner or (wanted and not named and word not in _READERS)
            previous = word
    except ValueError:
        return  # an unclosed quote, which the shell will refuse as well


def module_files(module: str, folder: str, root: Path) -> list[str]:
    """The project's files that `python -m` runs from `folder`."""
    if not re.fullmatch(r"\w+(\.\w+)*", module):
        return []
    path = Path(module.replace(".", "/"))
    packages = (each / "__init__.py" for each in (path, *path.parents[:-1]))
    files = (
        Path(folder, each) for each in (path.with_suffix(".py"), path / "__main__.py", *packages)
    )
    return [str(file) for file in files if os.path.isfile(root / file)]


def _ssh_files(config: Path, root: Path, seen: set[Path]) -> Iterator[str]:
    if config in seen or not config.is_file():
        return
    seen.add(config)
    yield str(config)
    for keyword, rest in _SSH_LINE.findall(config.read_text(errors="replace")):
        keyword = keyword.lower()
        words = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', rest)]
        if keyword in _SSH_PROGRAMS:
            yield from programs_in(rest, root)
        elif keyword in _SSH_FILES:
            yield from (word for word in words if word != "none")
        elif keyword == "match":
            for word in words:
                yield from programs_in(word, root)
        elif keyword == "include":
            for word in words:
                for match in glob.glob(str(Path.home() / ".ssh" / os.path.expanduser(word))):
                    yield from _ssh_files(Path(match), root, seen)
