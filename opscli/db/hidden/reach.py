"""The stored tables that a statement reaches, in its own text or through views and functions."""

from functools import cache, partial

from opscli.db.guard.code import Reference
from opscli.db.guard.tables import Table
from opscli.db.guard.verdict import Catalog, Source
from opscli.db.hidden.columns import credentials_of, is_the_servers
from opscli.db.hidden.samples import Samples, hidden_samples, statistics_in
from opscli.db.hidden.tables import Tables, cut
from opscli.safety.hiding import fold
from opscli.safety.policy import ReadRules


class Reach:
    def __init__(self, session: Catalog, rules: ReadRules) -> None:
        self.session, self.rules, self.tables = session, rules, Tables(session)
        self.credentials_of = cache(partial(credentials_of, self.tables, rules))
        self._samples: dict[tuple[int, Reference], Samples | None] = {}

    def schema_of(self, source: Source, table: Reference) -> str | None:
        """Where MySQL finds it."""
        if not self.session.dialect.mysql_family:
            return table.schema
        return table.schema or source.schema or self.session.schema

    def is_the_servers(self, source: Source, table: Reference) -> bool:
        if self.session.dialect.mysql_family:
            return is_the_servers(self.tables, self.schema_of(source, table))
        prefixed = table.name.lower().startswith(("pg_", "sqlite_", "pragma_"))
        found = self.meant(source, table)
        return prefixed or any(is_the_servers(self.tables, each.schema) for each in found)

    def meant(self, source: Source, table: Reference) -> list[Table]:
        """Every table that the name may stand for there."""
        if self.session.dialect.engine == "sqlite":
            return self.tables.named(table)
        names = {fold(table.name), fold(cut(table.name))}
        found = [each for each in source.tables if fold(each.name) in names]
        exact = (self.schema_of(source, table), table.name)
        return [each for each in found if (each.schema, each.name) == exact] or found

    def samples(self, source: Source, table: Reference) -> Samples | None:
        if not (statistics_in(source.code, table) and self.is_the_servers(source, table)):
            return None
        key = id(source), table._replace(scope=-1, bracketed=False)
        if key not in self._samples:
            self._samples[key] = hidden_samples(self.tables, self.rules, source.code, table)
        return self._samples[key]

    def unlisted(self, source: Source) -> list[str]:
        """MySQL lists only the columns that an account may read; a view reads as its definer."""
        code = source.code
        if not code.dialect.mysql_family or source.kind == "statement":
            return []
        tables = {table.last for table in code.relations}
        return [
            code.name(at)
            for at in range(len(code))
            if code.is_name(at) and code.key(at - 1) == "." != code.key(at + 1) and at not in tables
        ]
