"""`[actions.NAME]`."""

import re
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from opscli.config.placeholders import placeholders
from opscli.config.table import NamedTable, SecretReferences
from opscli.units import Duration

Value = str | int | bool
Kind = Literal["sql", "command", "http"]

MOST_CHARACTERS = 4096
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_KEYS_OF: dict[Kind, tuple[str, ...]] = {
    "sql": ("db",),
    "command": ("role", "service", "sudo", "cwd", "timeout"),
    "http": (
        "method",
        "json",
        "bearer",
        "headers",
        "secret_headers",
        "ca",
        "allow_http",
        "timeout",
    ),
}
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_SECRET_HEADER = re.compile("authorization|cookie|token|secret|api-?key|password", re.I)


class ActionParameter(NamedTable, frozen=True, kw_only=True):
    """A typed value that the caller gives as NAME=VALUE. Without a default it is required."""

    type: Literal["int", "bool", "string", "choice"]
    description: str = ""
    pattern: str | None = None
    choices: tuple[str, ...] = ()
    min: int | None = None
    max: int | None = None
    default: Value | None = None

    def __post_init__(self) -> None:
        if (self.type == "choice") != bool(self.choices):
            raise ValueError('type = "choice" and choices = […] go together')
        if self.type != "int" and (self.min is not None or self.max is not None):
            raise ValueError('min and max need type = "int"')
        if self.pattern is not None:
            if self.type != "string":
                raise ValueError('pattern needs type = "string"')
            try:
                re.compile(self.pattern)
            except re.error as error:
                raise ValueError(f"pattern is not a regular expression: {error}") from error
        if self.default is not None and self.parse(str(self.default)) is None:
            raise ValueError(f"the default is not {self.expected}")

    @property
    def expected(self) -> str:
        if self.type == "int":
            bounds = {"at least": self.min, "at most": self.max}
            limits = [f"{word} {bound}" for word, bound in bounds.items() if bound is not None]
            return ", ".join(["a whole number", *limits])
        if self.type == "bool":
            return "true or false"
        if self.type == "choice":
            return f"one of {', '.join(self.choices)}"
        if self.pattern is not None:
            return f"text that matches {self.pattern}"
        return f"text of at most {MOST_CHARACTERS:,} characters"

    def parse(self, text: str) -> Value | None:
        """None if it is not what is `expected`."""
        if self.type == "bool":
            return _BOOLEANS.get(text.lower())
        if self.type == "choice":
            return text if text in self.choices else None
        if self.type == "int":
            if not re.fullmatch(r"[+-]?[0-9]{1,38}", text):
                return None
            number = int(text)
            low = self.min is not None and number < self.min
            return None if low or (self.max is not None and number > self.max) else number
        if len(text) > MOST_CHARACTERS or re.search("[\0\ud800-\udfff]", text):
            return None
        return text if self.pattern is None or re.fullmatch(self.pattern, text) else None


