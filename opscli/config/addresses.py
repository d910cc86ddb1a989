"""Which URLs may be sent a secret."""

from urllib.parse import urlsplit

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def is_private_link(url: str) -> bool:
    """Whether it is HTTPS, or plain HTTP that never leaves this machine."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 - parsing is the check
    except ValueError:
        return False
    if not parts.hostname or "@" in parts.netloc or "\\" in url or not url.isprintable():
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
