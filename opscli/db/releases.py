"""The oldest servers that opscli is tested against."""

from opscli.db.session import Session
from opscli.errors import Failed

OLD_SERVER = "old_server"
OLDEST = {"postgresql": (13,), "mysql": (8, 0), "mariadb": (10, 11)}


def supported_release(session: Session) -> str:
    """The engine and its version. Raises for a server that is too old."""
    release = f"{session.engine} {_dotted(session.version)}"
    if session.version < (oldest := OLDEST.get(session.engine, ())):
        raise Failed(
            OLD_SERVER,
            f"{release} is older than {_dotted(oldest)}, the oldest release that is supported.",
            "Upgrade the server. Until then, commands may fail on it, and limits may not hold.",
        )
    return release


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
