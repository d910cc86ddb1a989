"""Finding a context: in the project's trusted kubeconfig, or else in the user's own."""

import base64
import os
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

import msgspec

from opscli.cluster.proxies import proxy_for
from opscli.config.clusters import Cluster
from opscli.config.kubeconfig import (
    FILE_BYTES,
    Context,
    Plugin,
    Server,
    User,
    plugin_program,
    resolve_context,
)
from opscli.config.named_files import project_path
from opscli.config.programs import run_program
from opscli.errors import Invalid, Refused
from opscli.safety.access import ReadAccess
from opscli.safety.programs import Programs

_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_RENEWAL_SECONDS = 10  # kubectl renews an ID token no sooner than this before its end


@dataclass(frozen=True, repr=False)
class PluginCall:
    api_version: str
    argv: tuple[str, ...]
    cwd: Path
    environ: tuple[tuple[str, str], ...]
    install_hint: str


@dataclass(frozen=True, repr=False, kw_only=True)
class Settings:
    """All that a connection is made from, with the files read. Equal ones share connections."""

    context: str
    url: SplitResult
    tls_name: str
    verify: bool
    ca: bytes
    system_cas: tuple[str | None, str | None]
    proxy: SplitResult | None
    compress: bool
    certificate: bytes
    key: bytes
    plugin: PluginCall | None
    impersonation: tuple[tuple[str, str], ...]
    # Sent with each request, so a new one needs no new connection.
    authorization: str = field(compare=False)


def settings_for(access: ReadAccess, cluster: Cluster, name: str) -> Settings:
    files = _Files(access, cluster)
    context = resolve_context(files.kubeconfigs(), name)
    if _is_renewable(context.user) and files.renew(context):
        context = resolve_context(files.kubeconfigs(), name)
    server, user, environ = context.server, context.user, access.caller.environ
    ca = files.either(
        context.server_folder, server.certificate_authority, server.certificate_authority_data
    )
    url = _url(name, server, user)
    plugin = None if user.has_own_credential else user.exec
    proxy = proxy_for(url, server.proxy_url, environ)
    access.secrets.remember(unquote(proxy.password or "") if proxy else "")
    return Settings(
        context=name,
        url=url,
        tls_name=server.tls_server_name or url.hostname or "",
        verify=not server.insecure_skip_tls_verify,
        ca=ca,
        system_cas=(environ.get("SSL_CERT_FILE") or None, environ.get("SSL_CERT_DIR") or None),
        proxy=proxy,
        compress=not server.disable_compression,
        certificate=files.either(
            context.user_folder, user.client_certificate, user.client_certificate_data
        ),
        key=files.either(context.user_folder, user.client_key, user.client_key_data),
        plugin=files.call_of(plugin, context, ca) if plugin else None,
        impersonation=_impersonation(user),
        authorization=_authorization(access, files, context),
    )


