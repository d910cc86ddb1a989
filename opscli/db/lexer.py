"""SQL text as tokens and statements, cut where the server in question would cut it.

Never raises, and takes linear time. Text that servers read in different ways, or not at all,
becomes a `broken` token, which the guard refuses.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, cast

Engine = Literal["mysql", "mariadb", "postgresql", "sqlite"]
Kind = Literal["word", "name", "string", "number", "symbol", "variable", "hint", "broken"]


@dataclass(frozen=True)
class Dialect:
    """How one session reads SQL. The connection's character set must be UTF-8."""

    engine: Engine
    version: int = 0  # as the server numbers itself: 101106, 90600, 150004
    backslash_escapes: bool = False  # in '…'
    ansi_quotes: bool = True  # "…" is a name, not a string
    bracket_names: bool = False  # […] is a name
    oracle: bool = False  # MariaDB's ORACLE mode, whose stored programs have another grammar

    @classmethod
    def of(cls, engine: Engine, version: int = 0, mode: str = "") -> "Dialect":
        """`mode` is the session's @@sql_mode, or its standard_conforming_strings (on or off)."""
        if engine == "postgresql":
            return cls(engine, version, backslash_escapes=mode == "off")
        if engine == "sqlite":
            return cls(engine, version, bracket_names=True)
        modes = mode.upper().split(",")
        return cls(
            engine,
            version,
            backslash_escapes="NO_BACKSLASH_ESCAPES" not in modes,
            ansi_quotes="ANSI_QUOTES" in modes,
            bracket_names="MSSQL" in modes,
            oracle="ORACLE" in modes,
        )

    @property
    def mysql_family(self) -> bool:
        return self.engine in ("mysql", "mariadb")


class Token(NamedTuple):
    """A `word` is a keyword or a bare name; a `name` is quoted, or is part of `a.b`."""

    kind: Kind
    text: str  # as written
    start: int
    end: int
    # What to compare with: a word in upper case, a symbol as it is, and "" for anything else.
    key: str


class Piece(NamedTuple):
    """One statement, without its semicolon. `sql` is `whole[start:end]`, comments included."""

    sql: str
    start: int
    end: int
    tokens: Sequence[Token]  # offsets are into the whole text


class Placeholder(NamedTuple):
    name: str
    start: int  # of the colon
    end: int


_LETTER = r"[^\x00-\x40\x5b-\x5e\x60\x7b-\x7f]"  # ASCII letters, _ and all that is not ASCII
_LETTER_OR_DIGIT = r"[^\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f]"
_PART = r"[^\x00-\x23\x25-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f]"  # those, digits and $
_DOLLAR_TAG = rf"\$(?:{_LETTER}{_LETTER_OR_DIGIT}*+)?\$"
_NUMBER = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_MYSQL_MEMBER = re.compile(rf"\.({_PART}++)")
_ASCII_LOWER = {code: code + 32 for code in range(65, 91)}


def _quoted(quote: str, backslash: bool = False) -> str:
    if backslash:
        return rf"{quote}(?:[^{quote}\\]++|\\.|{quote}{quote})*+{quote}"
    return rf"{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}"


def _mysql_rules(dialect: Dialect) -> dict[str, str]:
    strings = [_quoted("'", dialect.backslash_escapes)]
    names = [_quoted("`")]
    if dialect.ansi_quotes:
        names.append(_quoted('"'))
    else:
        strings.append(_quoted('"', dialect.backslash_escapes))
    if dialect.bracket_names:
        names.append(r"\[(?:[^\]]++|\]\])*+\]")
    has_dollar_quotes = dialect.engine == "mysql" and dialect.version >= 80100
    return {
        "space": r"[ \t-\r]++|(?:#|--(?=[\x00-\x20\x7f]|\Z))[^\n\x00]*+",
        "comment": r"/\*",
        "string": "|".join([r"[xXbB]'[0-9a-fA-F]*+'", *strings]),
        "name": "|".join(names),
        "unclosed": r"['\"`\[]",
        # The server drops an exponent with no digits, so `f 1.e(x)` calls f.
        "broken": r"(?:[0-9]++\.[0-9]*+|\.[0-9]++)[eE](?![-+]?[0-9])|\x00",
        "number": rf"(?=[0-9]*+(?:\.|(?<=[0-9])[eE][-+]?[0-9])){_NUMBER}"
        rf"|(?:0x[0-9a-fA-F]++|0b[01]++|[0-9]++)(?!{_PART})|\\N",
        "dollar": _DOLLAR_TAG if has_dollar_quotes else "(?!)",
        "word": rf"{_PART}++",
        "variable": rf"@@?(?:{_PART}|\.)*+",
        "symbol": r":=|<=>|->>|->|[<>!]=|<>|<<|>>|\|\||&&|.",
    }


