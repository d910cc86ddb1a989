"""Names that stand for nothing that the guard can see. What they would run is unknown."""

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.verdict import VOUCH, Concern
from opscli.db.lexer import keywords

# After one of these, a comma brings a variable or a column.
_ENDS_TABLES = keywords("INTO")
_ENDS_POSTGRESQL_TABLES = keywords("INTO LOOP SET OF")


def must_be_a_table(code: Code, relation: Reference) -> bool:
    """The outline takes for a table whatever might be one: also a call, a cursor or a variable."""
    after = relation.last + 1
    if code.key(after) == "(" and not relation.inserted:
        return False
    if code.keys[after : after + 2] == ["AS", "("] or _follows_the_tables(code, relation.first):
        return False
    if relation.schema:
        return True
    leading = code.keys[max(relation.first - 4, 0) : relation.first]
    if leading[-1:] == ["FROM"] and "SELECT" not in leading and {"FETCH", "MOVE"} & set(leading):
        return False
    local = {code.name(at).lower() for at in code.common_tables}
    return relation.name.lower() not in local | ({"dual"} if code.dialect.mysql_family else set())


def _follows_the_tables(code: Code, at: int) -> bool:
    if code.key(at - 1) != ",":
        return False
    ends = _ENDS_POSTGRESQL_TABLES if code.dialect.engine == "postgresql" else _ENDS_TABLES
    while code.key(at) not in ("FROM", "JOIN", "USING", "(", ";"):
        at -= 1
        if code.key(at) in ends:
            return True
        if code.key(at) == ")":
            at = code.partner.get(at, 0) - 1
    return False


def unresolved(name: str, hint: str = "") -> Concern:
    return Concern("admin", f"{name} is nothing that this account can see", hint + VOUCH)
