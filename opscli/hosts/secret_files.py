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
_SETTING = re.compile(
    r"""^[ \t]*+(?:export[ \t]++)?"?(?P<name>[\w.-]++)"?[ \t]*+[=:][ \t]*+"""
    r"""(?P<value>"(?:[^"\\]|\\(?s:.)){0,16000}+"|`[^`]{0,16000}+`"""
    rf"""|'(?:[^']|{_QUOTE_IN_QUOTES}){{0,16000}}+'|.*)""",
    re.MULTILINE,
)
_SECRET_NAME = re.compile(
    r"pass(?:word|wd|phrase)|secret|token|credential|webhook"
    r"|(?:pass|pwd?|keys?|salt|pepper|auth|pin|seed)(?![a-z])"
)
# TOKEN_TTL and SECRET_FILE are about a secret, and hold none.
_DESCRIBING_NAME = re.compile(
    r"public|publishable|(?:\A|[_.-])(?:ttl|timeout|expir[a-z]+|lifetime|seconds|length|size|file"
    r"|path|dir|name|user|username|host|port|domain|provider|method|mode|type|driver|backend"
    r"|algorithm|header|prefix|region|issuer|audience|enabled|sha|commit|revision|version|release"
    r"|digest|bucket|image|tag|policy|strategy|store|limit|events|rounds|scheme|scopes?|realm)\Z"
    r"|(?:cache|routing|partition|sort|primary|queue|site)_key\Z|(?:max|min)_tokens|bypass\Z"
)
_SWITCH = re.compile(r"(?i)true|false|null|none|enabled|disabled|required|\$\{?\w+\}?")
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
    if _SWITCH.fullmatch(value) or _DESCRIBING_NAME.search(name):
        return False
    if "://" in value and name.endswith(("url", "uri", "endpoint")):
        return "webhook" in name
    return bool(_SECRET_NAME.search(name) or (_RANDOM.fullmatch(value) and _UNBROKEN.search(value)))


def settings_in(content: str) -> Iterator[tuple[str, str]]:
    """Each name, with each way to read its value."""
    content = content.removeprefix("\ufeff").replace("\r\n", "\n")
    # A key file holds nothing but its value.
    for name, written in _SETTING.findall(content) or [("", content)]:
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
    if written[:1] in ("'", '"', "`") and written[1:].endswith(written[0]):
        inside = written[1:-1]
        unescaped = re.sub(r"\\(.)", r"\1", inside.replace("\\n", "\n"))
        return {inside, unescaped, re.sub(_QUOTE_IN_QUOTES, "'", inside)}
    uncommented = re.split(r"[ \t]#", written)[0].rstrip()
    if written.startswith("#") and written[1:2] in ("", " "):
        return set()
    return {uncommented, re.sub(r"\\(.)", r"\1", uncommented)}
