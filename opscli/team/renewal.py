"""Keeps a login's tokens on the caller's machine, renews them, and gives them up.

They are filed under their server's URL, so they can go to no other. Their place is the keyring.
With none, a private file holds the token that lasts an hour, and nothing can renew it.
"""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from opscli import places
from opscli.config.keyring import Keyring
from opscli.errors import BadCredentials, Failed, LimitReached, OpsError, Unreachable
from opscli.safety.records import write_whole
from opscli.team import logins
from opscli.team.fetch import fetch
from opscli.team.protocol import CLIENT_ID
from opscli.wording import shortened

Environ = Mapping[str, str]
_keyring = Keyring("logins")
_SPARE_SECONDS = 60


class Tokens(msgspec.Struct, frozen=True):
    access_token: str
    refresh_token: str
    expires_in: int
    name: str
    groups: list[str]


class _Login(msgspec.Struct, frozen=True, tag_field="format", tag=1):
    token: str
    expires: int
    renewing: str | None = None

    @classmethod
    def of(cls, tokens: Tokens) -> "_Login":
        return cls(tokens.access_token, int(time.time()) + tokens.expires_in, tokens.refresh_token)

    def serves(self, refused: str | None) -> bool:
        spare = _SPARE_SECONDS if self.renewing else 0
        return self.token != refused and time.time() + spare < self.expires


def tokens_in(url: str, status: int, answer: dict[str, Any]) -> Tokens:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(answer, Tokens)
    raise refusal(url, status, answer)


def refusal(url: str, status: int, answer: Mapping[str, Any]) -> OpsError:
    said = shortened(str(answer.get("error_description") or answer.get("error") or status), 200)
    if status == 429:
        return LimitReached("rate_limited", f"{url} has had too many sign-ins.", "Wait a minute.")
    if status in (400, 401):
        message = f"{url} did not sign you in: {said.rstrip('.')}."
        return BadCredentials("not_signed_in", message, f"opscli --write login {url}")
    message = f"{url} does not answer as a team server does ({said})."
    return Unreachable("server_unreachable", message, "Check the address, and the server's log.")


def login_token(url: str, environ: Environ, refused: str | None) -> str:
    """The token to send, renewed if it has lapsed or is the one that was just `refused`."""
    if (login := _required(url, environ)).serves(refused):
        return login.token
    with _turn(environ):
        # The server ends a login whose renewing token comes twice, so only the first call renews.
        if (login := _required(url, environ)).serves(refused):
            return login.token
        if not login.renewing:
            raise _not_signed_in(url)
        form = {"grant_type": "refresh_token", "client_id": CLIENT_ID}
        status, answer = fetch(f"{url}/token", form | {"refresh_token": login.renewing})
        if answer.get("error") == "invalid_grant":
            raise _not_signed_in(url, " It has expired, or was revoked.")
        tokens = tokens_in(url, status, answer)
        _into_keyring(url, environ, tokens)
        return tokens.access_token


def store(url: str, environ: Environ, tokens: Tokens) -> bool:
    """Whether the login can renew itself, which takes a keyring."""
    with _turn(environ):
        try:
            _into_keyring(url, environ, tokens)
        except BadCredentials:
            brief = replace(_Login.of(tokens), renewing=None)
            write_whole(_file(url, environ), msgspec.json.encode(brief))
            return False
        _file(url, environ).unlink(missing_ok=True)
    return True


def give_up(url: str, environ: Environ) -> bool:
    """Deletes the login, and has the server revoke it. Returns whether there was one."""
    with _turn(environ):
        found = [_in_file(url, environ)]
        _file(url, environ).unlink(missing_ok=True)
        with suppress(BadCredentials):
            found.append(_in_keyring(url, environ))
        if any(found[1:]):
            _keyring.delete(_keyring_name(url, environ))
    for login in filter(None, found):
        form = {"client_id": CLIENT_ID, "token": login.renewing or login.token}
        status, answer = fetch(f"{url}/revoke", form)
        if status != 200:
            raise refusal(url, status, answer)
    return any(found)


def remember(environ: Environ, project: str, url: str) -> None:
    with _turn(environ):
        _write_servers(environ, logins.remembered_servers(environ) | {project: url})


def forget(environ: Environ, url: str) -> None:
    with _turn(environ):
        servers = logins.remembered_servers(environ)
        _write_servers(environ, {path: each for path, each in servers.items() if each != url})


def _write_servers(environ: Environ, servers: Mapping[str, str]) -> None:
    fields = [field for pair in servers.items() for field in pair]
    write_whole(Path(logins.servers_file(environ)), logins.encoded(*fields))


def _required(url: str, environ: Environ) -> _Login:
    """A login in the file is the later one, since a login into the keyring deletes the file."""
    try:
        login = _in_file(url, environ) or _in_keyring(url, environ)
    except BadCredentials as error:
        raise _not_signed_in(url, f" {error.message}") from error
    if login is None:
        raise _not_signed_in(url)
    return login


def _not_signed_in(url: str, more: str = "") -> OpsError:
    message = f"You are not signed in to {url}, or your login has ended.{more}"
    return BadCredentials("not_signed_in", message, f"opscli --write login {url}")


def _in_file(url: str, environ: Environ) -> _Login | None:
    with suppress(OSError):
        return _decoded(_file(url, environ).read_bytes())
    return None


def _in_keyring(url: str, environ: Environ) -> _Login | None:
    return _decoded(_keyring.get(_keyring_name(url, environ)) or "")


def _decoded(kept: str | bytes) -> _Login | None:
    """One that is damaged, or of another format, is replaced by signing in again."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(kept, type=_Login)
    return None


def _into_keyring(url: str, environ: Environ, tokens: Tokens) -> None:
    _keyring.set(_keyring_name(url, environ), msgspec.json.encode(_Login.of(tokens)).decode())


def _file(url: str, environ: Environ) -> Path:
    return Path(logins.folder_of(environ), url.replace("://", "_"))


def _keyring_name(url: str, environ: Environ) -> str:
    """The lock is in the state folder, so two such folders must not share an entry."""
    return f"{url} for {places.state_home(environ)}"


@contextmanager
def _turn(environ: Environ) -> Iterator[None]:
    folder = logins.folder_of(environ)
    try:
        for each in (os.path.dirname(folder), folder):
            os.makedirs(each, 0o700, exist_ok=True)
        with open(os.open(f"{folder}/lock", os.O_CREAT | os.O_RDWR, 0o600), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        message = f"Cannot keep the login in {folder}: {error.strerror}."
        raise Failed("system_error", message, "Mend that, and run it again.") from error
