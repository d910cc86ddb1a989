"""Whether a database answers, and the sql check."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from opscli.config.checks import Check
from opscli.config.databases import Database
from opscli.config.hosts import Host
from opscli.config.placeholders import PLACEHOLDER, placeholders
from opscli.db.connect import reader
from opscli.db.read import guarded_read
from opscli.db.session import Params
from opscli.errors import Invalid
from opscli.health.report import Reading
from opscli.health.thresholds import judged
from opscli.hosts.deadline import Deadline
from opscli.hosts.templates import fill, variables_of
from opscli.safety.access import ReadAccess

# Checks must not use up a server's connections, and slow ones must not starve the rest. So a few
# run at once, and one that has waited a quarter of its time may take a connection of its own.
_USUAL_CONNECTIONS = 4
_MOST_CONNECTIONS = 32
_STRING_OR_VARIABLE = re.compile(rf"'((?:[^']|'')*)'|{PLACEHOLDER.pattern}")


def reachable(access: ReadAccess, database: Database, deadline: Deadline) -> Reading:
    with reader(access, database, timeout=max(deadline.left, 0.001)) as session:
        # SQLite opens any file, and looks inside only when asked for a table.
        table = " FROM sqlite_master LIMIT 1" if session.engine == "sqlite" else ""
        session.fetch(f"SELECT 1{table}")
        return Reading("ok", f"{session.engine} {'.'.join(map(str, session.version))} answers")


def bound(statement: str, host: Host | None, where: str) -> tuple[str, Params]:
    """Turns a host's `{{name}}`, bare or alone in quotes, into a parameter: never into SQL."""
    params: dict[str, object] = {}
    if host is None:
        return statement, params
    variables = variables_of(host)

    def parameter(found: re.Match[str]) -> str:
        quoted, names = found[1], placeholders(found[0])
        if not names:
            return found[0]
        if quoted and not PLACEHOLDER.fullmatch(quoted):
            raise Invalid(
                "bad_variable",
                f"In {where}, a variable is part of a longer SQL string, where it cannot be bound.",
                "Give it quotes of its own, and join the parts in SQL.",
            )
        text, key = fill(quoted or found[0], variables, where), f"variable{len(params)}"
        params[key] = text if quoted else variables[names[0]]
        return f":{key}"

    return _STRING_OR_VARIABLE.sub(parameter, statement), params


def sql(
    access: ReadAccess,
    database: Database,
    check: Check,
    statement: str,
    params: Params,
    deadline: Deadline,
) -> Reading:
    with (
        _turn(access, database, deadline),
        guarded_read(
            access, database, statement, params, timeout=max(deadline.left, 0.001), most_rows=2
        ) as stream,
    ):
        rows = chain.from_iterable(stream.batches)
        first, second = next(rows, None), next(rows, None)
        boolean = bool(stream.columns) and stream.columns[0].kind == "boolean"
    cell = first[0] if first else None
    if not check.thresholds():
        if boolean and cell not in ("t", "true", 1):
            return Reading("critical", "the query does not give true")
        return Reading("ok", "the query runs")
    if second is not None:
        return Reading("unknown", "the query gives several rows, and thresholds need one number")
    try:
        value = math.nan if cell is None else float(cell)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        given = "no row" if first is None else "NULL" if cell is None else "no number"
        return Reading("unknown", f"the query gives {given}")
    return judged(check, value, f"the query gives {value:.15g}")


@contextmanager
def _turn(access: ReadAccess, database: Database, deadline: Deadline) -> Iterator[None]:
    usual, extra = access.resources.once(
        ("check connections", database.name),
        lambda: (
            threading.Semaphore(_USUAL_CONNECTIONS),
            threading.Semaphore(_MOST_CONNECTIONS - _USUAL_CONNECTIONS),
        ),
    )
    if usual.acquire(timeout=min(deadline.length / 4, 1)):
        taken = usual
    elif extra.acquire(timeout=deadline.left):
        taken = extra
    else:
        raise TimeoutError
    try:
        yield
    finally:
        taken.release()
