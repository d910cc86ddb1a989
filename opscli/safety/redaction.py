"""Takes passwords, or all literals, out of text that is recorded or shown back.

The text may come from any engine, in any quoting mode, and may be cut short. So it is read
under each way of quoting, and whatever any of them calls a literal is masked.
"""

import re
from collections.abc import Iterator

MASK = "'***'"

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|api_?key|credentials?)(?:_(?:hash|digest|key))?"
)
# A statement that sets credentials: every string after this may be one.
_CREDENTIALS = re.compile(
    r"\b(?:identified|set\s+password|password\s*\(|crypt\s*\(|aes_(?:en|de)crypt"
    r"|pgp_sym_(?:en|de)crypt)",
    re.IGNORECASE,
)
_MENTIONS_SECRET = re.compile(rf"(?<![a-z]){_SECRET_WORD}(?![a-z_])", re.IGNORECASE)
# Between a secret's name and its literal: `password = md5(`, `PASSWORD /* x */ E`.
_LEADS_TO_VALUE = re.compile(
    r"""[\s"`\]]*(?:/\*.*?\*/\s*)*(?:<>|!=|=>?|like\b|in\b)?\s*(?:\w*\s*\(\s*)*(?:\w{1,8}|u&)?""",
    re.IGNORECASE | re.DOTALL,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@'\"]*:)[^\s'\"]*@")
_ASSIGNED_SECRET = re.compile(rf"(?<![a-z])({_SECRET_WORD}\"?\s*[=:]\s*)\S.*", re.I | re.S)
_NUMBER = re.compile(r"(?<![\w$])(?:0[xX][0-9a-fA-F]+|0[bB][01]+|\d+\.?\d*(?:[eE][-+]?\d+)?)")


def _scanner(escapes: bool, dollars: bool) -> re.Pattern[str]:
    def quoted(quote: str) -> str:
        inside = rf"[^{quote}\\]|\\.?" if escapes else f"[^{quote}]"
        return rf"{quote}(?:{inside}|{quote}{quote})*+(?:{quote}|\Z)"

    dollar = r"|(?<![\w$])(?P<tag>\$\w*\$).*?(?:(?P=tag)|\Z)" if dollars else ""
    comment = r"--[^\n]*|/\*(?!M?!).*?(?:\*/|\Z)" + ("" if dollars else r"|#[^\n]*")
    literal = "|".join(map(quoted, "'\"")) + dollar
    return re.compile(rf"(?P<comment>{comment})|`[^`]*`|(?P<literal>{literal})", re.DOTALL)


def _literals(sql: str) -> Iterator[tuple[int, int]]:
    """Where the strings are, in order, with overlapping readings merged."""
    spans = sorted(
        match.span()
        for scanner in (_scanner(True, False), _scanner(False, True), _scanner(True, True))
        for match in scanner.finditer(sql)
        if match["literal"] or (match["comment"] and _ASSIGNED_SECRET.search(match[0]))
    )
    start, end = 0, 0
    for span in spans:
        if span[0] >= end:
            if end:
                yield start, end
            start = span[0]
        end = max(end, span[1])
    if end:
        yield start, end


def redact_sql(sql: str, literals: bool = False) -> str:
    """`sql` without its passwords or, with `literals`, without any string or number."""
    mentions = [match.end() for match in _MENTIONS_SECRET.finditer(sql)]
    credentials = _CREDENTIALS.search(sql)
    if not (literals or mentions or credentials or "://" in sql):
        return sql
    everything_from = credentials.start() if credentials else len(sql)
    values = re.search(r"\b(?:values?|select)\b", sql, re.IGNORECASE)
    if mentions and values and mentions[0] < values.start():  # an INSERT's list of columns
        everything_from = min(everything_from, values.end())
    secret_starts = {match.end() for end in mentions if (match := _LEADS_TO_VALUE.match(sql, end))}
    secret_starts |= {re.compile(r"[\"`]?\s*=?\s*").match(sql, end).end() for end in mentions}  # type: ignore[union-attr]
    pieces, position = [], 0
    for start, end in _literals(sql):
        between, text = sql[position:start], sql[start:end]
        # Outside MySQL, "x" is a name. It counts as a value only where a value would stand.
        is_name = text[0] == '"' and not re.search(
            r"(?:[=<>(,]|\b(?:like|by|as|password|and|then|else))\s*\Z", between[-40:], re.I
        )
        is_name |= text[0] == '"' and sql[end : end + 1] == "."
        secret = start >= everything_from or start in secret_starts
        if not is_name and (literals or secret or _ASSIGNED_SECRET.search(text)):
            text = MASK
        pieces += [_NUMBER.sub("?", between) if literals else between, redact_urls(text)]
        position = end
    rest = sql[position:]
    return "".join([*pieces, redact_urls(_NUMBER.sub("?", rest) if literals else rest)])


def redact_urls(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1***@", text) if "://" in text else text


def redact_argument(text: str) -> str:
    """An argument such as a URL or `password=…`."""
    return _ASSIGNED_SECRET.sub(r"\1***", redact_urls(text))


def redact_settings(line: str) -> str:
    """A line of TOML, into which someone may have typed a password in place of a reference."""

    def mask_values(assignment: re.Match[str]) -> str:
        return assignment[1] + re.sub(
            r"""(["'])(?!(?:keyring|env|file|command):)[^"']*["']?|(["'])[^"']*["']?|[^\s\[\],]+""",
            lambda value: value[0] if value[2] else '"***"',
            assignment[2],
        )

    keyed = rf"""((?<![a-z:-])(?:{_SECRET_WORD}|bearer)\s*=\s*)(\[[^\]]*\]?|"[^"]*"?|'[^']*'?|\S+)"""
    return re.sub(keyed, mask_values, redact_urls(line), flags=re.IGNORECASE)
