"""Where in its statement a name or a `*` stands. When in doubt, the answer is no."""

from functools import cached_property

from opscli.db.guard.code import Code
from opscli.db.hidden.mask import hidden_use
from opscli.db.lexer import keywords

_SET_OPERATIONS = keywords("UNION INTERSECT EXCEPT MINUS")
_ENDS_ASSIGNMENTS = keywords("FROM WHERE RETURNING ORDER LIMIT WHEN SELECT")


class Places:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._outer = [at for at, depth in enumerate(code.depths) if not depth]
        keys = {code.keys[at] for at in self._outer}
        self._last_from = max((at for at in self._outer if code.keys[at] == "FROM"), default=-1)
        compares_rows = not keys.isdisjoint(_SET_OPERATIONS) or any(
            code.keys[at] in ("DISTINCT", "DISTINCTROW") and code.key(at - 1) not in ("IS", "NOT")
            for at in self._outer
        )
        # MySQL's plan quotes a row that it finds by its key.
        plans = code.key(0) == "EXPLAIN" and not code.dialect.mysql_family
        reads = code.key(0) in ("SELECT", "WITH", "TABLE") or plans
        stores = "INTO" in keys or any(not code.depths[at] for at in code.changes)
        self._is_plain_query = reads and not (stores or compares_rows)

    def goes_into_the_result(self, at: int) -> bool:
        """As it is, and under its own name."""
        code = self._code
        if code.depths[at]:
            return False
        if code.keys[at] == "TABLE":
            return self._is_plain_query
        first = at
        while code.key(first - 1) == "." and code.may_be_name(first - 2):
            first -= 2
        before = code.key(first - 1)
        modifier = code.dialect.mysql_family and before.startswith(("SQL_", "STRAIGHT_JOIN"))
        alone = before in ("SELECT", "RETURNING", ",", "ALL") or (modifier and code.keys[at] == "*")
        selected = self._is_plain_query and at < self._first_from
        return alone and code.key(at + 1) in ("FROM", ",", ";") and (selected or self.returns(at))

    @cached_property
    def _first_from(self) -> int:
        code = self._code
        starts = (at for at in self._outer if code.keys[at] == "FROM")
        return next((at for at in starts if code.key(at - 1) not in ("DISTINCT", "AS")), -1)

    def returns(self, at: int) -> bool:
        """Whether it follows the RETURNING of a change."""
        return at > self._returning

    @cached_property
    def _returning(self) -> int:
        code = self._code
        clauses = (at for at in self._outer if code.keys[at] == "RETURNING" and code.changes)
        real = (at for at in clauses if at > self._last_from and code.key(at + 1) != ",")
        return max(real, default=len(code))

    def only_tests_existence(self, at: int) -> bool:
        code = self._code
        if code.keys[max(at - 3, 0) : at + 2] != ["EXISTS", "(", "SELECT", "*", "FROM"]:
            return False
        compares = _SET_OPERATIONS | {"GROUP", "ORDER"}
        return compares.isdisjoint(code.keys[index] for index in code.siblings(at))

    def is_assigned(self, at: int) -> bool:
        """Writing to a hidden column shows nothing of it."""
        return at in self._assigned

    @cached_property
    def _assigned(self) -> set[int]:
        code = self._code
        found: set[int] = set()
        for table in code.relations:
            if table.inserted and code.key(table.last + 1) == "(":
                listed = range(table.last + 2, code.after(table.last + 1) - 1, 2)
                if all(code.is_name(at) and code.key(at + 1) in (",", ")") for at in listed):
                    found.update(listed)
        awaited = assigning = False
        changes = set(code.changes)
        for at in self._outer if changes else ():
            before, key = code.key(at - 1), code.keys[at]
            if at in changes:
                awaited = key == "UPDATE" or code.dialect.mysql_family
            elif key == "SET" and (awaited or code.key(at - 2) in ("DO", "THEN")):
                awaited, assigning = False, awaited or before == "UPDATE"
            elif (before, key) == ("KEY", "UPDATE") and code.dialect.mysql_family:
                assigning = True
            elif key in _ENDS_ASSIGNMENTS and (key != "WHEN" or code.key(0) == "MERGE"):
                assigning, awaited = False, awaited and key != "SELECT"
            elif assigning and code.key(at + 1) == "=":
                first = at - 2 if before == "." else at
                if code.key(first - 1) in ("SET", ",", "UPDATE"):
                    found.add(at)
        return found


def positions(code: Code) -> frozenset[int]:
    """The numbers that may stand for a column in ORDER BY or GROUP BY."""
    found = set()
    ordering = False
    for at, (token, depth) in enumerate(zip(code.tokens, code.depths, strict=True)):
        if not depth and token.key in ("BY", "LIMIT"):
            ordering = token.key == "BY"
        if not ordering or token.kind != "number" or "." in token.text:
            continue
        if code.key(at - 1) in ("BY", ",", "(", "+", "-"):
            joined = code.is_name(at + 1) and code.tokens[at + 1].start == token.end  # 0x4, 0_4
            if joined or not token.text.isdecimal() or len(token.text) > 18:
                raise hidden_use(f"{token.text} may be the position of one", "Order by a name.")
            found.add(int(token.text))
    return frozenset(found)
