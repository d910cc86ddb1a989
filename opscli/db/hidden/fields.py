"""The columns of a query's result, and which of them carry a credential."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Field(NamedTuple):
    name: str = ""  # folded; empty where the server chooses it
    secret: str = ""  # the credential that it is made from, as `table.column`
    column: str = ""  # the stored column that it is, if nothing was done to it
    starred: bool = True


# The `secret` of a column that holds statements. Left as it is, it shows without their literals.
STATEMENT = "another session's statement"
# Any number of columns, with any names.
UNKNOWN = Field("*")
Fields = tuple[Field, ...]


def secret_of(fields: Iterable[Field]) -> str:
    return next((field.secret for field in fields if field.secret), "")


def most_secret(fields: Iterable[Field]) -> Field | None:
    def rank(field: Field) -> tuple[bool, bool]:
        return bool(field.secret), field.secret != STATEMENT or not field.column

    return max(fields, key=rank, default=None)


def is_exact(fields: Fields) -> bool:
    return all(field.name != "*" for field in fields)


def unnamed_secret(fields: Fields) -> str:
    """A credential that may go by any name."""
    return secret_of(field for field in fields if field.name in ("", "*"))


def unordered(fields: Iterable[Field]) -> Fields:
    return (UNKNOWN, *dict.fromkeys(field for field in fields if field != UNKNOWN), UNKNOWN)


def either(choices: Iterable[Fields]) -> Fields:
    distinct = list(dict.fromkeys(filter(None, choices)))
    if len(distinct) > 1:
        return unordered(field for fields in distinct for field in fields)
    return distinct[0] if distinct else ()


def united(first: Fields, second: Fields) -> Fields:
    """As UNION pairs them."""
    if not (first and second):
        return first or second
    if is_exact(first + second) and len(first) == len(second):
        return tuple(
            (most_secret((a, b)) or a)._replace(name=a.name)
            if a.secret or b.secret
            else Field(a.name, "", b.column and a.column)
            for a, b in zip(first, second, strict=True)
        )
    return tuple(Field(field.name, field.secret or secret_of(second)) for field in first)


def renamed(fields: Fields, names: Sequence[str]) -> Fields:
    """As a list of column aliases does."""
    starred = tuple(field for field in fields if field.starred)
    if not (names and fields):
        return fields
    if is_exact(fields):
        new = (field._replace(name=name) for field, name in zip(starred, names, strict=False))
        return (*new, *starred[len(names) :])
    return (*(Field(name, secret_of(fields)) for name in names), *unordered(fields))


def by_position(fields: Fields, names: Sequence[str]) -> list[Field]:
    """The field of each column that came back. `names` are theirs, folded."""
    unknown = [at for at, field in enumerate(fields) if field.name == "*"]
    if not unknown and len(fields) == len(names):
        return list(fields)
    head, tail = (fields[: unknown[0]], fields[unknown[-1] + 1 :]) if unknown else ((), ())
    if not unknown or len(head) + len(tail) > len(names):
        return [Field("", secret_of(fields))] * len(names)
    middle = fields[unknown[0] : unknown[-1] + 1]
    between = (
        most_secret(field for field in middle if field.name in (name, "", "*")) or UNKNOWN
        for name in names[len(head) : len(names) - len(tail)]
    )
    return [*head, *between, *tail]
