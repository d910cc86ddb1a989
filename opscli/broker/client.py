"""Hands this process's arguments and streams to a worker, and waits for its exit code."""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import time

from opscli.broker import address, wire

# How long to wait for a worker. Without the per-user helper a call is only slower; a broker
# under another account may still be loading, and there is no other way.
_HELPER_SECONDS = 3.0
_SERVICE_SECONDS = 30.0
_SERVICE_TRIES = 5
# A worker that is stuck inside a library cannot answer a signal, so the third one hangs up.
_MOST_INTERRUPTS = 3


class NotRun(Exception):
    """Nothing ran. The argument is an OSError, or the reason for which the call was declined."""


class Lost(Exception):
    """The worker had the call, and ended without an exit code."""


def call_helper(argv: list[str]) -> int | None:
    """The exit code from the per-user helper, or None if the call is still to be run."""
    variables = dict(os.environb)
    path = address.helper_socket(variables)
    if path is None:
        return None
    try:
        return _call(path, argv, os.getcwdb(), variables, _HELPER_SECONDS)
    except FileNotFoundError:  # the working directory has been removed
        return None
    except NotRun as refusal:
        (why,) = refusal.args
    if why == wire.STALE or isinstance(why, OSError):
        from opscli.broker.launch import start_helper

        start_helper(path, variables, replace=isinstance(why, TimeoutError))
    return None


def call_service(path: str, argv: list[str]) -> int:
    """The exit code from the broker at `path`, which is told no folder and no secret."""
    from opscli.claims import CLAIMS, claim_of

    variables = {name: os.environb[name] for name in address.PRESENTATION if name in os.environb}
    if claim := claim_of(os.environ):
        variables[os.fsencode(CLAIMS[claim][0])] = b"1"
    tries = 1
    while True:
        try:
            return _call(path, argv, b"", variables, _SERVICE_SECONDS)
        except NotRun as refusal:
            (why,) = refusal.args
            restarting = why == wire.STALE or isinstance(
                why, ConnectionResetError | BrokenPipeError
            )
            if not restarting or tries == _SERVICE_TRIES:
                raise
        time.sleep(0.05 * tries)
        tries += 1


def _call(
    path: str, argv: list[str], cwd: bytes, variables: dict[bytes, bytes], patience: float
) -> int:
    signals = [
        each
        for each in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGTSTP)
        if _signal.getsignal(each) != _signal.SIG_IGN
    ]
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    worker = None
    try:
        try:
            worker = _socket.socket(_socket.AF_UNIX)
            worker.settimeout(patience)
            worker.connect(path)
            try:  # noqa: SIM105 - contextlib is too slow to import
                wire.send(worker, wire.CALL, wire.VERSION, address.affinity(variables))
            except BrokenPipeError:
                pass  # turned away at the door, and the reason is waiting to be read
            request = _request(argv, cwd, variables)
            kind, fields, _ = wire.receive(worker)
            if kind != wire.READY:
                raise NotRun(fields[0])
            # From here a signal belongs to the worker, and must not land inside the request.
            _signal.pthread_sigmask(_signal.SIG_BLOCK, signals)
            wire.send(worker, wire.REQUEST, *request, descriptors=(0, 1, 2))
        except OSError as error:
            raise NotRun(error) from error
        worker.settimeout(None)
        return _attend(worker, signals, mask)
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        if worker:
            worker.close()


def _request(argv: list[str], cwd: bytes, variables: dict[bytes, bytes]) -> list[bytes]:
    umask = os.umask(0o077)
    os.umask(umask)
    pairs = map(b"=".join, variables.items())
    return [cwd, b"%d" % umask, b"%d" % len(argv), *map(os.fsencode, argv), *pairs]


def _attend(worker: _socket.socket, signals: list[int], mask: set[int]) -> int:
    interrupts: list[int] = []

    def forward(number: int, _frame: object) -> None:
        try:
            worker.send(bytes([number]))
            if number == _signal.SIGTSTP:
                _signal.signal(number, _signal.SIG_DFL)
                _signal.raise_signal(number)  # returns when the shell resumes this process
                _signal.signal(number, forward)
                worker.send(bytes([_signal.SIGCONT]))
                return
            interrupts.append(number)
            if len(interrupts) >= _MOST_INTERRUPTS:
                worker.shutdown(_socket.SHUT_RDWR)
        except OSError:
            pass  # the worker has gone, which the loop below is about to learn

    before = [(each, _signal.signal(each, forward)) for each in signals]
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    try:
        while True:
            kind, fields, descriptors = wire.receive(worker)
            if kind == wire.EXIT:
                return int(fields[0])
            if kind == wire.DECLINED:
                break
            from opscli.broker.errands import start_errand

            start_errand(fields, descriptors)
    except OSError as error:
        raise Lost from error
    if interrupts:
        raise KeyboardInterrupt
    for each, handler in before:
        _signal.signal(each, handler)
    raise NotRun(fields[0])
