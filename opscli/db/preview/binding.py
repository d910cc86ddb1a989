"""Which rows a preview saw, in a form that a plan can hold and its write can check."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opscli.db.preview import cells
from opscli.db.preview.catalog import Column, Table
from opscli.db.preview.change import SET_OPERATORS, Change, as_stored
from opscli.db.preview.clauses import Unavailable
from opscli.db.preview.effects import Reach
from opscli.db.preview.phrases import items_of, key_at, position
from opscli.db.preview.probe import Probe
from opscli.db.preview.rows import hidden_of, require_chosen
from opscli.db.preview.script import Earlier
from opscli.db.preview.volatility import has_unordered_limit, is_repeatable


@dataclass(frozen=True)
class Seen:
    """A set of rows. No hidden value goes into the digest, which would confirm guesses at it."""

    count: int
    columns: Sequence[
        str
    ] = ()  # those that tell the rows apart; with none, only the count is bound
    digest: str = ""


@dataclass(frozen=True)
class Binding:
    """What one statement was seen to change."""

    rows: Seen
    cascades: Mapping[str, Seen] | None = None  # by table, where they were counted


def fingerprint(row: object) -> bytes:
    return hashlib.sha256(repr(row).encode()).digest()


def digest(fingerprints: Iterable[bytes]) -> str:
    """The same for any order."""
    return hashlib.sha256(b"".join(sorted(fingerprints))).hexdigest()


def select_rows(change: Change, reads: Sequence[str], most: int) -> str:
    if change.verb == "INSERT":
        return f"{change.select_source(reads)} LIMIT {most}"
    return change.select(reads) + change.ending(most)


def reads_of(change: Change, columns: Sequence[Column]) -> list[str]:
    """The values of the matched rows, or those that an INSERT's query gives."""
    if change.verb == "INSERT":
        values = [as_stored(column, change.source_ref(column)) for column in columns]
    else:
        values = [change.ref(column) for column in columns]
    return [cells.reading(change.session, *each) for each in zip(columns, values, strict=True)]


def key_among(table: Table, columns: Collection[Column]) -> list[Column]:
    """A key of only these columns, or nothing."""
    keys = (table.named(names) for names in table.keys)
    return next((key for key in keys if all(column in columns for column in key)), [])


def seen_rows(probe: Probe, change: Change, count: int, earlier: Earlier) -> Seen:
    """Raises Unavailable where only the count can be bound."""
    if not count or change.clauses.rows:
        return Seen(count)
    table = change.table
    hidden = probe.catalog(lambda: hidden_of(probe.session, probe.access.policy, table))
    if change.verb == "INSERT":
        usable = [column for column in _steady_source(probe, change) if column not in hidden]
        judged = change.select_source(["1"])
    else:
        require_chosen(probe, change, count)
        unsteady = hidden | earlier.rewritten(change)
        usable = [column for column in table.columns if column not in unsteady]
        judged = change.select(["1"])
    for columns in filter(None, (key_among(table, usable), usable)):
        sql = select_rows(change, reads_of(change, columns), count + 1)
        with probe.judged(judged):
            rows = cells.rows_of(probe.session, sql, columns)
            marks = [(fingerprint(row), is_given(row)) for row in rows]
        if columns is usable or change.verb != "INSERT" or all(given for _, given in marks):
            names = [column.name for column in columns]
            return Seen(count, names, digest(mark for mark, _ in marks))
    raise Unavailable("every column that could tell its rows apart is hidden, or may change")


def is_given(key: cells.ExactRow) -> bool:
    """A null or a zero may ask the server for its next number."""
    return None not in key and "0" not in key


def _steady_source(probe: Probe, change: Change) -> list[Column]:
    """The columns that an INSERT's query fills with the same visible values each time."""
    query, columns = change.clauses.query, change.inserted
    if has_unordered_limit(change.choosing):
        raise Unavailable("its query has a LIMIT and no ORDER BY, so the server picks the rows")
    if not change.repeats(change.choosing):
        # The clock may choose the rows, or fill a column that is then left out.
        source, where = position(query, ["FROM"]), position(query, ["WHERE"])
        plain = key_at(query, 0) == "SELECT" and position(query, SET_OPERATORS) == len(query)
        rest = [*change.clauses.ctes, *query[source:where], *change.reached_by(change.choosing)]
        steady = [is_repeatable(item) for item in items_of(query[1:source])]
        if not (plain and is_repeatable(rest) and (all(steady) or len(steady) == len(columns))):
            raise Unavailable("its query may give other values when it runs")
        if not all(steady):
            columns = [column for column, same in zip(columns, steady, strict=True) if same]
    # The guard refuses to let a hidden column out under another name.
    refs = [change.source_ref(column) for column in columns]
    with probe.judged(change.select_source(refs or ["1"])) as mask:
        [shown] = mask.rows(refs, [refs])
    return [column for column, ref, now in zip(columns, refs, shown, strict=True) if ref == now]


def seen_cascades(probe: Probe, found: Reach) -> dict[str, Seen]:
    seen = {}
    for table, rows in found.rows.items():
        key = table.named(table.keys[0]) if table.keys else []
        if key and hidden_of(probe.session, probe.access.policy, table).isdisjoint(key):
            names = [column.name for column in key]
            seen[table.label] = Seen(len(rows), names, digest(map(fingerprint, rows)))
        else:
            seen[table.label] = Seen(len(rows))
    return seen


def loose_end(change: Change, seen: Seen) -> str:
    """How other rows could still pass for the ones that were seen, as a clause."""
    if not seen.columns:
        return ""
    table = change.table
    columns = table.named(seen.columns)
    if change.verb == "INSERT":
        checked = inserted_key(change, columns) or change.source_stays
    elif not key_among(table, columns) and len(columns) < len(table.columns):
        return "rows that differ only in hidden or rewritten columns are not told apart"
    else:
        checked = not change.dialect.mysql_family or change.is_local or lasting_key(change)
    if checked or change.dialect.engine == "sqlite":
        return ""
    return "with no key to find them by, they are checked just before the statement and not after"


def inserted_key(change: Change, columns: Sequence[Column]) -> list[Column]:
    """A key that the new rows will have as the INSERT's query gives it."""
    key = key_among(change.table, columns)
    return key if len(key) == len(columns) and not change.is_rewritten else []


def lasting_key(change: Change) -> list[Column]:
    """A key that an UPDATE leaves as it is."""
    moved = change.touched if change.verb == "UPDATE" else set()
    return key_among(change.table, [it for it in change.table.columns if it.name not in moved])