class _Files:
    def __init__(self, access: ReadAccess, cluster: Cluster) -> None:
        self._access = access
        self._root = access.location.root
        self._named = cluster.kubeconfig
        self._in_project = bool(self._named and project_path(self._named, self._root))

    def kubeconfigs(self) -> list[tuple[Path, bytes]]:
        caller = self._access.caller
        if self._named:
            path = self._root / os.path.expanduser(self._named)
            return [(path, self.read(path))]
        listed = filter(None, caller.environ.get("KUBECONFIG", "").split(os.pathsep))
        home = Path(caller.environ.get("HOME") or Path.home())
        paths = [caller.cwd / each for each in listed] or [home / ".kube/config"]
        if found := [(path, self.read(path)) for path in paths if os.path.exists(path)]:
            return found
        raise Invalid(
            "no_kubeconfig",
            f"There is no kubeconfig at {' or '.join(map(str, paths))}.",
            'Log in to the cluster as you would for kubectl, or name one: kubeconfig = "PATH".',
        )

    def renew(self, context: Context) -> bool:
        """Left to kubectl, as to a plugin: a refresh token works once, and the next is its to keep.

        Not for a project's kubeconfig, which would no longer be the one that was trusted.
        """
        if self._in_project:
            return False
        paths = os.pathsep.join(str(path) for path, _ in self.kubeconfigs())
        environ = {**self._access.caller.environ, "KUBECONFIG": paths}
        command = shlex.join(["kubectl", f"--context={context.name}", "get", "--raw", "/version"])
        run_program(command, context.user_folder, environ, self._access.limits.timeout)
        return True

    def read(self, path: Path) -> bytes:
        try:
            with self._trusted(path).open("rb") as file:
                return file.read(FILE_BYTES + 1)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "not a path")
            hint = "Mend the path. A file in the project counts only once it has been trusted."
            raise Invalid("bad_kubeconfig", f"Cannot read {path}: {reason}.", hint) from error

    def either(self, folder: Path, name: str, data: str) -> bytes:
        try:
            return self.read(folder / name) if name else base64.b64decode(data)
        except ValueError:
            message = "A certificate or key in the kubeconfig is not base64."
            raise Invalid("bad_kubeconfig", message, "Mend the kubeconfig.") from None

    def _trusted(self, path: Path) -> Path:
        """The snapshot's copy of a file in the project. Only the inventory can name those."""
        if self._named:
            return self._access.project.trusted_path(str(path))
        # A project at the home folder or above it does not make the user's own files its own.
        home = Path(self._access.caller.environ.get("HOME") or Path.home())
        inside = any(project_path(each, self._root) for each in (str(path), os.path.realpath(path)))
        if inside and not (home.is_relative_to(self._root) and path.is_relative_to(home / ".kube")):
            raise Refused(
                "untrusted_kubeconfig",
                f"{path} is inside the project, where only a trusted kubeconfig counts.",
                'Name the kubeconfig under [env.NAME.cluster], as kubeconfig = "PATH".',
            )
        return path

    def _with_trusted_file(self, word: str) -> str:
        option, sign, value = word.rpartition("=")
        project = self._access.project
        if sign and project_path(value, self._root) in project.snapshot.files:
            return f"{option}={project.trusted_path(value)}"
        return word

    def call_of(self, plugin: Plugin, context: Context, ca: bytes) -> PluginCall:
        argv = [plugin_program(plugin, context.user_folder), *plugin.args]
        if self._named:
            argv = shlex.split(Programs(self._access.project).command(shlex.join(argv)))
            argv = list(map(self._with_trusted_file, argv))
        elif "/" in argv[0]:
            self._trusted(Path(argv[0]))
        spec: dict[str, Any] = {"interactive": False}
        if plugin.provide_cluster_info:
            spec["cluster"] = _cluster_info(context.server, ca)
        info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        environ = {
            **self._access.caller.environ,
            **{each.name: each.value for each in plugin.env},
            "KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode(),
        }
        for name in ("PWD", "OLDPWD", "SHLVL", "_"):  # or each `cd` would mean a new login
            environ.pop(name, None)
        return PluginCall(
            plugin.api_version,
            tuple(argv),
            # The user's own plugin must not pick up a file of whichever project it is used for.
            Programs(self._access.project).working_folder()
            if self._in_project
            else context.user_folder,
            tuple(sorted(environ.items())),
            plugin.install_hint,
        )


def _url(context: str, server: Server, user: User) -> SplitResult:
    scheme = "" if "://" in server.server else "http://"  # as for kubectl
    try:
        url = urlsplit(scheme + server.server.rstrip("/"))
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in url.netloc or url.query or url.fragment:
        problem = "its server must be https://HOST[:PORT][/PATH]"
    elif url.scheme == "http" and (user.has_own_credential or user.exec or user.auth_provider):
        problem = "its server is plain HTTP, over which no credential is sent"
    else:
        return url
    message = f"The context {context} is refused: {problem}."
    raise Invalid("bad_kubeconfig", message, "Mend the kubeconfig.")


def _authorization(access: ReadAccess, files: _Files, context: Context) -> str:
    user, remember = context.user, access.secrets.remember
    if user.username:
        pair = f"{user.username}:{remember(user.password)}"
        return f"Basic {remember(base64.b64encode(pair.encode()).decode())}"
    token = user.token
    if user.token_file:
        token = files.read(context.user_folder / user.token_file).decode(errors="replace").strip()
    if user.auth_provider and not token:
        token = str(user.auth_provider.config.get("id-token", ""))
    return f"Bearer {remember(token)}" if token else ""


def _is_renewable(user: User) -> bool:
    """It has a refresh token, and an ID token that is missing or at its end."""
    config = user.auth_provider.config if user.auth_provider else {}
    if not config.get("refresh-token"):
        return False
    try:
        claims = base64.urlsafe_b64decode(config["id-token"].split(".")[1] + "==")
        return bool(msgspec.json.decode(claims)["exp"] < time.time() + _RENEWAL_SECONDS)
    except (LookupError, ValueError, TypeError, AttributeError):
        return True


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return tuple(header for header in headers if header[1])


def _cluster_info(server: Server, ca: bytes) -> Mapping[str, Any]:
    config = [each.extension for each in server.extensions if each.name == _PLUGIN_EXTENSION]
    info = {
        "server": server.server,
        "tls-server-name": server.tls_server_name,
        "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(ca).decode(),
        "proxy-url": server.proxy_url,
        "disable-compression": server.disable_compression,
        "config": config[0] if config else None,
    }
    return {key: value for key, value in info.items() if value}
