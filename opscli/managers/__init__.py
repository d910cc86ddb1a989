"""Managers build the commands for a service and parse their answers. They run nothing."""

import posixpath
import shlex

from opscli.config.compose import Compose
from opscli.config.services import PlainCommands, Service, Supervisor, Systemd
from opscli.errors import Invalid
from opscli.hosts.shell import Shell
from opscli.hosts.templates import fill, variables_of
from opscli.managers.compose import ComposeManager
from opscli.managers.manager import Manager
from opscli.managers.plain import PlainManager
from opscli.managers.supervisor import SupervisorManager
from opscli.managers.systemd import SystemdManager
from opscli.safety.programs import Programs


def manager_for(service: Service, shell: Shell) -> Manager:
    """The service's manager on the shell's host, with that host's variables filled in."""
    declared, where = service.manager, f"{service.name} on {shell.host.name}"

    def filled(text: str) -> str:
        return fill(text, variables_of(shell.host), where)

    # Built anew, so that a variable's value passes the same checks as a typed one.
    try:
        if isinstance(declared, Systemd):
            return SystemdManager(
                Systemd(unit=filled(declared.unit), user=declared.user, sudo=declared.sudo)
            )
        if isinstance(declared, Supervisor):
            config = declared.config and filled(declared.config)
            return SupervisorManager(
                Supervisor(
                    program=filled(declared.program),
                    config=config,
                    sudo=declared.sudo,
                    reload_signal=declared.reload_signal,
                ),
                _trusted(config, shell, sudo=declared.sudo),
            )
        if isinstance(declared, Compose):
            whole = Compose(
                file=filled(declared.file),
                service=filled(declared.service),
                project=declared.project and filled(declared.project),
                engine=declared.engine,
                sudo=declared.sudo,
            )
            owner = shell.access.project.inventory.owner_of(service, shell.access.env.name)
            return _compose(whole, filled(owner.deploy.path) if owner.deploy else None, shell)
    except ValueError as error:
        raise Invalid(
            "bad_variable", f"In {where}, {error}.", "Correct the host's vars in opscli.toml."
        ) from error
    if not isinstance(declared, PlainCommands):
        raise RuntimeError(f"{service.name} does not run on hosts")
    return PlainManager(declared, service.name, shell)


def _compose(declared: Compose, deploy_path: str | None, shell: Shell) -> ComposeManager:
    access = shell.access

    def located(path: str) -> str:
        """Without `~`, which means another folder under sudo."""
        if not shell.host.local:
            return posixpath.normpath(path.removeprefix("~/"))
        if path.startswith("~/"):
            path = access.caller.environ.get("HOME", "") + path[1:]
        return posixpath.normpath(access.project.root / path)

    file, live = declared.file, deploy_path and located(f"{deploy_path}/current")
    if live and not file.startswith(("/", "~/")):
        file = f"{live}/{file}"
    elif shell.host.local:
        file = _trusted(file, shell, sudo=True) or file
    return ComposeManager(declared, located(file), live, access.secrets)


def _trusted(config: str | None, shell: Shell, *, sudo: bool) -> str | None:
    """The file of supervisorctl or Compose names what they run, so here it is a program."""
    project = shell.access.project
    if not shell.host.local:
        return config
    if config:
        return shlex.split(
            Programs(project, use="by_path" if sudo else "read").command(shlex.quote(config))
        )[0]
    for found in ("supervisord.conf", "etc/supervisord.conf"):
        if (project.root / found).exists():
            raise Invalid(
                "unnamed_config",
                f"supervisorctl would pick up the project's {found}, which is not trusted.",
                f'Name the file in the manager, as in config = "{found}".',
            )
    return None
