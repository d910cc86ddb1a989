"""One whole call: argv → request → gate → output → exit code."""

import gc
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress

from opscli import __version__
from opscli.caller import Caller
from opscli.cli import grammar
from opscli.cli.parser import parse, parser_of
from opscli.commands.table import all_commands
from opscli.errors import Interrupted, OpsError
from opscli.output.display import CallerDisplay
from opscli.output.formats import FORMATS, report, write
from opscli.safety import gate
from opscli.safety.audit import new_id
from opscli.safety.command import Command
from opscli.safety.plan import Result

# What a resident process loads before its first call.
_WARM_MODULES = ("keyring", "pydantic.type_adapter", "sqlalchemy", "tenacity")


class _Opscli:
    def commands(self) -> Mapping[str, Command]:
        return all_commands()

    def run(self, argv: Sequence[str], caller: Caller) -> int:
        return run(argv, caller)


def run(argv: Sequence[str], caller: Caller) -> int:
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
        request = parse(line, line.command)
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


def report_error(error: OpsError, argv: Sequence[str]) -> int:
    """Tells this process's caller of an error that kept a call from being answered."""
    line = grammar.Line()
    with suppress(OpsError):
        grammar.read(argv, line)
    outcome = gate.Outcome(new_id(), None, Result(failure=error), [])
    return report(outcome, _format_asked_for(line), Caller.of_this_process())


def warm_up() -> None:
    """Does ahead of time what every call would otherwise pay for."""
    import pkgutil
    from importlib import import_module

    import opscli

    own = [found.name for found in pkgutil.walk_packages(opscli.__path__, "opscli.")]
    for name in (*_WARM_MODULES, *own):
        if not name.startswith(("opscli.__main__", "opscli.agents.mcp")):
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
