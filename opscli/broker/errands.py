"""What only the client can do: open files with the caller's rights, and wait for its terminal."""

import json
import os
import socket
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from opscli.broker import wire
from opscli.broker.failures import client_failed, failure_fields, failure_from
from opscli.broker.terminal import await_foreground
from opscli.caller import Caller
from opscli.errors import Failed, Invalid, LimitReached, OpsError
from opscli.units import Size

_ANSWER_BYTES = 16_000


class RemoteClient:
    """The worker's end. Each errand has a socket of its own, so threads may run several."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()

    def open(self, path: str) -> BinaryIO:
        return self._stream("open", path)

    def open_artifact(self, path: str | None, ref: str | None) -> BinaryIO:
        return self._stream("artifact", path, ref)

    def open_commits(self, commit: str, live: str | None, most: int) -> BinaryIO:
        return self._stream("commits", commit, live, most)

    def store_export(self, export: Path, quota: int) -> str:
        with export.open("rb") as content:
            fields, _ = self._ask(("export", export.name, quota), 0, content.fileno())
        return os.fsdecode(fields[0])

    def await_foreground(self, terminal: int) -> None:
        self._ask(("foreground",), 0, terminal)

    def _stream(self, *errand: object) -> BinaryIO:
        _, (descriptor,) = self._ask(errand, 1)
        return open(descriptor, "rb")

    def _ask(self, errand: object, expected: int, *given: int) -> tuple[list[bytes], list[int]]:
        ours, theirs = socket.socketpair()
        try:
            with ours:
                with theirs, self._sending:
                    sent = (theirs.fileno(), *given)
                    wire.send(
                        self._connection, wire.ERRAND, json.dumps(errand).encode(), descriptors=sent
                    )
                kind, fields, descriptors = wire.receive(ours, _ANSWER_BYTES)
        except OSError as error:
            raise client_failed() from error
        if kind == wire.ANSWER and len(descriptors) == expected:
            return fields, descriptors
        wire.close_all(descriptors)
        raise failure_from(fields)


def start_errand(fields: list[bytes], descriptors: list[int]) -> None:
    """The client's end. In a thread, so that Ctrl-C ends a call while a folder is being packed."""
    threading.Thread(target=_run, args=(json.loads(fields[0]), *descriptors), daemon=True).start()


def _run(errand: list[Any], answer: int, *given: int) -> None:
    name, *arguments = errand
    with socket.socket(fileno=answer) as worker:
        if name == "foreground":
            await_foreground(given[0])
            os.close(given[0])
            with suppress(OSError):  # the call was interrupted meanwhile
                wire.send(worker, wire.ANSWER)
            return
        try:
            caller = _this_caller()
            if name == "export":
                with open(given[0], "rb") as content:
                    chunks = iter(partial(content.read, 1 << 20), b"")
                    stored = store_export(caller, chunks, os.fstat(given[0]).st_size, *arguments)
                wire.send(worker, wire.ANSWER, os.fsencode(stored))
                return
            openers: dict[str, Callable[..., BinaryIO]] = {
                "open": caller.open,
                "artifact": caller.open_artifact,
                "commits": caller.open_commits,
            }
            with openers[name](*arguments) as stream:
                wire.send(worker, wire.ANSWER, descriptors=(stream.fileno(),))
        except OpsError as error:
            wire.send(worker, wire.FAILURE, *failure_fields(error))


def _this_caller() -> Caller:
    try:
        return Caller.of_this_process()
    except FileNotFoundError:
        raise Invalid(
            "no_working_directory",
            "The working directory no longer exists.",
            "Change to one that does, and run it again.",
        ) from None


def store_export(caller: Caller, chunks: Iterable[bytes], size: int, name: str, quota: int) -> Path:
    """Into the caller's own folder, where it has its name only once it is whole."""
    from opscli.config.location import Location

    state = Location.find(caller).state_home
    folder = state / "exports"
    try:
        state.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        used = sum(each.stat().st_size for each in folder.iterdir())
        if used + size > quota:
            raise LimitReached(
                "export_quota",
                f"With this export, {folder} would pass its quota of {Size(quota)}.",
                f"Delete the exports in {folder} that are no longer needed.",
            )
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=".partial") as copy:
            copy.writelines(chunks)
            copy.flush()
            stored = folder / Path(name).name
            os.link(copy.name, stored)
    except OSError as error:
        raise Failed(
            "export_not_stored",
            f"Cannot store the export in {folder}: {error.strerror}.",
            "Make room there, or set XDG_STATE_HOME to a folder that you can write.",
        ) from error
    return stored
