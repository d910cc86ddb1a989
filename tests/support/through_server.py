"""OPSCLI_TEST_BROKER=server: the command tests, through a team server's client, HTTP and workers.

A server has one project, and takes seconds to start, while each test has a project of its own. So
one server is shared, and its workers run each call in the test's project, as the test's account.
That tests the link: streams, terminals, prompts, signals, files and exit codes. What a team's
caller may do is tested in tests/server.
"""

import json
import os
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from opscli.broker.address import affinity

# One of the few variables that cross to a worker, and one that opscli itself does not read.
CARRIER = "LINES"
_AT_START = """
import sys
if "team" in sys.orig_argv:
    sys.path.append({root!r})
    from tests.support.through_server import adopt_each_tests_project
    adopt_each_tests_project()
"""
_INVENTORY = """
project = "any"
team.limits = { calls_a_minute = 1_000_000, calls_at_once = 128 }
env.dev.databases.main.url = "sqlite:///unused.db"
"""


def adopt_each_tests_project():
    """In the server's supervisor, before it loads."""
    from opscli.broker.worker import _set_variables
    from opscli.cli import program
    from opscli.principal import Principal

    as_shipped = program.run

    def run(argv, caller):
        facts = Path(caller.environ[CARRIER])
        cwd, environ = json.loads(facts.read_text())
        facts.with_suffix(".ran").touch()
        os.chdir(cwd)
        _set_variables({os.fsencode(key): os.fsencode(value) for key, value in environ.items()})
        own = {"cwd": Path(cwd), "environ": environ, "separate_account": False}
        principal = Principal.of_account(os.getuid(), environ)
        return as_shipped(argv, replace(caller, principal=principal, **own))

    program.run = run


@contextmanager
def shared_server(folder):
    """Gives the function that turns a call's variables into those that reach the server."""
    from tests.support.server import team_server_in

    numbers, tokens = count(), {}
    (folder / "sitecustomize.py").write_text(_AT_START.format(root=str(Path(__file__).parents[2])))

    def reroute(environ, cwd):
        # As under the helper, calls that could log in differently do not share a worker.
        who = affinity({os.fsencode(key): os.fsencode(value) for key, value in environ.items()})
        if who not in tokens:
            tokens[who] = server.token(f"test{len(tokens)}")
        facts = folder / f"call{next(numbers)}.json"
        facts.write_text(json.dumps([str(cwd), {**environ, "OPSCLI_BROKER": "off"}], default=str))
        reach = {"OPSCLI_BROKER": server.url, "OPSCLI_TOKEN": tokens[who], CARRIER: str(facts)}
        return {**environ, **reach}

    with team_server_in(folder) as server:
        server.project.configure(_INVENTORY)
        server.project.environ["PYTHONPATH"] = str(folder)
        server.start()
        yield reroute
    assert not tokens or any(folder.glob("*.ran")), "no call reached the server"
