"""Takes passwords, or all literals, out of text that is recorded or shown back.

The text may come from any engine, in any quoting mode, and may be cut short. So it is read
under each way of quoting, and whatever any of them calls a secret's literal is masked.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from opscli.config.secrets import KINDS

MASK = "'***'"
# Where the readings disagree, the mask may cover code, and whoever approves has to know.
DOUBTFUL_MASK = "'*** quoted ambiguously: this may hide more than a value ***'"

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|api_?key|credentials?)(?:_(?:hash|digest|key))?"
)
_SECRET_NAME = re.compile(rf"(?:.*_)?{_SECRET_WORD}")
_MENTION = re.compile(r"pass|pwd|secret|token|api_?key|credential|identified|crypt|://", re.I)
_URL_PASSWORD = re.compile(r"(://[^\s/:@'\"]*:)(?:(?!://)[^\s'\"])*@")
_ASSIGNED_SECRET = re.compile(rf"(?<![a-z])({_SECRET_WORD}\"?\s*[=:]\s*)\S.*", re.I | re.S)
# Inside a string: `password=x` in a connection string, `"password": "x"` in JSON.
_SECRET_IN_TEXT = re.compile(
    rf"""(?<![a-z])({_SECRET_WORD}(?:\"\s*:|\s*=)\s*)(?:"[^"]*"|[^\s'"&;]+)""", re.I
)
# After these, "x" is a value in MySQL. Anywhere else it is taken for a name.
_BEFORE_VALUE = {*"=<>(,", "like", "by", "password", "and", "then", "else", "replace"}
_NESTING = 3

Span = tuple[int, int, str]


@cache
def _scanner(escapes: bool, dollars: bool) -> re.Pattern[str]:
    def quoted(quote: str) -> str:
        inside = rf"[^{quote}\\]|\\.?" if escapes else f"[^{quote}]"
        return rf"{quote}(?:{inside}|{quote}{quote})*+(?:{quote}|\Z)"

    dollar = r"|(?P<tag>\$\w*\$).*?(?:(?P=tag)|\Z)" if dollars else ""
    comment = r"--[^\n]*|/\*(?!M?!).*?(?:\*/|\Z)" + ("" if dollars else r"|#[^\n]*")
    literal = "|".join(map(quoted, "'\"")) + dollar
    return re.compile(
        rf"(?P<comment>{comment})|(?:[a-zA-Z]&?|_\w+)?(?P<literal>{literal})"
        r"|(?P<number>0[xX][0-9a-fA-F]+|0[bB][01]+|\d+\.?\d*(?:[eE][-+]?\d+)?)"
        r"|(?P<word>`[^`]*`|[\w$]+)|[^\s\w]",
        re.DOTALL,
    )


@dataclass
class _Statement:
    """Follows one statement's tokens, far enough to know where a secret would stand."""

    first: str = ""
    previous: str = ""
    sets_credentials: bool = False
    follows_secret_name: bool = False
    calls: list[str] = field(default_factory=list)  # the word before each open parenthesis
    position: int = 0  # in an INSERT's list of columns, or in a row of its values
    row_depth: int | None = None
    secret_columns: set[int] = field(default_factory=set)

    @property
    def expects_secret(self) -> bool:
        return (
            self.sets_credentials
            or self.follows_secret_name
            or any(call.endswith("crypt") for call in self.calls[-3:])
            or (self.row_depth is not None and self.position in self.secret_columns)
        )

    def see(self, token: str, *, is_call: bool = False) -> None:
        depth, in_columns = len(self.calls), self.row_depth is None
        self.first = self.first or token
        if _SECRET_NAME.fullmatch(token):
            self.follows_secret_name = True
            self.sets_credentials |= (self.first, self.previous) == ("set", "set")
            if self.first in ("insert", "replace") and depth == 1 and in_columns:
                self.secret_columns.add(self.position)
        elif not is_call and token not in (*"=<>!(]", "like", "in", "not"):
            self.follows_secret_name = False
        if self.previous == "identified" and token in ("by", "with", "via"):
            self.sets_credentials = True
        elif token in ("values", "value", "select") and not depth and in_columns:
            self.row_depth, self.position = int(token != "select"), 0
        elif token == "(":
            self.position *= bool(depth) or self.row_depth == 0
            self.calls.append(self.previous)
        elif token == ")":
            del self.calls[-1:]
        elif token == "," and depth == (1 if in_columns else self.row_depth):
            self.position += 1
        self.previous = token


def _masks(sql: str, scanner: re.Pattern[str], literals: bool, nesting: int) -> Iterator[Span]:
    statement = _Statement()
    for token in scanner.finditer(sql):
        text, following = token["literal"], sql[token.end() : token.end() + 1]
        is_name = (
            text
            and text[0] == '"'
            and (statement.previous not in _BEFORE_VALUE or following == ".")
        )
        if text and not is_name and not _SECRET_NAME.fullmatch(text.strip('"').lower()):
            masked = MASK if literals or statement.expects_secret else _inside(text, nesting)
            yield (*token.span("literal"), masked)
            statement.see("'")
        elif token["comment"]:
            yield (*token.span(), _inside(token[0], nesting))
        elif token["number"]:
            yield from [(*token.span(), "?")] if literals else ()
        elif token[0] == ";":
            statement = _Statement()
        else:
            statement.see(token[0].strip('"`').lower(), is_call=following == "(")


def _inside(text: str, nesting: int) -> str:
    """A string or a comment, which may hold a connection string or more SQL, as in DO."""
    if not _MENTION.search(text):
        return text
    text = _SECRET_IN_TEXT.sub(r"\1***", redact_urls(text))
    opening = re.match(r"\$\w*\$|--|/\*|.", text)
    assert opening
    if not nesting:
        return MASK
    doubled = opening[0] == "'"
    body = text[opening.end() :].replace("''", "'") if doubled else text[opening.end() :]
    holds_literal = re.search(r"['\"]|\$\w*\$", body[: -len(opening[0])])
    redacted = _redact(body, False, nesting - 1) if holds_literal else body
    return text if redacted == body else opening[0] + redacted


def _redact(sql: str, literals: bool, nesting: int) -> str:
    if not (literals or _MENTION.search(sql)):
        return sql
    escapes = (False, True) if "\\" in sql else (False,)
    dollars = (False, True) if "$" in sql or "#" in sql else (False,)
    readings = [
        set(_masks(sql, _scanner(escape, dollar), literals, nesting))
        for escape in escapes
        for dollar in dollars
    ]
    # Each reading that has a literal begin at a place must also have it end at the same place.
    ends: dict[int, set[int]] = {}
    for start, end, _ in set().union(*readings):
        ends.setdefault(start, set()).add(end)
    pieces, position = [], 0
    changed = {
        span for reading in readings for span in reading if sql[span[0] : span[1]] != span[2]
    }
    for start, end, masked in sorted(changed, key=lambda span: (span[0], -span[1])):
        if start >= position:
            doubtful = masked == MASK and len(ends[start]) > 1 and not literals
            pieces += [sql[position:start], DOUBTFUL_MASK if doubtful else masked]
        elif end > position:
            pieces[-1] = MASK if literals else DOUBTFUL_MASK
        position = max(position, end)
    return redact_urls("".join([*pieces, sql[position:]]))


def redact_sql(sql: str, literals: bool = False) -> str:
    """`sql` without its passwords or, with `literals`, without any string or number."""
    return _redact(sql, literals, _NESTING)


def secret_placeholders(sql: str) -> set[str]:
    """Each `:name` that stands where a password would."""
    if ":" not in sql or not _MENTION.search(sql):
        return set()
    as_literals = re.sub(r"(?<![:\w'])(:\w+)", r"'\1'", sql)
    kept = re.findall(r"':(\w+)'", redact_sql(as_literals))
    return set(Counter(re.findall(r"':(\w+)'", as_literals)) - Counter(kept))


def redact_urls(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1***@", text) if "://" in text else text


def without_url_passwords(text: str) -> str:
    """For a command that will be run, where a mask would be taken for the password."""
    return _URL_PASSWORD.sub(lambda url: f"{url[1][:-1]}@", text)


def redact_argument(text: str) -> str:
    """An argument such as a URL or `password=…`."""
    return _ASSIGNED_SECRET.sub(r"\1***", redact_urls(text))


def redact_settings(text: str) -> str:
    """TOML, even broken, into which someone may have typed a password in place of a reference."""
    string = r"""(?s:"{3}.*?(?:"{3}|\Z)|'{3}.*?(?:'{3}|\Z))|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?"""

    def masked(value: re.Match[str]) -> str:
        return value[0] if value[0].lstrip("\"'").startswith(KINDS) else '"***"'

    def mask_values(assignment: re.Match[str]) -> str:
        return assignment[1] + re.sub(rf"{string}|[^\s\[\],]+", masked, assignment[2])

    key = rf"""(?<![a-z:-])(?:{_SECRET_WORD}|bearer)["']?\s*=\s*"""
    value = rf"\[(?:{string}|[^\]])*+\]?|{string}|[^\s\"']+"
    return re.sub(f"({key})({value})", mask_values, redact_urls(text), flags=re.IGNORECASE)
