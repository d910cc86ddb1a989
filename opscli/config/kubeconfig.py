"""A kubeconfig, read as kubectl reads it. A field that is not declared here is refused.

No message quotes a value from the file: any of them may be a credential.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from opscli.errors import Invalid, suggest

FILE_BYTES = 10_000_000
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
# These choose nothing for a caller that names its context.
_INERT = {"apiVersion", "kind", "current-context", "preferences", "extensions"}
PUBLIC_FILES = ("certificate-authority", "client-certificate")
CREDENTIAL_FILES = ("client-key", "tokenFile")

Raw = dict[str, Any]


class _Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    def __repr__(self) -> str:
        return type(self).__name__


class Extension(_Entry, frozen=True, kw_only=True):
    name: str = ""
    extension: Any = None


class Server(_Entry, frozen=True, kw_only=True):
    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()

    def __post_init__(self) -> None:
        _not_both(self, "certificate_authority", "certificate_authority_data")
        _not_both(self, "certificate_authority", "insecure_skip_tls_verify")
        _not_both(self, "certificate_authority_data", "insecure_skip_tls_verify")


class Variable(_Entry, frozen=True, kw_only=True):
    name: str
    value: str = ""


class Plugin(_Entry, frozen=True, kw_only=True, rename="camel"):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] | None = None

    def __post_init__(self) -> None:
        if self.interactive_mode is None and self.api_version.endswith("/v1"):
            raise ValueError("a v1 exec plugin needs interactiveMode")
        if self.interactive_mode == "Always":
            raise ValueError("its exec plugin insists on a terminal, and opscli gives it none")


class AuthProvider(_Entry, frozen=True, kw_only=True):
    name: str
    config: dict[str, Any] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name != "oidc":
            raise ValueError("kubectl has dropped that auth-provider: use its exec plugin")


class User(_Entry, frozen=True, kw_only=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Plugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = msgspec.field(default_factory=dict)
    extensions: tuple[Extension, ...] = ()

    def __post_init__(self) -> None:
        _not_both(self, "client_certificate", "client_certificate_data")
        _not_both(self, "client_key", "client_key_data")
        _not_both(self, "exec", "auth_provider")
        if (self.token or self.token_file) and (self.username or self.password):
            raise ValueError("it has both a token and a username")
        if self.has_certificate != bool(self.client_key or self.client_key_data):
            raise ValueError("client-certificate and client-key go together")
        if not self.as_user and (self.as_uid or self.as_groups or self.as_user_extra):
            raise ValueError("as-uid, as-groups and as-user-extra need `as`")

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    @property
    def has_own_credential(self) -> bool:
        """Then kubectl does not run the plugin."""
        return bool(self.has_certificate or self.token or self.token_file or self.username)


class _Context(_Entry, frozen=True, kw_only=True):
    cluster: str
    user: str = ""
    namespace: str = ""  # the inventory's wins, as kubectl's --namespace does
    extensions: tuple[Extension, ...] = ()


@dataclass(frozen=True)
class Context:
    name: str
    server: Server
    user: User
    # Relative paths start at the folder of the file that holds the entry.
    server_folder: Path
    user_folder: Path


def _not_both(entry: _Entry, first: str, second: str) -> None:
    if getattr(entry, first) and getattr(entry, second):
        raise ValueError(f"it has both {first} and {second}".replace("_", "-"))


def resolve_context(files: Sequence[tuple[Path, bytes]], name: str) -> Context:
    """Of several files, the first that has an entry of some name gives all of that entry."""
    parsed = [(path, sections_of(content, str(path))) for path, content in files]

    def entry(section: str, wanted: str, kind: type[_Parsed]) -> tuple[_Parsed, Path]:
        for path, sections in parsed:
            if wanted in sections[section]:
                where = f"{path}: the {_SECTIONS[section]} {wanted!r}"
                return _convert(sections[section][wanted], kind, where), path.parent
        raise Invalid(
            "bad_kubeconfig",
            f"There is no {_SECTIONS[section]} {wanted!r} in "
            f"{' or '.join(str(path) for path, _ in files)}.",
            suggest(wanted, {each for _, sections in parsed for each in sections[section]}),
        )

    context, folder = entry("contexts", name, _Context)
    server, server_folder = entry("clusters", context.cluster, Server)
    user, user_folder = entry("users", context.user, User) if context.user else (User(), folder)
    return Context(name, server, user, server_folder, user_folder)


def named_by(path: Path, keys: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The files that its entries name under `keys`, and their plugins' command lines."""
    files, commands = [], []
    for entry in _entries_of(path):
        named = [entry.get(key) for key in keys]
        files += [str(path.parent / name) for name in named if name and isinstance(name, str)]
        with suppress(Invalid):  # such an entry is refused when it is used
            plugin = _convert(entry.get("exec"), Plugin, "")
            commands.append([plugin_program(plugin, path.parent), *plugin.args])
    return files, commands


