"""A warm process that serves one call at a time, and keeps its connections between calls."""

import os
import resource
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from opscli import pool
from opscli.broker import wire
from opscli.broker.address import PRESENTATION
from opscli.broker.errands import RemoteClient
from opscli.broker.installed import InstalledCode
from opscli.broker.signals import Signals
from opscli.broker.terminal import ServedCaller
from opscli.caller import Caller
from opscli.errors import Failed, Interrupted
from opscli.principal import Principal

# What a worker tells its supervisor after a call.
IDLE, SPENT, OUTDATED = b"i", b"s", b"o"
# And before one that lasts for as long as its client does, which a stop must not wait for.
SESSION = b"m"
# And during one that is to run to its end although its client hangs up.
WRITING = b"w"

REQUEST_SECONDS = 10.0
# Python seldom gives memory back, so a worker that a call has swollen is replaced.
_MOST_GROWTH = 150_000_000
_VALUE_BYTES = 16_000


@dataclass(frozen=True)
class Work:
    run: Callable[[Sequence[str], Caller], int]
    code: InstalledCode
    separate_account: bool
    team: bool = False


@dataclass(frozen=True)
class _Request:
    cwd: bytes
    umask: int
    argv: list[str]
    variables: dict[bytes, bytes]


class Worker:
    STREAMS = 3  # the descriptors that come with a request

    def __init__(self, work: Work, supervisor: socket.socket, uid: int) -> None:
        self._work = work
        self._supervisor = supervisor
        self._uid = uid
        # Another account could otherwise hold a transaction's locks for as long as it liked.
        self._signals = Signals(pausable=not work.separate_account)
        self._most_memory = _peak_memory() + _MOST_GROWTH
        self._state = IDLE

    def serve(self) -> None:
        """Returns when the supervisor hangs up, or this process is no longer fit for a call."""
        pool.keep_connections()
        with suppress(KeyboardInterrupt):
            while self._state == IDLE:
                try:
                    _, _, (descriptor,) = wire.receive(self._supervisor)
                except OSError:
                    break
                with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor) as client:
                    last_word = self._attend(client)
                    # The supervisor hears first, so that the caller's next call finds this worker.
                    with suppress(OSError):
                        self._supervisor.send(self._state)
                        if self._state == OUTDATED:
                            # The client starts a successor, which needs the place to be free.
                            self._supervisor.recv(1)
                    with suppress(OSError):
                        wire.send(client, *last_word)
        pool.close_idle()

    def _attend(self, client: socket.socket) -> tuple[bytes, bytes]:
        streams: list[int] = []
        try:
            client.settimeout(REQUEST_SECONDS)
            wire.send(client, wire.READY)
            if self._work.code.changed():
                self._state = OUTDATED
            kind, fields, streams = wire.receive(client)
            if kind != wire.REQUEST or len(streams) != self.STREAMS:
                raise wire.Malformed("not a request")
            client.settimeout(None)
        except OSError:
            wire.close_all(streams)
            return wire.DECLINED, wire.MALFORMED
        try:
            if self._state == OUTDATED:
                return wire.DECLINED, wire.STALE
            try:
                argv, caller = self._become(fields, client, streams)
            except wire.Malformed:
                return wire.DECLINED, wire.MALFORMED
            except (OSError, ValueError):
                separate = self._work.separate_account
                return wire.DECLINED, wire.MALFORMED if separate else wire.NO_FOLDER
            return wire.EXIT, b"%d" % self._run(argv, caller, client, streams)
        finally:
            wire.close_all(streams)
            if not self._work.separate_account:
                os.chdir("/")  # or the caller's disk could not be unmounted

    def _become(
        self, fields: list[bytes], client: socket.socket, streams: list[int]
    ) -> tuple[list[str], Caller]:
        request = _parse(fields)
        if self._work.separate_account:
            present_as(request.variables)
            if ["mcp", "serve"] in (request.argv[:2], request.argv[1:3]):
                self._supervisor.send(SESSION)
        else:
            os.chdir(request.cwd)
            os.umask(request.umask)
            _set_variables(request.variables)
        # They are not made 0, 1 and 2: a kept ProxyCommand would inherit them, and hold the
        # caller's pipes open after the call.
        stdin, stdout, stderr = streams
        remote = RemoteClient(client)
        separate = self._work.separate_account
        said = _decoded(request.variables) if separate else os.environ
        return request.argv, ServedCaller(
            cwd=Path.cwd(),
            environ=dict(os.environ),  # a thread that outlives this call must not see the next's
            principal=Principal.of_account(self._uid, said),
            stdin=open(stdin, "rb", closefd=False),
            stdout=open(stdout, "wb", closefd=False),
            stderr=open(stderr, "wb", closefd=False),
            separate_account=separate,
            client=remote,
            signals=self._signals,
            await_foreground=remote.await_foreground,
        )

    def _run(
        self, argv: list[str], caller: Caller, client: socket.socket, streams: list[int]
    ) -> int:
        code = Interrupted.exit_code
        finished = False
        try:
            with self._signals.of(client, streams):
                code = self._work.run(argv, caller)
                _close(caller.stdout, caller.stderr, caller.stdin)
                finished = True
        except KeyboardInterrupt:
            pass
        except Exception:
            code = Failed.exit_code
            # A traceback may quote a secret, so another account's goes to the broker's own log.
            log = sys.stderr.buffer if caller.separate_account else caller.stderr
            with suppress(OSError, ValueError):
                log.write(traceback.format_exc().encode(errors="replace"))
                log.flush()
        # An interrupt can land anywhere, so what it leaves behind is not trusted with a call.
        unfit = not finished or self._signals.interrupted or _has_runaway_thread()
        if unfit or _peak_memory() > self._most_memory:
            self._state = SPENT
        return code


def _parse(fields: list[bytes]) -> _Request:
    try:
        cwd, umask, count, *rest = fields
        length, mask = int(count), int(umask)
    except ValueError:
        raise wire.Malformed("not a request") from None
    if not 0 <= length <= len(rest):
        raise wire.Malformed("the arguments are cut short")
    pairs = (each.partition(b"=") for each in rest[length:])
    return _Request(
        cwd=cwd,
        umask=mask & 0o777,
        argv=[os.fsdecode(each) for each in rest[:length]],
        variables={name: value for name, _, value in pairs if name},
    )


def present_as(variables: dict[bytes, bytes]) -> None:
    """Takes from another account's variables only how to draw, and what to complete."""
    own = {name: value for name, value in os.environb.items() if name not in PRESENTATION}
    theirs = PRESENTATION & variables.keys()
    _set_variables(own | {name: variables[name][:_VALUE_BYTES] for name in theirs})


def _set_variables(wanted: dict[bytes, bytes]) -> None:
    """Libraries and child processes read the process's own, so those become the caller's."""
    present = dict(os.environb)
    for name in present.keys() - wanted.keys():
        del os.environb[name]
    os.environb.update(wanted.items() - present.items())


def _decoded(variables: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def _close(*streams: BinaryIO) -> None:
    for each in streams:
        with suppress(OSError):  # a reader that left early, as `head` does
            each.close()


def _has_runaway_thread() -> bool:
    """SQLite can ignore an interrupt, and then only the end of the process frees the file."""
    return any(each.name == "sqlite statement" for each in threading.enumerate())


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
