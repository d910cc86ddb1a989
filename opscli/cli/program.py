"""One whole call: argv → request → gate → output → exit code."""

import gc
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from opscli import __version__
from opscli.caller import Caller
from opscli.cli import grammar
from opscli.cli.parser import parse, parser_of
from opscli.commands.table import all_commands
from opscli.errors import Interrupted, OpsError, Refused
from opscli.output.display import CallerDisplay
from opscli.output.formats import CLOSED_PIPE, FORMATS, report, write
from opscli.safety import gate
from opscli.safety.audit import new_id
from opscli.safety.command import Command
from opscli.safety.plan import Result
from opscli.team.logins import server_of

# What a resident process loads before its first call.
_WARM_MODULES = ("keyring", "pydantic.type_adapter", "sqlalchemy", "tenacity")
_NEVER_WARM = ("opscli.__main__", "opscli.agents.mcp", "opscli.server", "opscli.team")
# Nouns that a team server never runs. `mcp serve` sends it each tool call instead.
_OWN_MACHINE = ("broker", "login", "logout", "mcp")
# They work on the caller's own files, and ask a team server only for its rules.
_OWN_FILES = ("agent.install", "agent.check")


class _Opscli:
    def commands(self) -> Mapping[str, Command]:
        return all_commands()

    def run(self, argv: Sequence[str], caller: Caller) -> int:
        return run(argv, caller)


def run(argv: Sequence[str], caller: Caller) -> int:
    try:
        if server := _team_server(argv, caller):
            from opscli.remote.relay import call_server

            return call_server(server, argv, caller)
    except OpsError as error:
        return report_error(error, argv, caller)
    return _run_through_gate(argv, caller)


def _team_server(argv: Sequence[str], caller: Caller) -> str | None:
    """The server that is to run this call. No fault on the way there makes it run here instead."""
    server = None if _noun(argv) in _OWN_MACHINE else server_of(caller)
    if server and argv:
        line = _line_of(argv)
        if line.help or line.version:  # which must work while the server is down
            return None
        if line.command and line.command.name in _OWN_FILES:
            return None
    return server if argv or "_OPSCLI_COMPLETE" in caller.environ else None


def _noun(argv: Sequence[str]) -> str | None:
    return next((word for word in argv[:2] if word != grammar.WRITE), None)


def _line_of(argv: Sequence[str]) -> grammar.Line:
    line = grammar.Line()
    with suppress(OpsError):
        grammar.read(argv, line)
    return line


def _run_through_gate(argv: Sequence[str], caller: Caller) -> int:
    line = grammar.Line()
    try:
        if "_OPSCLI_COMPLETE" in caller.environ and not argv:
            from opscli.cli.completion import complete

            return _say(complete(caller), caller)
        grammar.read(argv, line)
        if line.version:
            return _say(f"opscli {__version__}\n", caller)
        if line.help or line.command is None:
            from opscli.cli.help import help_for

            return _say(help_for(line.noun, line.command.name if line.command else None), caller)
        if caller.principal.server and line.command.words[0] in _OWN_MACHINE:
            message = f"{' '.join(line.command.words)} runs on the caller's own machine."
            raise Refused("not_through_broker", message, line.command.example)
        request = parse(line, line.command)
        if request.command.name in _OWN_FILES and server_of(caller):  # so no project is needed here
            request = replace(request, command=replace(request.command, scope="machine"))
    except OpsError as error:
        outcome = gate.reject(error, line.command.name if line.command else None, caller)
        return report(outcome, _format_asked_for(line), caller)
    display = CallerDisplay(caller, verbose=request.options.verbose)
    display.debug("request", command=request.command.name, write=request.options.applies)
    outcome = gate.submit(request, caller, display, _Opscli())
    display.clear()
    display.debug("outcome", id=outcome.id, env=outcome.env)
    return report(outcome, request.options.format, caller)


def run_here(argv: Sequence[str]) -> int:
    """Runs a call in this process, for the one who started it."""
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) == signal.SIG_DFL:
            signal.signal(name, signal.default_int_handler)
    try:
        caller = Caller.of_this_process()
    except FileNotFoundError:
        os.write(2, b"Error: The working directory no longer exists.\n")
        return 2
    try:
        return run(argv, caller)
    except KeyboardInterrupt:
        return Interrupted.exit_code
    finally:
        gc.freeze()  # the process is about to end, and collecting its modules takes a while


def report_error(error: OpsError, argv: Sequence[str], caller: Caller | None = None) -> int:
    """Tells the caller of an error that kept a call from being answered."""
    call_id = str(error.details.get("call") or new_id())
    outcome = gate.Outcome(call_id, None, Result(failure=error), [])
    code = report(outcome, _format_asked_for(_line_of(argv)), caller or Caller.of_this_process())
    reader_left = error.code == "output_failed" and isinstance(error.__cause__, BrokenPipeError)
    return CLOSED_PIPE if reader_left else code


def warm_up() -> None:
    """Does ahead of time what every call would otherwise pay for."""
    import pkgutil
    from importlib import import_module

    import opscli

    own = [found.name for found in pkgutil.walk_packages(opscli.__path__, "opscli.")]
    for name in (*_WARM_MODULES, *own):
        if not name.startswith(_NEVER_WARM):
            import_module(name)
    for name in all_commands():
        parser_of(name)


def _say(text: str, caller: Caller) -> int:
    with suppress(BrokenPipeError):
        write(caller.stdout, text)
    return 0


def _format_asked_for(line: grammar.Line) -> str | None:
    if "--json" in line.options:
        return "json"
    known = (*FORMATS, *(line.command.extra_formats if line.command else ()))
    return next((form for form in known if f"--format={form}" in line.options), None)
