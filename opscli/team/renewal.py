"""Keeps a login's tokens on the caller's machine, renews them, and gives them up."""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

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


class Tokens(msgspec.Struct, frozen=True):
    access_token: str
    refresh_token: str
    expires_in: int
    name: str
    groups: list[str]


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


def renewed_token(url: str, environ: Environ, refused: str | None) -> str:
    with _turn(environ):
        # The server ends a login whose renewing token comes twice, so only the first call renews.
        if kept := logins.kept_token(url, environ, refused):
            return kept
        message, renewing = f"You are not signed in to {url}, or your login has ended.", None
        try:
            renewing = _keyring.get(_keyring_name(url, environ))
        except BadCredentials as error:
            message += f" {error.message}"
        if not renewing:
            raise BadCredentials("not_signed_in", message, f"opscli --write login {url}")
        form = {"grant_type": "refresh_token", "client_id": CLIENT_ID, "refresh_token": renewing}
        tokens = tokens_in(url, *fetch(f"{url}/token", form))
        _keyring.set(_keyring_name(url, environ), tokens.refresh_token)
        _keep(url, environ, tokens)
        return tokens.access_token


def store(url: str, environ: Environ, tokens: Tokens) -> bool:
    """Whether the login can renew itself, which takes a keyring."""
    with _turn(environ):
        _keep(url, environ, tokens)
        try:
            _keyring.set(_keyring_name(url, environ), tokens.refresh_token)
        except BadCredentials:
            return False
    return True


def give_up(url: str, environ: Environ) -> bool:
    """Deletes the login, and has the server revoke it. Returns whether there was one."""
    with _turn(environ):
        renewing = None
        with suppress(BadCredentials):  # with no keyring, a login is its first token alone
            renewing = _keyring.get(_keyring_name(url, environ))
        token = renewing or logins.kept_token(url, environ, None)
        Path(logins.token_file(url, environ)).unlink(missing_ok=True)
        if renewing:
            _keyring.delete(_keyring_name(url, environ))
    if token:
        status, answer = fetch(f"{url}/revoke", {"client_id": CLIENT_ID, "token": token})
        if status != 200:
            raise refusal(url, status, answer)
    return bool(token)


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


def _keep(url: str, environ: Environ, tokens: Tokens) -> None:
    content = logins.encoded(tokens.access_token, str(int(time.time()) + tokens.expires_in))
    write_whole(Path(logins.token_file(url, environ)), content)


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
