"""An access without a command line, for testing what lies below the commands."""

import io
import os
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from opscli.caller import Caller
from opscli.commands.table import commands_of
from opscli.config.location import Location
from opscli.hosts.shell import shell_for
from opscli.principal import Principal
from opscli.safety.access import WriteAccess
from opscli.safety.admission import admit
from opscli.safety.command import Options, Request


@pytest.fixture
def open_access(project):
    """Each use is one call in the configured project. It ends with `access.resources.closing`."""

    def opened(*, write=False, **facts):
        streams = {name: io.BytesIO() for name in ("stdin", "stdout", "stderr")}
        caller = Caller(
            cwd=project.root,
            environ=project.environ,
            principal=Principal.of_account(os.getuid(), {}),
            **streams,
        )
        request = Request(commands_of("actions")["actions.list"], options=Options())
        display = SimpleNamespace(debug=lambda *_, **__: None)
        access = admit(request, os.urandom(6).hex(), caller, Location.find(caller), display, None)
        access = replace(access, caller=replace(caller, **facts))
        calls.enter_context(access.resources.closing)
        return access._as(WriteAccess) if write else access

    with ExitStack() as calls:
        yield opened


@pytest.fixture
def open_shell(project, ssh, open_access):
    """A shell for one of the fleet's hosts, or for `local`, in a call of its own."""

    def opened(name, **options):
        lines = "".join(host.line() for host in ssh.hosts.values())
        inventory = f'project = "t"\n{ssh.setting}\n[env.dev.hosts]\nlocal = {{ local = true }}\n'
        if configured[-1:] != [inventory + lines]:
            configured.append(inventory + lines)
            project.configure(configured[-1])
        access = open_access(**options)
        return shell_for(access, access.env.hosts[name])

    configured = []
    return opened
