"""Messages: a kind, a length, and fields separated by NUL, with descriptors beside them.

    client                       supervisor, then a worker
    CALL version affinity   ->
                            <-   READY or DECLINED
    REQUEST + 3 streams     ->
    one byte a signal       ->
                            <-   ERRAND + a socket for the answer, any number of times
                            <-   EXIT, or DECLINED if nothing ran

A client may ask again only if it never sent a whole REQUEST, or was answered DECLINED.
"""

import _socket
import os
import sys

VERSION = b"opscli-broker 1"
LARGEST = 4_000_000
PATH_BYTES = 103  # the longest socket path that macOS takes; Linux takes 107

CALL, STATUS, STOP, REQUEST = b"C", b"S", b"Q", b"R"
READY, DECLINED, ERRAND, EXIT, ANSWER, FAILURE = b"r", b"d", b"e", b"x", b"a", b"f"

# Why a call was declined.
STALE, BUSY, MALFORMED = b"stale", b"busy", b"malformed"
OTHER_VERSION, OTHER_USER, NO_FOLDER = b"version", b"user", b"folder"

_HEADER = 5
_INT = 4
_MOST_DESCRIPTORS = 3


class Malformed(OSError):
    """The peer does not keep to the protocol."""


def packed(kind: bytes, *fields: bytes) -> bytes:
    body = b"\0".join(fields)
    return kind + len(body).to_bytes(_HEADER - 1) + body


def unpacked(pending: bytearray) -> tuple[bytes, bytes] | None:
    """Takes the first message's kind and body out of `pending`, once it is all there."""
    end = _HEADER + int.from_bytes(pending[1:_HEADER])
    if end > _HEADER + LARGEST:
        raise Malformed("the message is too large")
    if len(pending) < end:
        return None
    message = bytes(pending[:1]), bytes(pending[_HEADER:end])
    del pending[:end]
    return message


def send(
    peer: _socket.socket, kind: bytes, *fields: bytes, descriptors: tuple[int, ...] = ()
) -> None:
    message = packed(kind, *fields)
    numbers = b"".join([each.to_bytes(_INT, sys.byteorder) for each in descriptors])
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)] if numbers else []
    sent = peer.sendmsg([message], rights)
    if sent < len(message):
        peer.sendall(message[sent:])


def receive(peer: _socket.socket, largest: int = LARGEST) -> tuple[bytes, list[bytes], list[int]]:
    """The next message's kind, fields and descriptors. Never reads past its end."""
    kind, body, descriptors = receive_whole(peer, largest)
    return kind, body.split(b"\0"), descriptors


def receive_whole(peer: _socket.socket, largest: int = LARGEST) -> tuple[bytes, bytes, list[int]]:
    # Room for more than a message may carry: macOS leaks the descriptors that do not fit.
    header, ancillary, _, _ = peer.recvmsg(_HEADER, _socket.CMSG_SPACE(_INT * 512))
    descriptors = [
        each
        for level, kind, numbers in ancillary
        if (level, kind) == (_socket.SOL_SOCKET, _socket.SCM_RIGHTS)
        for each in memoryview(numbers).cast("i")
    ]
    try:
        for each in descriptors:
            os.set_inheritable(each, False)
        header += _exactly(peer, _HEADER - len(header))
        size = int.from_bytes(header[1:])
        if size > largest or len(descriptors) > _MOST_DESCRIPTORS:
            raise Malformed("the message is too large")
        return header[:1], _exactly(peer, size), descriptors
    except BaseException:
        close_all(descriptors)
        raise


def close_all(descriptors: list[int]) -> None:
    for each in descriptors:
        os.close(each)


def _exactly(peer: _socket.socket, size: int) -> bytes:
    content = b""
    while len(content) < size:
        if not (more := peer.recv(size - len(content))):
            raise ConnectionResetError("the connection was closed")
        content += more
    return content
