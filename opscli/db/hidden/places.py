"""Where in its statement a name or a `*` stands. When in doubt, the answer is no."""

from collections.abc import Iterator
from functools import cache, cached_property

from opscli.db.guard.code import Code
from opscli.db.hidden.mask import hidden_use
from opscli.db.lexer import keywords
from opscli.safety.hiding import fold

_SET_OPERATIONS = keywords("UNION INTERSECT EXCEPT MINUS")
_ENDS_ASSIGNMENTS = keywords("FROM WHERE RETURNING ORDER LIMIT WHEN SELECT")
_AGGREGATES = keywords("COUNT SUM MIN MAX AVG")
# In ORDER BY and GROUP BY, a number in the brackets after these is still a position.
_KEEPS_POSITIONS = keywords("by on all distinct rollup cube sets row likely unlikely likelihood")


class Places:
    def __init__(self, code: Code, *, plan_quotes_rows: bool = True) -> None:
        self._code = code
        self._outer = [at for at, depth in enumerate(code.depths) if not depth]
        self._last_from = max((at for at in self._outer if code.keys[at] == "FROM"), default=-1)
        plans = code.key(0) == "EXPLAIN" and not plan_quotes_rows
        self._reads = code.key(0) in ("SELECT", "WITH", "TABLE") or plans
        self._end_of_list = cache(self._end_of_plain_list)

    def goes_into_the_result(self, at: int) -> bool:
        """As it is, and under its own name."""
        return not self._code.depths[at] and self._is_selected(at)

    def subquery_selecting(self, at: int) -> int | None:
        """The bracket of a subquery that only hands it on, as it is and under its own name."""
        code = self._code
        bracket = code.enclosing[at]
        if bracket < 0 or not self._follows_subqueries or not self._is_selected(at):
            return None
        return bracket

    @cached_property
    def _follows_subqueries(self) -> bool:
        """Changes and FOR SYSTEM_TIME FROM have values in places that look like a table's."""
        code = self._code
        plans = code.key(0) == "EXPLAIN" and code.dialect.mysql_family
        return self._reads and not (code.changes or plans or "SYSTEM_TIME" in code.keys)

    def _is_selected(self, at: int) -> bool:
        code = self._code
        if code.keys[at] == "TABLE":
            return self._end_of_list(code.enclosing[at]) >= 0
        first = at
        while code.key(first - 1) == "." and code.may_be_name(first - 2):
            first -= 2
        return self.is_an_item(first, at)

    def is_an_item(self, first: int, last: int) -> bool:
        """Whether these tokens are one whole item of a plain select list, or of RETURNING."""
        code = self._code
        before, bracket = code.key(first - 1), code.enclosing[first]
        modifier = code.dialect.mysql_family and before.startswith(("SQL_", "STRAIGHT_JOIN"))
        leads = before in ("SELECT", "RETURNING", ",", "ALL") or self._follows_distinct_on(first)
        alone = leads or (modifier and code.keys[last] == "*")
        selected = last < self._end_of_list(bracket) or (bracket < 0 and self.returns(last))
        return alone and code.key(last + 1) in ("FROM", ",", ";") and selected

    def labels_a_call(self, at: int) -> bool:
        """As `n` does in `count(*) n`."""
        code = self._code
        if code.key(at - 1) != ")" or code.key(at + 1) not in (",", "FROM"):
            return False
        function = code.partner.get(at - 1, 0) - 1
        return code.key(function) in _AGGREGATES

    def _follows_distinct_on(self, at: int) -> bool:
        opener = self._code.partner.get(at - 1, 0) if self._code.key(at - 1) == ")" else 0
        return self._code.keys[max(opener - 2, 0) : opener] == ["DISTINCT", "ON"]

    def _end_of_plain_list(self, bracket: int) -> int:
        """Where a query's select list ends. -1 if it compares, sorts by number or stores rows."""
        code = self._code
        own = list(code.siblings(bracket + 1))
        keys = {code.keys[at] for at in own}
        compares = not keys.isdisjoint(_SET_OPERATIONS) or any(
            code.keys[at] in ("DISTINCT", "DISTINCTROW")
            and code.key(at - 1) not in ("IS", "NOT")
            and code.key(at + 1) != "ON"
            for at in own
        )
        # PROCEDURE ANALYSE() returns each column's least and greatest value.
        stores = bool(keys & {"INTO", "PROCEDURE"}) or not set(own).isdisjoint(code.changes)
        # Only the outermost query's positions can be checked against the columns that come back.
        unchecked = bracket >= 0 or (code.key(0) == "EXPLAIN" and code.dialect.mysql_family)
        if not self._reads or compares or stores or (unchecked and positions(code, bracket)):
            return -1
        starts = (at for at in own if code.keys[at] == "FROM")
        return next((at for at in starts if code.key(at - 1) not in ("DISTINCT", "AS")), 0)

    def reach(self, at: int) -> range:
        """Where a bare name may mean a column of the table that is named here."""
        code = self._code
        bracket = code.enclosing[at]
        # Any other bracket may take an ORDER BY from outside it.
        while bracket >= 0 and not (
            code.key(bracket - 1) in ("IN", "EXISTS") or bracket in self._common_bodies
        ):
            bracket = code.enclosing[bracket]
        return code.span(bracket)

    def may_move(self, at: int) -> bool:
        """SQLite and MariaDB resolve the names in a WITH query where it is used."""
        return at in self._in_common_bodies

    @cached_property
    def _common_bodies(self) -> set[int]:
        return set(self._code.common_tables.values())

    @cached_property
    def _in_common_bodies(self) -> set[int]:
        found: set[int] = set()
        for body in sorted(self._common_bodies):
            if body not in found:
                found.update(self._code.span(body))
        return found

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
        first = at - 2 if code.key(at - 1) == "." and code.is_name(at - 2) else at
        leading = code.keys[max(first - 3, 0) : first]
        if leading[1:] == ["COUNT", "("] and leading[0] != ".":
            return code.key(at + 1) == ")"
        if leading != ["EXISTS", "(", "SELECT"] or code.key(at + 1) != "FROM":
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


def positions(code: Code, bracket: int = -1) -> frozenset[int]:
    """The numbers that may stand for a column in a query's ORDER BY, GROUP BY or DISTINCT ON."""
    found: set[int] = set()
    ordering = False
    for at in code.siblings(bracket + 1):
        if code.keys[at] in ("BY", "LIMIT") and code.key(at - 1) != ".":
            ordering = code.keys[at] == "BY"
        if ordering or (code.key(at - 2), code.key(at - 1)) == ("DISTINCT", "ON"):
            found.update(_positions_from(code, at))
    return frozenset(found)


def _positions_from(code: Code, at: int) -> Iterator[int]:
    end = min(code.after(at), len(code))
    while at < end:
        token, before = code.tokens[at], code.key(at - 1)
        if token.key == "(" and _ends_a_value(code, at - 1):
            at = code.after(at)  # a function's arguments, or the list after IN
            continue
        signed = before in ("+", "-") and not _ends_a_value(code, at - 2)
        leads = signed or before in ("BY", ",", "(", "ALL", "DISTINCT")
        if token.kind == "number" and "." not in token.text and leads:
            joined = code.is_name(at + 1) and code.tokens[at + 1].start == token.end  # 0x4, 0_4
            if joined or not token.text.isdecimal() or len(token.text) > 18:
                raise hidden_use(f"{token.text} may be the position of one", "Order by a name.")
            yield int(token.text)
        at += 1


def _ends_a_value(code: Code, at: int) -> bool:
    return code.is_name(at) and fold(code.name(at)) not in _KEEPS_POSITIONS
