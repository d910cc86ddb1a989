"""Runs of tokens. Previews cut the caller's own text, because regenerating SQL changes it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from opscli.db.lexer import Dialect, Token, name_of

Phrase = Sequence[Token]

_OPENS_TABLES = frozenset(("FROM", "JOIN", "STRAIGHT_JOIN", "USING", "UPDATE", "INTO", "TABLE"))
_ENDS_TABLES = frozenset(
    ("WHERE", "SET", "SELECT", "GROUP", "ORDER", "HAVING", "WINDOW", "RETURNING", "VALUES", "LIMIT")
)
MODIFIERS = frozenset(("ONLY", "LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE"))
_NOT_ALIASES = (
    _OPENS_TABLES
    | _ENDS_TABLES
    | {"ON", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "USE", "FORCE", "IGNORE"}
    | {"PARTITION", "INDEXED", "NOT", "FOR", "UNION", "EXCEPT", "INTERSECT", "VALUE", "DEFAULT"}
    | {"WITH", "OVERRIDING"}
)


@dataclass(frozen=True)
class Relation:
    """A name where a table belongs. It may yet be a function's or a CTE's."""

    parts: tuple[str, ...]
    alias: str  # the table's own name, where it has none
    end: int  # the index of the token after it
    nested: bool = False  # inside a subquery


def text_of(phrase: Phrase) -> str:
    """As written, but without comments, which could swallow what is put after them."""
    return "".join(
        f" {token.text}" if at and phrase[at - 1].end != token.start else token.text
        for at, token in enumerate(phrase)
    )


def outermost(phrase: Phrase) -> Iterator[tuple[int, Token]]:
    """The tokens outside all brackets, and the outermost brackets themselves."""
    depth = 0
    for at, token in enumerate(phrase):
        depth -= token.key in (")", "]")
        if not depth:
            yield at, token
        depth += token.key in ("(", "[")


def position(phrase: Phrase, keys: Collection[str]) -> int:
    """Of the first outermost token among `keys`, or else the phrase's length."""
    for at, token in outermost(phrase):
        if token.key in keys and not (token.key == "FROM" and key_at(phrase, at - 1) == "DISTINCT"):
            return at
    return len(phrase)


def key_at(phrase: Phrase, at: int) -> str:
    return phrase[at].key if 0 <= at < len(phrase) else ""


def items_of(phrase: Phrase, separator: str = ",") -> list[Phrase]:
    """A list, cut at its commas."""
    commas = [at for at, token in outermost(phrase) if token.key == separator]
    edges = zip([-1, *commas], [*commas, len(phrase)], strict=True)
    return [phrase[start + 1 : end] for start, end in edges] if phrase else []


def inside(phrase: Phrase) -> Phrase | None:
    """What one pair of parentheses holds, if the phrase is that and nothing more."""
    whole = key_at(phrase, 0) == "(" and position(phrase, [")"]) == len(phrase) - 1
    return phrase[1:-1] if whole else None


def is_name(phrase: Phrase, at: int) -> bool:
    return at < len(phrase) and phrase[at].kind in ("word", "name")


def names_in(phrase: Phrase, dialect: Dialect) -> set[str]:
    """Whatever could name a column or a table, in lower case."""
    return {name_of(token, dialect).lower() for token in phrase if token.kind in ("word", "name")}


def dotted(phrase: Phrase, at: int, dialect: Dialect) -> tuple[tuple[str, ...], int]:
    """The dotted name at `at`, which is empty if there is none, and the index after it."""
    parts = []
    while is_name(phrase, at):
        parts.append(name_of(phrase[at], dialect))
        at += 1
        if key_at(phrase, at) != "." or not is_name(phrase, at + 1):
            break
        at += 1
    return tuple(parts), at


def relation_at(phrase: Phrase, at: int, dialect: Dialect, nested: bool = False) -> Relation | None:
    parts, at = dotted(phrase, at + (key_at(phrase, at) == "ONLY"), dialect)
    if not parts:
        return None
    at += key_at(phrase, at) == "*"
    if key_at(phrase, at) == "PARTITION":
        at += position(phrase[at:], [")"]) + 1
    explicit = key_at(phrase, at) == "AS"
    at += explicit
    if is_name(phrase, at) and (explicit or phrase[at].key not in _NOT_ALIASES):
        return Relation(parts, name_of(phrase[at], dialect), at + 1, nested)
    return Relation(parts, parts[-1], at, nested)


def relations_in(phrase: Phrase, dialect: Dialect, *, listing: bool = False) -> list[Relation]:
    """Every name in a table's place. With `listing`, the phrase begins as a FROM list does."""
    found = []
    lists, subqueries = [listing], [False]
    expected = listing
    for at, token in enumerate(phrase):
        if token.key == "(":
            lists.append(expected)
            subqueries.append(subqueries[-1])
        elif token.key == ")" and len(lists) > 1:
            del lists[-1], subqueries[-1]
            expected = False
        elif token.key in _OPENS_TABLES:
            lists[-1] = expected = True
        elif token.key in _ENDS_TABLES:
            lists[-1] = expected = False
            subqueries[-1] |= token.key == "SELECT"
        elif token.key == ",":
            expected = lists[-1]
        elif expected and token.key not in MODIFIERS:
            expected = False
            if relation := relation_at(phrase, at, dialect, subqueries[-1]):
                found.append(relation)
    return found
