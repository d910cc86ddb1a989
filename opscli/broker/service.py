"""`broker serve`: owns the socket, and keeps a supervisor with the installed code behind it."""

import errno
import grp
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opscli.broker import launch, wire
from opscli.broker.resident import BACKLOG, LOADED, STOPPED
from opscli.caller import Caller
from opscli.errors import Failed, Invalid, Refused, unknown_name
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Result, Step, WritePlan

_MOST_FAILED_STARTS = 5


def require_own_process(access: ReadAccess) -> None:
    if access.caller.client:
        raise Refused(
            "not_through_broker",
            "A broker cannot be started through another.",
            "Run it as the broker's account, with OPSCLI_BROKER=off.",
        )


def plan_serve(access: ReadAccess, socket_path: str, group: str | None) -> WritePlan:
    require_own_process(access)
    path = access.caller.cwd / socket_path
    if len(os.fsencode(path)) > wire.PATH_BYTES:
        raise Invalid(
            "socket_path_too_long",
            f"A socket's path may have {wire.PATH_BYTES} bytes, and {path} has more.",
            "Use a short one, such as /run/opscli/broker.sock.",
        )
    gid = None if group is None else _gid(group)
    who = f"members of {group}" if group else f"every account that can enter {path.parent}"
    return WritePlan(
        steps=[Step(f"Serve {access.location.config} to {who}", str(path), "write")],
        because="it opens a listener",
        run=lambda granted: _serve(granted, path, gid, who),
    )


def _gid(group: str) -> int:
    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        raise unknown_name("group", group, (each.gr_name for each in grp.getgrall())) from None


def _serve(access: WriteAccess, path: Path, gid: int | None, who: str) -> Result:
    with _listening(path, gid) as listener:
        keeper = Keeper(access, "service", str(path), listener)
        with suppress(KeyboardInterrupt):
            announce(access.caller, f"Serving {path} to {who}.")
            keeper.keep()
    keeper.await_calls()
    return Result({"socket": str(path), "stopped": True}, headline="The broker has stopped.")


class Keeper:
    """Keeps a supervisor behind `listener`, and starts another whenever that one leaves."""

    def __init__(
        self, access: WriteAccess, role: str, broker: str, listener: socket.socket
    ) -> None:
        own = {"OPSCLI_CONFIG": str(access.location.config), "OPSCLI_BROKER": broker}
        self._variables = {
            os.fsencode(name): os.fsencode(value)
            for name, value in {**access.caller.environ, **own}.items()
            if name != "NOTIFY_SOCKET"
        }
        self._given = {launch.LISTENER: listener.fileno(), 2: access.caller.stderr.fileno()}
        self._role = role
        self._broker = broker
        self._supervisors: list[int] = []
        self._stopped = threading.Event()

    def keep(self) -> None:
        """Returns at `stop`, or when a supervisor has been told to stop."""
        failed_starts = 0
        while not self._stopped.wait(failed_starts):  # an upgrade may be half way through
            said = self._attend_one()
            if STOPPED in said:
                return
            self._supervisors = [
                pid for pid in self._supervisors if not os.waitpid(pid, os.WNOHANG)[0]
            ]
            failed_starts = 0 if LOADED in said else failed_starts + 1
            if failed_starts == _MOST_FAILED_STARTS:
                raise Failed(
                    "broker_cannot_start",
                    "The installed code does not load.",
                    "See the errors above, and install opscli again.",
                )

    def stop(self) -> None:
        self._stopped.set()

    def await_calls(self) -> None:
        with suppress(KeyboardInterrupt):
            for pid in self._supervisors:
                os.kill(pid, signal.SIGTERM)
            for pid in self._supervisors:  # each ends when its running calls have
                os.waitpid(pid, 0)

    def _attend_one(self) -> bytes:
        """All that a new supervisor says before it leaves."""
        lifeline, theirs = socket.socketpair()
        with lifeline:
            with theirs:
                given = {launch.LIFELINE: theirs.fileno(), **self._given}
                pid = launch.spawn(self._role, self._broker, self._variables, given)
                self._supervisors.append(pid)
            lifeline.settimeout(0.2)
            said = b""
            while not self._stopped.is_set():
                with suppress(TimeoutError):
                    if not (word := lifeline.recv(1)):
                        break
                    said += word
            return said


def announce(caller: Caller, text: str) -> None:
    """Also by systemd's sd_notify, so that `systemctl start` returns once calls can be made."""
    caller.stderr.write(os.fsencode(f"{text}\n"))
    caller.stderr.flush()
    if manager := caller.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as peer, suppress(OSError):
            peer.sendto(b"READY=1", f"\0{manager[1:]}" if manager.startswith("@") else manager)


@contextmanager
def _listening(path: Path, gid: int | None) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _clear(path)
            listener.bind(str(path))
        except OSError as error:
            raise _cannot_listen(path, error) from error
        try:
            try:
                # No one can connect before `listen`, so the mode is never too wide.
                os.chown(path, -1, -1 if gid is None else gid)
                path.chmod(0o666 if gid is None else 0o660)
            except OSError as error:
                raise _cannot_listen(path, error) from error
            listener.listen(BACKLOG)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _clear(path: Path) -> None:
    """Removes a socket that a killed broker left, and nothing else."""
    if not path.is_socket():
        return
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise Refused(
                "socket_in_use",
                f"Something is listening on {path} already.",
                f"OPSCLI_BROKER={path} opscli broker status",
            )
    path.unlink()


def _cannot_listen(path: Path, error: OSError) -> Invalid:
    return Invalid(
        "cannot_listen",
        f"Cannot listen on {path}: {error.strerror}.",
        "Name a new file in a folder that this account owns, and a group that it belongs to.",
    )
