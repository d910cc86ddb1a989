"""What a query can do without calling a function: lock, assign, store, or lift a limit."""

import re
from collections.abc import Iterator
from itertools import takewhile

from opscli.db.guard.code import Code
from opscli.db.guard.verdict import Concern
from opscli.db.lexer import keywords

_PLANNER_SETTINGS = keywords("""
    optimizer_switch optimizer_search_depth optimizer_prune_level eq_range_index_dive_limit
    sort_buffer_size join_buffer_size group_concat_max_len cte_max_recursion_depth time_zone
    div_precision_increment tmp_table_size max_heap_table_size internal_tmp_mem_storage_engine
    read_buffer_size read_rnd_buffer_size max_sort_length max_seeks_for_key max_points_in_geometry
    range_optimizer_max_mem_size windowing_use_high_precision set_operations_buffer_size
    optimizer_use_condition_selectivity use_stat_tables join_cache_level join_buffer_space_limit
    max_recursive_iterations lc_time_names default_week_format
""")
_TIMEOUTS = {"max_execution_time": 0.001, "max_statement_time": 1}  # their units, in seconds
_LIMITING_HINT = re.compile(
    r"(max_(?:execution|statement)_time|set_var|resource_group)\s*+\(?\s*+([\w.]*+)"
)
_LOCKS = (("FOR", "UPDATE"), ("FOR", "SHARE"), ("FOR", "NO", "KEY"), ("FOR", "KEY", "SHARE"))


def in_clauses(code: Code, *, into_variables: bool = False) -> Iterator[Concern]:
    """With `into_variables`, this is a stored program, where INTO fills its own variables."""
    mysql = code.dialect.mysql_family
    targets = {reference.first for reference in code.relations if reference.inserted}
    for at, key in enumerate(code.keys):
        if key == "FOR" and any(tuple(code.keys[at : at + len(lock)]) == lock for lock in _LOCKS):
            yield _lock(f"FOR {code.keys[at + 1]}".replace("NO", "NO KEY UPDATE"))
        elif key == "INTO" and at + 1 not in targets and not _is_other_into(code, at):
            if mysql and code.key(at + 1) in ("OUTFILE", "DUMPFILE"):
                reason = f"INTO {code.keys[at + 1]} writes a file on the server"
                yield Concern("admin", reason, "To save a result: opscli db export")
            elif not into_variables:
                yield Concern("admin", "INTO stores the result on the server", "Leave INTO out.")
        elif mysql:
            yield from _in_mysql_clause(code, at)
    if any(token.kind == "broken" for token in code.tokens):
        yield Concern("admin", "its quotes or comments cannot be read with certainty")
    if code.dialect.engine == "postgresql" and "UESCAPE" in code.keys:
        yield Concern("unknown", "UESCAPE can disguise a name", "Use the default escape, \\.")


def _is_other_into(code: Code, at: int) -> bool:
    """MERGE's, or one that labels a column."""
    is_label = code.key(at + 1) in (",", "FROM", ")", ";")
    return is_label or code.key(at - 1) == "MERGE"


def _lock(clause: str) -> Concern:
    return Concern("rows", f"{clause} locks rows against writers", "Leave the locking clause out.")


def _in_mysql_clause(code: Code, at: int) -> Iterator[Concern]:
    key, following = code.keys[at], code.key(at + 1)
    if key == "LOCK" and following == "IN":
        yield _lock("LOCK IN SHARE MODE")
    elif key == ":=" and "variable" in (token.kind for token in code.tokens[max(at - 2, 0) : at]):
        hint = "Use a window function or a subquery instead."
        yield Concern("rows", ":= sets a variable of the session", hint)
    elif key == "NEXT" and (following, code.key(at + 2)) == ("VALUE", "FOR"):
        yield Concern("rows", "NEXT VALUE advances a sequence")
    elif key == "." and code.dialect.oracle and code.is_name(at + 1):
        if code.name(at + 1).upper() == "NEXTVAL":
            yield Concern("rows", "NEXTVAL advances a sequence")
    elif key == "PROCEDURE" and code.key(at + 2) == "(" and following != "ANALYSE":
        yield Concern("admin", "PROCEDURE hands the result to server code")


def in_settings(code: Code, timeout: float) -> Iterator[Concern]:
    """A hint, or MariaDB's SET STATEMENT, may steer the plan or shorten the `timeout`."""
    for name, value in _settings(code):
        seconds = float(value) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value) else 0
        if name not in _PLANNER_SETTINGS and not 0 < seconds * _TIMEOUTS.get(name, 0) <= timeout:
            reason = f"{name} overrides the limits of the session"
            yield Concern("admin", reason, "Leave it out; --timeout sets the deadline.")


def _settings(code: Code) -> Iterator[tuple[str, str]]:
    for hint in code.hints:
        for name, argument in _LIMITING_HINT.findall(hint.text.lower()):
            yield (argument, "") if name == "set_var" else (name, argument)
    if code.keys[:2] == ["SET", "STATEMENT"]:
        for at in takewhile(lambda at: code.keys[at] != "FOR", code.siblings(2)):
            if code.keys[at - 1] in ("STATEMENT", ","):
                is_literal = code.key(at + 3) in (",", "FOR")
                yield code.tokens[at].text.lower(), code.tokens[at + 2].text if is_literal else ""
