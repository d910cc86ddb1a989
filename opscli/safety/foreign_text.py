"""Takes secrets out of what other programs print: logs, a hook's output, an HTTP answer.

Redact first, and only then search or shorten the text. Every pattern here takes linear time.
"""

import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import unquote

from opscli.config.secrets import REDACTED, Secrets

Edge = Literal["start", "end"]

_SECRET_WORD = (
    r"pass(?:word|wd|phrase)|(?<![a-z])pass|(?<=[_-])pwd|secret|token|credentials?|authorization"
    r"|cookie|signature|(?:api|access|account|app|auth|encryption|master|private|secret|signing)"
    r"[_-]?key"
)
# Finds the few lines that are worth the slower patterns.
_MENTION = re.compile("pass|pwd|secret|token|credential|authoriz|cookie|signature|key|identified")
# After these, a "token" or a "pass" is a cursor or a count.
_HARMLESS_NAME = re.compile(r"(?i)(?:page|next|continuation|cursor|tests?|checks?)[_-]?\Z")
_HARMLESS_VALUE = re.compile(
    r"(?i)(?:true|false|yes|no|on|off|null|none|nil|undefined)\)?"
    r"|\d{0,3}|\*+|\[(?:redacted|filtered)\]|/(?:app|etc|home|opt|run|srv|tmp|usr|var)/\S*"
)
_VALUE = r"""(?P<value>(?<=\\")[^"\n]*?(?=\\"|"|$)|(?<=")(?:[^"\\\n]|\\.)*+|(?<=')[^'\n]*+"""
_SCHEME = r"(?:bearer|basic|token|digest) +"
_COLOUR = r"(?:\x1b\[[\d;]{0,20}m){0,4}+"
_NAMED = re.compile(
    rf"""(?P<name>{_SECRET_WORD})(?:[_-](?:base|hash|digest))?"""
    rf"""{_COLOUR}(?P<sign>\\?["']?\]? ?(?:=>|[=:]) {{0,20}}){_COLOUR}(?:\\?["'])?"""
    rf"""(?:{_SCHEME})?{_VALUE}|(?![\[{{=:])(?:[^\s"'&;,}}]|[&;,}}](?![\w-]*+[=\s"'}}]|$))++)""",
    re.IGNORECASE | re.MULTILINE,
)
# "Invalid token: expired" is a sentence, but `password: letmein` is a setting.
_PROSE = re.compile(r"[A-Za-z][a-z]{0,14}[.)]?")
_FIELD = re.compile(r"[a-z_]{2,30}=[^=]+")
# A traceback quotes source, such as `token = request.get(`.
_CALL = re.compile(r"[a-z_]++(?P<dotted>(?:\.\w++)*+)[(\[]")
_SHAPES = [
    (hint, re.compile(pattern))
    for hint, pattern in (
        ("://", r"://[^\s/:@'\"]*+:(?!\d+[/?])(?P<value>(?:(?!://)[^\s'\"])+)@"),
        ("://", r"://(?P<value>[\w-]{20,}+)@"),
        ("@tcp(", r"(?<![\w.-])[\w.-]{1,64}+:(?!//)(?P<value>[^\s'\"]{1,256})@tcp\("),
        ("earer ", r"[Bb]earer (?=[\w.~+/-]{0,40}\d|[\w.~+/-]{20})(?P<value>[\w.~+/=-]{8,}+)"),
        ("--", r"--(?:[a-z]{1,20}-)?(?:password|token|secret|api-key) (?!-)(?P<value>\S++)"),
        (" -p", r"(?:mysql|mariadb)[\w-]{0,9} (?:\S{1,99} ){0,12}?-p(?P<value>\S++)"),
        (
            "curl ",
            r"curl (?:\S{1,200} ){0,12}?(?:-u|--user) ['\"]?[^\s:]{0,99}:(?P<value>[^\s'\"]+)",
        ),
        ("eyJ", r"(?<![\w-])(?P<value>eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"),
        ("_live_", r"\b(?P<value>[sr]k_live_\w{10,}+)"),
        ("gh", r"(?P<value>gh[opsur]_\w{30,}+)"),
        ("github_pat_", r"\b(?P<value>github_pat_\w{30,}+)"),
        ("glpat-", r"\b(?P<value>glpat-[\w-]{20,}+)"),
        ("xox", r"\b(?P<value>xox[a-z]-[\w-]{10,}+)"),
    )
]
_SQL_PASSWORD = re.compile(r"(?i)(?:password|identified by) '(?P<value>(?:[^'\n]|'')++)'")
_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_KEY_BYTES = 16_000
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{16,}+=*|(?<![\w+/])[A-Za-z0-9+/]++=++(?!\w)")
# At a cut: room for a passphrase, and then the rest of a word, which may be a long token.
_CUT_PHRASE, _CUT_WORD = 128, re.compile(r"[^\s\"]{0,4000}")


