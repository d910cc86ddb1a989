"""The policy's `hide` and `show` patterns, and the credentials that are hidden without one."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import cache

from opscli.safety.credentials import is_credential
from opscli.safety.policy import ReadRules


class Secrecy(IntEnum):
    NONE = 0
    CREDENTIAL = 1
    HIDDEN = 2  # by the policy's `hide`


# A table's columns in their order, by their folded names.
Columns = Sequence[tuple[str, Secrecy]]


def fold(name: str) -> str:
    """One spelling for all that any engine takes for the same name."""
    if ":" in name:
        name = re.sub(r":[0-9]*+\Z", "", name)  # SQLite numbers a subquery's repeated columns
    if name.isascii():
        return name.lower()
    letters = unicodedata.normalize("NFKD", name.upper().casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def parts_of(pattern: str) -> list[str]:
    """Its globs for the schema, the table and the column."""
    return ["*", "*", *fold(pattern).split(".")][-3:]


def column_globs(patterns: Iterable[str], table: str, schema: str | None = None) -> list[str]:
    return [
        columns
        for schemas, tables, columns in map(parts_of, patterns)
        if fnmatchcase(fold(table), tables) and (not schema or fnmatchcase(fold(schema), schemas))
    ]


def matches(patterns: Iterable[str], schema: str | None, table: str, column: str) -> bool:
    return any(fnmatchcase(fold(column), glob) for glob in column_globs(patterns, table, schema))


def hidden_by_default(
    rules: ReadRules, schema: str | None, table: str, column: str, type_: str = ""
) -> bool:
    return is_credential(column, table, type_) and not matches(rules.show, schema, table, column)


@dataclass(frozen=True)
class Hiding:
    """Which columns a literal must not be shown for."""

    rules: ReadRules = field(default_factory=ReadRules)
    # What a catalog has said, by folded name. Any other column is judged by its name.
    tables: Mapping[str, Columns] = field(default_factory=dict)
    # For text that others will read: a literal that goes to an unknown column is masked too.
    cautious: bool = False

    def for_approver(self) -> "Hiding":
        """Whoever approves a write sees what it stores, except for credentials."""
        tables = {
            table: [(name, Secrecy(secrecy == Secrecy.CREDENTIAL)) for name, secrecy in columns]
            for table, columns in self.tables.items()
        }
        return Hiding(ReadRules(show=self.rules.show), tables)

    def among(self, tables: Collection[str]) -> Callable[[str], Secrecy]:
        """The secrecy of a name, in a statement that may name these tables."""
        known: dict[str, Secrecy] = {}
        for columns in self.tables.values():
            for name, secrecy in columns:
                known[name] = max(secrecy, known.get(name, secrecy))
        globs = [glob for table in tables for glob in column_globs(self.rules.hide, table)]
        # A view or a partition may have the column too.
        globs += [glob for *_, glob in map(parts_of, self.rules.hide) if glob.strip("*")]

        @cache
        def secrecy_of(name: str) -> Secrecy:
            if fold(name) in known:
                return known[fold(name)]
            if any(fnmatchcase(fold(name), glob) for glob in globs):
                return Secrecy.HIDDEN
            if any(hidden_by_default(self.rules, None, table, name) for table in tables or [""]):
                return Secrecy.CREDENTIAL
            return Secrecy.NONE

        return secrecy_of

    def by_position(self, table: str) -> Callable[[int], Secrecy]:
        """For an INSERT with no list of columns."""
        if columns := self.tables.get(fold(table)):
            return lambda at: columns[min(at, len(columns) - 1)][1]
        secrecy = Secrecy.CREDENTIAL if self.cautious else Secrecy.NONE
        return lambda _: Secrecy.HIDDEN if column_globs(self.rules.hide, table) else secrecy