class Action(NamedTable, frozen=True, kw_only=True):
    """A runbook step: SQL, a command on a role's hosts or in a pod, or an HTTP request."""

    description: str
    effect: Literal["read", "write"]
    envs: tuple[str, ...] = ()
    params: dict[str, ActionParameter] = msgspec.field(default_factory=dict)
    timeout: Duration | None = None

    sql: str | None = None
    db: str | None = None

    command: tuple[str, ...] = ()
    role: str | None = None
    service: str | None = None  # in place of a role: the command runs in one of its pods
    sudo: bool = False
    cwd: str | None = None

    http: str | None = None
    method: str | None = None
    json: Any = None
    bearer: SecretReferences = ()
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    secret_headers: dict[str, SecretReferences] = msgspec.field(default_factory=dict)
    ca: str | None = None
    allow_http: bool = False

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, kind)) for kind in _KEYS_OF) != 1:
            raise ValueError("an action needs exactly one of sql, command and http")
        for key in (key for keys in _KEYS_OF.values() for key in keys):
            if getattr(self, key) and key not in _KEYS_OF[self.kind]:
                raise ValueError(f"{key} does not go with {self.kind}")
        if self.command and not (self.role or self.service):
            raise ValueError("a command needs the role whose hosts run it, or a service's pod")
        if self.service and (self.role or self.sudo or self.cwd):
            raise ValueError("a command in a service's pod takes no role, sudo or cwd")
        if not (self.envs or self.db or self.role or self.service):
            raise ValueError("envs = […] is required where no db or role ties it to an environment")
        for name in self.params:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name):
                raise ValueError(f"the parameter {name!r} needs a name of letters, digits, _ and -")
        if self.sql and (pasted := self._parameters_in(self.sql)):
            raise ValueError(f"in SQL a parameter is :{pasted[0]}, outside quotes")
        if self.command:
            self._check_command()
        if self.http:
            self._check_origin(self.http)
            self._check_request(self.http)

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _KEYS_OF if getattr(self, kind))

    @property
    def http_method(self) -> str:
        return (self.method or ("GET" if self.effect == "read" else "POST")).upper()

    @property
    def secret_references(self) -> list[SecretReferences]:
        return [each for each in (self.bearer, *self.secret_headers.values()) if each]

    @property
    def signature(self) -> str:
        """Its arguments, as in `id=INT [mode=fast|slow]`."""

        def shown(name: str, parameter: ActionParameter) -> str:
            text = f"{name}={'|'.join(parameter.choices) or parameter.type.upper()}"
            return text if parameter.default is None else f"[{text}]"

        return " ".join(shown(*each) for each in self.params.items())

    def _parameters_in(self, text: str) -> list[str]:
        return [name for name in placeholders(text) if name in self.params]

    def _check_command(self) -> None:
        if self._parameters_in(f"{self.command[0]} {self.cwd}"):
            raise ValueError("a parameter cannot choose the program or its cwd")
        for word in self.command:
            naming = self._parameters_in(word)[:1] if re.match(r"-+\{\{", word) else []
            if any(self.params[name].type == "string" for name in naming):
                raise ValueError(f"in {word!r} free text would name an option: use a choice")

    def _check_origin(self, address: str) -> None:
        import ipaddress

        url = urlsplit(address)
        if "{{" in url.scheme + url.netloc:
            raise ValueError("a parameter cannot be part of the URL's scheme, host or port")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("http needs a URL such as https://host/path")
        if "@" in url.netloc:
            raise ValueError("a URL cannot hold credentials: use bearer or secret_headers")
        url.hostname.encode("idna")
        try:
            loopback = ipaddress.ip_address(url.hostname).is_loopback
        except ValueError:
            loopback = url.hostname == "localhost"
        if url.scheme == "http" and not (loopback or self.allow_http):
            raise ValueError("plain HTTP is for loopback only: use https, or allow_http = true")

    def _check_request(self, address: str) -> None:
        if self.http_method not in _METHODS:
            raise ValueError(f"method must be one of {', '.join(_METHODS)}")
        if self.effect == "read" and (
            self.http_method not in _METHODS[:2] or self.json is not None
        ):
            raise ValueError('a read is GET or HEAD, with no json: declare effect = "write"')
        for name in (*self.headers, *self.secret_headers):
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or name.lower() in _OWN_HEADERS:
                raise ValueError(f"{name!r} is not a header that an action can set")
            if self.effect == "read" and "method" in name.lower():
                raise ValueError(f"{name} could turn a read into a write")
            if name in self.headers and _SECRET_HEADER.search(name):
                raise ValueError(f"{name} holds a secret: put a reference under secret_headers")
        for text in (address, *self.headers.values(), *_texts(self.json)):
            if unknown := [name for name in placeholders(text) if name not in self.params]:
                raise ValueError(f"{{{{{unknown[0]}}}}} is not among its params")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        if any(map(placeholders, value)):
            raise ValueError("a parameter cannot be a key in json")
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
