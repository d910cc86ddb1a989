"""The `opscli` command."""

import sys


def main() -> None:
    from opscli.cli.program import run_here

    sys.exit(run_here(sys.argv[1:]))
