"""Whether a policy's patterns name anything: a misspelt `hide` protects nothing."""

from collections.abc import Iterator, Sequence

from opscli.db.schema.catalog import columns_of, within_reach
from opscli.db.session import Session
from opscli.safety.hiding import column_globs, matches


def matched_patterns(session: Session, patterns: Sequence[str]) -> Iterator[str]:
    """Those that match a column which this account can see."""
    tables = [
        it for it in within_reach(session, patterns) if column_globs(patterns, it.name, it.schema)
    ]
    for table, columns in columns_of(session, tables).items():
        for pattern in patterns:
            if any(matches([pattern], table.schema, table.name, each.name) for each in columns):
                yield pattern
