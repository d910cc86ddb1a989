"""The server's statistics, which keep some of each column's values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from opscli.db.guard.code import Code, Reference
from opscli.db.guard.secret_catalogs import secret_columns
from opscli.db.hidden.columns import credentials_of, hidden_by_policy
from opscli.db.hidden.tables import Tables
from opscli.db.lexer import keywords
from opscli.safety.hiding import fold
from opscli.safety.policy import ReadRules

_MOST_TABLES = 200
_UNSETTLING = keywords("OR XOR BETWEEN CASE || UNION INTERSECT EXCEPT")

Key = tuple[str, str, str]  # schema, table and column


class Statistics(NamedTuple):
    values: frozenset[str]
    # The columns that say whose values a row holds.
    keys: Key | None = None


_MOST_COMMON = keywords("most_common_vals most_common_elems histogram_bounds")
_STATISTICS = {
    "postgresql": {
        "pg_stats": Statistics(_MOST_COMMON, ("schemaname", "tablename", "attname")),
        "pg_stats_ext": Statistics(keywords("most_common_vals")),
        "pg_stats_ext_exprs": Statistics(_MOST_COMMON),
        "pg_statistic_ext_data": Statistics(keywords("stxdmcv stxdexpr")),
    },
    "mysql": {
        "column_statistics": Statistics(
            keywords("histogram"), ("schema_name", "table_name", "column_name")
        ),
        "column_stats": Statistics(
            keywords("min_value max_value histogram"), ("db_name", "table_name", "column_name")
        ),
        "innodb_ft_index_table": Statistics(keywords("word")),
        "innodb_ft_index_cache": Statistics(keywords("word")),
    },
    "sqlite": {
        **{f"sqlite_stat{n}": Statistics(keywords("sample")) for n in "234"},
        "sqlite_dbpage": Statistics(keywords("data")),
        "sqlite_dbdata": Statistics(keywords("value")),
    },
}


@dataclass(frozen=True)
class Samples:
    """Those that one piece of SQL can see, and may not show."""

    statistics: Statistics
    hidden: frozenset[Key] | None  # None where any row may hold a hidden column's
    by_policy: bool  # some may be under `hide`


def statistics_in(code: Code, table: Reference) -> Statistics | None:
    family = "mysql" if code.dialect.mysql_family else code.dialect.engine
    return _STATISTICS[family].get(fold(table.name))


def hidden_samples(
    tables: Tables, rules: ReadRules, code: Code, table: Reference
) -> Samples | None:
    """None if the rows that the query picks hold no hidden column's values."""
    statistics = statistics_in(code, table)
    if statistics is None:
        return None
    unknown = Samples(statistics, None, bool(rules.hide))
    names = {fold(code.name(at)) for at in range(len(code)) if code.is_name(at)}
    if statistics.keys is None or not ("*" in code.keys or names & statistics.values):
        return unknown
    place = {"column_stats": "mysql", "pg_stats": "pg_catalog"}.get(fold(table.name))
    keys = tables.session.fetch(
        f"SELECT {', '.join(statistics.keys)} "
        f"FROM {place or 'information_schema'}.{fold(table.name)} "
        f"WHERE {' AND '.join(['1 = 1', *_filters(code, table, statistics.keys)])}"
    )
    references = {Reference(schema, name, 0, 0) for schema, name, _ in keys}
    if len(references) > _MOST_TABLES:
        return unknown
    tables.load(references)
    hidden, by_policy = set(), False
    for schema, name, column in keys:
        found = tables.find(schema, name)
        if not found or any(fold(column) in hidden_by_policy(tables, rules, it) for it in found):
            by_policy = bool(rules.hide)  # what is not found is an index on an expression
        elif fold(column) not in secret_columns(code.dialect, schema, name).union(
            *(credentials_of(tables, rules, each) for each in found)
        ):
            continue
        hidden.add((schema, name, column))
    return Samples(statistics, frozenset(hidden), by_policy) if hidden else None


def is_read_alone(code: Code) -> bool:
    """Whether each row of the result comes from one row of its one table."""
    renames = any("(" in code.keys[it.last + 1 : it.last + 4] for it in code.relations[:1])
    plain = code.keys.count("SELECT") == len(code.relations) == 1 and "OVER" not in code.keys
    return plain and not (renames and code.key(code.relations[0].last + 1) != "WHERE")


def _filters(code: Code, table: Reference, keys: Key) -> Iterator[str]:
    """Its conditions `key = 'text'` and `key IN ('text', …)`, where every row must meet them."""
    own = list(code.siblings(table.first))
    if not is_read_alone(code) or any(code.keys[at] in _UNSETTLING for at in own):
        return
    ends = next((at for at in own if code.keys[at] in ("GROUP", "ORDER", "HAVING")), len(code))
    for at in own:
        if at < ends and code.keys[at] in ("WHERE", "AND"):
            first = at + (3 if code.key(at + 2) == "." else 1)
            end = code.after(first + 2)
            text = " ".join(token.text for token in code.tokens[first:end])
            listed = r"(?:= '[\w$]+'|in \( '[\w$]+'(?: , '[\w$]+')* \))"
            is_whole = code.key(end) in (";", "AND", "GROUP", "ORDER", "LIMIT")
            if is_whole and re.fullmatch(rf"(?:{'|'.join(keys)}) {listed}", text, re.IGNORECASE):
                yield text
