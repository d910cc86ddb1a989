"""Managers build the commands for a service and parse their answers. They run nothing."""

import shlex

from opscli.config.services import Service, Supervisor, Systemd
from opscli.errors import Invalid
from opscli.hosts.shell import Shell
from opscli.hosts.templates import fill, variables_of
from opscli.services.managers.manager import Manager
from opscli.services.managers.plain import PlainManager
from opscli.services.managers.supervisor import SupervisorManager
from opscli.services.managers.systemd import SystemdManager


def manager_for(service: Service, shell: Shell) -> Manager:
    """The service's manager on the shell's host, with that host's variables filled in."""
    declared, where = service.manager, f"{service.name} on {shell.host.name}"

    def filled(text: str) -> str:
        return fill(text, variables_of(shell.host), where)

    def trusted(config: str) -> str:
        # supervisorctl runs the plugins that its file names, so an edited file is a program.
        if not shell.host.local:
            return config
        return shlex.split(shell.access.project.trusted_command(shlex.quote(config)))[0]

    # Built anew, so that a variable's value passes the same checks as a typed one.
    try:
        if isinstance(declared, Systemd):
            return SystemdManager(
                Systemd(unit=filled(declared.unit), user=declared.user, sudo=declared.sudo)
            )
        if isinstance(declared, Supervisor):
            return SupervisorManager(
                Supervisor(
                    program=filled(declared.program),
                    config=declared.config and trusted(filled(declared.config)),
                    sudo=declared.sudo,
                    reload_signal=declared.reload_signal,
                )
            )
    except ValueError as error:
        raise Invalid(
            "bad_variable", f"In {where}, {error}.", "Correct the host's vars in opscli.toml."
        ) from error
    return PlainManager(declared, service.name, shell)
