"""The tables whose columns an expression can name."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opscli.db.hidden.fields import Field, Fields, most_secret, secret_of, unnamed_secret, unordered
from opscli.db.lexer import keywords

SYSTEM_COLUMNS = keywords("ctid xmin xmax cmin cmax tableoid")


class Rows(NamedTuple):
    """One item of a FROM."""

    aliases: frozenset[str]
    fields: Fields
    starred: bool = True


@dataclass
class Scope:
    """No name is taken to shadow another: it carries a credential if any of its meanings does."""

    engine: str
    outer: "Scope | None" = None
    tables: list[Rows] = field(default_factory=list)
    # Items of the select list that carry a credential. MySQL and SQLite let later parts name them.
    labels: list[Field] = field(default_factory=list)
    reordered: bool = False  # as by USING

    def inner(self) -> "Scope":
        return Scope(self.engine, self)

    def _levels(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def called(self, alias: str) -> list[Fields]:
        return [t.fields for level in self._levels() for t in level.tables if alias in t.aliases]

    def star(self) -> Fields:
        fields = tuple(it for t in self.tables for it in t.fields if t.starred and it.starred)
        return unordered(fields) if self.reordered else fields

    def everything(self) -> Fields:
        return tuple(each for level in self._levels() for t in level.tables for each in t.fields)

    def bare(self, name: str, *, is_keyword: bool) -> Field | None:
        found: list[Field] = []
        for level in self._levels():
            fields = tuple(each for table in level.tables for each in table.fields)
            if level is not self or all(each.name != name for each in fields):
                fields += tuple(level.labels)
            found += filter(None, [self._among(fields, name, bool(found) or is_keyword)])
        own = any(each.name == name for table in self.tables for each in table.fields)
        if self.engine == "postgresql" and not own:
            for fields in self.called(name):
                if secret := secret_of(fields):
                    return Field(name, secret)  # the whole row
        return most_secret(found)

    def member(self, alias: str, name: str) -> Field | None:
        found = []
        for fields in self.called(alias):
            match = self._among(fields, name, False)
            if not match and self.engine == "postgresql" and name not in SYSTEM_COLUMNS:
                match = Field(name, secret_of(fields))  # `u.to_json` is to_json(u)
            found += [match] if match else []
        return most_secret(found)

    def _among(self, fields: Fields, name: str, explained: bool) -> Field | None:
        same = [each for each in fields if each.name == name]
        # SQLite lets a subquery repeat a name, and gives it to the first.
        explained = explained or (bool(same) and self.engine != "sqlite")
        if not explained and (secret := unnamed_secret(fields)):
            return Field(name, secret)
        return most_secret(same)
