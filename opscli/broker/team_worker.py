"""A worker behind a team server, whose caller's streams, terminal and files are a link away."""

import io
import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, timezone
from pathlib import Path
from typing import Any, BinaryIO, cast

import msgspec

from opscli.broker import frames, wire
from opscli.broker.failures import client_failed, failure_from
from opscli.broker.worker import REQUEST_SECONDS, WRITING, Worker, present_as
from opscli.caller import Caller, as_text

_FRAME_BYTES = 65_536


class _Link:
    """Messages to the caller, and the caller's answers. It is the call's `Client`."""

    def __init__(self, client: socket.socket, answers: socket.socket) -> None:
        # Its buffer takes a frame of output whole or not at all, so no interrupt tears one.
        self._sending = open(client.fileno(), "wb", 2 * _FRAME_BYTES, closefd=False)  # noqa: SIM115
        self._answers = answers
        self._answering = False

    def send(self, kind: bytes, body: bytes = b"") -> None:
        with suppress(OSError):  # a caller that has gone is noticed by `Signals`
            self._sending.write(wire.packed(kind, body))
            self._sending.flush()

    def close(self) -> None:
        """After this, a thread that outlives its call cannot write into the next one."""
        with suppress(OSError):
            self._sending.close()
        self._answers.close()

    def fetch(self, most: int, *errand: object) -> bytes:
        with self._stream(*errand) as answer:
            content = answer.read(most + 1)
        if len(content) > most:
            raise client_failed()
        return content

    def open(self, path: str) -> BinaryIO:
        return io.BytesIO(self.fetch(frames.FILE_BYTES, "open", path))

    def open_artifact(self, path: str | None, ref: str | None) -> BinaryIO:
        return self._stream("artifact", path, ref)

    def open_commits(self, commit: str, live: str | None, most: int) -> BinaryIO:
        return self._stream("commits", commit, live, most)

    def store_export(self, export: Path, quota: int) -> str:
        errand = "export", export.name, export.stat().st_size, quota
        with self._stream(*errand) as answer, export.open("rb") as content:
            while chunk := content.read(_FRAME_BYTES):
                self.send(frames.DATA, chunk)
            return os.fsdecode(answer.read(4096))

    def _stream(self, *errand: object) -> BinaryIO:
        if self._answering:  # the rest of the last answer would pass for this one
            raise client_failed()
        self._answering = True
        self.send(wire.ERRAND, json.dumps(errand).encode())
        return cast(BinaryIO, io.BufferedReader(_Answer(self._answer())))

    def _answer(self) -> Iterator[bytes]:
        try:
            while True:
                kind, body, _ = wire.receive_whole(self._answers, frames.PIECE_BYTES)
                if kind != frames.DATA:
                    break
                yield body
        except OSError as error:
            raise client_failed() from error
        self._answering = False
        if kind != wire.ANSWER:
            raise failure_from(body.split(b"\0"))


class _Answer(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(rest), len(buffer))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


class _Stream(io.RawIOBase):
    """One of the caller's three. They share the link, so what is written stays in order."""

    def __init__(self, link: _Link, kind: bytes, columns: int) -> None:
        self._link = link
        self._kind = kind
        self.columns = min(max(columns, 0), 10_000)

    def isatty(self) -> bool:
        return self.columns > 0

    def write(self, content: Any) -> int:
        for start in range(0, len(content), _FRAME_BYTES):
            self._link.send(self._kind, bytes(content[start : start + _FRAME_BYTES]))
        return len(content)


@dataclass(frozen=True, kw_only=True)
class _TeamCaller(Caller):
    link: _Link
    read_ahead: str | None
    on_write: Callable[[], None]

    def read_stdin(self, most: int) -> str:
        if self.read_ahead is not None:
            return as_text(self.read_ahead.encode(), "Standard input", most)
        return as_text(self.link.fetch(most, "stdin", most), "Standard input", most)

    def ask(self, prompt: str, *, hidden: bool = False) -> str:
        return as_text(self.link.fetch(4096, "ask", prompt, hidden), "The answer", 4096)

    def begin_write(self) -> None:
        self.on_write()


class TeamWorker(Worker):
    """Its one stream is a socket, which brings the order and then the answers to errands."""

    STREAMS = 1

    def _become(
        self, fields: list[bytes], client: socket.socket, streams: list[int]
    ) -> tuple[list[str], Caller]:
        answers = socket.socket(fileno=os.dup(streams[0]))
        self._link = link = _Link(client, answers)
        answers.settimeout(REQUEST_SECONDS)
        order = msgspec.msgpack.decode(wire.receive_whole(answers)[1], type=frames.Order)
        answers.settimeout(None)
        call = order.call
        present_as(call.variables)
        stdin, stdout, stderr = (
            cast(BinaryIO, _Stream(link, kind, columns))
            for kind, columns in zip((b"", frames.OUT, frames.ERR), call.terminals, strict=True)
        )
        return list(map(os.fsdecode, call.argv)), _TeamCaller(
            cwd=Path.cwd(),
            environ=dict(os.environ),
            principal=order.principal,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            interface=call.interface,
            prompt=call.prompt,
            separate_account=True,
            client=link,
            call_id=order.id,
            address=order.address,
            zone=timezone(timedelta(seconds=call.utc_offset)),
            link=link,
            read_ahead=call.stdin,
            on_write=self._outlast_caller,
        )

    def _run(
        self, argv: list[str], caller: Caller, client: socket.socket, streams: list[int]
    ) -> int:
        try:
            return super()._run(argv, caller, client, streams)
        finally:
            self._link.close()

    def _outlast_caller(self) -> None:
        """A link that drops is no wish to stop, and a finished write has a known outcome."""
        self._signals.outlast_client()
        with suppress(OSError):
            self._supervisor.send(WRITING)
        self._link.send(frames.WRITING)
