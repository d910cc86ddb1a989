"""Which literals in some SQL may be bound for a hidden column.

A literal goes with the columns of its own term: an assignment, a comparison, or a position in an
INSERT. The text may come from any engine, and may be cut short or malformed.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

from opscli.safety.credentials import is_credential
from opscli.safety.hiding import Hiding, Secrecy

# After these, "x" is a value in MySQL. Anywhere else it is taken for a name.
_BEFORE_VALUE = {*"=<>(,", "like", "by", "password", "and", "then", "else", "replace", "between"}
_BEFORE_TABLE = {"from", "join", "update", "into", "table", "insert"}
_QUERIES = {"select", "with", "values"}
_CLAUSES = {*_QUERIES, "from", "where", "set", "on", "join", "using", "group", "order", "having"}
_CLAUSES |= {"limit", "offset", "returning", "union", "update", "when", "valid"}
_NOT_FUNCTIONS = {"not", "in", "as", "exists", "then", "else"}
_DEFINITIONS = {"create", "alter", "grant"}
_UNTRACEABLE = {"call", "execute", "do", "prepare"}
# Functions whose arguments name a setting or a key, and then give its value.
_TAKE_KEYS = ("json", "set_config")
_DEEPEST = 50
_PLUGIN = re.compile(r"'(?:(?:mysql_native|caching_sha2|sha256)_password|auth_socket)'")

# A long INSERT is mostly rows of bare values. All but the last make one token, for speed.
_ROW = r"\(\s*+{0}\s*+(?:,\s*+{0}\s*+)*+\)"
_NUMBER = r"0[xX][0-9a-fA-F]+|0[bB][01]+|\d+\.?\d*(?:[eE][-+]?\d+)?"
_CONSTANT = r"(?i:null|true|false|default|now\(\)|current_timestamp)"

Positions = Callable[[int], Secrecy]


@dataclass
class Token:
    kind: str  # word, string, number or comment; a symbol is a word. `rows` stays in this module
    text: str
    start: int
    word: str = ""  # in lower case
    name: str = ""  # the column that it may be
    secrecy: Secrecy = Secrecy.NONE  # a name's own, or that of the column which a literal is for
    inside: "list[Token]" = field(default_factory=list)  # a bracket's
    positions: Positions | None = None  # of the columns that rows fill

    @property
    def is_query(self) -> bool:
        return bool(self.inside) and self.inside[0].word in _QUERIES

    @cached_property
    def named(self) -> Secrecy:
        """The secrecy of the columns that its value is made from."""
        inside = self.inside
        if self.is_query:
            inside = inside[: next((n for n, it in enumerate(inside) if it.word == "from"), None)]
        counted = {id(b) for a, b in pairwise(inside) if a.word == "count"}
        own = self.secrecy if self.kind == "word" else Secrecy.NONE
        return max([own, *(each.named for each in inside if id(each) not in counted)])


def _quoted(quote: str, escapes: bool) -> str:
    inside = rf"[^{quote}\\]++|\\.?" if escapes else f"[^{quote}]++"
    return rf"{quote}(?:{inside}|{quote}{quote})*+(?:{quote}|\Z)"


@cache
def _scanner(escapes: bool, dollars: bool) -> re.Pattern[str]:
    dollar = r"|(?P<tag>\$(?!\d)\w*\$).*?(?:(?P=tag)|\Z)" if dollars else ""
    comment = r"--[^\n]*|/\*(?!M?!).*?(?:\*/|\Z)" + ("" if dollars else r"|#[^\n]*")
    single, double = (_quoted(quote, escapes) for quote in "'\"")
    row = _ROW.format(f"(?>{single}|-?(?:{_NUMBER})|{_CONSTANT})")
    return re.compile(
        rf"(?P<comment>{comment})|(?:[a-zA-Z]&?|_\w+)?(?P<string>{single}|{double}{dollar})"
        rf"|(?P<number>{_NUMBER})|(?i:values)\s*+(?P<rows>(?:{row}\s*+,\s*+)++)"
        r"|(?P<word>`[^`]*`|[\w$]+|[^\s\w])",
        re.DOTALL,
    )


def statements(sql: str, escapes: bool, dollars: bool, hiding: Hiding) -> Iterator[list[Token]]:
    """Each statement's tokens, under one way of quoting, with every literal's `secrecy` set."""
    tokens: list[Token] = []
    previous = ""
    for found in _scanner(escapes, dollars).finditer(sql):
        kind = found.lastgroup or "word"
        token = Token(kind, found[kind], found.start(kind))
        if kind == "rows":
            previous = ","
            opening = Token("word", found[0][:6], found.start(), "values")
            tokens += [opening, token, Token("word", ",", sql.rindex(",", 0, found.end()), ",")]
            continue
        following = sql[found.end() : found.end() + 2].strip()[:1]
        if kind == "word" or (token.text[0] == '"' and previous != "="):
            token.word = token.text.lower() if kind == "word" else ""
            token.name = token.text.strip('"`') if following != "." else ""
            if previous not in _BEFORE_VALUE or following in (".", "="):
                token.kind = "word"
        previous = previous if kind == "comment" else token.word
        if token.word == ";":
            yield _with_cells(_marked(tokens, hiding), escapes)
            tokens = []
        else:
            tokens.append(token)
    yield _with_cells(_marked(tokens, hiding), escapes)


def _with_cells(tokens: list[Token], escapes: bool) -> list[Token]:
    """Puts the literals of rows in their place."""
    single = _quoted("'", escapes)
    cell = rf"(?s)([(,])\s*+(?:(?P<string>{single})|-?(?P<number>{_NUMBER})|{_CONSTANT})"
    found, position = [], 0
    for token in tokens:
        if token.kind != "rows":
            found.append(token)
            continue
        secrecy_at = cache(token.positions or (lambda _: Secrecy.NONE))
        for each in re.finditer(cell, token.text):
            position = 0 if each[1] == "(" else position + 1
            if kind := each.lastgroup:
                secrecy = max(secrecy_at(position), token.secrecy)
                start = token.start + each.start(kind)
                found.append(Token(kind, each[kind], start, secrecy=secrecy))
    return found


def _marked(tokens: list[Token], hiding: Hiding) -> list[Token]:
    code = [token for token in tokens if token.kind != "comment"]
    tables, expecting, in_from = set(), False, False
    for token in code:
        if expecting and token.name and token.word not in ("only", "ignore", "into", ".", "("):
            tables.add(token.name)
            expecting = False
        if token.word in _CLAUSES:
            in_from = token.word in ("from", "join", "update")
        expecting |= token.word in _BEFORE_TABLE or (token.word == "," and in_from)
    secrecy_of = hiding.among(sorted(tables)[:100])
    floor = Secrecy.NONE
    opening = [token.word for token in code[:2]]
    untraceable = opening == ["set", "@"] or not _UNTRACEABLE.isdisjoint(opening[:1])
    if untraceable and hiding.cautious and hiding.rules.hide:
        floor = Secrecy.HIDDEN
    for before, token in pairwise([Token("word", "", 0), *code]):
        if before.word == "identified" and token.word in ("by", "with", "via"):
            floor = max(floor, Secrecy.CREDENTIAL)
        if token.name[:1].isalpha() or token.name[1:]:
            token.secrecy = secrecy_of(token.name)
            token.kind = "word" if token.secrecy and before.word != "by" else token.kind
        if token.word.endswith("crypt"):
            token.secrecy = Secrecy.CREDENTIAL
        if token.kind != "word" and not (before.word == "with" and _PLUGIN.fullmatch(token.text)):
            token.secrecy = floor
    binds = any(token.word.startswith(("insert", "replace", *_TAKE_KEYS)) for token in code)
    if binds or any(token.secrecy for token in code):
        _Binder(hiding, code).bind()
    return tokens


def _nested(code: list[Token]) -> list[Token] | None:
    """None if its brackets go too deep."""
    levels: list[list[Token]] = [[]]
    for token in code:
        if token.word in (")", "]"):
            del levels[max(len(levels) - 1, 1) :]
            continue
        levels[-1].append(token)
        if token.word in ("(", "["):
            levels.append(token.inside)
            if len(levels) > _DEEPEST:
                return None
    return levels[0]


def _terms(tokens: list[Token]) -> Iterator[tuple[str, list[Token]]]:
    """Each with the word or comma that opens it."""
    opener, term, cases, between = "", list[Token](), 0, False
    for at, token in enumerate(tokens):
        word, before = token.word, tokens[at - 1].word if at else ""
        cases = max(cases + (word == "case") - (word == "end"), 0)
        calls = at + 1 < len(tokens) and tokens[at + 1].word == "(" and before != "then"
        inserts = (word == "insert" or (word, at) == ("replace", 0)) and not calls
        clause = word in _CLAUSES and before not in ("=", ".", "distinct", "character")
        joins = word in (",", "or") or (word == "and" and not between)
        between = word == "between" or (between and word != "and")
        if not cases and (inserts or clause or joins or (word, opener) == ("value", "insert")):
            yield opener, term
            opener, term = {"replace": "insert", "value": "values"}.get(word, word), []
        else:
            term.append(token)
    yield opener, term


def _has_value(term: list[Token]) -> bool:
    own = (token for token in term if not token.is_query)
    return any(it.kind != "word" or it.word in ("null", "?") or _has_value(it.inside) for it in own)


class _Binder:
    def __init__(self, hiding: Hiding, code: list[Token]) -> None:
        self._hiding, self._code = hiding, code
        self._defines = code[0].word in _DEFINITIONS
        # That of a column which is given or compared with another, as `v.token` from a VALUES.
        self._indirect = Secrecy.NONE

    def bind(self) -> None:
        tokens = _nested(self._code)
        if tokens is None:
            self._set(self._code, Secrecy.HIDDEN)
            return
        self._list(tokens, Secrecy.NONE, None)
        if self._indirect:
            self._list(tokens, Secrecy.NONE, None)

    def _list(self, tokens: list[Token], given: Secrecy, positions: Positions | None) -> None:
        """`given` is for the values that these tokens produce, and `positions` for each in turn."""
        clause, index = "", 0
        is_query = bool(tokens) and tokens[0].word in _QUERIES
        for opener, term in _terms(tokens):
            index = index + 1 if opener == "," else 0
            clause = clause if opener in (",", "and", "or") else opener
            secrecy = given if clause in ("select", "values") or not is_query else Secrecy.NONE
            if opener == "insert":
                positions = self._targets(term)
            elif clause == "values" and positions:
                for row in term:
                    if row.kind == "rows":
                        row.secrecy, row.positions = max(row.secrecy, secrecy), positions
                    self._list(row.inside, secrecy, positions)
            elif clause in ("", "select") and positions:
                secrecy = max(secrecy, positions(index))
                if term and term[-1].word == "*":
                    self._indirect = max(self._indirect, *map(positions, range(200)))
                elif not _has_value(term):
                    self._indirect = max(self._indirect, secrecy)
                self._term(term, secrecy)
            else:
                positions = None if clause in ("set", "update", "returning") else positions
                is_source = clause in ("from", "join", "using", "with")
                self._term(term, max(secrecy, self._indirect) if is_source else secrecy)

    def _targets(self, term: list[Token]) -> Positions:
        """`term` is what follows INSERT, up to its rows."""
        lists = [it for it in term if it.word == "(" and not it.is_query]
        words = [token.word for token in term]
        positions: Positions
        if len(lists) > words.count("partition"):
            listed = [each.named for each in lists[-1].inside if each.word != ","]
            positions = lambda at: listed[at] if at < len(listed) else Secrecy.NONE  # noqa: E731
        else:
            ends = (
                at for at, word in enumerate(words) if word in ("as", "partition", "overriding")
            )
            names = [it.name for it in term[: next(ends, None)] if it.name and it.word != "("]
            positions = self._hiding.by_position(names[-1] if names else "")
        for token in term:
            if token.is_query:
                self._list(token.inside, Secrecy.NONE, positions)
        return positions

    def _term(self, term: list[Token], given: Secrecy) -> None:
        whole = Token("word", "", 0, inside=term).named
        if whole and not _has_value(term) and any(it.word in ("=", "in") for it in term):
            self._indirect = max(self._indirect, whole)
        naming = [token for token in term if token.named]
        for before, token in pairwise([Token("word", "", 0), *term]):
            # `f(token, 'x')` binds its arguments together, and `(a = 1 OR token = 'x')` does not.
            is_call = before.word[:1].isalpha() and before.word not in _NOT_FUNCTIONS
            alone = len(naming) == 1 and naming[0] is token and (token.is_query or not is_call)
            # A definition gives a value after its column's name, and a type's size is no value.
            early = bool(naming) and token.start <= naming[0].start
            is_size = is_call and all(it.kind == "number" or it.word == "," for it in token.inside)
            apart = alone or (self._defines and (early or (is_size and bool(token.inside))))
            secrecy = given if apart else max(given, whole)
            if before.word.startswith(_TAKE_KEYS):
                for key, value in zip(token.inside, token.inside[2:], strict=False):
                    if key.kind == "string" and is_credential(key.text):
                        self._set([value], Secrecy.CREDENTIAL)
            if token.inside:
                self._list(token.inside, secrecy, None)
            else:
                self._set([token], secrecy)

    def _set(self, tokens: list[Token], secrecy: Secrecy) -> None:
        for token in tokens:
            if token.kind != "word":
                token.secrecy = max(token.secrecy, secrecy)
