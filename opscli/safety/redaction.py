"""Takes the values of hidden columns, passwords among them, out of text that is shown or kept.

The text may come from any engine, in any quoting mode, and may be cut short. So it is read
under each way of quoting, and whatever any of them calls a secret's literal is masked.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from opscli.config.secrets import KINDS
from opscli.safety.credentials import is_credential
from opscli.safety.hiding import Hiding, Secrecy
from opscli.safety.literals import Token, statements

MASK = "'***'"
# Where the readings disagree, the mask may cover code, and whoever approves has to know.
DOUBTFUL_MASK = "'*** quoted ambiguously: this may hide more than a value ***'"

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|api_?key|credentials?)(?:_(?:hash|digest|key))?"
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@'\"]*:)(?:(?!://)[^\s'\"])*@")
_ASSIGNED_SECRET = re.compile(rf"(?<![a-z])({_SECRET_WORD}\"?\s*[=:]\s*)\S.*", re.I | re.S)
# `password=x` in a connection string, `"password": "x"` in JSON.
_SETTING = re.compile(r"""(?<![\w-])([\w-]++)(?:\\?"\s*+:\s*+|=|(?P<spaced>\s++=\s*+))""")
_VALUE = re.compile(
    r"""\\?"(?P<double>[^"]*+)"|''(?P<doubled>[^']++)''|'(?P<single>(?:[^'\\]|\\.)++)'"""
    r"""|(?!\$\d+\b|\?)(?P<bare>(?:(?!,[\w.]+=|\}\Z)[^\s'"&;])++)"""
)
_ELEMENT_START = re.compile(r'[{,]"[\w.]*\Z')
_ELEMENT_REST = re.compile(r'(?P<element>(?:[^"\\]|\\.)++)')
_REMARK = re.compile(r"(?<!\w)(\w++)(?:\s*+[=:]|\s++(?:is|was|to)\b|\s*+(?=['\"]))")
_BEARER = re.compile(r"(?<=[Bb]earer )(?=[a-zA-Z._-]*+\d|[\w.-]{20})[\w.~+/=-]{6,}+")
_MAY_HOLD_MORE = re.compile(r"""=|://|earer |['"$].""", re.DOTALL)
_NESTING = 3
_CREDENTIALS_ONLY = Hiding()

Span = tuple[int, int, str]


def _masks(
    sql: str, quoting: tuple[bool, bool], literals: bool, hiding: Hiding, nesting: int
) -> Iterator[Span]:
    for tokens in statements(sql, *quoting, hiding):
        has_secrets = literals or any(map(_is_secret, tokens))
        for token in tokens:
            masked = token.text
            if token.kind == "comment":
                masked = _comment(token.text, hiding, whole=has_secrets)
            elif token.kind != "word" and (literals or _is_secret(token)):
                masked = "?" if token.kind == "number" else MASK
            elif token.kind == "string" and _MAY_HOLD_MORE.search(token.text, 1):
                masked = _inside(token.text, hiding, nesting)
            yield token.start, token.start + len(token.text), masked


def _is_secret(token: Token) -> bool:
    if token.kind == "number" and token.secrecy == Secrecy.CREDENTIAL:
        return len(token.text) > 2  # a flag or a count is no password
    return token.kind in ("string", "number") and bool(token.secrecy) and token.text != "''"


def _comment(text: str, hiding: Hiding, *, whole: bool) -> str:
    """Nothing says which column a value in a comment belongs to."""
    opening = "#" if text[0] == "#" else text[:2]
    closing = " */" if opening == "/*" and text.endswith("*/") else ""
    secrecy_of = hiding.among(())
    names_hidden = Secrecy.HIDDEN in map(secrecy_of, re.findall(r"\w+", text))
    if whole or names_hidden or (hiding.cautious and hiding.rules.hide):
        return f"{opening} ***{closing}"
    remark = next((found for found in _REMARK.finditer(text) if secrecy_of(found[1])), None)
    return redact_urls(f"{text[: remark.end()]} ***{closing}" if remark else text)