def _postgresql_rules(dialect: Dialect) -> dict[str, str]:
    # A literal goes on after a line break, and keeps the escaping that it began with.
    gap = r"[ \t\f\v]*+(?:--[^\n\r]*+)?[\n\r](?:[ \t-\r]++|--[^\n\r]*+[\n\r])*+"
    forms = {
        "[eE]": _quoted("'", True),
        "[bBxX]": "'[^']*+'",
        "[uU]&": _quoted("'"),
        "[nN]?": _quoted("'", dialect.backslash_escapes),
    }
    return {
        "space": r"[ \t-\r]++|--[^\n\r\x00]*+",
        "comment": r"/\*",
        "string": "|".join(f"{prefix}{form}(?:{gap}{form})*+" for prefix, form in forms.items()),
        "name": "(?:[uU]&)?" + _quoted('"'),
        "unclosed": r"[eE]?'|\"",
        "broken": r"\x00",
        "dollar": _DOLLAR_TAG,
        "variable": r"\$[0-9]++",
        "number": rf"[0-9]++(?=\.\.)|{_NUMBER}",
        "word": rf"{_LETTER}{_PART}*+",
        "operator": r"(?:(?!--|/\*)[~!@#^&|`?+*/%<>=-])++",
        "symbol": r"::|:=|\.\.|.",
    }


def _sqlite_rules() -> dict[str, str]:
    return {
        "space": r"[ \t\n\f\r\ufeff]++|--[^\n\x00]*+|/\*(?=.)(?:[^*]++|\*(?!/))*+(?:\*/)?",
        "string": "[xX]'[^']*+'|" + _quoted("'"),
        "name": "|".join([_quoted('"'), _quoted("`"), r"\[[^\]]*+\]"]),
        "unclosed": r"['\"`\[]",
        # A Tcl variable, `$name(…)`, swallows quotes and semicolons.
        "broken": rf"[$@:#]{_PART}++(?:\(|::)|\x00",
        "variable": rf"[$@#]{_PART}++|\?[0-9]*+",
        "number": rf"0[xX][0-9a-fA-F]++|{_NUMBER}",
        "word": rf"{_LETTER}{_PART}*+",
        "symbol": r"->>|->|[<>!=]=|<>|<<|>>|\|\||.",
    }


@cache
def _scanner(dialect: Dialect) -> re.Pattern[str]:
    if dialect.mysql_family:
        rules = _mysql_rules(dialect)
    else:
        rules = _sqlite_rules() if dialect.engine == "sqlite" else _postgresql_rules(dialect)
    return re.compile("|".join(f"(?P<{name}>{rule})" for name, rule in rules.items()), re.DOTALL)


def tokenize(sql: str, dialect: Dialect) -> list[Token]:
    """Comments are left out. An executable comment that this server would run gives its tokens."""
    scan = _scanner(dialect).match
    mysql = dialect.mysql_family
    tokens: list[Token] = []
    at = 0
    executing: int | None = None  # where the open executable comment began
    while found := scan(sql, at):
        start, at = found.span()
        kind = found.lastgroup
        if kind == "space":
            continue
        if executing is not None and sql.startswith("*/", start):
            executing, at = None, start + 2
            continue
        if kind == "comment":
            if not mysql:
                kind, at = _nested_comment(sql, at)
            elif executing is None:
                kind, at = _mysql_comment(sql, at, dialect)
            else:
                kind = "unclosed"
            if kind == "executable":
                executing = start
            if kind in ("space", "executable"):
                continue
        elif kind == "dollar":
            closing = sql.find(found[0], at)
            kind, at = ("unclosed", at) if closing < 0 else ("string", closing + at - start)
        elif kind == "operator":
            tokens.extend(_operators(found[0], start))
            continue
        if kind == "unclosed" or (executing is not None and found[0] == ";"):
            kind, at = "broken", len(sql)
        text = sql[start:at]
        member = _MYSQL_MEMBER.match(sql, at) if mysql and kind == "word" else None
        if member or (kind == "word" and tokens and _makes_a_name(tokens[-1], start, mysql)):
            kind = "name"
        key = text if kind == "symbol" else ""
        if kind == "word":
            key = text.upper() if text.isascii() else text
        tokens.append(Token(cast("Kind", kind), text, start, at, key))
        # After a bare name and a dot, MySQL reads even `1e5` as a name.
        while member:
            tokens.append(Token("symbol", ".", at, at + 1, "."))
            tokens.append(Token("name", member[1], at + 1, member.end(), ""))
            at = member.end()
            member = _MYSQL_MEMBER.match(sql, at)
    if executing is not None:
        tokens.append(Token("broken", "", len(sql), len(sql), ""))
    return tokens


def _makes_a_name(previous: Token, start: int, mysql: bool) -> bool:
    return previous.key == "." and (not mysql or previous.end == start)


def _operators(run: str, start: int) -> Iterator[Token]:
    """PostgreSQL reads `=-` as two operators, but `@-` as one."""
    first = run if run.strip("+-*/<>=") else run.rstrip("+-")
    for text in filter(None, (first, *run[len(first) :])):
        yield Token("symbol", text, start, start + len(text), text)
        start += len(text)


def _nested_comment(sql: str, at: int) -> tuple[str, int]:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, at):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return "space", edge.end()
    return "unclosed", at


