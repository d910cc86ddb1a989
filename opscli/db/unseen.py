"""What MySQL and MariaDB hide from an account, found by its traces in the server's counters.

Triggers and foreign keys are hidden from an account that lacks privileges on them. But a statement
opens the tables that they use even if it matches no row, and the rows that they change are counted.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from time import monotonic, sleep
from typing import NamedTuple

from opscli.db.preview.catalog import Table, Tables
from opscli.db.session import SqlError, WriteSession

_COUNTERS = """SHOW SESSION STATUS WHERE Variable_name IN (
    'Handler_write', 'Handler_update', 'Handler_delete', 'Created_tmp_tables',
    'Innodb_rows_updated', 'Innodb_rows_deleted',
    'Table_open_cache_hits', 'Table_open_cache_misses',
    'Table_open_cache_triggers_hits', 'Table_open_cache_triggers_misses',
    'Com_insert', 'Com_insert_select', 'Com_replace', 'Com_replace_select',
    'Com_update', 'Com_update_multi', 'Com_delete', 'Com_delete_multi')"""
_VERBS = ("INSERT", "REPLACE", "UPDATE", "DELETE")
# Or MySQL 9 would open the tables of foreign keys too.
_NO_KEYS = "/*+ SET_VAR(foreign_key_checks=0) */"
# How long other sessions must stay quiet for rows to be put down to a statement.
_WATCH_SECONDS = 1.5


def mysql_counters(session: WriteSession) -> Counter[str]:
    """The session's statements by verb, those of triggers included, and its other counters."""
    counters: Counter[str] = Counter()
    for name, value in session.fetch(_COUNTERS):
        counters[name.split("_")[1].upper() if name.startswith("Com") else name] += int(value)
    return counters


def statements_in(counters: Counter[str]) -> int:
    return sum(counters[verb] for verb in _VERBS)


def counts_cascades(session: WriteSession) -> bool:
    """From MySQL 9.6 the server follows foreign keys itself, in sight of the session's counters."""
    if session.engine != "mysql" or session.version < (9, 6):
        return False
    setting = session.fetch("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")
    return any(value == "OFF" for _, value in setting)


class Strays(NamedTuple):
    """Rows that were updated or deleted beyond those expected."""

    certain: int = 0
    likely: int = 0
    drowned: bool = False  # other sessions change so many that there is no telling


def strays(session: WriteSession, counted: Counter[str], expected: int) -> Strays:
    """For MySQL, from what the counters gained while a statement ran."""
    own = max(0, counted["Handler_update"] + counted["Handler_delete"] - expected)
    anyones = max(0, _by_anyone(counted) - expected)
    if not anyones:
        return Strays()
    if counts_cascades(session):
        # GROUP BY updates the rows of a temporary table. SHOW has filled one too.
        if not (own and counted["Created_tmp_tables"] > 1 and counted["Handler_update"]):
            return Strays(certain=own)
        anyones = min(own, anyones)
    return Strays(drowned=True) if _is_busy(session, anyones) else Strays(likely=anyones)


def _by_anyone(counters: Counter[str]) -> int:
    """InnoDB counts for the whole server, cascades included."""
    return counters["Innodb_rows_updated"] + counters["Innodb_rows_deleted"]


def _is_busy(session: WriteSession, rows: int) -> bool:
    """Whether other sessions could account for `rows`. The busier they are, the sooner it shows."""
    end, first = monotonic() + _WATCH_SECONDS, _by_anyone(mysql_counters(session))
    while monotonic() < end:
        sleep(0.02)
        if 2 * (_by_anyone(mysql_counters(session)) - first) >= rows:
            return True
    return False


def has_unseen_cascade(
    session: WriteSession, tables: Tables, table: Table, verb: str
) -> bool | None:
    """For MariaDB, which opens every table that a key may change. None where it cannot be told."""
    reached = [table]
    for parent in reached:  # which grows
        for key in tables.children(parent):
            acts = key.on_delete if verb == "DELETE" else key.on_update
            child = tables.find((key.schema, key.table)) if acts else None
            if child and child not in reached:
                reached.append(child)
    try:
        if _opened(session, [_no_rows(session, table, verb)], len(reached))[0] <= len(reached):
            return False
    except SqlError as error:
        if not error.denied:
            raise
        return None
    fires = any(verb in trigger.events for each in reached for trigger in each.triggers)
    return None if fires or reached[1:] else True


class Triggers(NamedTuple):
    use_tables: bool
    absent: bool


def unseen_triggers(session: WriteSession, events: Collection[tuple[Table, str]]) -> Triggers:
    """Fires none. Only MySQL 9.1 and later can show that there is none at all."""
    if session.engine != "mysql":
        return Triggers(use_tables=False, absent=False)
    statements = [_no_rows(session, table, verb, _NO_KEYS) for table, verb in events]
    try:
        opened, with_triggers = _opened(session, statements, len(statements))
    except SqlError as error:
        if error.denied:
            return Triggers(use_tables=False, absent=False)
        if error.number == "1213":  # a deadlock has rolled the transaction back
            raise
        return Triggers(use_tables=True, absent=False)  # one of which the server objects to
    return Triggers(opened > len(statements), absent=with_triggers == 0)


def _no_rows(session: WriteSession, table: Table, verb: str, hint: str = "") -> str:
    name = session.quote(table.schema, table.name)
    column = session.quote(next(it.name for it in table.columns if not it.generated))
    return {
        "INSERT": f"INSERT {hint} INTO {name} ({column}) SELECT NULL FROM DUAL WHERE FALSE",
        "UPDATE": f"UPDATE {hint} {name} SET {column} = {column} WHERE FALSE LIMIT 1",
        "DELETE": f"DELETE {hint} FROM {name} WHERE FALSE LIMIT 1",
    }[verb]


def _opened(
    session: WriteSession, statements: Sequence[str], expected: int
) -> tuple[int, int | None]:
    """How many tables they open and, where the server says, how many of those have triggers."""
    after = mysql_counters(session)
    for _ in range(3):  # the first opening of a table also opens the server's dictionary
        before = after
        for sql in statements:
            session.execute(sql)
        after = mysql_counters(session)
        gained = after - before
        if (
            opened := gained["Table_open_cache_hits"] + gained["Table_open_cache_misses"]
        ) <= expected:
            break
    names = ("Table_open_cache_triggers_hits", "Table_open_cache_triggers_misses")
    return opened, sum(gained[name] for name in names) if names[0] in after else None
