"""One output stream of a wrapped command: what lies between its markers, within a cap."""

from typing import Literal

_PREAMBLE = 2000


class Capture:
    def __init__(
        self, marker: str, most: int, keep: Literal["head", "tail"], preface_bytes: int = 0
    ) -> None:
        """With `preface_bytes`, a section with a marker of its own comes before the output."""
        self._marker = marker.encode()
        self._most = most
        self._keep = keep
        self._pending = b""  # could be the start of a marker
        self._kept = bytearray()
        self._preface_room = preface_bytes
        self._in_preface = bool(preface_bytes)
        self.preface = b""
        self.preamble = b""
        self.began = False
        self.truncated = False
        self.ending: bytes | None = None  # the rest of the closing marker's line

    def feed(self, data: bytes) -> None:
        self._pending += data
        while self.ending is None:
            before, marker, after = self._pending.partition(self._marker)
            if not marker:
                safe = max(len(before) - len(self._marker), 0)
                self._store(before[:safe])
                self._pending = before[safe:]
                return
            self._store(before)
            rest, newline, self._pending = after.partition(b"\n")
            if not newline:
                self._pending = marker + after
                return
            if self.began and self._in_preface:
                self._in_preface = False
            elif self.began:
                self.ending = rest
            self.began = True
        self._pending = b""

    def text(self) -> str:
        """Call once, when nothing more will come."""
        self._store(self._pending.partition(self._marker)[0])
        self._pending = b""
        return bytes(self._kept if self.began else self.preamble).decode(errors="replace")

    def _store(self, data: bytes) -> None:
        if not self.began:
            self.preamble = (self.preamble + data)[-_PREAMBLE:]
            return
        if self._in_preface:
            self.preface = (self.preface + data)[: self._preface_room]
            return
        self._kept += data
        if (excess := len(self._kept) - self._most) > 0:
            self.truncated = True
            del self._kept[slice(self._most, None) if self._keep == "head" else slice(excess)]