def _inside(text: str, hiding: Hiding, nesting: int) -> str:
    """A string, which may hold a connection string or more SQL, as in DO."""
    text = redact_assignments(text, in_a_string=True)
    opening = text[: text.index("$", 1) + 1] if text[0] == "$" else text[0]
    body = text[len(opening) :].replace("''", "'") if opening == "'" else text[len(opening) :]
    if not re.search(r"['\"]|\$\w*\$", body[: -len(opening)]):
        return text
    if not nesting:
        return MASK
    closing = opening if body.endswith(opening) else ""
    body = body.removesuffix(closing)
    redacted = _redact(body, False, hiding, nesting - 1)
    return text if redacted == body else opening + redacted + closing


def _redact(sql: str, literals: bool, hiding: Hiding, nesting: int) -> str:
    escapes = (False, True) if "\\" in sql else (False,)
    dollars = (False, True) if "$" in sql or "#" in sql else (False,)
    readings = [
        set(_masks(sql, (escape, dollar), literals, hiding, nesting))
        for escape in escapes
        for dollar in dollars
    ]
    # Each reading that has a literal begin at a place must also have it end at the same place.
    spans = set[Span]().union(*readings)
    ends = Counter(start for start, _ in {span[:2] for span in spans})
    pieces, position = [], 0
    changed = [span for span in spans if sql[span[0] : span[1]] != span[2]]
    # Of two masks for one literal, the shorter keeps less of it.
    for start, end, masked in sorted(changed, key=lambda it: (it[0], -it[1], len(it[2]))):
        if start >= position:
            doubtful = masked == MASK and ends[start] > 1 and not literals
            pieces += [sql[position:start], DOUBTFUL_MASK if doubtful else masked]
        elif end > position:
            pieces[-1] = MASK if literals else DOUBTFUL_MASK
        position = max(position, end)
    return redact_urls("".join([*pieces, sql[position:]]))


def redact_sql(sql: str, literals: bool = False, hiding: Hiding = _CREDENTIALS_ONLY) -> str:
    """`sql` without the values of hidden columns or, with `literals`, without any value."""
    return _redact(sql, literals, hiding, _NESTING)


def secret_placeholders(sql: str, hiding: Hiding = _CREDENTIALS_ONLY) -> set[str]:
    """Each `:name` that stands where a hidden column's value would."""
    if ":" not in sql:
        return set()
    as_literals = re.sub(r"(?<![:\w'])(:\w+)", r"'\1'", sql)
    kept = re.findall(r"':(\w+)'", redact_sql(as_literals, hiding=hiding))
    return set(Counter(re.findall(r"':(\w+)'", as_literals)) - Counter(kept))


def masked_parameter(assignment: str, secret_names: Collection[str]) -> str:
    name, assigned, _ = assignment.partition("=")
    return f"{name}=***" if assigned and name in secret_names else assignment


def redact_assignments(text: str, *, in_a_string: bool = False) -> str:
    """A connection string, a list of settings or JSON, without its credentials.

    Outside a string, `token = x` is more likely to be SQL, and is left alone.
    """
    pieces, position = [], 0
    for setting in _SETTING.finditer(text):
        start, end = setting.span()
        if start < position or not is_credential(setting[1]):
            continue
        # PostgreSQL quotes an array's element as a whole: {"password=two words"}.
        is_element = text[end - 1] == "=" and _ELEMENT_START.search(text, max(start - 80, 0), start)
        value = (_ELEMENT_REST if is_element else _VALUE).match(text, end)
        kind = value and value.lastgroup
        is_sql = kind == "single" if in_a_string else setting["spaced"]
        if value and kind and not is_sql:
            pieces += [text[position : value.start(kind)], "***"]
            position = value.end(kind)
    return _BEARER.sub("***", redact_urls("".join([*pieces, text[position:]])))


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
