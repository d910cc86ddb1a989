"""The body of an HTTP answer: decompressed within a bound, and read in its own charset."""

import codecs
import zlib
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException, HTTPResponse

_CHUNK = 1 << 16
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Python's codecs that are no charsets. The first takes quadratic time.
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape", "utf-7")
# Servers that name these send their supersets.
_SUPERSETS = {"ascii": "utf-8", "iso8859-1": "cp1252", "gb2312": "gb18030"}


class UnreadableBody(HTTPException):
    """Its text completes "The answer…"."""


def body_of(response: HTTPResponse, most: int) -> Iterator[bytes]:
    """The first `most` bytes, as they arrive. Raises OSError or HTTPException."""
    chunks = _received(response)
    codings = ",".join(response.headers.get_all("Content-Encoding", [])).lower().replace(",", " ")
    for coding in reversed(codings.split()):
        if coding not in ("gzip", "x-gzip", "deflate", "identity") or len(codings) > 30:
            raise UnreadableBody(f"is encoded as {codings[:30]!r}, which opscli cannot read")
        if coding != "identity":
            chunks = _inflated(chunks, coding)
    for chunk in chunks:
        yield chunk[:most]
        if (most := most - len(chunk)) <= 0:
            return


def text_of(response: HTTPResponse, body: bytes) -> str:
    marked = next((name for mark, name in _MARKS.items() if body.startswith(mark)), None)
    with suppress(LookupError, ValueError):
        name = codecs.lookup(marked or response.headers.get_content_charset() or "utf-8").name
        if name not in _NOT_CHARSETS:
            return body.decode(_SUPERSETS.get(name, name), errors="replace")
    return body.decode(errors="replace")


def _received(response: HTTPResponse) -> Iterator[bytes]:
    while chunk := response.read1(_CHUNK):
        yield chunk
    if response.length:
        raise ConnectionResetError("the connection was closed before the end of the answer")


def _inflated(chunks: Iterator[bytes], coding: str) -> Iterator[bytes]:
    inflater = None
    for packed in chunks:
        while True:
            if packed and (inflater is None or inflater.eof):  # gzip may have several members
                # Some servers leave zlib's header out of deflate.
                bare = coding == "deflate" and packed[0] & 0x0F != zlib.DEFLATED
                inflater = zlib.decompressobj(-zlib.MAX_WBITS if bare else 32 + zlib.MAX_WBITS)
            if inflater is None or inflater.eof:
                break
            try:
                plain = inflater.decompress(packed, _CHUNK)
            except zlib.error as error:
                raise UnreadableBody(f"is not valid {coding}") from error
            packed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if not (plain or packed):
                break
            yield plain
    if inflater and not inflater.eof:
        raise UnreadableBody(f"ends in the middle of its {coding}")
