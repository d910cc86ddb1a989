"""Times contenders in turns, so that a change in the machine's load falls on them all."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

_SLOW_SECONDS = 6
_PEAK = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Contender:
    """`run` gives its seconds and its output, and `did_the_work` judges that output."""

    run: Callable[[], tuple[float, str]]
    did_the_work: Callable[[str], object]


def timed(argv, environ, code=0):
    """From the spawn to the exit. Output goes to a file, so that no reader competes for a core."""
    words = list(map(str, argv))
    with tempfile.TemporaryFile() as output:
        streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
        streams += [(os.POSIX_SPAWN_DUP2, output.fileno(), each) for each in (1, 2)]
        started = time.perf_counter()
        _, status = os.waitpid(os.posix_spawnp(words[0], words, environ, file_actions=streams), 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read().decode()
    assert os.waitstatus_to_exitcode(status) == code, f"{words}: {text[-3000:]}"
    return seconds, text


def process(argv, environ, did_the_work, code=0):
    return Contender(lambda: timed(argv, environ, code), did_the_work)


def peak_megabytes(argv, environ):
    """Through a small parent, because a child's peak starts at its parent's size."""
    _, text = timed([sys.executable, "-S", "-c", _PEAK, *argv], environ)
    output, _, peak = text.rstrip().rpartition("\n")
    return int(peak) / 1e6, output


def race(contenders, rounds, budget):
    """Median seconds by name. Each runs `rounds` times, or until it has used `budget` seconds.

    The first run warms caches and is left out, unless it is too slow to repeat.
    """
    runs = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            if sum(runs[name]) < (budget if len(runs[name]) > 1 else _SLOW_SECONDS):
                seconds, output = contender.run()
                assert contender.did_the_work(output), f"{name} answered {output[:2000]}"
                runs[name].append(seconds)
    return {
        name: (statistics.median(kept := each[1:] or each), len(kept))
        for name, each in runs.items()
    }


class McpServer:
    """Speaks the protocol directly, so that a client library's time is in neither figure."""

    def __init__(self, argv, environ):
        self._process = subprocess.Popen(
            argv,
            env=environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        client = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.request("initialize", protocolVersion="2025-11-25", **client)
        self._send(method="notifications/initialized")

    def request(self, method, **params):
        started = time.perf_counter()
        self._send(id=1, method=method, params=params)
        line = self._process.stdout.readline()
        return time.perf_counter() - started, json.loads(line)["result"]

    def call(self, tool, arguments):
        seconds, result = self.request("tools/call", name=tool, arguments=arguments)
        return seconds, "".join(part["text"] for part in result["content"])

    def _send(self, **message):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()

    def close(self):
        self._process.terminate()
        self._process.communicate()
