"""PostgreSQL: what decides the meaning of the names in a piece of SQL.

A statement, or a body given as a string, is resolved when it runs, on the search path then in
force. A view, policy, default, check or `BEGIN ATOMIC` body was bound to oids when it was made.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opscli.db.lexer import keywords

FIRST_USER_OID = 16384
# The fields of a stored expression that give the type of a value which already exists.
_HELD = keywords("vartype consttype paramtype")
_FIELDS = {
    "relid": "relations",
    **dict.fromkeys(keywords("funcid aggfnoid winfnoid tsmhandler"), "functions"),
    **dict.fromkeys(keywords("opno opnos eqop sortop"), "operators"),
}
_PATH_ITEM = re.compile(r'"((?:[^"]|"")*+)"|([^\s,]++)', re.ASCII)


@dataclass(frozen=True)
class Bound:
    """The oids in a stored expression."""

    relations: frozenset[int] = frozenset()
    functions: frozenset[int] = frozenset()
    operators: frozenset[int] = frozenset()
    held_types: frozenset[int] = frozenset()
    made_types: frozenset[int] = frozenset()

    @classmethod
    def of(cls, fields: str) -> "Bound":
        """From the text that `postgresql_queries.bound` gives."""
        found = defaultdict[str, set[int]](set)
        for field, oids in re.findall(r":(\w+) ([^:]+)", fields):
            group = _FIELDS.get(field, "held_types" if field in _HELD else "made_types")
            found[group].update(map(int, re.findall("[0-9]+", oids)))
        return cls(**{group: frozenset(oids - {0}) for group, oids in found.items()})


@dataclass(frozen=True)
class Scope:
    # Both pass from a function to all that it reaches. None is the session's own.
    path: tuple[str, ...] | None = None
    user: str | None = None
    types: frozenset[int] = frozenset()  # of a function's parameters and result
    bound: Bound | None = None

    def inner(self, bound: Bound | None = None) -> "Scope":
        return Scope(self.path, self.user, bound=bound)

    def running(self, path: str | None, user: str | None, session_path: str) -> "Scope":
        """Inside a function that sets these. Another user reads the same path differently."""
        if path is None and user and self.path is None:
            path = session_path
        return replace(
            self, path=self.path if path is None else _schemas(path), user=user or self.user
        )


def _schemas(search_path: str) -> tuple[str, ...]:
    names: Sequence[str] = [
        bare.encode().lower().decode() or quoted.replace('""', '"')
        for quoted, bare in _PATH_ITEM.findall(search_path)
    ]
    return tuple(names if "pg_catalog" in names else ["pg_catalog", *names])