def redact_foreign(text: str, secrets: Secrets | None = None, cut: Edge | None = None) -> str:
    """`text` without the values that `secrets` knows, or any that look like secrets.

    Lines stay lines, and JSON's strings stay strings. `cut` names an edge at which some text was
    lost. Half a secret cannot be recognised, so a little more is dropped there.
    """
    # Plain words go last: with "secret" for a password, `secret=…` must still be recognised.
    for secret in secrets.distinctive if secrets else ():
        text = text.replace(secret, REDACTED)
    text = "\n".join(map(_line_by_look, _without_private_keys(text).split("\n")))
    text = secrets.redact(text) if secrets else text
    if cut == "start":
        return _past_fragment(text)
    return _past_fragment(text[::-1])[::-1] if cut else text


def secrets_in(text: str) -> Iterator[str]:
    """What looks like a secret inside one value, such as a URL or a connection string."""
    found = [each for _, shape in _SHAPES for each in shape.finditer(text)]
    for each in (*found, *filter(_is_secret, _NAMED.finditer(text))):
        yield from (each["value"], unquote(each["value"]))


def _line_by_look(line: str) -> str:
    for hint, shape in _SHAPES:
        if hint in line:
            line = shape.sub(_masked, line)
    if _MENTION.search(line.lower()):
        return _NAMED.sub(_masked_if_secret, _SQL_PASSWORD.sub(_masked, line))
    return line


def _past_fragment(text: str) -> str:
    word = _CUT_WORD.match(text, _CUT_PHRASE)
    return text[word.end() :] if word else ""


def _masked(found: re.Match[str]) -> str:
    start, end = (position - found.start() for position in found.span("value"))
    mask = "***" if found[0].startswith("://") else REDACTED  # a URL stays a URL
    quote = re.fullmatch(r'(\\?"): *', found.groupdict().get("sign") or "")
    if quote and _is_bare(found):  # and JSON stays JSON
        mask = quote[1] + mask + quote[1]
    return found[0][:start] + mask + found[0][end:]


def _masked_if_secret(found: re.Match[str]) -> str:
    return _masked(found) if _is_secret(found) else found[0]


def _is_secret(found: re.Match[str]) -> bool:
    text, start, value = found.string, found.start(), found["value"]
    if _HARMLESS_VALUE.fullmatch(value) or _HARMLESS_NAME.search(text, max(start - 15, 0), start):
        return False
    if not _is_bare(found):
        return True
    name, sign = found["name"].lower(), found["sign"]
    if (call := _CALL.match(value)) and (sign == " = " or (sign == "=" and call["dotted"])):
        return False
    if sign != ": " and not (sign == ":" and text[start - 1 : start] == "/"):
        return True
    if name.startswith(("passw", "passp")):
        return not (_PROSE.fullmatch(value) and text[found.end() : found.end() + 1] == " ")
    return not (_PROSE.fullmatch(value) or (name != "cookie" and _FIELD.fullmatch(value)))


def _is_bare(found: re.Match[str]) -> bool:
    return found.end("sign") == found.start("value")


def _without_private_keys(text: str) -> str:
    """A log may put a prefix on each line of a key, and its window may hold only one end."""
    if "PRIVATE KEY" not in text:
        return text
    pieces, position, inside = [], 0, False
    for edge in (*_KEY_EDGE.finditer(text), None):
        between = text[position : edge.start() if edge else len(text)]
        if inside:
            between = _KEY_LINE.sub(REDACTED, between[:_KEY_BYTES]) + between[_KEY_BYTES:]
        elif edge and edge[1] == "END":
            between = between[:-_KEY_BYTES] + _KEY_LINE.sub(REDACTED, between[-_KEY_BYTES:])
        pieces += [between, edge[0] if edge else ""]
        if edge:
            position, inside = edge.end(), edge[1] == "BEGIN"
    return "".join(pieces)
