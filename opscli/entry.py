"""The `opscli` command. A warm call loads only this file and the broker's client."""

import os
import sys


def main() -> None:
    argv = sys.argv[1:]
    _open_closed_streams()
    try:
        code = _through_broker(argv, os.environ.get("OPSCLI_BROKER") or "auto")
        if code is not None:
            # Nothing here is buffered, and the interpreter's clean-up takes as long as a query.
            os._exit(code)
        import gc

        gc.set_threshold(100_000)  # importing makes many objects, and next to no garbage
        from opscli.cli.program import run_here
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(run_here(argv))


def _through_broker(argv: list[str], broker: str) -> int | None:
    """The call's exit code, or None if it is to run in this process."""
    writes = argv[:1] == ["--write"]
    words = argv[1:3] if writes else argv[:2]
    if broker == "off" or words == ["broker", "serve"] or words[:1] in (["login"], ["logout"]):
        return None
    if "://" in broker:  # the helper calls the team server, and keeps the connection
        broker = "auto"
    # Asking about the helper must not start it, and a server is warm by itself.
    if broker == "auto" and (words[:1] == ["broker"] or words == ["mcp", "serve"]):
        return None
    from opscli.broker import client

    try:
        return client.call_helper(argv) if broker == "auto" else client.call_service(broker, argv)
    except (client.Lost, client.NotRun) as failure:
        from opscli.broker.failures import lost, not_run
        from opscli.cli.program import report_error

        if isinstance(failure, client.Lost):
            return report_error(lost(writes), argv)
        return report_error(not_run(broker, *failure.args), argv)


def _open_closed_streams() -> None:
    """Or the next socket that is opened would become stdin, stdout or stderr."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - for the whole process


def resident(role: str, path: str) -> None:
    """The start of a supervisor's process, which is given the program that it serves."""
    from collections.abc import Callable

    from opscli.broker.resident import supervise

    def load() -> Callable[..., int]:
        from opscli.cli import program

        program.warm_up()
        return program.run

    supervise(role, path, load)