def _mysql_comment(sql: str, at: int, dialect: Dialect) -> tuple[str, int]:
    """What the comment whose `/*` ends at `at` is, and where reading goes on."""
    mariadb = dialect.engine == "mariadb"
    marker = r"(M?)!([0-9]{5,6})?" if mariadb else r"()!([0-9]{5,6})?"
    closing = sql.find("*/", at)
    if closing < 0:
        return "unclosed", at
    found = re.compile(marker).match(sql, at)
    if not found:
        return "hint" if sql[at] == "+" else "space", closing + 2
    if not mariadb and len(found[2] or "") == 6 and sql[found.end()] not in " \t\n\v\f\r":
        return "unclosed", at  # the sixth digit is code to some versions
    version = int(found[2] or 0)
    mysql_only = mariadb and not found[1] and 50700 <= version <= 99999
    if version <= dialect.version and not mysql_only:
        return "executable", found.end()
    # 99997 runs on a Galera node alone, and a skipped comment may nest one other.
    doubtful = version == 99997 or "/*" in sql[at : closing + 1]
    return "unclosed" if doubtful else "space", closing + 2


def split(sql: str, dialect: Dialect) -> list[Piece]:
    """The statements that are not empty. A stored program's body runs to the end of the text."""
    tokens = tokenize(sql, dialect)
    pieces: list[Piece] = []
    first = start = depth = 0
    for index, token in enumerate(tokens):
        depth += (token.key == "(") - (token.key == ")")
        # Only PostgreSQL's CREATE RULE has semicolons between parentheses.
        if token.key != ";" or (depth > 0 and tokens[first].key == "CREATE"):
            continue
        if _has_body(tokens[first:index], dialect) and index + 1 < len(tokens):
            break
        if index > first:
            pieces.append(_piece(sql, start, token.start, tokens[first:index]))
        first, start, depth = index + 1, token.end, 0
    end = len(sql)
    while len(tokens) > first and tokens[-1].key == ";":
        end = tokens.pop().start
    if len(tokens) > first:
        pieces.append(_piece(sql, start, end, tokens[first:]))
    return pieces


def _piece(sql: str, start: int, end: int, tokens: Sequence[Token]) -> Piece:
    text = sql[start:end].lstrip(" \t\r\n")
    start = end - len(text)
    text = text.rstrip(" \t\r\n")
    return Piece(text, start, start + len(text), tokens)


def _has_body(tokens: Sequence[Token], dialect: Dialect) -> bool:
    keys = [token.key for token in tokens]
    if dialect.engine == "mariadb" and keys[:3] == ["BEGIN", "NOT", "ATOMIC"]:
        return True
    if keys[:1] not in (["CREATE"], ["ALTER"]):
        return False
    programs = {"PROCEDURE", "FUNCTION", "TRIGGER", "EVENT", "PACKAGE"}
    kind = next((key for key in keys if key in programs or key in ("TABLE", "VIEW", "INDEX")), "")
    blocks = {"BEGIN", "THEN", "LOOP", "REPEAT", "WHILE"} if dialect.mysql_family else {"BEGIN"}
    return kind in programs and not blocks.isdisjoint(keys)


def placeholders(sql: str, dialect: Dialect) -> list[Placeholder]:
    """Each `:name` outside quotes and comments. Not a cast, and not the slice `a[1:n]`."""
    tokens = tokenize(sql, dialect)
    found = []
    for index, colon in enumerate(tokens[:-1]):
        if colon.key != ":":
            continue
        before, name = tokens[index - 1], tokens[index + 1]
        joined = before.end == colon.start and (before.kind != "symbol" or before.key in ")]")
        if name.kind == "word" and name.start == colon.end and not joined:
            found.append(Placeholder(name.text, colon.start, name.end))
    return found


def name_of(token: Token, dialect: Dialect) -> str:
    """The name that a word or a name stands for: unquoted, and folded where the server folds."""
    text = token.text
    if text[:3] in ('U&"', 'u&"'):
        escape = r"\\(?:([0-9a-fA-F]{4})|\+(0[0-9a-fA-F]{5}|10[0-9a-fA-F]{4})|\\)"
        text = re.sub(escape, lambda m: chr(int(m[1] or m[2] or "5c", 16)), text[2:])
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if text[0] in "\"`['":
        return text[1:-1].replace(text[-1] * 2, text[-1])
    return text.translate(_ASCII_LOWER) if dialect.engine == "postgresql" else text


def plain_text_of(token: Token) -> str | None:
    """What a string holds, where that takes no knowledge of escapes."""
    if token.kind != "string":
        return None
    if token.text[0] == "$":
        tag = token.text.index("$", 1) + 1
        return token.text[tag:-tag]
    plain = re.fullmatch(r"'((?:[^'\\]++|'')*+)'", token.text)
    return plain[1].replace("''", "'") if plain else None


def keywords(text: str) -> frozenset[str]:
    """A table of words, written as running text."""
    return frozenset(text.split())
