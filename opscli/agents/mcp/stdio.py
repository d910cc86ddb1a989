"""The caller's stdin and stdout for the SDK, without its thread for each read and write."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import BinaryIO

import anyio

MESSAGE_BYTES = 8_000_000  # room for a statement of the largest size, escaped


async def lines(stream: BinaryIO) -> AsyncIterator[str]:
    pending = bytearray()
    while True:
        with suppress(PermissionError):  # a plain file cannot be waited on, and is always ready
            await anyio.wait_readable(stream.fileno())
        if not (chunk := os.read(stream.fileno(), 262_144)):
            return
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield (pending + end).decode(errors="replace")
            pending.clear()
        # The rest of an oversized message is dropped, and the SDK answers it as malformed.
        pending += rest[: MESSAGE_BYTES - len(pending)]


class Writer:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    async def write(self, text: str) -> None:
        self._stream.write(text.encode())

    async def flush(self) -> None:
        self._stream.flush()
