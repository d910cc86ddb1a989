"""A call through a team server. It is plain HTTP, so that any reverse proxy carries it.

    client                          server
    POST /tickets              ->   only for a write: its audit id, and a key that starts it once
    POST /calls, with a Call   ->
                               <-   the id and the key, then a stream of `wire` messages:
                                    OUT, ERR, BEAT, WRITING, ERRAND; last EXIT or FAILURE
    POST /calls/input          ->   an errand's answer, in pieces: DATA, then ANSWER or FAILURE
    POST /calls/pulse          ->   that the caller is still there, and its count of Ctrl-Cs

The first two carry the caller's token, and the others the key. The server passes the messages
between the client and a worker as they are.
"""

from typing import Annotated, Literal

import msgspec

from opscli.caller import Prompt
from opscli.errors import (
    BadCredentials,
    Invalid,
    LimitReached,
    OpsError,
    OutcomeUnknown,
    Refused,
    Unreachable,
)
from opscli.principal import Principal

VERSION = "1"
VERSION_HEADER, ID_HEADER, KEY_HEADER = "opscli-protocol", "opscli-call", "opscli-key"
CLAIM_HEADER = "opscli-claimed"  # not in the body, so that limits apply before that is read
OUT, ERR, DATA, BEAT, WRITING = b"1", b"2", b"b", b"h", b"w"

# How the server says that it ran nothing or, with 409, that it cannot tell.
STATUSES: dict[type[OpsError], int] = {
    Invalid: 400,
    BadCredentials: 401,
    Refused: 403,
    OutcomeUnknown: 409,
    LimitReached: 429,
    Unreachable: 503,
}

CALL_BYTES = 3_000_000
PIECE_BYTES = 500_000  # proxies commonly refuse a body over 1 MB
FILE_BYTES = 8_000_000  # other than an artifact
# The server gives up first, so that a client which reports a lost link has left nothing waiting.
BEAT_SECONDS, PULSE_SECONDS, ABSENT_SECONDS, SILENT_SECONDS = 2.0, 4.0, 20.0, 30.0


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """All that a client says of itself. None of it gives a right that a shell would not."""

    argv: list[bytes]
    variables: dict[bytes, bytes] = {}
    # For stdin, stdout and stderr: the terminal's columns, or 0 where it is none.
    terminals: tuple[int, int, int] = (0, 0, 0)
    stdin: str | None = None  # read ahead, which saves a round trip
    utc_offset: Annotated[int, msgspec.Meta(gt=-86400, lt=86400)] = 0  # in seconds
    interface: Literal["cli", "mcp"] = "cli"
    prompt: Prompt = "passed"

    @property
    def writes(self) -> bool:
        return self.argv[:1] == [b"--write"]


class Order(msgspec.Struct, frozen=True):
    """A call, with what the server has found out about it, as a worker gets it."""

    id: str
    principal: Principal
    address: str
    call: Call
