"""Databases as other tools' files describe them: MCP configs, `.env` and `.my.cnf`."""

import configparser
import io
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from opscli.errors import Invalid

_DSN = re.compile(
    r"(?P<engine>mysql|mariadb|postgres(?:ql)?|sqlite)[\w+]*://"
    r"(?:(?P<user>[^:/@]*)(?::(?P<password>.*))?@)?(?P<place>[^@/?]*)(?P<path>/[^?]*)?"
    r"(?:\?(?P<query>.*))?",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_PARTS = {
    "host": "HOST|HOSTNAME",
    "port": "PORT|TCP_PORT",
    "user": "USER|USERNAME",
    "password": "PASS|PASSWORD|PASSWD|PWD",
    "database": "DB|DATABASE|NAME|DBNAME|DB_NAME|DATABASE_NAME",
    "socket": "SOCKET|SOCKET_PATH|UNIX_SOCKET",
    "engine": "CONNECTION|TYPE|ENGINE|DRIVER|DIALECT",
    "tls": "SSLMODE|SSL_MODE|SSL",
    "ca": "SSLROOTCERT|SSL_CA",
}
_KEY = re.compile(
    r"(?P<prefix>(?:\w+_)??(?:MYSQL|MARIADB|POSTGRES(?:QL)?|PG|DB|DATABASE)(?:_\w+?)??)_?(?:"
    + "|".join(f"(?P<{part}>{names})" for part, names in _PARTS.items())
    + ")"
)
_ENGINES = {"maria": "mariadb", "mysql": "mysql", "3306": "mysql", "sqlite": "sqlite"}
_ENGINES |= {"postg": "postgresql", "pg": "postgresql", "5432": "postgresql"}
_TLS_MODES = {"disable": "off", "disabled": "off", "require": "require", "required": "require"}
_TLS_MODES |= dict.fromkeys(("verify-full", "verify_identity", "true", "1"), "verify-full")
_TLS_MODES |= dict.fromkeys(("verify-ca", "verify_ca"), "verify-ca")
_SOCKET_OPTIONS = ("unix_socket", "socket", "socketpath", "host")
_CA_OPTIONS = ("sslrootcert", "sslca", "ssl_ca")


class _Quoted(str):
    """A value in single quotes, where `${…}` is only text."""


@dataclass(frozen=True)
class Found:
    name: str  # the server, variable or section that describes it
    origin: str  # what to delete once it is imported
    engine: str
    host: str = ""
    port: str = ""
    user: str = ""
    password: str = field(default="", repr=False)
    database: str = ""
    socket: str = ""
    tls: str = ""
    ca: str = ""
    left_out: tuple[str, ...] = ()  # the names of options that opscli has no place for
    # What `${NAME}` means in it, before the caller's own variables. None where it means nothing.
    variables: Mapping[str, str] | None = field(default=None, repr=False)

    @property
    def url(self) -> str:
        if self.engine == "sqlite":
            return f"sqlite:///{quote(self.database)}"
        socket = self.socket or (self.host if self.host.startswith("/") else "")
        host = f"[{self.host}]" if self.host.count(":") > 1 else self.host or "localhost"
        port = f":{self.port}" if self.port else ""
        option = "host" if self.engine == "postgresql" else "unix_socket"
        place = f"localhost{port}" if socket else f"{host}{port}"
        url = f"{self.engine}://{quote(self.user, '')}@{place}/{quote(self.database, '')}"
        return f"{url}?{option}={quote(socket)}" if socket else url

    @property
    def tls_table(self) -> dict[str, str]:
        mode = _TLS_MODES.get(self.tls.lower())
        ca = "" if self.ca == "system" or mode == "off" else self.ca
        if mode in ("require", "verify-ca"):  # as in libpq, it is the CA that makes them verify
            mode = "verify-ca" if ca else "verify-full" if mode == "verify-ca" else mode
        return {key: value for key, value in {"mode": mode, "ca": ca}.items() if value}

    @property
    def password_variable(self) -> str | None:
        found = _VARIABLE.fullmatch(self.password)
        if found is None or found[2] or self.variables is None or found[1] in self.variables:
            return None
        return None if isinstance(self.password, _Quoted) else found[1]

    def expanded(self, environ: Mapping[str, str]) -> "Found":
        """With each `${VARIABLE}` filled in, but for a password that is nothing else."""
        known = {**environ, **(self.variables or {})}

        def filled(text: str, depth: int = 5) -> str:
            if isinstance(text, _Quoted) or not depth:
                return text
            return _VARIABLE.sub(lambda variable: value(variable, depth - 1), text)

        def value(variable: re.Match[str], depth: int) -> str:
            if variable[1] not in known and variable[2] is None:
                message = f"{self.origin} uses a ${{VARIABLE}} that is not set."
                hint = "Export it or, if it is only text, put the value in single quotes."
                raise Invalid("import_failed", message, hint)
            return filled(known.get(variable[1], ""), depth) or variable[2] or ""

        if self.variables is None:
            return self
        parts = _PARTS.keys() - ({"password"} if self.password_variable else set())
        values: dict[str, Any] = {part: filled(getattr(self, part)) for part in parts}
        return replace(self, **values, variables={} if self.password_variable else None)


def databases_in(text: str, file: str, environ: Mapping[str, str]) -> list[Found]:
    if file.endswith((".json", ".toml")) or text.lstrip().startswith("{"):
        servers = mcp_servers(text, file).items()
        return [each for name, server in servers for each in _in_server(name, server, environ)]
    if re.search(r"^\s*\[[\w.-]+\]", text, re.MULTILINE):
        return list(_in_option_file(text, file))
    from dotenv.parser import parse_stream

    values = {}
    for line in parse_stream(io.StringIO(text)):
        quoted = re.match(r"[^=]*=\s*'([^']*)'\s*(#.*\s*)?\Z", line.original.string)
        if line.key and line.value:
            values[line.key] = _Quoted(quoted[1]) if quoted else line.value
    return [replace(each, variables=values) for each in _in_variables(values)]


def from_dsn(text: str, name: str, origin: str) -> Found | None:
    if not (found := _DSN.fullmatch(text.strip().removeprefix("jdbc:"))):
        return None
    engine, path = _engine(found["engine"]), unquote(found["path"] or "/")[1:]
    if engine == "sqlite":
        return Found(name, origin, engine, database=path or found["place"])
    query = {key.lower().replace("-", ""): value for key, value in parse_qsl(found["query"] or "")}
    place = re.fullmatch(r"\[?(.*?)\]?(?::(\d+|\$\{[^}]*\}))?", found["place"])
    assert place
    taken = ("port", "user", "password", "sslmode", *_SOCKET_OPTIONS, *_CA_OPTIONS)
    return Found(
        name,
        origin,
        engine,
        host=unquote(place[1]),
        port=place[2] or query.get("port", ""),
        user=unquote(found["user"] or "") or query.get("user", ""),
        password=type(text)(unquote(found["password"] or "") or query.get("password", "")),
        database=path,
        socket=next(filter(None, map(query.get, _SOCKET_OPTIONS)), ""),
        tls=query.get("sslmode", ""),
        ca=next(filter(None, map(query.get, _CA_OPTIONS)), ""),
        left_out=tuple(key for key in query if key not in taken),
    )


def mcp_servers(text: str, file: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(text) if file.endswith(".toml") else json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise Invalid("import_failed", f"{file} is not valid: {error}.", f"Mend {file}.") from error
    scopes = [settings, *_table(_table(settings).get("projects")).values()]
    return {
        name: _table(server)
        for scope in scopes
        for key in ("mcpServers", "servers", "mcp_servers")
        for name, server in _table(_table(scope).get(key)).items()
    }


def plaintext_keys(server: Mapping[str, Any]) -> list[str]:
    """Where an MCP server's entry holds a password, as opposed to a variable's name."""
    keys = []
    for key, value in _variables(server).items():
        dsn = from_dsn(value, "", "")
        secret = dsn.password if dsn else value * bool(re.search("(PASS(WORD|WD)?|PWD)$", key))
        if in_text := re.search(r"(?i)(?:^|[\s;])(?:password|pwd)\s*=\s*([^\s;]+)", value):
            secret = in_text[1]
        if secret and not re.fullmatch(r"\$\{(\w+:)?\w[\w-]*(:-)?\}|\$\w+", secret):
            keys.append("its arguments" if key.startswith("ARGUMENT") else key)
    return list(dict.fromkeys(keys))


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _variables(server: Mapping[str, Any]) -> dict[str, str]:
    """A server's variables, with those that its arguments set (`-e K=V`, `--db-host V`)."""
    found = {key.upper(): str(value) for key, value in _table(server.get("env")).items() if value}
    arguments = server.get("args")
    words = list(map(str, arguments)) if isinstance(arguments, list) else []
    for index, (previous, word) in enumerate(zip(["", *words], words, strict=False)):
        if assigned := re.fullmatch(r"(?:--env=|--)?([\w-]+)=(.+)", word):
            key, word = assigned[1], assigned[2]
        else:
            key = previous[2:] if previous.startswith("--") else f"argument{index}"
        found[key.upper().replace("-", "_")] = word
    return found


def _in_server(name: str, server: Mapping[str, Any], environ: Mapping[str, str]) -> Iterator[Found]:
    variables = _variables(server)
    for key, value in variables.items():
        whole = _VARIABLE.fullmatch(value)
        if whole and from_dsn(environ.get(whole[1], ""), "", ""):
            variables[key] = environ[whole[1]]
    about = f"{name} {server.get('command')} {server.get('args')}"
    found = list(_in_variables(variables, about))
    for each in found:
        own_name = name if len(found) == 1 else f"{name}-{each.name}"
        yield replace(each, name=own_name, origin=f"the server {name}", variables={})


def _in_variables(variables: Mapping[str, str], about: str = "") -> Iterator[Found]:
    groups: dict[str, dict[str, Any]] = {}
    keys: dict[str, list[str]] = {}
    with_urls = set()
    for key, value in variables.items():
        prefix = re.sub("_?(URL|URI|DSN)$", "", key.upper())
        if dsn := from_dsn(value, prefix.lower() or "main", key):
            # The account is often given beside the URL.
            for part in ("user", "password"):
                beside = (f"{prefix}_{name}" for name in _PARTS[part].split("|"))
                if not getattr(dsn, part) and (other := next(filter(variables.get, beside), None)):
                    given: dict[str, Any] = {part: variables[other]}
                    dsn = replace(dsn, **given, origin=f"{dsn.origin}, {other}")
            with_urls.add(prefix)
            yield dsn
        elif (found := _KEY.fullmatch(key.upper())) and found.lastgroup:
            groups.setdefault(found["prefix"], {})[found.lastgroup] = value
            keys.setdefault(found["prefix"], []).append(key)
    for prefix, parts in groups.items():
        if prefix in with_urls and "host" not in parts:
            continue
        named = parts.pop("engine", None)
        clues = [named] if named else [prefix, parts.get("port", ""), about]
        engine = next(filter(None, map(_engine, clues)), "")
        if "user" in parts or (engine == "sqlite" and "database" in parts):
            yield Found(prefix.lower(), ", ".join(keys[prefix]), engine, **parts)


def _engine(clue: str) -> str:
    found = re.search("|".join(rf"(?<![a-z\d]){each}" for each in _ENGINES), clue.lower())
    return _ENGINES[found[0]] if found else ""


def _in_option_file(text: str, file: str) -> Iterator[Found]:
    parser = configparser.ConfigParser(
        allow_no_value=True,
        strict=False,
        interpolation=None,
        delimiters=("=",),
        comment_prefixes=("#", ";", "!"),
    )
    try:
        parser.read_string(re.sub(r"(?m)^[ \t]+", "", text))
    except configparser.Error as error:  # its own message quotes the line, which may be a password
        message = f"{file} is not a valid option file: every option needs a [section] above it."
        raise Invalid("import_failed", message, f"Mend {file}.") from error

    def options(*sections: str) -> dict[str, str]:
        return {
            key.replace("_", "-"): _option_value(value or "")
            for section in filter(parser.has_section, sections)
            for key, value in parser.items(section)
        }

    shared = ("client", "client-server", "client-mariadb", "mysql", "mariadb-client")
    suffixed = [
        each for each in parser.sections() if each.startswith("client") and each not in shared
    ]
    for section in ("client", *suffixed):
        given = options(*shared, *[section] * (section != "client"))
        if "user" in given:
            parts: dict[str, Any] = {
                key: given.get(key, "") for key in ("host", "port", "user", "password")
            }
            local = given.get("host", "localhost") == "localhost" and given.get("protocol") != "tcp"
            yield Found(
                section.removeprefix("client").lstrip("_-") or "client",
                f"the password under [{section}]",
                "mysql",
                database=given.get("database", ""),
                socket=given.get("socket", "") if local else "",
                tls=given.get("ssl-mode", ""),
                ca=given.get("ssl-ca", ""),
                left_out=tuple(key for key in given if key in ("ssl-cert", "ssl-key")),
                **parts,
            )


def _option_value(text: str) -> str:
    """As the mysql client reads it: quotes, a trailing comment and backslash escapes."""
    quoted = re.fullmatch(r"""(["'])(.*?)\1\s*(?:#.*)?""", text)
    bare = quoted[2] if quoted else text.partition("#")[0].strip()
    escapes = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " "}
    return re.sub(r"""\\([btnrs\\"'])""", lambda found: escapes.get(found[1], found[1]), bare)
