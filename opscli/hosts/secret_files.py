"""The settings files of the services on a host, whose secrets their programs may print.

Every command brings them back ahead of its own output, so they cost no round trip, and are known
even if the command never ends. Their content is used for redaction alone.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from posixpath import basename

from opscli.config.hosts import Host
from opscli.errors import Invalid
from opscli.hosts.templates import fill, variables_of
from opscli.safety.access import ReadAccess
from opscli.safety.foreign_text import secrets_in

FILE_BYTES = 128 * 1024

_SETTINGS_FILE = re.compile(
    r"\.?env(?:rc|[._-].*)?|.*\.(?:env|ya?ml|toml|ini|cfg|conf|cnf|json|properties|key)"
)
_QUOTE_IN_QUOTES = r"'(?:\\'|\"'\")?'"  # as a shell or YAML writes it
_QUOTED = (
    r'"{3}(?s:.){0,16000}?"{3}|"(?:[^"\\]|\\(?s:.)){0,16000}+"|`[^`]{0,16000}+`'
    rf"|'(?:[^']|{_QUOTE_IN_QUOTES}){{0,16000}}+'"
)
_YAML_BLOCK = r"[|>][+-]?(?:\n(?P=indent)[ \t].*)++"
_SETTING = re.compile(
    r"""^(?P<indent>[ \t]*+)(?:export[ \t]++)?"?(?P<name>[\w.-]++)"?[ \t]*+[=:][ \t]*+"""
    rf"(?P<value>(?:{_QUOTED})\w*+|{_YAML_BLOCK}|(?:\\\n|.)*+)",
    re.MULTILINE,
)
_SECRET_NAME = re.compile(
    r"pass(?:word|wd|phrase)|secret|token(?!i[sz])|credential|webhook"
    r"|(?:pass|pwd?|keys?|salt|pepper|auth|pin|seed)(?![a-z]|0_)"
)
# TOKEN_TTL and SECRET_FILE are about a secret, and hold none.
_DESCRIBING_NAME = re.compile(
    r"public|publishable|(?:\A|[_.-])(?:ttl|timeout|expir[a-z]+|lifetime|seconds|length|size|file"
    r"|path|dir|name|user|username|host|port|domain|provider|method|mode|type|driver|backend"
    r"|algorithm|header|prefix|region|issuer|audience|enabled|sha|commit|revision|version|release"
    r"|digest|bucket|image|tag)\Z"
)
# These hold one only if it looks random.
_DOUBTFUL_NAME = re.compile(
    r"[_.-](?:policy|strategy|store|limit|events|rounds|scheme|scopes?|realm|env|exp|age|attempts)\Z"
    r"|(?:cache|routing|partition|sort|primary|queue)_key\Z|(?:max|min)_tokens|bypass\Z"
)
# A switch, another variable, or the file that holds the secret.
_NO_SECRET = re.compile(
    r"(?i:true|false|null|none|enabled|disabled|required)|\$\{\w+\}|\$[A-Z_][A-Z\d_]*"
    r"|/[\w./-]+\.(?:json|pem|key|p12|jks)"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!/)[\w+/=.-]{20,}")
_PAIR = re.compile(r"\w+:(?!//)(\S{8,})")  # user:password, or base64:key
_UNBROKEN = re.compile(r"[A-Za-z0-9+]{16}")


def secret_files(access: ReadAccess, host: Host) -> list[str]:
    if access.environment is None:
        return []
    here = {name for name, each in access.env.services.items() if each.role in host.roles}
    paths = []
    for owner in access.project.inventory.services_in(access.env.name).values():
        if (deploy := owner.deploy) and here & {owner.name, *deploy.companions}:
            shared = [each for each in deploy.shared if _SETTINGS_FILE.fullmatch(basename(each))]
            names = [f"shared/{each}" for each in shared]
            names += [] if ".env" in shared else ["shared/.env", "current/.env"]
            with suppress(Invalid):  # a deploy reports the missing variable
                paths += [fill(f"{deploy.path}/{name}", variables_of(host)) for name in names]
    return paths


def learn(access: ReadAccess, content: str) -> None:
    def remember() -> None:
        for secret in _secrets_of(content):
            access.secrets.remember(secret)

    access.resources.once(("secret file", content), remember)


def looks_secret(name: str, value: str) -> bool:
    """Whether all of a setting's value is a secret, by its name or because it looks random."""
    name = name.lower()
    if _NO_SECRET.fullmatch(value) or _DESCRIBING_NAME.search(name):
        return False
    if "://" in value and name.endswith(("url", "uri", "endpoint")):
        return "webhook" in name
    if _RANDOM.fullmatch(value) and _UNBROKEN.search(value):
        return True
    return bool(_SECRET_NAME.search(name) and not _DOUBTFUL_NAME.search(name))


def settings_in(content: str) -> Iterator[tuple[str, str]]:
    """Each name, with each way to read its value."""
    content = content.removeprefix("\ufeff").replace("\r\n", "\n")
    # A key file holds nothing but its value.
    for _, name, written in _SETTING.findall(content) or [("", "", content)]:
        yield from ((name, value) for value in _readings(written.strip()))


def _secrets_of(content: str) -> Iterator[str]:
    for name, value in settings_in(content):
        yield from secrets_in(value)
        if looks_secret(name, value):
            yield value
            if pair := _PAIR.fullmatch(value):
                yield pair[1]
            # A log puts its own prefix on each line of a key.
            lines = map(str.strip, value.split("\n"))
            yield from (line for line in lines if len(line) >= 8 and line[:5] != "-----")


def _readings(written: str) -> set[str]:
    """Shells, systemd and the dotenv libraries disagree about escapes and comments."""
    if quoted := re.fullmatch(r"""(?s)("{3}|["'`])(.*)\1(\w*)""", written):
        inside = quoted[2] + quoted[3]
        unescaped = re.sub(r"\\(.)", r"\1", inside.replace("\\n", "\n"))
        return {inside, unescaped, re.sub(_QUOTE_IN_QUOTES, "'", inside)}
    if written.startswith("#") and written[1:2] in ("", " "):
        return set()
    uncommented = re.split(r"[ \t]#", written)[0].rstrip()
    if default := re.fullmatch(r"\$\{\w+:?[-=](.+)\}", uncommented):
        return {default[1]}
    return {uncommented, re.sub(r"\\\n|\\(.)", r"\1", uncommented)}
