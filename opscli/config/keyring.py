"""The user's keyring, behind the default kind of secret reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from opscli.errors import BadCredentials
from opscli.pool import Pool

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend


class Keyring:
    """One project's names in the user's keyring."""

    def __init__(self, project: str) -> None:
        self._service = f"opscli:{project}"

    def get(self, name: str) -> str | None:
        with _backend() as backend:
            over_dbus = type(backend).__module__ == "keyring.backends.SecretService"
            quick = _over_kept_session(backend, self._service, name) if over_dbus else None
            return backend.get_password(self._service, name) if quick is None else quick

    def set(self, name: str, secret: str) -> None:
        with _backend() as backend:
            backend.set_password(self._service, name, secret)

    def delete(self, name: str) -> None:
        with _backend() as backend:
            backend.delete_password(self._service, name)


class _DbusSession:
    """Agreeing a key with the Secret Service takes 20 ms, and asking for a secret under 1."""

    def __init__(self, backend: Any) -> None:
        from secretstorage.util import open_session

        self.collection = backend.get_preferred_collection()
        self.collection.session = open_session(self.collection.connection)

    def close(self) -> None:
        self.collection.connection.close()


_sessions = Pool[_DbusSession]()


def _over_kept_session(backend: Any, service: str, name: str) -> str | None:
    """The session is kept, never the secret. None leaves the look-up to the library."""
    session = _sessions.take(backend) or _DbusSession(backend)
    try:
        items = session.collection.search_items(backend._query(service, name))
        secret = next((item.get_secret().decode() for item in items), None)
    except Exception:  # the keyring was locked or restarted, which the library knows how to meet
        session.close()
        return None
    _sessions.release(backend, session)
    return secret


@contextmanager
def _backend() -> Iterator["KeyringBackend"]:
    import keyring
    from keyring.errors import NoKeyringError

    try:
        yield keyring.get_keyring()
    except Exception as error:  # each backend raises its own kinds
        missing = isinstance(error, NoKeyringError)
        if missing:
            keyring.core._keyring_backend = None  # a resident process looks again next time
        raise BadCredentials(
            "no_keyring",
            "There is no keyring here." if missing else f"The keyring cannot be used: {error}.",
            "Start or unlock one, or use another kind of reference in opscli.toml: "
            "env:VARIABLE, file:PATH or command:PROGRAM.",
        ) from error
