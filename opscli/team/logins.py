"""Which team server a call goes to, and with which token. Every call asks, so imports are few."""

import os

from opscli import places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from opscli.caller import Caller

FORMAT = "1"


def server_of(caller: "Caller") -> str | None:
    """A broker's own logins are not its callers'."""
    return None if caller.separate_account else server_for(caller.environ, str(caller.cwd))


def server_for(environ: "Mapping[str, str]", cwd: str | None = None) -> str | None:
    """The URL in OPSCLI_BROKER or, if that leaves the choice open, the one this project keeps."""
    broker = environ.get("OPSCLI_BROKER") or "auto"
    if broker != "auto":
        return checked_url(broker) if "://" in broker else None
    if not (servers := remembered_servers(environ)):
        return None
    try:
        project = project_of(environ, cwd or os.getcwd())
    except FileNotFoundError:  # the working directory has been removed
        return None
    return next((servers[each] for each in _covering(project) if each in servers), None)


def token_for(url: str, environ: "Mapping[str, str]", refused: str | None = None) -> str:
    """The token to send to `url`. `refused` is one that it has just turned down."""
    if environ.get("OPSCLI_TOKEN") and "://" in environ.get("OPSCLI_BROKER", ""):
        token = environ["OPSCLI_TOKEN"].strip()
        if token == refused or not (token.isascii() and token.isprintable()):
            from opscli.errors import BadCredentials

            raise BadCredentials(
                "token_refused",
                f"{url} does not accept OPSCLI_TOKEN: it is wrong, expired or revoked.",
                "Ask whoever runs the server for a new one.",
            )
        return token
    from opscli.team.renewal import login_token

    return login_token(url, environ, refused)


def checked_url(text: str) -> str:
    """A server's URL in its one spelling. A token must not cross a network in the clear."""
    scheme, _, authority = text.lower().rstrip("/").partition("://")
    host, colon, port = authority.rpartition(":")
    if not colon or authority.endswith("]"):
        host, port = authority, "443" if scheme == "https" else "80"
    bracketed = host.startswith("[") and host.endswith("]")
    name = host[1:-1].replace(":", "") if bracketed else host
    well_formed = (
        authority.isascii()
        and name.replace(".", "").replace("-", "").replace("_", "").isalnum()
        and len(host) < 200
        and port.isdecimal()
        and len(port) < 6
        and 0 < int(port) < 65536
    )
    loopback = host in ("localhost", "127.0.0.1", "[::1]")
    if well_formed and (scheme == "https" or (scheme == "http" and loopback)):
        usual = int(port) == (443 if scheme == "https" else 80)
        return f"{scheme}://{host}" if usual else f"{scheme}://{host}:{int(port)}"
    from opscli.errors import Invalid

    if well_formed and scheme == "http":
        message = f"Plain HTTP to {host} would show the token to the network."
        raise Invalid("insecure_url", message, "Use https://, or http:// with localhost.")
    message = "A team server's URL has a scheme, a host and perhaps a port, and nothing else."
    raise Invalid("bad_url", message, "Give one such as https://ops.example.com.")


def folder_of(environ: "Mapping[str, str]") -> str:
    return os.path.join(places.state_home(environ), "logins")


def servers_file(environ: "Mapping[str, str]") -> str:
    return os.path.join(folder_of(environ), "servers")


def remembered_servers(environ: "Mapping[str, str]") -> dict[str, str]:
    """Each project's server, by the path of its inventory."""
    fields = _fields(servers_file(environ))
    return dict(zip(fields[::2], fields[1::2], strict=False))


def project_of(environ: "Mapping[str, str]", cwd: str) -> str:
    folder, name = os.path.split(places.find_inventory(cwd, environ))
    return places.in_main_worktree(os.path.join(os.path.realpath(folder), name))


def encoded(*fields: str) -> bytes:
    return os.fsencode("\0".join((FORMAT, *fields)))


def _covering(project: str) -> list[str]:
    """A laptop needs no inventory. Without one, a login covers the folders below it too."""
    if os.path.isfile(project):
        return [project]
    folder, name = os.path.split(project)
    return [os.path.join(each, name) for each in places.upwards(folder)]


def _fields(path: str) -> list[str]:
    try:
        with open(path, "rb", buffering=0) as file:
            version, *fields = os.fsdecode(file.read()).split("\0")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    if version != FORMAT:
        from opscli.errors import Invalid

        message = f"{path} is damaged, or a newer opscli wrote it."
        raise Invalid("newer_format", message, "Upgrade opscli, or delete it and log in again.")
    return fields
