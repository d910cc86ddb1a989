"""A TCP stream through a host's shell, for an sshd that does not forward connections.

The host's own bash, or else nc, makes the connection, and the session's stdin and stdout carry it.
"""

import os
import re
import socket
from contextlib import ExitStack, closing

from opscli.errors import LimitReached, OpsError, Unreachable
from opscli.hosts import wrapper
from opscli.hosts.deadline import Deadline
from opscli.hosts.link import Link, Session
from opscli.hosts.local import cannot_connect, no_answer
from opscli.hosts.relay import relayed

# "$1" and "$2" are the address and the port. Once connected it prints "$3", and stays silent until
# it is sent a line. Whenever stdin ends, so does all of it, even a connect that hangs.
# dd, because BusyBox's cat holds the lock of a pipe while it waits for a socket.
_PIPE = r"""
export LC_ALL=C; exec 4<&0
{ read -r go <&4 || kill -KILL -$$; } >/dev/null 2>&1 &
if [ -n "$BASH_VERSION" ]; then exec 3<>"/dev/tcp/$1/$2"
elif nc -h 2>&1 | grep -q BusyBox; then nc "$1" "$2" -e true
else nc -z "$1" "$2"
fi </dev/null || exit
echo "$3"; wait; exec 2>/dev/null
if [ -n "$BASH_VERSION" ]; then
  { dd bs=32768 <&4 >&3; kill -KILL -$$; } &
  dd bs=32768 <&3
else
  { dd bs=32768 <&4; kill -KILL -$$; } | nc "$1" "$2" &
  exec >&-; wait
fi
kill -KILL -$$
"""
_IN_BASH = 'command -v bash >/dev/null && exec bash --norc -c "$0" bash "$@"; eval "$0"'
# No nc, an nc without -z, or a bash built without /dev/tcp.
_NO_TOOL = re.compile(r"nc: .*not found|usage:|invalid option|No such file", re.IGNORECASE)


def piped(link: Link, name: str, address: str, port: int, deadline: Deadline) -> socket.socket:
    marker = f"opscli{os.urandom(12).hex()}"
    connected = f"{marker}open"
    printed, said = bytearray(), bytearray()

    def opened(seconds: float) -> bool:
        stdout, stderr = session.receive(seconds)
        printed[:] = (printed + stdout)[-200:]
        said[:] = (said + stderr)[-2000:]
        return printed.endswith(f"{connected}\n".encode())

    with ExitStack() as failure:
        try:
            session = failure.enter_context(closing(link.start(wrapper.opening(marker), deadline)))
            session.send(
                wrapper.becoming("sh", "-c", _IN_BASH, _PIPE, address, str(port), connected)
            )
            if not deadline.wait(opened):
                raise TimeoutError
            session.send(b"\n")
        except TimeoutError:
            if marker.encode() in said:
                raise no_answer(address, port, deadline) from None
            # The address was never tried, so this says nothing about it.
            message = f"No SSH session on {name} was ready in time to try {address}:{port}."
            hint = "Raise --timeout, or let its sshd forward connections, which is faster."
            raise LimitReached("no_session", message, hint) from None
        except (OSError, EOFError) as error:
            _, began, reason = said.decode(errors="replace").partition(f"{marker}\n")
            raise _failure(name, address, port, reason if began and link.alive else None) from error
        failure.pop_all()
    return relayed(_SessionStream(session))


def _failure(name: str, address: str, port: int, said: str | None) -> OpsError:
    """`said` is None if the shell itself was out of reach."""
    if said is None or _NO_TOOL.search(said):
        return Unreachable(
            "forwarding_refused",
            f"sshd on {name} does not forward to {address}:{port}, and neither bash nor nc could "
            "be used there.",
            f"Install bash or nc on {name}, or use a `command` check.",
        )
    reason = said.partition("\n")[0].rpartition(": ")[2] or "Connection refused or no route"
    return cannot_connect(address, port, f"{reason}, seen from {name}")


class _SessionStream:
    def __init__(self, session: Session) -> None:
        self._session = session

    def recv(self, size: int) -> bytes:
        while not (data := self._session.receive(1)[0]):
            pass
        return data

    def sendall(self, data: bytes) -> None:
        self._session.send(data)

    def settimeout(self, seconds: float | None) -> None:
        """It has none."""

    def shutdown(self, how: int) -> None:
        self._session.end_input()

    def close(self) -> None:
        self._session.close()