def plugin_program(plugin: Plugin, folder: Path) -> str:
    return os.path.normpath(folder / plugin.command) if "/" in plugin.command else plugin.command


def _entries_of(path: Path) -> Iterator[Raw]:
    if path.is_file():
        with path.open("rb") as file:
            sections = sections_of(file.read(FILE_BYTES + 1), str(path))
        yield from (*sections["clusters"].values(), *sections["users"].values())


_Parsed = TypeVar("_Parsed", bound=_Entry)


def _convert(raw: object, kind: type[_Parsed], where: str) -> _Parsed:
    try:
        return msgspec.convert(without_nulls(raw, depth=2), kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "opscli cannot obey")
        raise _refused(f"{where} is refused: {problem.replace('$.', '')}") from None


def without_nulls(raw: object, depth: int) -> object:
    """kubectl writes `env: null` for a key that is not set."""
    if not (depth and isinstance(raw, dict)):
        return raw
    return {key: without_nulls(each, depth - 1) for key, each in raw.items() if each is not None}


@lru_cache(maxsize=16)
def sections_of(content: bytes, file: str) -> Mapping[str, Mapping[str, Raw]]:
    import yaml

    from opscli.config.go_yaml import first_document

    if len(content) > FILE_BYTES:
        raise _refused(f"{file} is too large for a kubeconfig")
    try:
        raw = first_document(content) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" (line {mark.line + 1})" if mark else ""
        raise _refused(f"{file} is not valid YAML{line}") from None
    if not isinstance(raw, dict) or raw.get("kind") not in (None, "", "Config"):
        raise _refused(f"{file} is not a kubeconfig")
    if raw.get("apiVersion") not in (None, "", "v1"):
        raise _refused(f"{file} has an apiVersion other than v1")
    if unknown := raw.keys() - _SECTIONS.keys() - _INERT:
        raise _refused(f"{file} is refused: opscli cannot obey `{str(unknown.pop())[:30]}`")
    return {section: _by_name(raw.get(section) or [], section, file) for section in _SECTIONS}


def _by_name(items: object, section: str, file: str) -> dict[str, Raw]:
    key, entries = _SECTIONS[section], {}
    for item in items if isinstance(items, list) else [None]:
        if not (
            isinstance(item, dict)
            and isinstance(item.get("name", ""), str)
            and isinstance(item.get(key) or {}, dict)
        ):
            raise _refused(f"{file}: each of {section} must be a name and a {key}")
        if (name := item.get("name", "")) in entries:
            raise _refused(f"{file} has the {key} {name!r} twice")
        # No entry has such a field, so it is refused once it is used, and spoils no other.
        astray = {f"{str(each)[:30]}, beside {key}": True for each in item.keys() - {"name", key}}
        entries[name] = (item.get(key) or {}) | astray
    return entries


def _refused(message: str) -> Invalid:
    return Invalid("bad_kubeconfig", f"{message}.", "Mend the kubeconfig.")
