"""One service of a Compose file, under Docker or Podman."""

import math
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath

from opscli.config.compose import Compose
from opscli.config.secrets import Secrets
from opscli.hosts.command import HostCommand, Output
from opscli.managers import compose_scripts
from opscli.managers.compose_state import state_of
from opscli.managers.manager import LogSource, State, Verb
from opscli.safety.plan import Effect


@dataclass(frozen=True)
class ComposeManager:
    declared: Compose
    file: str  # absolute, or from the login folder
    live: str | None  # the same way, the link to the live release of a deployed service
    secrets: Secrets
    tracks_process = True

    @property
    def deployed(self) -> bool:
        """A container keeps the settings and mounts of the release that made it."""
        return self.live is not None

    @property
    def description(self) -> str:
        return f"as the service {self.declared.service} of {self.declared.file}"

    def status(self) -> HostCommand:
        argv, sudo = self._arguments, self.declared.sudo
        return HostCommand(script=compose_scripts.STATUS, argv=argv, effect="read", sudo=sudo)

    def state(self, output: Output) -> State:
        return state_of(output, self.declared.file, self.declared.service, deployed=self.deployed)

    def change(self, verb: Verb) -> HostCommand | None:
        if verb == "reload":
            return None
        action = "recreate" if self.deployed and verb != "stop" else verb
        return self._sifted(compose_scripts.CHANGE, "write", action)

    def reload_test(self, state: State) -> None:
        return None

    def shown(self, verb: Verb) -> str:
        declared = self.declared
        program = " ".join(filter(None, ["sudo" if declared.sudo else "", declared.engine]))
        project = f" -p {declared.project}" if declared.project else ""
        file = shlex.quote(self.file if self.deployed else declared.file)
        compose = f"{program} compose{project} -f {file}".lstrip()
        up = f"{compose_scripts.UP} {declared.service}"
        if verb == "stop":
            return f"{compose} stop {declared.service}"
        if self.deployed:
            return f"{compose} {up}"
        return f"{compose} {verb} {declared.service} (or, if it has no container, {up})"

    def logs(self, lines: int, most_bytes: int, since: float | None) -> list[LogSource]:
        options = [f"--tail={lines}", *([f"--since={math.ceil(since)}s"] if since else [])]
        command = self._sifted(compose_scripts.LOGS, "read", *options)
        return [LogSource("container", command, knows_time=True)]

    def log_text(self, output: Output) -> str | None:
        """In order of time: the engine copies stdout and stderr side by side."""
        if not output.ok:
            return None
        several = len(re.findall(r"^container\|", output.stdout, re.MULTILINE)) > 1
        entries, name, moment = [], "", datetime.min.replace(tzinfo=UTC)
        for line in output.stdout.removesuffix("\n").split("\n") if output.stdout else ():
            if line.startswith("container|"):
                name = f"{line.partition('|')[2].lstrip('/')}: " if several else ""
                continue
            stamp, _, text = line.partition(" ")
            with suppress(ValueError):
                moment = datetime.fromisoformat(stamp).astimezone(UTC)
                line = f"{moment:%Y-%m-%dT%H:%M:%SZ} {name}{text}"
            entries.append((moment, f"{line}\n"))
        return "".join(line for _, line in sorted(entries, key=lambda entry: entry[0]))

    def naming_project(self) -> str:
        """Shell text for a hook, so that its Compose joins the service's network and volumes.

        Left alone, Compose would name a project after each release's folder.
        """
        inside = self.file.removeprefix(f"{self.live}/")
        sudo = ("sudo", "-n", "--") if self.declared.sudo else ()
        words = (*sudo, "sh", "-c", compose_scripts.PROJECT, "sh", *self._arguments)
        source = shlex.quote(inside) if inside == self.file else f'"$release"/{shlex.quote(inside)}'
        name = f"$(release=$PWD; cd && {shlex.join(words)} {source})"
        return f"COMPOSE_PROJECT_NAME={name} || exit; export COMPOSE_PROJECT_NAME\n"

    @property
    def _arguments(self) -> tuple[str, ...]:
        declared = self.declared
        folders = PurePosixPath(self.file).parent.parts
        # Every deployed service's folder is called `current`.
        if "current" in folders[1:]:
            folders = folders[: folders.index("current", 1)]
        by_folder = re.sub(r"[^a-z0-9_-]", "", "".join(folders[-1:]).lower()).lstrip("_-")
        return declared.engine or "", self.file, declared.service, declared.project or "", by_folder

    def _sifted(self, script: str, effect: Effect, *words: str) -> HostCommand:
        def sift(output: Output) -> Output:
            from opscli.managers.compose_text import without_echoes, without_variables

            shown_anyway = f"{self.file} {self.declared.service}"
            output = without_variables(self.secrets, shown_anyway, output)
            return without_echoes(output) if effect == "write" else output

        argv, sudo = (*self._arguments, *words), self.declared.sudo
        return HostCommand(
            script=script, argv=argv, effect=effect, sudo=sudo, keep="tail", sift=sift
        )
